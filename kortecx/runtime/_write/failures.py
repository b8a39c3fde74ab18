"""An exception into the record, and the record back into an exception.

The caller of a step always gets the second, so that a resume takes the same `except` branch.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from kortecx import values
from kortecx.errors import InvalidInput, Rejected, StepFailed
from kortecx.facts import clean_name
from kortecx.runtime._write import withheld
from kortecx.runtime._write.redaction import Holders, Secrets

Declared = Sequence[type[Exception]]

_MESSAGE_CHARS_MAX = 100_000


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


def state_of(error: Exception, declared: Declared, secrets: Holders) -> Any:
    """What it takes to raise `error` again, if its class or a base of it is declared."""
    cls = next((cls for cls in type(error).__mro__ if cls in (*declared, Rejected)), None)
    if cls is None:
        return None
    args = _builtin_base(cls).__reduce__(error)[1]
    state = {
        "class": cls.__qualname__,
        "args": _plain(args) or [describe(error)[1]] * bool(args),
        "attributes": {
            name: kept[0] for name, value in vars(error).items() if (kept := _plain([value]))
        },
    }
    redact = Secrets.of(secrets).redact
    return state | {"args": redact(state["args"]), "attributes": redact(state["attributes"])}


def as_stored(message: str, state: Any, secrets: Secrets, *, salt: str) -> tuple[str, Any]:
    """The `error` and the `detail` of a failed step, with possible credentials `withheld`."""
    said = [message, state["args"], state["attributes"]] if state else [message, [], {}]
    quoted = secrets.to_withhold(said)
    if not quoted:
        return message, state
    detail = {
        "class": state["class"] if state else None,
        "salt": salt,
        "gapped": withheld.with_gaps(said, quoted, salt),
    }
    return withheld.redacted(message, quoted), detail


def gaps_in(detail: Any) -> withheld.Gaps | None:
    """What a failed step's `detail` lacks, if anything was withheld from it."""
    if not detail or "gapped" not in detail:
        return None
    return withheld.Gaps(detail["gapped"], detail["salt"])


def made_whole(detail: Any, gaps: withheld.Gaps) -> tuple[str, Any]:
    """The message and the state that `as_stored` was given."""
    message, args, attributes = gaps.filled()
    state = {"class": detail["class"], "args": args, "attributes": attributes}
    return message, state if detail["class"] else None


def rebuild(type_name: str, message: str, state: Any, declared: Declared) -> Exception:
    """The stored name picks among the classes that the code declares, and never loads one."""
    for cls in (*declared, Rejected) if state else ():
        if cls.__qualname__ == state["class"]:
            # A subclass of the declared class may have made its message from other arguments.
            made = [_make(cls, args, state["attributes"]) for args in (state["args"], [message])]
            usable = [error for error in made if error is not None]
            for error in sorted(usable, key=lambda error: str(error) != message):
                return error
    return StepFailed(type_name, message)


def _make(cls: type[Exception], args: list[Any], attributes: dict[str, Any]) -> Exception | None:
    """Its own constructor is skipped: that may want anything, or build the message again."""
    with contextlib.suppress(Exception):
        base = _builtin_base(cls)
        error: Exception = base.__new__(cls, *args)
        base.__init__(error, *args)
        vars(error).update(attributes)
        str(error)
        return error
    return None


def can_rebuild(cls: type[Exception]) -> bool:
    try:
        _builtin_base(cls).__new__(cls)
    except TypeError:
        return issubclass(cls, ExceptionGroup)
    return not issubclass(cls, StopIteration | StopAsyncIteration)


def _builtin_base(cls: type) -> type[Exception]:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _plain(items: Iterable[object]) -> list[Any]:
    """`items` as they would come back from the store, or nothing if they would not."""
    try:
        return values.encode_result(list(items), Any, what="exception")[1]  # type: ignore[no-any-return]
    except InvalidInput:
        return []
