"""A request as data for people to read, and for telling one call from another."""

import collections
import dataclasses
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import pydantic
import pydantic_core

from kortecx import credentials, values
from kortecx.facts import derive_id
from kortecx.runtime.extending import call_site, run_credentials

Special: TypeAlias = Callable[[Any], Any]
"""Gives what stands for an object of a framework's, or the object itself."""

_begun: weakref.WeakKeyDictionary[object, collections.Counter[object]] = weakref.WeakKeyDictionary()
_counting = threading.Lock()


def plain(value: Any, special: Special = lambda value: value) -> Any:
    """`value` as JSON data that is the same in every process. It cannot be turned back."""
    value = special(value)
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple | collections.deque):
        return [plain(member, special) for member in value]
    if isinstance(value, Mapping):
        return {str(name): plain(member, special) for name, member in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((plain(member, special) for member in value), key=repr)
    if isinstance(value, pydantic.BaseModel):
        return plain(dict(iter(value)), special)  # It may have a field named `keys`.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(fields_of(value), special)
    if type(value).__module__ == "numpy":
        return plain(value.tolist(), special)
    if hasattr(value, "__next__"):  # Writing it out would use it up.
        return type(value).__name__
    return pydantic_core.to_jsonable_python(
        value, bytes_mode="base64", fallback=lambda other: type(other).__name__
    )


def fields_of(instance: Any) -> dict[str, Any]:
    """The public fields of a dataclass that are not None."""
    found = {
        field.name: getattr(instance, field.name, None)
        for field in dataclasses.fields(instance)
        if not field.name.startswith("_")
    }
    return {name: member for name, member in found.items() if member is not None}


def storable(said: dict[str, Any], setup: dict[str, Any], holders: object) -> dict[str, Any]:
    """A request without its credentials.

    said: what users, models and tools said. A key such as `password` is ordinary data here.
    setup: settings and tools, which are searched by name too.
    holders: objects whose credentials the request may quote.
    """
    known = run_credentials() | credentials.find(holders)
    return {**credentials.redact(said, known), **credentials.strip(setup, known).data}


def digest(data: object) -> str:
    """A short hash of plain data."""
    return values.encode(data).pointer.ref[:32]


def next_place(*alike: str) -> str:
    """A name for something that begins now, which is the same in each pass over the run.

    Things that are `alike` are told apart by their order, within one step and scope.
    """
    frame, scope = call_site()
    with _counting:
        counts = _begun.setdefault(frame, collections.Counter())
        counts[scope, alike] += 1
        return derive_id("place", scope, *alike, counts[scope, alike])[:32]
