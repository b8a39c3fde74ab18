"""What a state has besides its value, and would lose in a checkpoint.

A stored value is a tree of declared fields. A state in memory may also hold one list in two places,
so that a change through either shows in both, or have attributes that its class does not declare.
A fold that went on without those would give another answer than a fold from the start.

Containers and records are numbered in the order of a walk that enters each of them once.
"""

import itertools
from collections.abc import Iterable
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from kortecx.errors import Unencodable

Repeats: TypeAlias = dict[int, int]
"""For each place that holds an object which was met before, the place where it was first met."""

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "model_fields")
_BOOKKEEPING = frozenset({"__orig_class__", "__pydantic_fields_set__", "_attrs_cached_hash"})


def repeats_in(state: Any) -> Repeats:
    """Where `state` holds the same changeable object more than once."""
    repeats: Repeats = {}
    first_places: dict[int, int] = {}
    places = itertools.count()

    def visit(item: Any) -> None:
        place = next(places)
        first = first_places.setdefault(id(item), place) if _can_change(item) else place
        if first != place:
            repeats[place] = first
            return
        for _, part in _parts(item):
            if type(part) not in _SCALARS:
                visit(part)

    visit(state)
    return repeats


def with_repeats(state: Any, repeats: Repeats) -> Any:
    """A state that has just been read, with one object again wherever it had one."""
    met: list[Any] = []

    def visit(item: Any) -> Any:
        place = len(met)
        met.append(item)
        if place in repeats:
            return met[repeats[place]]
        joined = {
            key: whole
            for key, part in _parts(item)
            if type(part) not in _SCALARS and (whole := visit(part)) is not part
        }
        return _with_parts(item, joined) if joined else item

    return visit(state) if repeats else state


def check_nothing_is_lost(state: Any, read_back: Any, what: str = "state") -> None:
    """Raises `Unencodable` if a record in `state` has an attribute that would not come back."""
    ours = dict(_parts(state))
    theirs = dict(_parts(read_back))
    for key in ours.keys() | theirs.keys():
        if key in ours and key in theirs and _is_same_leaf(ours[key], theirs[key]):
            continue
        where = f"{what}.{key}" if _is_record(type(state)) else f"{what}[{key!r:.40}]"
        if not (_has_parts(type(ours.get(key))) and _has_parts(type(theirs.get(key)))):
            raise Unencodable(f"{where} would not come back as it is. Keep it in a field.")
        check_nothing_is_lost(ours[key], theirs[key], where)


def _is_same_leaf(ours: Any, theirs: Any) -> bool:
    if _has_parts(type(ours)):
        return False
    # A NaN is unequal to itself, and arrays compare to an array.
    return (ours == theirs) is True or repr(ours) == repr(theirs)


def _can_change(item: Any) -> bool:
    return type(item).__hash__ is None or _is_record(type(item))


def _has_parts(kind: type) -> bool:
    return issubclass(kind, dict | list | tuple) or _is_record(kind)


def _parts(item: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(item, dict):
        return item.items()
    if isinstance(item, list | tuple):
        return enumerate(item)
    kind: type = type(item)
    layout = _layout(kind)
    if layout is None:
        return ()
    slots, left_out = layout
    names = {*getattr(item, "__dict__", ()), *slots} - left_out
    return [(name, getattr(item, name)) for name in sorted(names) if hasattr(item, name)]


def _with_parts(item: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(item, tuple):
        members = [parts.get(index, member) for index, member in enumerate(item)]
        return tuple.__new__(type(item), members)
    for key, part in parts.items():
        if isinstance(item, dict | list):
            item[key] = part
        elif isinstance(item, Struct):
            force_setattr(item, key, part)
        else:
            object.__setattr__(item, key, part)  # The class may be frozen.
    return item


def _is_record(kind: type) -> bool:
    return _layout(kind) is not None


@lru_cache(maxsize=1024)
def _layout(kind: type) -> tuple[frozenset[str], frozenset[str]] | None:
    """A record's slots, and the attributes that it makes again by itself. None if no record."""
    declared = [pair for base in kind.__mro__ for pair in vars(base).items()]
    if not any(name in _RECORD_MARKS for name, _ in declared):
        return None
    slots = frozenset(name for name, what in declared if type(what) is MemberDescriptorType)
    cached = frozenset(name for name, what in declared if isinstance(what, cached_property))
    return slots, cached | _BOOKKEEPING
