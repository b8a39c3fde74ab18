"""A hash of any object, taken by looking inside it. No code of the project runs."""

import contextvars
import datetime
import decimal
import fractions
import functools
import io
import itertools
import marshal
import os
import pathlib
import re
import types
import typing
import uuid
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import msgspec
from blake3 import blake3

from kortecx.runtime._define.wrapper import Wrapper
from kortecx.runtime._reuse import libraries
from kortecx.runtime._reuse.snapshot import MISSING, Snapshot

OBJECTS_MAX = 100_000
BUFFER_BYTES_MAX = 32 << 20
_DEPTH_MAX = 80
_KEY_CHARS_MIN = 16
_SCALARS_PER_OBJECT = 20
"""A list of numbers or texts is hashed in one go, at about this fraction of the cost."""

SCALARS = frozenset((str, bytes, int, float, bool, complex, type(None), type(...)))
_SHOWN_BY_REPR = frozenset(
    (
        *(range, datetime.date, datetime.timedelta, decimal.Decimal, fractions.Fraction, uuid.UUID),
        *(pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath),
    )
)
_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
_WEAK = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8


class TooLarge(Exception):
    """There is more here than can be hashed for each call."""


def join(*parts: bytes) -> bytes:
    """One hash of several."""
    return blake3(marshal.dumps(parts, 2)).digest(16)


def scalar(value: object) -> bytes:
    """Different for 1, 1.0 and True. Version 2 of marshal does not depend on what is interned."""
    data = marshal.dumps(value, 2)  # type: ignore[arg-type]
    return data if len(data) <= 64 else blake3(data).digest(16)


class Hasher:
    """Hashes data. What to do about code, and about what cannot be seen, is up to a subclass."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.hashed: dict[int, tuple[bytes, object]] = {}
        """By id. The object is kept so that no other can take its id."""
        self._depth = 0
        self._objects = 0
        self._buffer_bytes = 0

    def is_project(self, namespace: Mapping[str, Any]) -> bool:
        """Whether these are the globals of one of the project's modules."""
        return False

    def is_step(self, value: object) -> bool:
        """Whether this is a step or a workflow."""
        return issubclass(type(value), Wrapper)

    def code(self, value: Any) -> bytes | None:
        """What stands for a function, a class or a module. None for anything else."""
        return scalar(getattr(value, "__qualname__", "")) if callable(value) else None

    def attributes(self, value: object, names: list[str]) -> bytes:
        """A hash of the named attributes of an instance."""
        return join(*(join(scalar(n), self.member(n, self.attribute(value, n))) for n in names))

    def cannot_see(self, value: object, *, is_used_up: bool = False) -> None:
        """Called for an object whose state is hidden. An iterator is also used up by reading."""

    def hash(self, value: Any) -> bytes:
        """Equal for objects that behave alike, in this process or in another."""
        cls = type(value)
        if cls in SCALARS:
            return b"key" if cls is str and self._is_provider_key(value) else scalar(value)
        if value is MISSING:
            return b"missing"
        if known := self.hashed.get(id(value)):
            return known[0]
        self._objects += 1
        if self._objects > OBJECTS_MAX or self._depth > _DEPTH_MAX:
            raise TooLarge
        self.hashed[id(value)] = (b"cycle %d" % self._depth, value)
        self._depth += 1
        try:
            digest = self.code(value) or join(self.hash(cls), self._inside(value))
        finally:
            self._depth -= 1
        self.hashed[id(value)] = (digest, value)
        return digest

    def each(self, values: Iterable[object]) -> bytes:
        """A hash of several objects in order."""
        values = tuple(values)
        if len(values) > 32 and SCALARS.issuperset(map(type, values)):
            self._objects += len(values) // _SCALARS_PER_OBJECT
            return scalar(values)
        return join(*map(self.hash, values))

    def member(self, name: object, value: object) -> bytes:
        """A hash of what is kept under a name."""
        if type(name) is str and name.upper() in libraries.PROVIDER_KEYS:
            return b"key"
        return self.hash(value)

    def attribute(self, value: object, name: str) -> Any:
        """What an instance itself holds under a name, or `MISSING`."""
        cls: type = type(value)
        if slot := slots_of(cls).get(name):
            try:
                return self.snapshot.look(slot.__get__, value)
            except AttributeError:
                return self.snapshot.look(_slot_or_missing, slot, value)
        return self.snapshot.get(dict_of(value), name)

    def _is_provider_key(self, text: str) -> bool:
        """A key is known by its value too, wherever the program has copied it."""
        return len(text) >= _KEY_CHARS_MIN and text.removeprefix("Bearer ") in self._provider_keys

    @functools.cached_property
    def _provider_keys(self) -> set[str | None]:
        return set(map(os.environ.get, libraries.PROVIDER_KEYS))

    def _inside(self, value: Any) -> bytes:
        cls: type = type(value)
        if cls in _SHOWN_BY_REPR:
            return scalar(repr(value))
        if cls in (dict, list, tuple, set, frozenset):
            return self._contents(value, cls)
        if cls in _WEAK and self._depth == 1:  # Inside another object, one is only bookkeeping.
            self.snapshot.measure(len, value)
            return self.hash(set(value) if cls is weakref.WeakSet else dict(value))
        rule = libraries.rule_for(cls)
        if rule.kind == "opaque":
            self.cannot_see(value)
        if rule.kind != "walk":
            return b""
        if (parts := self._parts(value)) is not None:
            return self.each(parts)
        own = dict_of(value)
        self.snapshot.sizes([own])
        names = sorted(name for name in (*slots_of(cls), *own) if type(name) is str)
        attributes = self.attributes(value, [name for name in names if rule.keeps(name)])
        native = _native_base(cls)
        return attributes if native is None else join(attributes, self._contents(value, native))

    def _parts(self, value: Any) -> Iterable[object] | None:
        """What stands for an object whose attributes would say too little, or too much."""
        cls = type(value)
        if cls is types.MethodType:
            return value.__func__, value.__self__
        if cls in (staticmethod, classmethod):
            return (value.__func__,)
        if issubclass(cls, property):
            return value.fget, value.fset
        if cls is functools.cached_property:
            return (value.func,)
        if issubclass(cls, functools.partial):
            return value.func, value.args, value.keywords
        if cls in _DESCRIPTORS:
            return (value.__name__,)
        if cls is re.Pattern:
            return value.pattern, value.flags
        if cls is contextvars.ContextVar:
            return (self.snapshot.look(_value_of_variable, value),)
        if issubclass(cls, weakref.ref):
            return (self.snapshot.look(value),)
        if cls is types.MappingProxyType:
            return (self._pairs(value),)
        if cls in (datetime.datetime, datetime.time):
            return value.isoformat(), value.fold, str(value.tzinfo)
        if cls is itertools.count:
            return (self.snapshot.measure(repr, value),)
        if cls is msgspec.Meta or cls.__module__.startswith("msgspec."):
            return [getattr(value, name) for name in dir(cls) if not name.startswith("_")]
        if issubclass(cls, Enum) and not issubclass(cls, tuple):
            own = {name: held for name, held in vars(value).items() if not name.startswith("_")}
            return value._name_, value._value_, own
        if cls.__module__ in ("typing", "types", "typing_extensions", "annotationlib"):
            return _parts_of_annotation(value)
        try:
            stand_in = libraries.stand_in(value)
        except Exception:  # It is closed, or belongs to another thread.
            return None
        return None if stand_in is None else (stand_in,)

    def _contents(self, value: Any, native: type) -> bytes:
        """The state that a class written in C keeps out of the instance's attributes."""
        if issubclass(native, dict):
            factory = value.default_factory if issubclass(native, defaultdict) else None
            return join(self._pairs(value), self.hash(factory))
        if native in (list, deque):
            is_plain = type(value).__iter__ is native.__iter__
            members = self.snapshot.members(value) if is_plain else self._listed(value)
            return join(self.each(members), scalar(value.maxlen if native is deque else None))
        if issubclass(native, tuple):
            return self.each(tuple.__iter__(value))
        if native in (set, frozenset):
            return join(*sorted(map(self.hash, self.snapshot.members(value))))
        if native in SCALARS:
            return scalar(native.__repr__(value))
        if native.__name__ == "_local":  # threading.local keeps all in its attributes
            self.snapshot.look(dict_of, value)
            return b""
        if issubclass(native, io.IOBase) and native not in (io.StringIO, io.BytesIO):
            if not value.closed and value.readable():
                self.cannot_see(value, is_used_up=True)
            return b""
        return self._buffer(value) or self._reduced(value)

    def _listed(self, value: Any) -> tuple[Any, ...]:
        iterate = list.__iter__ if isinstance(value, list) else deque.__iter__
        self.snapshot.measure(lambda: list(map(id, iterate(value))))
        return tuple(iterate(value))

    def _pairs(self, table: Any) -> bytes:
        base: Any = next((b for b in (OrderedDict, dict) if isinstance(table, b)), type(table))
        keys = self.snapshot.members(base.keys(table))
        values = self.snapshot.members(base.values(table))
        if len(keys) > 32:
            return join(self.each(keys), self.each(values))
        return join(self.each(keys), *map(self.member, keys, values))

    def _buffer(self, value: Any) -> bytes | None:
        try:
            with memoryview(value) as view:
                if "O" in view.format:  # addresses of objects
                    return None
                self._buffer_bytes += view.nbytes
        except (TypeError, ValueError, BufferError):
            return None
        if self._buffer_bytes > BUFFER_BYTES_MAX:
            raise TooLarge
        return bytes(self.snapshot.measure(_buffer_hash, value))

    def _reduced(self, value: Any) -> bytes:
        """What pickle would keep of it."""
        try:
            if type(value).__module__ == "itertools":  # Asking warns, on some versions.
                raise TypeError
            state = _reduce(value)
        except Exception:
            self.cannot_see(value, is_used_up=hasattr(type(value), "__next__"))
            return b"opaque"
        self.snapshot.measure(lambda: Hasher(Snapshot()).hash(_reduce(value)))
        return self.hash(state)


def dict_of(value: object) -> Mapping[Any, Any]:
    """An instance's `__dict__`, got without running a `__getattr__`."""
    cls: type = type(value)
    native: Any = _native_base(cls) or object
    try:
        found = native.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError, ReferenceError):
        return {}
    return found if isinstance(found, dict) else {}


def contents_of(cell: types.CellType) -> object:
    """What a captured variable holds, or `MISSING`."""
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING


@functools.lru_cache(2048)
def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors of the attributes that instances keep outside their `__dict__`."""
    return {
        name: slot
        for base in reversed(cls.__mro__[:-1])
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
        and name not in ("__dict__", "__weakref__")
        # A class written in C may make a new object each time that its member is read.
        and (not _is_native(base) or issubclass(cls, msgspec.Struct))
    }


@functools.lru_cache(2048)
def _native_base(cls: type) -> type | None:
    """The nearest class written in C that has state of its own."""
    if issubclass(cls, msgspec.Struct | types.SimpleNamespace):
        return None
    stateful = (base for base in cls.__mro__ if base.__basicsize__ > object.__basicsize__)
    return next(filter(_is_native, stateful), None)


def _is_native(cls: type) -> bool:
    if cls.__flags__ & _IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE:
        return True
    return type(vars(cls).get("__new__")) is types.BuiltinFunctionType


def _parts_of_annotation(value: Any) -> Iterable[object] | None:
    if origin := typing.get_origin(value):
        return origin, typing.get_args(value)
    match type(value).__name__:
        case "ForwardRef":
            return (value.__forward_arg__,)
        case "TypeVar":
            return value.__name__, value.__bound__, value.__constraints__
        case "TypeAliasType":
            return value.__name__, value.__value__
        case "ParamSpec" | "TypeVarTuple" | "NoDefaultType":
            return ()
    return None


def _reduce(value: Any) -> object:
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _buffer_hash(value: Any) -> bytes:
    with memoryview(value) as view:
        return join(scalar((view.format, view.shape)), blake3(view.tobytes()).digest())


def _slot_or_missing(slot: Any, value: object) -> object:
    try:
        return slot.__get__(value)
    except AttributeError:
        return MISSING


def _value_of_variable(variable: contextvars.ContextVar[Any]) -> object:
    try:
        return variable.get()
    except LookupError:
        return MISSING
