"""A value of the user's classes as plain data, and back, where no annotation names the classes.

An instance becomes a dict of its attributes, with its class's label under `$class`. Anything that
is plain data already stays as it is. An object that occurs twice comes back as one object.
"""

import collections
import enum
import fractions
import ipaddress
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

import msgspec

from kortecx import credentials, values
from kortecx.errors import InvalidInput, Unencodable, WorkflowError
from kortecx.integrations._keeping import classes

CLASS = "$class"

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_LEAF_PACKAGES = frozenset({"datetime", "decimal", "uuid", "numpy"})
"""The store keeps their values by itself."""
_WRITTEN_AS_TEXT = (
    PurePath,
    complex,
    fractions.Fraction,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
_MUTABLE_SEQUENCES = (list, set, collections.deque, bytearray)
_IMMUTABLE = (tuple, frozenset, str, bytes, int, float)
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str, bool, tuple)}
_PYDANTIC_SLOTS = {
    "__pydantic_fields_set__": "$set",
    "__pydantic_extra__": "$extra",
    "__pydantic_private__": "$private",
}


def pack(value: object, what: str, *, address_of: Callable[[object], Any] | None = None) -> Any:
    """`value` as data that the store takes. Raises `Unencodable`, naming the part under `what`.

    address_of: for an object that the reader has already, where to find it; otherwise None.
    """
    try:
        return _Packer(address_of).pack(value, what)
    except RecursionError:
        raise Unencodable(f"{what} is nested too deeply to be stored.") from None


def unpack(data: Any, *, at_address: Callable[[Any], object] | None = None) -> Any:
    """The value that `pack` was given. Raises `WorkflowError` if one of its classes is gone."""
    return _Unpacker(at_address).unpack(data)


def is_opaque(value: object) -> bool:
    """Whether `value` is of a class that cannot be stored, whatever it holds."""
    return is_opaque_class(type(value))


def is_opaque_class(cls: Any) -> bool:
    is_leaf = classes.package_of(cls) in _LEAF_PACKAGES or issubclass(cls, enum.Enum)
    return not (cls in _SCALARS or is_leaf or _is_textual(cls) or _base_of(cls))


def is_scalar(value: object) -> bool:
    """Whether `value` holds no other object, and cannot change."""
    return type(value) in _SCALARS


def gives_away(data: Any, holder: object) -> bool:
    """Whether packed data has an instance in it, and one of the credentials in `holder`.

    An instance is stored with all its attributes, and a model may be shown only some.
    """
    if not _has(data, lambda part: CLASS in part):
        return False
    known = credentials.find(holder)
    return bool(known) and not known.isdisjoint(credentials.strip(data, known).removed)


def holds_a_set(data: Any) -> bool:
    """Whether packed data has a set with several members, whose order a process chooses."""
    sets = ("builtins:set", "builtins:frozenset")
    return _has(data, lambda part: part.get(CLASS) in sets and len(part["$items"]) > 1)


def _has(data: Any, is_wanted: Callable[[dict[str, Any]], bool]) -> bool:
    if type(data) is dict:
        return is_wanted(data) or _has(list(data.values()), is_wanted)
    return type(data) in (list, tuple) and any(_has(member, is_wanted) for member in data)


def _is_textual(cls: type) -> bool:
    url = getattr(sys.modules.get("pydantic.networks"), "AnyUrl", ())
    return issubclass(cls, _WRITTEN_AS_TEXT) or issubclass(cls, url)


def _base_of(cls: Any) -> type | None:
    """The built-in class that gives instances their content, or None if `cls` is not data."""
    if hasattr(cls, "__del__"):  # It owns something that must be let go of.
        return None
    for base in (*_MAPPINGS, *_MUTABLE_SEQUENCES, *_IMMUTABLE, types.SimpleNamespace):
        if issubclass(cls, base):
            return base
    if issubclass(cls, msgspec.Struct):
        return msgspec.Struct
    if not (classes.is_record(cls) or classes.is_of_the_project(cls)):
        return None
    try:
        object.__new__(cls)
    except TypeError:  # Part of it lives in a C structure.
        return None
    return object


class _Packer:
    def __init__(self, address_of: Callable[[object], Any] | None) -> None:
        self._address_of = address_of
        # Holding each object keeps its id from being given to another.
        self._numbers: dict[int, tuple[int, object]] = {}

    def pack(self, value: Any, what: str) -> Any:
        cls = type(value)
        if cls in _SCALARS:
            return value
        if cls.__name__ == "TextAccessor":  # LangChain's text, which the store keeps as a str
            return str(value)
        if self._address_of and (address := self._address_of(value)) is not None:
            return {CLASS: "address", "at": address}
        if id(value) in self._numbers:
            return {CLASS: "again", "number": self._numbers[id(value)][0]}
        if cls is tuple:
            return tuple(self._members(value, what))
        if issubclass(cls, enum.Enum):
            return {CLASS: classes.remember(cls), "$value": self.pack(value.value, what)}
        if _is_textual(cls):
            return {CLASS: classes.remember(cls), "$value": str(value)}
        if classes.package_of(cls) in _LEAF_PACKAGES:
            return _leaf(value, what)
        base = _base_of(cls)
        if base is None:
            raise Unencodable(f"{what} is a {cls.__qualname__}, which cannot be stored.")
        if base not in _IMMUTABLE and base is not msgspec.Struct:
            self._numbers[id(value)] = (len(self._numbers), value)
        if cls is list:
            return self._members(value, what)
        if cls is dict and all(type(key) is str and key != CLASS for key in value):
            return {key: self.pack(member, f"{what}[{key!r:.40}]") for key, member in value.items()}
        return {
            **self._content(value, base, what),
            **self._attributes(value, what),
            CLASS: classes.remember(cls),  # It comes last, so that a preview shows the fields.
        }

    def _members(self, members: Iterable[object], what: str) -> list[Any]:
        return [self.pack(member, f"{what}[{n}]") for n, member in enumerate(members)]

    def _content(self, value: Any, base: Any, what: str) -> dict[str, Any]:
        if base in _MAPPINGS:
            pairs = [
                [self.pack(key, f"a key of {what}"), self.pack(member, f"{what}[{key!r:.40}]")]
                for key, member in base.items(value)
            ]
            return {"$items": pairs, **_factory_of(value, what)}
        if base in (set, frozenset):  # in an order that is the same in every process
            ordered = sorted(base.__iter__(value), key=lambda member: repr(pack(member, what)))
            return {"$items": self._members(ordered, what)}
        if base is collections.deque:
            return {"$items": self._members(value, what), "$maxlen": value.maxlen}
        if base in (list, tuple):
            return {"$items": self._members(base.__iter__(value), what)}
        if base is bytearray:
            return {"$items": bytes(value)}
        if base in _IMMUTABLE:
            return {"$value": base.__getnewargs__(value)[0]}
        return {}

    def _attributes(self, value: object, what: str) -> dict[str, Any]:
        packed = {}
        for name, member in classes.attributes_of(value).items():
            if name == "__orig_class__" or (name in _PYDANTIC_SLOTS and member is None):
                continue
            if name == "__pydantic_fields_set__":
                member = sorted(member)
            packed[_PYDANTIC_SLOTS.get(name, name)] = self.pack(member, f"{what}.{name}")
        return packed


def _leaf(value: object, what: str) -> Any:
    try:
        return values.encode_result(value, what=what)[1]
    except InvalidInput as error:
        raise Unencodable(str(error)) from None


def _factory_of(value: object, what: str) -> dict[str, str]:
    factory = value.default_factory if isinstance(value, collections.defaultdict) else None
    if factory is None:
        return {}
    if factory not in _FACTORIES.values():
        raise Unencodable(f"{what} is a defaultdict whose factory cannot be stored.")
    return {"$factory": factory.__name__}


class _Unpacker:
    def __init__(self, at_address: Callable[[Any], object] | None) -> None:
        self._at_address = at_address
        self._numbered: list[Any] = []

    def unpack(self, data: Any) -> Any:
        if type(data) is tuple:
            return tuple(map(self.unpack, data))
        if type(data) is list:
            members = self._number([])
            members.extend(map(self.unpack, data))
            return members
        if type(data) is not dict:
            return data
        if CLASS not in data:
            named = self._number({})
            for key, member in data.items():
                named[key] = self.unpack(member)
            return named
        if data[CLASS] == "again":
            return self._numbered[data["number"]]
        if data[CLASS] == "address" and self._at_address:
            return self._at_address(data["at"])
        return self._instance(data)

    def _number(self, value: Any) -> Any:
        self._numbered.append(value)
        return value

    def _instance(self, data: dict[str, Any]) -> Any:
        cls: Any = classes.find(data[CLASS])
        if cls is not None and (issubclass(cls, enum.Enum) or _is_textual(cls)):
            return cls(self.unpack(data["$value"]))
        base = None if cls is None else _base_of(cls)
        if base is None:
            raise WorkflowError(
                f"The record holds a {data[CLASS]!s:.200}, and no such class is loaded. "
                "Restore the class, or import its module before the run goes on."
            )
        if base is msgspec.Struct:
            return cls(**{name: self.unpack(data[name]) for name in data if name != CLASS})
        value = self._with_content(cls, base, data)
        if hasattr(cls, "__pydantic_fields_set__"):
            classes.set_attribute(value, "__pydantic_fields_set__", set(data.get("$set", ())))
            for slot in ("__pydantic_extra__", "__pydantic_private__"):
                if not cls.__pydantic_root_model__:
                    classes.set_attribute(value, slot, None)
        slots = {key: name for name, key in _PYDANTIC_SLOTS.items()}
        for key, member in data.items():
            if key in slots or not key.startswith("$"):
                unpacked = self.unpack(member)
                if key != "$set":
                    classes.set_attribute(value, slots.get(key, key), unpacked)
        return value

    def _with_content(self, cls: Any, base: Any, data: dict[str, Any]) -> Any:
        if base in (tuple, frozenset):
            return base.__new__(cls, [self.unpack(member) for member in data["$items"]])
        if base in _IMMUTABLE:
            return base.__new__(cls, data["$value"])
        value = self._number(base.__new__(cls))
        if base in _MAPPINGS:
            for key, member in data["$items"]:
                base.__setitem__(value, self.unpack(key), self.unpack(member))
            if "$factory" in data:
                value.default_factory = _FACTORIES[data["$factory"]]
        elif base is collections.deque:
            base.__init__(value, map(self.unpack, data["$items"]), data["$maxlen"])
        elif base in _MUTABLE_SEQUENCES:
            base.__init__(value, [self.unpack(member) for member in data["$items"]])
        return value
