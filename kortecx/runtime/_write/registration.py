"""A run's first fact, from the labels that its caller gave."""

import secrets
from collections.abc import Iterable

from attrs import frozen

from kortecx.errors import InvalidInput
from kortecx.facts import Limits, RunRegistered, check_name, clean_name


def new_run_id() -> str:
    return secrets.token_hex(16)


def check_limits(limits: Limits | None) -> Limits | None:
    if not isinstance(limits, Limits | None):
        raise InvalidInput(f"limits takes a kortecx.Limits, not {limits!r:.80}.")
    return limits


@frozen(kw_only=True)
class Labels:
    """What a caller says about a new run, besides its name and arguments."""

    key: str | None = None
    session: str | None = None
    tags: Iterable[str] = ()
    limits: Limits | None = None
    origin: str | None = None


def registration(name: str, labels: Labels, at_ms: int) -> RunRegistered:
    """Refuses a label that could not be stored as it is."""
    if isinstance(labels.tags, str):
        raise InvalidInput(
            f"Tags are a list of names. Pass [{labels.tags!r}], not {labels.tags!r}."
        )
    return RunRegistered(
        name=check_name(name, "A run's name"),
        key=None if labels.key is None else check_name(labels.key, "A run's key"),
        session=None if labels.session is None else check_name(labels.session, "A session id"),
        tags=tuple(dict.fromkeys(check_name(tag, "A tag") for tag in labels.tags)),
        limits=check_limits(labels.limits),
        origin=labels.origin,
        at_ms=at_ms,
    )


def loose_registration(name: str, labels: Labels, at_ms: int) -> RunRegistered:
    """Labels are often data from a request, so best-effort recording makes do with any."""

    def loose(label: object) -> str:
        return clean_name(str(label)) or "?"

    has_several = isinstance(labels.tags, Iterable) and not isinstance(labels.tags, str)
    tags: Iterable[object] = labels.tags if has_several else [labels.tags]
    cleaned = Labels(
        key=None if labels.key is None else loose(labels.key),
        session=None if labels.session is None else loose(labels.session),
        tags=[loose(tag) for tag in tags],
        origin=None if labels.origin is None else loose(labels.origin),
    )
    return registration(loose(name), cleaned, at_ms)
