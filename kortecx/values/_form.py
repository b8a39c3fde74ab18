"""The stored JSON form: its one reserved key, its limits, and how a place in a value is named."""

from enum import Enum, auto
from typing import Any

from msgspec import Struct

RESERVED_KEY = "$kx"
"""The key that makes a JSON object a tagged value, such as a date or a tuple."""
VALUE_BYTES_MAX = 256 * 1024 * 1024
"""The most that one encoded value may take."""
DEPTH_MAX = 200
"""How many levels a value may be nested."""
INT_MIN, INT_MAX = -(2**63), 2**63 - 1


class Marked(Struct, frozen=True):
    """Plain data that was an instance of the class with this label."""

    label: str
    value: Any
    absent: tuple[str, ...] = ()
    """Required fields that the instance did not have, as after pydantic's `model_construct`."""


class Unset(Struct, frozen=True):
    """The value of a pydantic field that nobody set."""

    value: Any


class UnsetName(str):
    """In plain data, the key of a field that was stored as `Unset`. It is written as plain text.

    A run's arguments are read without their classes and then validated, which would set it.
    """

    __slots__ = ()


class Exact(Struct, frozen=True):
    """A whole value in which only `Marked` parts were instances of a class."""

    value: Any


class Fit(Enum):
    """What to do about data that the annotation does not describe."""

    LENIENT = auto()
    """Leave it as plain data."""
    UNLESS_RENAMED = auto()
    """The same, but refuse an instance one of whose fields may have been renamed."""
    STRICT = auto()
    """Refuse it."""
    LABELLED = auto()
    """Make instances only of the parts that have a label, and refuse those that do not fit."""
    UNAMBIGUOUS = auto()
    """As `STRICT`, and also refuse data that could be read in two ways.

    A result is tried so before it is stored without labels. Otherwise a later change to its class
    would not be noticed, because the other reading would still fit.
    """

    @property
    def is_strict(self) -> bool:
        return self not in (Fit.LENIENT, Fit.UNLESS_RENAMED)


def tagged(tag: str, payload: Any, **more: Any) -> dict[str, Any]:
    return {RESERVED_KEY: tag, "v": payload, **more}


def place(key: object) -> str:
    """One step of a path such as `result.items[3]`."""
    if isinstance(key, str) and key.isidentifier() and len(key) <= 60:
        return f".{key}"
    if isinstance(key, str) or (type(key) is int and INT_MIN <= key <= INT_MAX):
        return f"[{key!r:.60}]"
    return f"[<{type(key).__name__}>]"
