"""Following `settings.model` or `self.prompts["draft"]` to the one value that it names.

This is why an edit to one constant leaves its neighbours' steps reused. A path is followed only
while that takes no code to run. Where it stops, the whole object counts.
"""

from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from enum import Enum
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, TypeAlias, TypeGuard

from attrs import frozen

from kortecx.runtime._reuse import libraries
from kortecx.runtime._reuse.bytecode import WRITERS, Member, Use
from kortecx.runtime._reuse.objects import SCALARS, Hasher, dict_of
from kortecx.runtime._reuse.snapshot import MISSING

_TABLES = (dict, defaultdict, Counter, OrderedDict)
CONTAINERS = (*_TABLES, list, set, deque, bytearray)


@frozen
class Value:
    """The path leads to this, or can be followed no further."""

    value: Any
    label: str
    holder: Any = None
    rest: tuple[Member, ...] = ()


@frozen
class Method:
    """The path leads to a function that is called with `receiver` as its first argument."""

    function: Any
    receiver: Any
    label: str


@frozen
class Written:
    """The path only changes `holder`, and takes nothing from it."""

    holder: Any
    member: object
    """The attribute or key that it sets. None if that is computed, or if it adds to the whole."""
    label: str


@frozen
class Cache:
    """The path leads to a cache that the code fills."""

    held: Any
    is_keyed: bool
    label: str
    filler: CodeType | None = None
    """Who fills it, if that is not the function that the path is in."""


Target: TypeAlias = Value | Method | Written | Cache


@frozen
class _End:
    """A member that is code, so that the path goes no further."""

    targets: list[Target]


def follow(
    hasher: Hasher, value: Any, use: Use, label: str, places_read: set[tuple[int, object]]
) -> list[Target]:
    """Where `use` leads from `value`, which is what its name holds.

    Each member that it reads on the way is added to `places_read`, with its holder's id.
    """
    holder = None
    for depth, member in enumerate((*use.path, None)):
        if depth == use.cache_depth and (not use.is_keyed or type(value) in _TABLES):
            return [Cache(value, use.is_keyed, label)]
        if member is None:
            break
        is_last = depth == len(use.path) - 1
        is_slot_cache = is_last and depth + 1 == use.cache_depth
        if not is_slot_cache and _only_writes(hasher, value, use, depth):
            is_named = is_last and member.kind != "item" and use.action in ("assign", "tally")
            return [Written(value, member.name if is_named else None, label)]
        if not use.writes:
            namespace = dict_of(value) if isinstance(value, ModuleType) else value
            places_read.add((id(namespace), member.name))
        inner_label = _label(label, member)
        inner = _member(hasher, value, member, label)
        if type(inner) is _End:
            return inner.targets
        if inner is MISSING and not (is_slot_cache or _is_plain_absence(value, member)):
            return [Value(value, label, holder, use.path[depth:])]
        holder, value, label = value, inner, inner_label
    return [Value(value, label, holder)]


def _label(label: str, member: Member) -> str:
    return f"{label}.{member.name}" if member.kind == "attribute" else f"{label}[{member.name!r}]"


def _is_plain_absence(value: Any, member: Member) -> bool:
    """A key that is not there says nothing of the other keys, unless a default is made for it."""
    return type(value) in _TABLES and (
        member.kind == "get" or (member.kind == "key" and type(value) is not defaultdict)
    )


def _only_writes(hasher: Hasher, value: Any, use: Use, depth: int) -> bool:
    if not use.writes:
        return False
    rest = use.path[depth:]
    member = rest[0]
    if type(value) in CONTAINERS:
        # `seen[key].append(1)` is a write too, if all that it can reach is a container.
        if len(rest) == 2 and member.kind == "item" and type(value) is defaultdict:
            return value.default_factory in CONTAINERS
        return len(rest) == 1 and (member.kind != "attribute" or member.name in WRITERS)
    if len(rest) > 1 or member.kind != "attribute" or use.action not in ("assign", "tally"):
        return False
    cls = type(value)
    setter = class_attribute(hasher, cls, member.name)
    is_plain = type(setter) is MemberDescriptorType or not hasattr(type(setter), "__set__")
    return is_plain and type(cls.__setattr__) is not FunctionType


def class_attribute(hasher: Hasher, cls: type, name: str) -> Any:
    """What a class or its bases define under a name, or `MISSING`."""
    for base in cls.__mro__:
        if (found := hasher.snapshot.get(vars(base), name)) is not MISSING:
            return found
    return MISSING


def _member(hasher: Hasher, value: Any, member: Member, label: str) -> Any:
    """The member's value, or `MISSING` if it cannot be told, or an `_End`."""
    cls: type = type(value)
    if member.kind in ("key", "get"):
        return hasher.snapshot.get(value, member.name) if cls in _TABLES else MISSING
    if member.kind == "item" or cls in CONTAINERS or cls is ChainMap:
        return MISSING
    if issubclass(cls, ModuleType):
        return hasher.snapshot.get(dict_of(value), member.name)
    if issubclass(cls, type):
        return _of_class(hasher, value, member.name, label)
    return _of_instance(hasher, value, member.name, label)


def _of_class(hasher: Hasher, cls: type, name: str, label: str) -> Any:
    if issubclass(cls, Enum) and name in cls.__members__:
        return cls.__members__[name]
    found = class_attribute(hasher, cls, name)
    if type(found) is classmethod and type(found.__func__) is FunctionType:
        return _End([Method(found.__func__, cls, label)])
    if type(found) is staticmethod:
        return found.__func__
    return found if type(found) is FunctionType or not _is_descriptor(found) else MISSING


def _of_instance(hasher: Hasher, value: Any, name: str, label: str) -> Any:
    cls: type = type(value)
    if type(cls.__getattribute__) is FunctionType:
        return MISSING
    if libraries.rule_for(cls).kind != "walk":
        # A logger's name or an event's flag counts when the code asks for it.
        own = hasher.attribute(value, "_flag" if name == "is_set" else name)
        return _End([Value(own, f"{label}.{name}")]) if type(own) in SCALARS else MISSING
    defined = class_attribute(hasher, cls, name)
    if name == "value" and defined is vars(Enum)["value"]:
        return hasher.attribute(value, "_value_")
    if isinstance(defined, property):
        if not _is_function(defined.fget):
            return MISSING
        getter: list[Target] = [Method(defined.fget, value, label)]
        # What a rule leaves out of a library's object counts when the code asks for it by name.
        if name != "api_key" and not libraries.rule_for(cls).keeps(f"_{name}"):
            getter.append(Value(hasher.attribute(value, f"_{name}"), f"{label}.{name}"))
        return _End(getter)
    if filler := cached_property_function(defined):
        if not hasher.is_project(filler.__globals__):
            return MISSING
        held = Cache(hasher.attribute(value, name), False, f"{label}.{name}", filler.__code__)
        return _End([Method(filler, value, label), held])
    if type(defined) is not MemberDescriptorType and hasattr(type(defined), "__set__"):
        return MISSING
    if (own := hasher.attribute(value, name)) is not MISSING:
        return own
    if _is_function(defined):
        return _End([Method(defined, value, label)])
    if hasher.is_step(defined):  # It is a step of its own, with its own fingerprint.
        return _End([Value(defined, f"{label}.{name}")])
    return _of_class(hasher, cls, name, label) if defined is not MISSING else MISSING


def cached_property_function(member: object) -> FunctionType | None:
    """The function of a `cached_property`, Python's or a library's."""
    if type(member).__name__ != "cached_property":
        return None
    function = dict_of(member).get("func")
    return function if type(function) is FunctionType else None


def _is_function(value: object) -> TypeGuard[FunctionType]:
    return type(value) is FunctionType


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")
