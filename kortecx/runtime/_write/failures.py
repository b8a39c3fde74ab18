"""An exception into the record, and the record back into an exception.

The caller of a step always gets the second, so that a resume takes the same `except` branch.
"""

import contextlib
from typing import Any

from kortecx.errors import NoLongerFits, StepFailed
from kortecx.facts import clean_name
from kortecx.runtime._write import error_classes, error_parts, withheld
from kortecx.runtime._write.error_classes import Ancestor, Raiser
from kortecx.runtime._write.redaction import Holders, Secrets

_MESSAGE_CHARS_MAX = 100_000
_SAID = ("args", "attributes", "labelled")
"""The parts of a state that may quote a credential."""


def describe(error: BaseException, secrets: Holders = ()) -> tuple[str, str]:
    """The type name and message to store."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, StepFailed):
        name, message = error.type_name, error.message
    elif isinstance(error, BaseExceptionGroup):
        name, message = (
            "ExceptionGroup",
            "; ".join(": ".join(describe(e)) for e in error.exceptions),
        )
    else:
        name, message = type(error).__name__, "(its __str__ failed)"
        with contextlib.suppress(Exception):
            message = str(error)
    return clean_name(name), Secrets.of(secrets).redact(message)[:_MESSAGE_CHARS_MAX]


def state_of(error: Exception, raiser: Raiser, secrets: Holders) -> Any:
    """What it takes to raise `error` again, if its class or a base of it is declared.

    `args` and `attributes` have the plain parts, and `labelled` the others, where an argument goes
    by its position. `unkept` names the parts that could not be stored, and `unannotated` those of
    them that are data.
    """
    cls = type(error)
    lineage = error_classes.lineage_of(cls, raiser)
    if not lineage:
        return None
    redact = Secrets.of(secrets).redact
    args = error_parts.arguments_of(error)
    attributes = error_parts.attributes_of(error)
    plain: dict[Any, Any] = {}
    labelled = {}
    unannotated: list[Any] = [*error_classes.unkept_in(error)]
    unkept = list(unannotated)
    for key, value in (*enumerate(args), *attributes.items()):
        if kept := error_parts.as_plain(value):
            plain[key] = redact(kept[0])
        elif kept := error_parts.as_labelled(value, cls, redact):
            labelled[key] = kept[0]
        else:
            unkept.append(key)
            unannotated += [key] * error_parts.is_data(value)
    alone = describe(error, secrets)[1] if len(args) == 1 else None
    return {
        "class": lineage[-1]["name"],
        "args": [plain.get(at, alone or f"<{type(arg).__name__}>") for at, arg in enumerate(args)],
        "attributes": {name: plain[name] for name in attributes if name in plain},
        "labelled": labelled,
        "lineage": lineage,
        "unkept": unkept,
        "unannotated": unannotated,
    }


def as_stored(message: str, state: Any, secrets: Secrets, *, salt: str) -> tuple[str, Any]:
    """The `error` and the `detail` of a failed step, with possible credentials `withheld`."""
    said = [message, *(state[part] for part in _SAID)] if state else [message, [], {}]
    quoted = secrets.to_withhold(said)
    if not quoted:
        return message, state
    rest = {key: part for key, part in (state or {"class": None}).items() if key not in _SAID}
    detail = rest | {"salt": salt, "gapped": withheld.with_gaps(said, quoted, salt)}
    return withheld.redacted(message, quoted), detail


def gaps_in(detail: Any) -> withheld.Gaps | None:
    """What a failed step's `detail` lacks, if anything was withheld from it."""
    if not detail or "gapped" not in detail:
        return None
    return withheld.Gaps(detail["gapped"], detail["salt"])


def made_whole(detail: Any, gaps: withheld.Gaps) -> tuple[str, Any]:
    """The message and the state that `as_stored` was given."""
    message, *said = gaps.filled()
    state = detail | dict(zip(_SAID, said, strict=False))
    return message, state if detail["class"] else None


def rebuild(
    type_name: str, message: str, state: Any, raiser: Raiser, raised: type | None = None
) -> Exception:
    """Raises `NoLongerFits` if the caller might take another branch than it would undisturbed.

    raised: the class of the exception itself, in the pass in which the step executed.
    """
    error = None
    if state and "lineage" in state:
        error = _from_lineage(message, state, raiser, raised)
    elif state:
        error = _as_declared(message, state, raiser)
    return StepFailed(type_name, message) if error is None else error


def _from_lineage(
    message: str, state: Any, raiser: Raiser, raised: type | None
) -> Exception | None:
    lineage: list[Ancestor] = state["lineage"]
    classes = [error_classes.find(ancestor, raiser, raised) for ancestor in lineage]
    if not any(classes) and (not raiser.raises or error_classes.is_loaded(lineage[-1])):
        return None  # The step no longer declares it.
    lacking: list[str] = []
    for ancestor, cls in zip(lineage, classes, strict=True):
        if cls is None and ancestor["need"] == "required":
            raise NoLongerFits(
                f"It raised {ancestor['module']}.{ancestor['name']}, and no single loaded class "
                "under its `raises` has that name. Keep the name, and import the class at the top "
                "of the workflow's module."
            )
        if cls and can_rebuild(cls):
            is_itself = ancestor is lineage[0]
            error = _as_class(cls, message, state, lacking, is_itself=is_itself)
            if error is not None:
                return error
        lacking += ancestor["members"]
    return None


def _as_class(
    cls: type[Exception], message: str, state: Any, lacking: list[str], *, is_itself: bool
) -> Exception | None:
    """An instance of `cls`, or of a stand-in wherever that would read as something else."""
    parts = dict(enumerate(state["args"])) | state["attributes"]
    unkept = list(state["unkept"])
    unreadable = [*state["unannotated"], *lacking]
    for key, form in state["labelled"].items():
        what = f"{cls.__name__}.{key}" if type(key) is str else f"{cls.__name__}.args[{key}]"
        try:
            parts[key] = error_parts.from_labelled(form, cls, what)
        except NoLongerFits:
            if is_itself:
                raise
            unkept.append(key)  # Only the subclass names its class.
            unreadable.append(key)
    args = [
        error_parts.Unkept(parts[at]) if at in unkept else parts[at]
        for at in range(len(state["args"]))
    ]
    attributes = {key: part for key, part in parts.items() if type(key) is str}
    # A handle is simply absent, unless the class would answer for it.
    unreadable += [key for key in unkept if type(key) is str and _has_default(cls, key)]
    names = sorted({key for key in unreadable if type(key) is str and key not in attributes})
    exact = _make(cls, args, attributes)
    if exact is not None and is_itself and not names and describe(exact)[1] == message:
        return exact
    with contextlib.suppress(Exception):  # A class may refuse to have a subclass.
        stand_in = error_classes.stand_in(cls, state["lineage"][0], message, names)
        return _make(stand_in, args, attributes)
    return None if names else exact


def _has_default(cls: type, name: str) -> bool:
    return hasattr(cls, name) or hasattr(cls, "__getattr__")


def _as_declared(message: str, state: Any, raiser: Raiser) -> Exception | None:
    """Release 0.1 recorded only the declared class, which is what its caller got."""
    for cls in raiser.declared:
        if cls.__qualname__ == state["class"]:
            # A subclass of the declared class may have made its message from other arguments.
            made = [_make(cls, args, state["attributes"]) for args in (state["args"], [message])]
            usable = [error for error in made if error is not None]
            for error in sorted(usable, key=lambda error: str(error) != message):
                return error
    return None


def _make(cls: type[Exception], args: list[Any], attributes: dict[str, Any]) -> Exception | None:
    """Its own constructor is skipped: that may want anything, or build the message again."""
    with contextlib.suppress(Exception):
        base = error_parts.builtin_base(cls)
        error: Exception = base.__new__(cls, *args)
        base.__init__(error, *args)
        for name, value in attributes.items():
            error_parts.set_attribute(error, name, value)
        str(error)
        return error
    return None


def can_rebuild(cls: type[Exception]) -> bool:
    try:
        error_parts.builtin_base(cls).__new__(cls)
    except TypeError:
        return issubclass(cls, ExceptionGroup)
    return not issubclass(cls, StopIteration | StopAsyncIteration)
