"""What counts in one of the project's classes, and in the attributes of its instances."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import msgspec

from kortecx.runtime._reuse.bytecode import parameters_of, scan
from kortecx.runtime._reuse.paths import cached_property_function
from kortecx.runtime._reuse.snapshot import Snapshot
from kortecx.values.signatures import annotations_of

# Where a class is written, what is derived from its other members, and what fills in on first use.
_BOOKKEEPING = frozenset(
    (
        *("__module__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__"),
        *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
        *("__static_attributes__", "__abstractmethods__", "_abc_impl", "__subclasshook__"),
        *("__signature__", "__protocol_attrs__", "__non_callable_proto_members__"),
        *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
        *("__pydantic_setattr_handlers__", "__pydantic_parent_namespace__", "__attrs_props__"),
        *("__pydantic_complete__", "__msgspec_cache__", "_value2member_map_", "_hashable_values_"),
    )
)
_FIELD_TABLES = ("__pydantic_fields__", "__dataclass_fields__", "__private_attributes__")
_OF_STRUCTS = ("__struct_defaults__", "__struct_encode_fields__", "__struct_config__")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__attrs_post_init__", "model_post_init")
_WORD = re.compile(r"[^\W\d]\w*")


def members_of(cls: type, snapshot: Snapshot) -> Iterator[tuple[str, Any]]:
    """What the class itself defines. A record's fields come one by one, under their own names."""
    namespace = vars(cls)
    snapshot.measure(len, namespace)
    for name in list(namespace):
        if type(name) is not str or name in _BOOKKEEPING:
            continue
        member = snapshot.get(namespace, name)
        if _is_generated_by_attrs(member):
            member = None  # It follows from the fields, and may hold the hash seed or a cache.
        if name in _FIELD_TABLES and type(member) is dict:
            yield name, tuple(snapshot.members(member))
            yield from list(member.items())
        elif name != "__doc__" or not str(member).startswith(f"{cls.__name__}("):
            yield name, member  # but not the docstring that a dataclass makes up, with addresses
    if issubclass(cls, msgspec.Struct):
        yield from ((name, getattr(cls, name)) for name in _OF_STRUCTS)


def _is_generated_by_attrs(member: object) -> bool:
    return type(member) is FunctionType and member.__code__.co_filename.startswith("<attrs")


def annotations_with_names(
    owner: Any, namespace: Mapping[str, Any], without: Collection[str] = ()
) -> list[object]:
    """The annotations of a class or function, and the globals that those in quotes refer to."""
    try:
        annotations = {
            name: hint for name, hint in annotations_of(owner).items() if name not in without
        }
    except Exception:  # They name something that exists only for a type checker.
        return []
    texts = [hint if isinstance(hint, str) else _quoted(hint) for hint in annotations.values()]
    words = dict.fromkeys(word for text in texts for word in _WORD.findall(text))
    return [*annotations.items(), *(namespace[word] for word in words if word in namespace)]


def _quoted(hint: object) -> str:
    """The names in quotes inside an annotation such as `list["Item"]`."""
    if isinstance(hint, str):
        return hint
    if type(hint).__name__ == "ForwardRef":
        return str(hint.__forward_arg__)  # type: ignore[attr-defined]
    inner = getattr(hint, "__args__", ())
    return " ".join(map(_quoted, inner)) if type(inner) is tuple else ""


class Habits(NamedTuple):
    """What a class's methods do to the attributes of its instances."""

    caches: dict[str, tuple[CodeType, bool]]
    """Those that a method fills when they are empty: its code, and whether it is a table."""
    tallies: frozenset[str]
    """Those that a method adds to, as in `self.calls += 1` or `self.seen.append(x)`."""
    keeps_state: bool
    """One method changes an attribute, caches aside, that a method reads."""


@functools.lru_cache(1024)
def habits_of(bases: tuple[type, ...]) -> Habits:
    """The habits of a class, given as those of its bases that are the project's."""
    caches: dict[str, tuple[CodeType, bool]] = {}
    tallies = set()
    changed = set()
    read: set[str] = set()
    for base in bases:
        for name, member in list(vars(base).items()):
            if filler := cached_property_function(member):
                caches[name] = (filler.__code__, False)
            method = member.fget if isinstance(member, property) else member
            method = method.__func__ if type(method) is classmethod else method
            if type(method) is not FunctionType or name in _CONSTRUCTORS:
                continue
            code = method.__code__
            read |= scan(code).names
            for use in scan(code).uses:
                if use.scope != "variable" or (use.name,) != parameters_of(code)[:1]:
                    continue
                if use.cache_depth == 1:
                    caches[use.path[0].name] = (code, use.is_keyed)
                elif use.path and use.writes:
                    changed.add(use.path[0].name)
                    if use.action != "assign" or len(use.path) > 1:
                        tallies.add(use.path[0].name)
    return Habits(caches, frozenset(tallies), keeps_state=bool(changed & read))


@functools.lru_cache(2048)
def cached_properties_of(cls: type) -> frozenset[str]:
    """The attributes that an instance derives from its others on first use."""
    return frozenset(
        name
        for base in cls.__mro__
        for name, member in list(vars(base).items())
        if "cached_property" in type(member).__name__ or type(member).__name__.startswith("memoiz")
    )
