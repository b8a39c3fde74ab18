"""Finds data that an instance holds outside its fields, and that storing it would lose."""

from functools import cached_property
from typing import Any

from kortecx.errors import Unencodable
from kortecx.values._classes import Model, Record, shape_of
from kortecx.values._form import Unset, place
from kortecx.values._write import is_json

_MISSING: Any = object()


def refuse_if_lost(given: Any, returned: Any, what: str) -> None:
    """`returned` is `given` as read back, and is already known to have the same fields."""
    if isinstance(given, Unset):
        refuse_if_lost(given.value, returned.value, what)
    elif isinstance(given, list | tuple):
        for index, (ours, theirs) in enumerate(zip(given, returned, strict=True)):
            refuse_if_lost(ours, theirs, what + place(index))
    elif isinstance(given, dict):
        for (key, ours), theirs in zip(given.items(), returned.values(), strict=True):
            refuse_if_lost(ours, theirs, what + (place(key) if type(key) is str else "[…]"))
    elif isinstance(shape := shape_of(type(given)), Record):  # type: ignore[arg-type]
        fields = shape.take_apart(given)
        _compare_attributes(given, returned, fields.keys() | shape.fields.keys(), what)
        refuse_if_lost(fields, shape.take_apart(returned), what)


def _compare_attributes(given: Any, returned: Any, fields: set[str], what: str) -> None:
    rebuilt = _attributes(returned)
    for name, item in _attributes(given).items():
        # Anything but plain data is taken for a handle, such as a client or a lock.
        if name in fields or not is_json(item):
            continue
        if isinstance(getattr(type(given), name, None), cached_property):
            continue  # It is worked out again when it is next read.
        twin = rebuilt.get(name, _MISSING)
        if not is_json(twin) or twin != item:
            raise Unencodable(
                f"{what}.{name} is not a field of {type(given).__name__}, so it would be lost in "
                "the store. Make it a field, or a cached_property if it follows from the fields."
            )


def _attributes(instance: Any) -> dict[str, Any]:
    """Of a pydantic model, only those it declares: the SDKs hang notes of their own on a reply."""
    if isinstance(shape_of(type(instance)), Model):  # type: ignore[arg-type]
        return instance.__pydantic_private__ or {}
    return getattr(instance, "__dict__", {})
