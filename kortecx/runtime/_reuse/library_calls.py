"""What the functions of a library that the project names may change in it, with those they call."""

import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from attrs import Factory, define

from kortecx.runtime._reuse import mentions
from kortecx.runtime._reuse.bytecode import Use, scan
from kortecx.runtime._reuse.instructions import listing

SETTER = re.compile(
    r"(set|configure|context|register|add|use|enable|disable|init|setup|override)(_|$)|__setattr__"
)
_CALLED_UNNAMED = ("__init__", "__call__", "__enter__", "__setattr__", "__setitem__")
_METHODS = (FunctionType, MethodType, staticmethod, classmethod, property)
_FIXED = (str, bytes, int, float, type(None), tuple, frozenset, re.Pattern)


class Holder(NamedTuple):
    """A library's module, or one of its classes."""

    module: str
    name: str
    """The last part of the module's name, or the class's."""
    members: Mapping[str, Any]
    is_class: bool = False


@define
class Changes:
    """What may be changed in one library."""

    names: set[str]
    """All that is named by the project, or by a function that is called for what it changes."""
    globals: set[tuple[str, str]] = Factory(set)
    """Each with its module."""
    attributes: set[str] = Factory(set)
    """Of any module or class, as in `cls.mode = mode`."""


def changes_by(names: set[str], holders: list[Holder], *, is_known: bool) -> Changes:
    """Of a well-known library, only a function whose name says so changes a setting."""
    changes = Changes(with_aliases(names, holders))
    functions = _functions(holders, changes.names, is_known=is_known)
    reached = set(changes.names)
    while called := functions.keys() & reached:
        for name in called:
            for function in functions.pop(name):
                is_for_changes = bool(SETTER.match(name)) or _returns_nothing(function)
                found = scan(function.__code__)
                for use in found.uses:
                    if use.cache_depth is None and use.action != "tally":
                        _add_use(changes, function, use, is_for_changes=is_for_changes)
                reached.update(use.name for use in found.uses if use.scope == "global")
                if is_for_changes:
                    changes.names |= found.names
                    reached |= found.names
    changes.names = with_aliases(changes.names, holders)
    return changes


def with_aliases(names: set[str], holders: list[Holder]) -> set[str]:
    """These, with the own names of the modules and classes that they stand for, and the bases'."""
    found = set(names)
    for holder in holders:
        for name in () if holder.is_class else holder.members.keys() & names:
            held: Any = holder.members.get(name)
            if issubclass(type(held), ModuleType):
                found.add(mentions.home_of(held).rpartition(".")[2])
            elif issubclass(type(held), type):
                found.update(base.__name__ for base in held.__mro__)
    return found


def function_in(member: Any) -> Any:
    """The function of a method or a property. Anything else is given back."""
    if type(member) in (staticmethod, classmethod, MethodType):
        return member.__func__
    if type(member) in (functools.partialmethod, functools.cached_property):
        return member.func
    return member.fget if type(member) is property else member


def own_function(member: object, module: str) -> FunctionType | None:
    """The function inside a member, if it is written in that module."""
    function = function_in(member)
    if type(function) is FunctionType and "__wrapped__" in vars(function):
        function = inspect.unwrap(function)
    is_own = type(function) is FunctionType and mentions.home_of(function) == module
    return function if is_own else None


def caches_in(holder: Holder) -> set[str]:
    """The globals that a module's own functions keep as caches or counters."""
    functions = (own_function(member, holder.module) for member in list(holder.members.values()))
    return {name for function in functions if function for name in _filled_by(function)}


def is_fixed(value: object) -> bool:
    """Whether it can be changed only by putting something else in its place."""
    return issubclass(type(value), _FIXED)


def is_code(value: object) -> bool:
    """Whether it is a module, a class, a function or an annotation."""
    cls = type(value)
    is_annotation = cls.__module__ in ("typing", "typing_extensions", "types")
    return is_annotation or issubclass(cls, type | ModuleType | FunctionType | BuiltinFunctionType)


def _functions(
    holders: list[Holder], names: set[str], *, is_known: bool
) -> dict[str, list[FunctionType]]:
    """Those that the project may come to, by the name with which each is called."""
    modules = [holder for holder in holders if not holder.is_class]
    instances = {type(held).__name__ for each in modules for held in list(each.members.values())}
    functions: dict[str, list[FunctionType]] = {}
    for holder in modules if is_known else holders:
        is_at_hand = not holder.is_class or holder.name in names or holder.name in instances
        kinds = _METHODS if is_at_hand else (classmethod,)
        for name, member in list(holder.members.items()):
            function = own_function(member, holder.module) if type(member) in kinds else None
            if function and (not is_known or SETTER.match(name)):
                called_as = holder.name if name in _CALLED_UNNAMED else name
                functions.setdefault(called_as, []).append(function)
    return functions


def _add_use(changes: Changes, function: FunctionType, use: Use, *, is_for_changes: bool) -> None:
    if use.writes and (use.scope != "variable" or use.name == "cls"):
        changes.attributes.update(_attributes_in(use))
    if use.scope != "global":
        return
    held = function.__globals__.get(use.name)
    if use.writes and not use.path:
        may_change = True
    elif is_fixed(held) or is_code(held):
        may_change = False
    else:
        may_change = is_for_changes or use.writes or not _takes_a_constant(use, held)
    if may_change and use.name not in _filled_by(function):
        changes.globals.add((mentions.home_of(function), use.name))


def _attributes_in(use: Use) -> Iterator[str]:
    return (member.name for member in use.path if member.kind == "attribute")


def _filled_by(function: FunctionType) -> set[str]:
    """The names of the function's caches and counters."""
    uses = scan(function.__code__).uses
    return {use.name for use in uses if use.cache_depth is not None or use.action == "tally"}


def _takes_a_constant(use: Use, table: Any) -> bool:
    """What else is taken from a table may be handed to the project, which may change it."""
    if not use.path or use.path[0].kind == "attribute" or type(table) not in (dict, list):
        return False
    return all(map(is_fixed, list(table.values() if type(table) is dict else table)))


def _returns_nothing(function: FunctionType) -> bool:
    returned = [
        op if op.name == "RETURN_CONST" else before
        for before, op in pairwise(listing(function.__code__))
        if op.name.startswith("RETURN_") and op.name != "RETURN_GENERATOR"
    ]
    return all(op.name.endswith("_CONST") and op.value is None for op in returned)
