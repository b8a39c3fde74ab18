"""What a person must type for a value of some type, so that a client can build the right input."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, Literal, TypeAlias, get_args, get_origin
from uuid import UUID

from msgspec import Struct

from kortecx.values._hints import alternatives

InputKind: TypeAlias = Literal[
    "text", "integer", "number", "boolean", "choice", "date", "none", "json", "any"
]

# `convert` reads each of these from a string, which loses no digit and no zone.
_WRITTEN_AS_TEXT = (str, bytes, datetime, time, timedelta, Decimal, UUID, PurePath)
_KINDS: dict[Any, InputKind] = {
    int: "integer",
    float: "number",
    bool: "boolean",
    date: "date",
    Any: "any",
    object: "any",
}


class InputForm(Struct, frozen=True):
    """How to ask a person for one value."""

    kind: InputKind
    """With `any`, the type leaves it open, and the person says whether they mean text or JSON."""
    label: str
    """The type as Python writes it."""
    optional: bool = False
    """None is allowed too."""
    choices: list[Any] = []
    """For a `choice`, every value that is allowed."""


def form_of(hint: Any) -> InputForm:
    """The input for a value that is annotated with `hint`."""
    members = list(alternatives(hint))
    optional = type(None) in members
    required = [member for member in members if member is not type(None)]
    label = " | ".join(map(_label, members))
    choices = [_choices(member) for member in required]
    if required and all(choices):
        return InputForm("choice", label, optional, [one for each in choices for one in each])
    kinds = {_kind(member) for member in required}
    if kinds == {"integer", "number"}:
        return InputForm("number", label, optional)
    if len(kinds) > 1:
        # Only the person knows whether 7 is meant as the text or as the number.
        takes_text = bool(kinds & {"text", "date", "choice", "any"})
        return InputForm("any" if takes_text else "json", label, optional)
    return InputForm(kinds.pop() if kinds else "none", label, optional)


def _kind(hint: Any) -> InputKind:
    cls = get_origin(hint) or hint
    if _choices(hint):
        return "choice"
    if not isinstance(cls, type):
        return "any"
    if cls in _KINDS:
        return _KINDS[cls]
    return "text" if issubclass(cls, _WRITTEN_AS_TEXT) else "json"


def _choices(hint: Any) -> list[Any]:
    """The values of a Literal or an Enum, if a browser can hold each of them exactly."""
    if getattr(get_origin(hint), "__name__", None) == "Literal":
        options = list(get_args(hint))
    elif get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, Enum):
        options = list(hint)
    else:
        return []
    values = [option.value if isinstance(option, Enum) else option for option in options]
    return values if all(type(value) in (str, int, bool, type(None)) for value in values) else []


def _label(hint: Any) -> str:
    if hint is type(None):
        return "None"
    if get_origin(hint) is None and isinstance(hint, type):
        return hint.__name__
    return str(hint).replace("typing.", "")
