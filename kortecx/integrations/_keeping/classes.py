"""Which classes are data, and which class a stored label stands for."""

import contextlib
import dataclasses
import functools
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

_STANDARD_LIBRARY = PurePath(sysconfig.get_path("stdlib"))
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_RECORD_MARKS = ("__attrs_attrs__", "__struct_fields__", "__pydantic_fields__")
_RECORDS_BY_HAND = frozenset({"langgraph.types:Send", "langgraph.store.base:Item"})

_found: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def package_of(thing: object) -> str:
    """The top-level package in which a class or function was defined."""
    return str(getattr(thing, "__module__", "")).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def is_record(cls: type) -> bool:
    """Whether the class declares that its instances are their fields."""
    return (
        dataclasses.is_dataclass(cls)
        or issubclass(cls, types.SimpleNamespace)
        or f"{cls.__module__}:{cls.__qualname__}" in _RECORDS_BY_HAND
        or any(hasattr(cls, mark) for mark in _RECORD_MARKS)
    )


@functools.lru_cache(maxsize=4096)
def is_of_the_project(cls: type) -> bool:
    """Whether the class is the user's own, and not Python's or an installed library's."""
    package = package_of(cls)
    if package in sys.stdlib_module_names or package == "kortecx":
        return False
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file is None:  # a notebook, or source that was given on the command line
        return True
    path = PurePath(file)
    return _INSTALLED.isdisjoint(path.parts) and not path.is_relative_to(_STANDARD_LIBRARY)


def attributes_of(value: object) -> dict[str, Any]:
    """What an instance holds in its `__dict__` and its slots. No property is called."""
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots_of(type(value)).items():  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):  # a slot that was never set
            found[name] = slot.__get__(value)
    return found


def set_attribute(value: object, name: str, member: object) -> None:
    """Put `member` where `attributes_of` finds it, past any validator, property or frozen flag."""
    slot = _slots_of(type(value)).get(name)  # type: ignore[arg-type]
    if slot is None:
        object.__getattribute__(value, "__dict__")[name] = member
    else:
        slot.__set__(value, member)


def delete_attribute(value: object, name: str) -> None:
    """The opposite of `set_attribute`. It is no error if the attribute is not there."""
    slot = _slots_of(type(value)).get(name)  # type: ignore[arg-type]
    if slot is None:
        object.__getattribute__(value, "__dict__").pop(name, None)
    else:
        with contextlib.suppress(AttributeError):
            slot.__delete__(value)


@functools.lru_cache(maxsize=4096)
def _slots_of(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if package_of(base) not in ("builtins", "collections", "types")
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }


def label_of(cls: type) -> str:
    """A class's name in the record. A script goes by its file, as it is not always `__main__`."""
    module = cls.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    if module in ("__main__", "__mp_main__") and file:
        module = PurePath(file).stem
    return f"{module}:{cls.__qualname__}"


def remember(cls: type) -> str:
    """The label of a class that is being stored. In this process it then means just this class."""
    label = label_of(cls)
    _found[label] = cls
    return label


def find(label: str) -> type | None:
    """The loaded class that `label` stands for. Nothing is imported."""
    module, _, qualname = label.partition(":")
    named: Any = sys.modules.get(module)
    for name in qualname.split("."):
        named = getattr(named, "__dict__", {}).get(name)
    if isinstance(named, type) and named.__qualname__ == qualname:
        return named
    if label not in _found:
        # It was defined in a function, or its module has moved or goes by another name here.
        alike = [cls for cls in _loaded_classes() if cls.__qualname__ == qualname]
        exact = [cls for cls in alike if label_of(cls) == label]
        moved = [cls for cls in alike if is_of_the_project(cls)]
        if exact:
            _found[label] = exact[-1]
        elif len(moved) == 1:
            _found[label] = moved[0]
    return _found.get(label)


def _loaded_classes() -> Iterator[type]:
    """Each class once, and of a class's subclasses the newest last."""
    waiting: list[type] = [object]
    seen = {id(object)}
    for cls in waiting:
        yield cls
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                waiting.append(subclass)
