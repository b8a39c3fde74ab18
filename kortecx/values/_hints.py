"""What an annotation allows at one place in a value, with unions, aliases and generics undone."""

import collections.abc
import typing
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, TypeVar, get_args, get_origin

from typing_inspection import typing_objects
from typing_inspection.introspection import is_union_origin

from kortecx.values._classes import Record, Shape, shape_of, type_hints
from kortecx.values._sets import plain_type

# typing and typing_extensions may each have their own of these, and typing-inspection knows both.
_WRAPPER_TESTS = (
    typing_objects.is_annotated,
    typing_objects.is_required,
    typing_objects.is_notrequired,
    typing_objects.is_readonly,
    typing_objects.is_final,
)
_COLLECTIONS = (list, tuple, set, frozenset)


def is_typed_dict(cls: Any) -> bool:
    """Unlike `typing.is_typeddict`, this knows the one in typing_extensions too."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def _fill(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    if given and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(p, p) for p in parameters)]
    return hint


def _arguments(hint: Any) -> dict[Any, Any]:
    """What each type variable of a generic class and of its bases stands for."""
    cls = get_origin(hint) or hint
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
    for base in getattr(cls, "__orig_bases__", ()):
        if get_origin(base) not in (None, typing.Generic, typing.Protocol):
            given = _arguments(_fill(base, given)) | given
    return given


def field_hints(hint: Any) -> dict[str, Any]:
    """The annotations of a record class or a TypedDict, with its type arguments put in."""
    cls = get_origin(hint) or hint
    shape = shape_of(cls)
    given = _arguments(hint)
    hints = shape.hints() if isinstance(shape, Record) else type_hints(cls)
    return {name: _fill(field, given) for name, field in hints.items()}


def alternatives(hint: Any) -> Iterator[Any]:
    """The members of a union, each without the wrappers that say nothing about its values."""
    origin = get_origin(hint)
    if is_union_origin(origin):
        for member in get_args(hint):
            yield from alternatives(member)
    elif any(is_wrapper(origin) for is_wrapper in _WRAPPER_TESTS):
        yield from alternatives(get_args(hint)[0])
    elif typing_objects.is_typealiastype(origin or hint):
        alias = origin or hint
        given = dict(zip(alias.__type_params__, get_args(hint), strict=False))
        yield from alternatives(_fill(alias.__value__, given))
    elif typing_objects.is_newtype(hint):
        yield from alternatives(hint.__supertype__)
    elif isinstance(hint, TypeVar):
        for bound in hint.__constraints__ or (hint.__bound__ or Any,):
            yield from alternatives(bound)
    elif isinstance(hint, typing.ForwardRef):
        yield from alternatives(getattr(hint, "__forward_value__", None) or Any)
    else:
        yield type(None) if hint is None else hint


class Candidate:
    """A class that may stand at a place."""

    def __init__(self, shape: Record, hint: Any) -> None:
        self.shape = shape
        self._hint = hint

    @cached_property
    def fields(self) -> dict[str, "Expected"]:
        return {name: expected(hint) for name, hint in field_hints(self._hint).items()}


class Expected:
    """The alternatives of one or more annotations, sorted by the kind of data each would read."""

    def __init__(self, hints: Iterable[Any]) -> None:
        self.records: list[Candidate] = []
        self.leaves: list[Shape] = []
        self.literals: list[Any] = []
        self.plain: set[type] = set()
        self._items: list[Any] = []
        self._tuples: list[tuple[Any, ...]] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._typed_dicts: list[Any] = []
        for hint in hints:
            for member in alternatives(hint):
                self._add(member)

    def _add(self, hint: Any) -> None:
        cls, args = get_origin(hint) or hint, get_args(hint)
        if typing_objects.is_literal(cls):
            self.literals += [a.value if isinstance(a, Enum) else a for a in args]
            for kind in {type(a) for a in args if isinstance(a, Enum)}:
                self._add(kind)
        elif cls is Any or not isinstance(cls, type):
            self.plain.add(object)
        elif is_typed_dict(cls):
            self.plain.add(dict)
            self._typed_dicts.append(hint)
        elif shape := shape_of(cls):
            if isinstance(shape, Record):
                self.records.append(Candidate(shape, hint))
            else:
                self.leaves.append(shape)
        elif issubclass(cls, collections.abc.Mapping):
            self.plain.add(dict)
            self._keys += args[:1]
            self._values += args[1:2]
        else:
            self.plain.add(cls)
            if cls is tuple and args and args[-1] is not Ellipsis:
                self._tuples.append(args)
            elif issubclass(cls, collections.abc.Iterable):
                self._items += args[:1]

    def allows_plain(self, value: object) -> bool:
        """Whether the annotation names the very type of `value`."""
        return plain_type(value) in self.plain or object in self.plain or self.is_literal(value)

    def admits(self, value: object) -> bool:
        """Whether a program could fairly return `value` here: a tuple for a list, say."""
        kinds: tuple[type, ...] = (
            _COLLECTIONS if isinstance(value, _COLLECTIONS) else (type(value),)
        )
        if type(value) is int:
            kinds += (float,)
        return self.allows_plain(value) or any(
            # A protocol cannot be asked, so it is taken to admit anything.
            getattr(cls, "_is_protocol", False) or issubclass(kind, cls)
            for cls in self.plain
            for kind in kinds
        )

    @property
    def class_names(self) -> list[str]:
        shapes = [*(candidate.shape for candidate in self.records), *self.leaves]
        return [shape.cls.__qualname__ for shape in shapes]

    def is_literal(self, value: object) -> bool:
        return any(type(value) is type(known) and value == known for known in self.literals)

    @cached_property
    def item(self) -> "Expected":
        return expected(*self._items)

    def item_at(self, index: int, length: int) -> "Expected":
        fixed = [args[index] for args in self._tuples if len(args) == length]
        return expected(*fixed, *self._items) if fixed else self.item

    @cached_property
    def key(self) -> "Expected":
        return expected(*self._keys)

    @cached_property
    def value(self) -> "Expected":
        return expected(*self._values)

    @cached_property
    def _named(self) -> dict[str, list[Any]]:
        named: dict[str, list[Any]] = {}
        for typed_dict in self._typed_dicts:
            for name, hint in field_hints(typed_dict).items():
                named.setdefault(name, []).append(hint)
        return named

    @cached_property
    def by_name(self) -> dict[str, "Expected"]:
        return {name: expected(*hints, *self._values) for name, hints in self._named.items()}

    @cached_property
    def has_classes(self) -> bool:
        """False when the annotation names no class at any depth, and so changes no value."""
        seen: list[Any] = []
        waiting = [self]
        while waiting:
            here = waiting.pop()
            if here.records or here.leaves:
                return True
            inner = [here._items, here._keys, here._values, *here._tuples, *here._named.values()]
            for hint in (hint for hints in inner for hint in hints):
                if hint not in seen:
                    seen.append(hint)
                    waiting.append(expected(hint))
        return False


@lru_cache(maxsize=4096)
def _remembered(hints: tuple[Any, ...]) -> Expected:
    return Expected(hints)


def expected(*hints: Any) -> Expected:
    try:
        return _remembered(hints)
    except TypeError:  # Annotated can carry metadata that has no hash.
        return Expected(hints)
