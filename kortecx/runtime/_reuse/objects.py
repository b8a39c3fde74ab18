"""Looking inside objects and classes for a fingerprint, without running any of their code."""

import contextlib
import functools
import re
import typing
from collections.abc import Iterable
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

from kortecx.runtime._reuse.bytecode import MUTATORS, scan
from kortecx.values.signatures import annotations_of


def parts_of(value: Any) -> Iterable[object] | None:
    """What stands for one of Python's own wrappers."""
    cls = type(value)
    if cls is MethodType:
        return value.__func__, value.__self__
    if issubclass(cls, functools.partial):
        return value.func, value.args, value.keywords
    if cls in (staticmethod, classmethod):
        return (value.__func__,)
    if cls is property:
        return value.fget, value.fset
    if cls is functools.cached_property:
        return (value.func,)
    if cls is re.Pattern:
        return value.pattern, value.flags
    if issubclass(cls, Enum):
        return value.name, value.value
    if cls.__module__ in ("typing", "types") and (origin := typing.get_origin(value)):
        return origin, typing.get_args(value)
    if cls.__name__ == "builtin_function_or_method":
        owner = value.__self__
        is_state = isinstance(owner, ModuleType) or value.__name__ in MUTATORS
        return value.__qualname__, None if is_state else owner
    return value.items() if cls.__name__ == "mappingproxy" else None


def is_code(member: object) -> bool:
    wrappers = (staticmethod, classmethod, property, functools.cached_property)
    return callable(member) or isinstance(member, wrappers)


def attributes_of(value: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for cls in type(value).__mro__[:-1]:
        for name, slot in vars(cls).items():
            if type(slot).__name__ == "member_descriptor" and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    with contextlib.suppress(AttributeError, TypeError):
        found |= object.__getattribute__(value, "__dict__")
    return found


def changed_by_methods(cls: type) -> set[str]:
    members = (member for base in cls.__mro__[:-1] for member in vars(base).values())
    return {name for m in members if type(m) is FunctionType for name in scan(m.__code__).own_state}


def fields_of(cls: type) -> str:
    """A record's fields, with the defaults and descriptions that a model may be shown."""
    tables = [vars(cls).get(name) for name in ("__dataclass_fields__", "__pydantic_fields__")]
    return repr([*tables, annotations_of(cls)])
