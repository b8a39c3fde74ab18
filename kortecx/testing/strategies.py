"""Hypothesis strategies, for property tests of folds and of anything else that reads facts."""

from collections import deque
from collections.abc import Collection
from typing import Any, TypeAlias, get_args

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from kortecx.errors import InvalidInput, MissingExtra
from kortecx.facts import KINDS, Entry, Fact, Unknown, derive_id, label_of

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise MissingExtra.named("testing", "kortecx.testing.strategies") from error

from kortecx.testing._histories import History

__all__ = ["facts", "histories", "journals"]

OwnFacts: TypeAlias = st.SearchStrategy[Any] | type | Collection[type]

_CLASSES = {cls.__struct_config__.tag or "unknown": cls for cls in get_args(Fact)}
_ID_CHARS = (32, 64)


def facts(*kinds: str) -> st.SearchStrategy[Fact]:
    """Any fact that can be stored, or any of these kinds. "unknown" is a later release's fact.

    Ids come from a small pool, so facts in a list often concern the same step.
    """
    for kind in kinds:
        if kind not in _CLASSES:
            raise InvalidInput(f"{kind!r:.80} is not one of the kinds {', '.join(_CLASSES)}.")
    return st.one_of([_fact(_CLASSES[kind]) for kind in kinds or _CLASSES])


@st.composite
def histories(
    draw: st.DrawFn, *, own: OwnFacts | None = None, max_events: int = 40, ended: bool = False
) -> list[Entry]:
    """One run's entries, in an order that a durable workflow could have left them.

    They have concurrent and nested steps, retries, approvals, effects in doubt, kills, and gaps in
    `seq`. `max_events` bounds their length. Unless `ended`, the run may stop anywhere.

    own: a strategy for facts of your own, or their classes. About every other event is then one of
        them, as `store.entries` gives it: an instance, or an `Own` if the run ends up erased.
    """
    history = History(draw)
    ends = ended or draw(st.booleans())
    instances = _instances(own)
    for _ in range(draw(st.integers(0, max_events))):
        if instances is not None and not draw(st.booleans()):
            history.append(draw(instances))
        else:
            history.advance()
    if ends:
        history.end()
    return history.entries


@st.composite
def journals(
    draw: st.DrawFn, *, own: OwnFacts | None = None, max_runs: int = 3, max_events: int = 20
) -> list[Entry]:
    """The entries of a whole store: those of several `histories`, interleaved."""
    runs = st.lists(histories(own=own, max_events=max_events), min_size=1, max_size=max_runs)
    waiting = [
        deque(replace(entry, run_id=derive_id(entry.run_id, number)[:32]) for entry in history)
        for number, history in enumerate(draw(runs))
    ]
    entries: list[Entry] = []
    while waiting:
        turn = draw(st.integers(0, len(waiting) - 1))
        entries.append(replace(waiting[turn].popleft(), seq=len(entries) + 1))
        if not waiting[turn]:
            del waiting[turn]
    return entries


def _instances(own: OwnFacts | None) -> st.SearchStrategy[Any] | None:
    if own is None or isinstance(own, st.SearchStrategy):
        return own
    classes = [own] if isinstance(own, type) else list(own)
    for cls in classes:
        label_of(cls)  # Raises for one that has not been declared.
    return st.one_of([st.builds(cls) for cls in classes]) if classes else None


def _fact(cls: type) -> st.SearchStrategy[Any]:
    if cls is not Unknown:
        return _of(inspect.type_info(cls))
    return st.builds(_unknown, st.text().filter(lambda tag: tag not in KINDS), st.integers(0, 9))


def _unknown(tag: str, at_ms: int) -> Unknown:
    return Unknown(tag, msgspec.json.encode({"type": tag, "at_ms": at_ms}), at_ms)


def _of(field: inspect.Type) -> st.SearchStrategy[Any]:
    """Made from the facts' own annotations, so that a new kind or field is covered at once."""
    match field:
        case inspect.StructType():
            return st.builds(field.cls, **{each.name: _of(each.type) for each in field.fields})
        case inspect.UnionType():
            return st.one_of([_of(each) for each in field.types])
        case inspect.VarTupleType():
            return st.lists(_of(field.item_type), max_size=3).map(tuple)
        case inspect.LiteralType():
            return st.sampled_from(field.values)
        case inspect.StrType(min_length=int(length)) if length in _ID_CHARS:
            return st.sampled_from([digit * length for digit in "1a7f"])
        case inspect.StrType(max_length=128):  # the tag of an own fact
            return st.sampled_from(["app.saved", "app.dropped", "failed"])
        case inspect.StrType():
            return st.sampled_from(["a", "b"]) | st.text(max_size=field.max_length)
        case inspect.IntType():
            return st.integers(field.ge, field.le)
        case inspect.FloatType():
            return st.floats(field.ge, field.le)
        case inspect.BoolType():
            return st.booleans()
        case inspect.NoneType():
            return st.none()
    raise NotImplementedError(f"There is no strategy for {field}.")
