"""A quick hash of an object's data, by which another process may know it among its like.

Unlike a fingerprint it leaves out all code, so it outlasts a deploy. And it proves nothing: it
looks only so far, and what it cannot see it passes over.
"""

import contextlib
import datetime
import enum
import functools
from collections import deque
from decimal import Decimal
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

from kortecx.credentials import is_credential_name
from kortecx.facts import derive_id
from kortecx.runtime._reuse import libraries, origins
from kortecx.runtime._reuse.objects import dict_of

_NAMING = (str, bytes, int, enum.Enum, UUID, Decimal, PurePath, datetime.date)
_STATES = (bool, float, datetime.datetime, datetime.time, datetime.timedelta)
"""These more often tell how an object is doing than which one it is."""
_CONTAINERS = (dict, list, tuple, set, frozenset, SimpleNamespace)
_CODE = (type, ModuleType, FunctionType, MethodType)

_NAMES_DEPTH_MAX = 3
_MEMBERS_MAX = 64
_VALUES_MAX = 512
_TEXT_CHARS_MAX = 256


class Likeness(NamedTuple):
    """Two hashes, each empty if there was nothing to hash."""

    names: str
    """Of the strings, integers and ids near the top of the project's own objects. It is the same
    after a key has been rotated, and whatever the time is."""
    whole: str


def is_a_leaf(value: object) -> bool:
    return issubclass(type(value), _NAMING + _STATES)


def likeness_of(name: str, root: object, home: str) -> Likeness:
    """`home` is a package that is the project even if it is installed."""
    if libraries.names_provider_key(name):
        return Likeness("", "")
    names: list[str] = []
    whole: list[str] = []
    seen: set[int] = set()
    # Each with its path, and the number of levels for which it may still have a name.
    todo = deque([("", root, -1 if is_credential_name(name) else _NAMES_DEPTH_MAX)])
    room = _VALUES_MAX
    while todo:
        path, value, levels = todo.popleft()
        if is_a_leaf(value):
            whole.append(f"{path}={_text_of(value)}")
            if levels >= 0 and not isinstance(value, _STATES):
                names.append(whole[-1])
        elif value is not None and room > 0 and id(value) not in seen:
            seen.add(id(value))
            cls: Any = type(value)
            is_own = issubclass(cls, _CONTAINERS) or is_the_projects(cls, home)
            for key, member in members_of(value, is_own=is_own):
                may_name = is_own and levels > 0 and not is_credential_name(key)
                todo.append((f"{path}/{key}", member, levels - 1 if may_name else -1))
                room -= 1
    return Likeness(hash_of(names), hash_of(whole))


def hash_of(parts: list[str]) -> str:
    return derive_id(ascii(parts)) if parts else ""


def _text_of(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.name or repr(value)  # A flag with no member has no name.
    if isinstance(value, str | bytes):
        return f"{len(value)} {value[:_TEXT_CHARS_MAX]!r}"
    return hex(value) if isinstance(value, int) else str(value)


def members_of(value: Any, *, is_own: bool) -> list[tuple[str, object]]:
    """They are copied in one go, since another thread may be changing them."""
    cls: Any = type(value)
    if issubclass(cls, dict):
        items = list(islice(dict.items(value), _MEMBERS_MAX))
        return [(_key_of(key), each) for key, each in items if is_a_leaf(key)]
    if issubclass(cls, list | tuple):
        base: Any = list if issubclass(cls, list) else tuple
        return [("", each) for each in list(islice(base.__iter__(value), _MEMBERS_MAX))]
    if cls in (set, frozenset):  # Any part of a larger one would differ with the hash seed.
        members = filter(is_a_leaf, list(value) if len(value) <= _MEMBERS_MAX else ())
        return [("", text) for text in sorted(map(_text_of, members))]
    rule = libraries.rule_for(cls)
    if issubclass(cls, _CODE) or rule.kind != "walk" or _is_ours(cls):
        return []
    attributes = list(islice(dict_of(value).items(), _MEMBERS_MAX))
    for name, slot in _slots_of(cls):
        with contextlib.suppress(AttributeError):  # It has not been set.
            attributes.append((name, slot.__get__(value)))
    kept = [
        (name, each)
        for name, each in attributes
        if type(name) is str and rule.keeps(name) and not libraries.names_provider_key(name)
    ]
    return [("class", cls.__qualname__), *kept] if is_own else kept


def _key_of(key: object) -> str:
    return key[:_TEXT_CHARS_MAX] if type(key) is str else _text_of(key)


def _is_ours(cls: type) -> bool:
    return origins.package_of(cls.__module__) == "kortecx"


@functools.lru_cache(1024)
def _slots_of(cls: type) -> list[tuple[str, MemberDescriptorType]]:
    """Unlike a fingerprint's, these include those of classes in C, as a partial's arguments."""
    return [
        (name, slot)
        for base in cls.__mro__
        for name, slot in list(vars(base).items())
        if type(slot) is MemberDescriptorType and not name.startswith("__")
    ]


@functools.lru_cache(1024)
def is_the_projects(cls: type, home: str) -> bool:
    """Whether the user wrote this class, and not a library."""
    file = origins.file_of(origins.namespace_of(cls))
    return origins.is_of_the_project(origins.package_of(cls.__module__), file, home)
