"""How an instance of a user's class is taken apart into plain data and put together again.

attrs and pydantic are looked up among the loaded modules: no instance of theirs can exist before.
"""

import dataclasses
import enum
import sys
import typing
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import Any

import msgspec

from kortecx.values._form import Unset
from kortecx.values.signatures import annotations_of

_MISSING: Any = object()
# The OpenAI and Anthropic SDKs document this attribute of a response, though it is no field.
REQUEST_ID = "_request_id"


class Shape:
    def __init__(self, cls: type[Any]) -> None:
        self.cls = cls

    @cached_property
    def label(self) -> str:
        """The file's name stands for the module's, which is `__main__` in only some processes."""
        module = self.cls.__module__
        if file := getattr(sys.modules.get(module), "__file__", None):
            path = PurePath(file)
            module = path.parent.name if path.stem == "__init__" else path.stem
        return f"{module.rpartition('.')[2]}:{self.cls.__qualname__}"

    def take_apart(self, value: Any) -> Any:
        raise NotImplementedError

    def build(self, plain: Any) -> Any:
        return self.cls(plain)


class Member(Shape):
    """A member of an enum is stored as its value."""

    def take_apart(self, value: Any) -> Any:
        return value.value


class Textual(Shape):
    """A path or a URL is stored as its text."""

    def take_apart(self, value: Any) -> Any:
        return str(value)

    def build(self, plain: Any) -> Any:
        if type(plain) is not str:
            raise TypeError(f"a {self.cls.__name__} is made from text")
        return self.cls(plain)


class FilePath(Textual):
    @cached_property
    def label(self) -> str:
        """The same on every system and release, which the concrete class and its file are not."""
        if not self.cls.__module__.startswith("pathlib"):
            return super().label
        return "pathlib:" + self.cls.__name__.replace("Posix", "")


@dataclasses.dataclass(frozen=True)
class Field:
    required: bool
    argument: str | None
    """Its name in the constructor, if it has one."""
    aliases: tuple[str, ...] = ()
    """Other names under which its class takes it."""
    default: Any = _MISSING
    """Only one that is written out, and not a factory's."""


class Record(Shape):
    """An instance with named fields is stored as a dict of them."""

    takes_extras = False

    def __init__(self, cls: type[Any], fields: dict[str, Field]) -> None:
        super().__init__(cls)
        self.fields = fields
        self.required = {name for name, field in fields.items() if field.required}

    def hints(self) -> dict[str, Any]:
        return type_hints(self.cls)

    def take_apart(self, value: Any) -> dict[str, Any]:
        found = {name: getattr(value, name, msgspec.UNSET) for name in self.fields}
        return {name: item for name, item in found.items() if item is not msgspec.UNSET}

    def construct(self, fields: dict[str, Any]) -> Any:
        arguments = {self.fields[name].argument: item for name, item in fields.items()}
        return self.cls(**{name: item for name, item in arguments.items() if name})

    def build(self, plain: dict[str, Any]) -> Any:
        known = {name: item for name, item in plain.items() if name in self.fields}
        value = self.construct(known)
        # The constructor may have converted a field a second time, or made a new id for one.
        for name, item in known.items():
            if getattr(value, name, _MISSING) is not item:
                if isinstance(value, msgspec.Struct):
                    msgspec.structs.force_setattr(value, name, item)
                else:
                    object.__setattr__(value, name, item)
        return value


class Model(Record):
    """A pydantic model. It is never validated again: SDKs hold values that would not pass."""

    def __init__(self, cls: type[Any]) -> None:
        if not getattr(cls, "__pydantic_fields_complete__", True):
            cls.model_rebuild(raise_errors=False)
        self._info = cls.model_fields
        fields = {n: Field(f.is_required(), n, _aliases_of(f)) for n, f in self._info.items()}
        super().__init__(cls, fields)
        self.has_validators = bool(cls.__pydantic_decorators__.model_validators)
        self.takes_extras = cls.model_config.get("extra") == "allow"

    def hints(self) -> dict[str, Any]:
        return {name: info.annotation for name, info in self._info.items()}

    def input_name(self, name: str) -> str:
        """The key under which validation looks for a field."""
        aliases = self.fields[name].aliases if name in self.fields else ()
        return aliases[0] if aliases else name

    def is_left_out(self, value: Any, name: str) -> bool:
        """Whether a field is unset and still holds the class's own default, so is not stored."""
        info = self._info.get(name)
        is_default = info is not None and value.__dict__.get(name, _MISSING) is info.default
        return is_default and name not in value.model_fields_set

    def new_default(self, name: str, others: dict[str, Any]) -> Any:
        info = self._info[name]
        if getattr(info, "default_factory_takes_validated_data", False):
            return info.default_factory(others)
        return info.get_default(call_default_factory=True)

    @cached_property
    def _shared_defaults(self) -> dict[str, Any]:
        """Validation hands out a hashable default itself. `model_construct` would copy it."""
        return {
            name: info.default
            for name, info in self._info.items()
            if not info.is_required() and info.default_factory is None and _has_hash(info.default)
        }

    def take_apart(self, value: Any) -> dict[str, Any]:
        state, given = value.__dict__, value.model_fields_set
        plain = {}
        for name, info in self._info.items():
            item = state.get(name, _MISSING)
            if item is not _MISSING and (name in given or item is not info.default):
                plain[name] = item if name in given else Unset(item)
        for name, item in (value.model_extra or {}).items():
            plain[name] = item if name in given else Unset(item)
        if REQUEST_ID in state:
            plain[REQUEST_ID] = state[REQUEST_ID]
        return plain

    def build(self, plain: dict[str, Any]) -> Any:
        given = {name for name, item in plain.items() if type(item) is not Unset} - {REQUEST_ID}
        items = {name: item.value if type(item) is Unset else item for name, item in plain.items()}
        request_id = items.pop(REQUEST_ID, _MISSING)
        fields = {name: item for name, item in items.items() if name in self._info}
        # The SDKs replace model_construct with one that guesses at the classes of nested values.
        construct = sys.modules["pydantic.main"].BaseModel.model_construct.__func__
        value = construct(self.cls, given, **fields)
        value.__dict__.update({n: d for n, d in self._shared_defaults.items() if n not in fields})
        value.__dict__.update(fields)
        if self.takes_extras:
            value.model_extra.update({k: v for k, v in items.items() if k not in fields})
        if request_id is not _MISSING:
            value.__dict__[REQUEST_ID] = request_id
        return value


def _aliases_of(info: Any) -> tuple[str, ...]:
    alias = info.validation_alias
    return tuple(each for each in getattr(alias, "choices", [alias]) if type(each) is str)


def _has_hash(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _loaded(cls: type, module: str, name: str) -> bool:
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


@lru_cache(maxsize=4096)
def shape_of(cls: type[Any]) -> Shape | None:
    """None for a class whose instances cannot be stored."""
    if issubclass(cls, enum.Enum):
        return Member(cls)
    if issubclass(cls, PurePath):
        return FilePath(cls)
    if _loaded(cls, "pydantic.networks", "AnyUrl"):
        return Textual(cls)
    if _loaded(cls, "pydantic.main", "BaseModel") and cls.__module__ != "pydantic.main":
        return Model(cls)
    fields = _fields_of(cls)
    return None if fields is None else Record(cls, fields)


def _fields_of(cls: type[Any]) -> dict[str, Field] | None:
    if issubclass(cls, msgspec.Struct):
        parameters = cls.__struct_fields__
        required = len(parameters) - len(cls.__struct_defaults__)
        defaults = (msgspec.NODEFAULT,) * required + cls.__struct_defaults__
        return {
            name: Field(default is msgspec.NODEFAULT, name, (alias,), default)
            for name, alias, default in zip(
                parameters, cls.__struct_encode_fields__, defaults, strict=True
            )
        }
    if dataclasses.is_dataclass(cls):
        absent = dataclasses.MISSING
        return {
            f.name: Field(
                f.init and f.default is absent and f.default_factory is absent,
                f.name if f.init else None,
                default=f.default,
            )
            for f in dataclasses.fields(cls)
        }
    if hasattr(cls, "__attrs_attrs__"):
        nothing = sys.modules["attr"].NOTHING
        return {
            a.name: Field(
                a.init and a.default is nothing, a.alias if a.init else None, (a.alias,), a.default
            )
            for a in cls.__attrs_attrs__
        }
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        optional = getattr(cls, "_field_defaults", {})
        return {
            name: Field(name not in optional, name, default=optional.get(name, _MISSING))
            for name in cls._fields
        }
    return None


def type_hints(cls: type) -> dict[str, Any]:
    """Each annotation on its own, so one that names a type-checking import spoils no other."""
    hints = {}
    for owner in reversed(cls.__mro__):
        scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        local = {p.__name__: p for p in getattr(owner, "__type_params__", ())}
        local |= {k: v for k, v in vars(owner).items() if isinstance(v, type) and k not in scope}
        local[owner.__name__] = owner
        for name, hint in annotations_of(owner).items():
            holder = type("Holder", (), {"__annotations__": {name: hint}})
            try:
                hints[name] = typing.get_type_hints(holder, scope, local)[name]
            except (NameError, AttributeError, TypeError, SyntaxError):
                hints[name] = Any
    return hints
