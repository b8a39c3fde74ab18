"""A hash of a step's loaded code and of all that it reaches in the same project.

When in doubt it covers more: a needless change costs one execution, and a missed one gives a wrong
result. What the reached code itself changes (a cache, a counter) is state, and is left out.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import secrets
import sys
import sysconfig
import typing
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from blake3 import blake3

from kortecx.errors import NotFound
from kortecx.runtime._bytecode import Read, scan
from kortecx.runtime._step import Step, Wrapper

_SHOWN = (float, complex, range, date, time, timedelta, Decimal, Fraction, UUID, PurePath)
_LIBRARIES = ("site-packages", "dist-packages")
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen", _OWN_FOLDER)
_FIELD_TABLES = ("__annotations__", "__dataclass_fields__", "__pydantic_fields__")


def fingerprint(step: Step[Any, Any]) -> str:
    try:
        files = [blake3(Path(path).read_bytes()).digest() for path in step.depends]
    except OSError as error:
        raise NotFound(
            f"Step {step.name} depends on a file that cannot be read: {error}."
        ) from None
    walk = _Walk(step.fn)
    try:
        return walk.digest([step.fn, step.owner, step.version, step.returns, files])
    except RecursionError:
        return secrets.token_hex(16)  # Nothing matches it, so the step is never reused.


class _Walk:
    def __init__(self, root: object) -> None:
        self._root = root
        self._package = str(getattr(root, "__module__", "")).partition(".")[0]
        self._names: set[str] = set()
        self._state_names: set[str] = set()
        self._state_ids: set[int] = set()

    def digest(self, value: object) -> str:
        # Which members matter, and what is state, is learnt on the way. So walk until nothing is.
        while True:
            self._parts: list[bytes] = []
            self._seen: dict[int, tuple[int, object]] = {}
            self._selected = False
            known = (len(self._names), len(self._state_names), len(self._state_ids))
            self._visit(value)
            grew = len(self._names) > known[0] and self._selected
            if not grew and known[1:] == (len(self._state_names), len(self._state_ids)):
                return blake3(b"".join(self._parts)).hexdigest()[:32]

    def _say(self, label: str, data: str | bytes = b"") -> None:
        raw = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
        self._parts += (f"{label} {len(raw)}:".encode(), raw)

    def _visit(self, value: Any) -> None:
        cls = type(value)
        if cls in (str, bytes):
            return self._say(cls.__name__, value)
        if value is None or cls in (bool, int):
            return self._say(cls.__name__, hex(value or 0))
        if issubclass(cls, _SHOWN):
            return self._say("value", repr(value))
        if id(value) in self._state_ids:
            return self._say("state")
        if cls not in (
            tuple,
            frozenset,
        ):  # Whether equal ones are one object is up to the compiler.
            if id(value) in self._seen:
                return self._say("again", str(self._seen[id(value)][0]))
            self._seen[id(value)] = (len(self._seen), value)
        self._say("a", cls.__qualname__)
        if issubclass(cls, Wrapper):
            return self._say("step", value.name)
        if cls is FunctionType:
            return self._function(value)
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, ModuleType):
            ours = self._is_ours(value.__name__, vars(value).get("__file__"))
            return (
                self._members(vars(value), all_=False) if ours else self._say("m", value.__name__)
            )
        if (parts := _parts_of(value)) is not None:
            return self._each(parts)
        return self._instance(value)

    def _each(self, items: Iterable[object]) -> None:
        for item in list(items):
            self._visit(item)
        self._say("end")

    def _instance(self, value: Any) -> None:
        cls = type(value)
        attributes = _attributes(value)
        if issubclass(cls, dict):
            self._each(part for pair in list(dict.items(value)) for part in pair)
        elif issubclass(cls, list | tuple):
            self._each(value)
        elif issubclass(cls, set | frozenset):
            self._each(sorted(_Walk(self._root).digest(member) for member in list(value)))
        elif issubclass(cls, str | bytes | int):
            self._say("text", str(value))
        else:
            with contextlib.suppress(TypeError, ValueError, BufferError):
                self._say("buffer", blake3(memoryview(value).tobytes()).digest())
        if self._is_our_class(cls):
            self._visit(cls)
            self._members(attributes, all_=True)
        else:  # Of another library's object, only what may be a prompt, a model or a temperature.
            plain = {k: v for k, v in attributes.items() if type(v) in (str, float) and k[0] != "_"}
            self._members(plain, all_=True)
            self._visit(attributes.get("__wrapped__"))

    def _members(self, members: Mapping[str, Any], *, all_: bool) -> None:
        self._selected |= not all_
        for name in sorted(name for name in members if isinstance(name, str)):
            if name not in self._state_names and (all_ or name in self._names):
                self._say("member", name)
                self._visit(members[name])

    def _class(self, cls: type) -> None:
        self._say("class", cls.__qualname__)
        for base in filter(self._is_our_class, cls.__mro__):
            members = vars(base)
            methods = {k: v for k, v in members.items() if _is_code(v)}
            # Python calls special methods, and a library calls overrides, without our naming them.
            foreign = [b for b in cls.__mro__[1:-1] if not self._is_our_class(b)]
            self._names.update(
                k for k in methods if k.startswith("__") or any(k in vars(b) for b in foreign)
            )
            self._members(methods, all_=False)
            data = {k: v for k, v in members.items() if k not in methods and not k.startswith("__")}
            self._members(data, all_=issubclass(cls, Enum))
            self._say("fields", re.sub(r"[\w.<>]+\.| at 0x\w+", "", _fields(members)))

    def _function(self, fn: FunctionType) -> None:
        if fn is not self._root and not self._is_ours(fn.__module__, fn.__code__.co_filename):
            self._say("function", fn.__qualname__)
            return self._visit(vars(fn).get("__wrapped__"))
        code = scan(fn.__code__)
        self._say("code", code.body)
        self._names |= code.names
        self._state_names |= code.rebound
        self._visit((fn.__defaults__, tuple(sorted((fn.__kwdefaults__ or {}).items()))))
        cells = {}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        for read in code.reads:
            self._read(read, {"global": fn.__globals__, "cell": cells, "local": {}}[read.scope])
        for name, level, members in code.imports:
            self._each(
                self._imported("." * level + name, members, fn.__globals__.get("__package__"))
            )
        return None

    def _read(self, read: Read, scope: Mapping[str, Any]) -> None:
        attributes = [name for kind, name in read.path if kind == "attribute"]
        if read.mutated and attributes:
            self._state_names.add(attributes[-1])
        if read.name not in scope or read.name in self._state_names:
            return
        value = scope[read.name]
        for kind, name in read.path:
            if id(value) in self._state_ids or (kind == "attribute" and name in self._state_names):
                return
            inside = self._inside(value, kind)
            if not isinstance(name, str | int) or name not in inside:
                break
            value = inside[name]
        if read.mutated and isinstance(value, list | dict | set | bytearray):
            self._state_ids.add(id(value))
        self._visit(value)

    def _inside(self, value: Any, kind: str) -> Mapping[Any, Any]:
        """Where one constant can be told from its neighbours, so that theirs is no change."""
        cls = type(value)
        if kind == "key":
            return value if cls is dict else {}
        if issubclass(cls, ModuleType):
            return vars(value) if self._is_ours(value.__name__, vars(value).get("__file__")) else {}
        if issubclass(cls, Wrapper):
            return {"fn": value.fn}
        return _attributes(value) if self._is_our_class(cls) and not isinstance(value, type) else {}

    def _imported(self, name: str, members: Iterable[str], package: str | None) -> list[ModuleType]:
        """The project's modules that an `import` inside a function names."""
        found = []
        with contextlib.suppress(Exception):  # The step will meet the same error, and record it.
            name = importlib.util.resolve_name(name, package)
            top = importlib.util.find_spec(name.partition(".")[0])
            if top and self._is_ours(
                name, top.origin or next(iter(top.submodule_search_locations or ()), None)
            ):
                found.append(importlib.__import__(name, fromlist=tuple(members) or ("__name__",)))
        return found

    def _is_our_class(self, cls: type) -> bool:
        name = cls.__module__
        if name in sys.stdlib_module_names:
            return False
        return self._is_ours(name, getattr(sys.modules.get(name), "__file__", None))

    def _is_ours(self, module: str | None, file: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package == self._package and package != "kortecx":
            return True
        if file is None:
            return False
        return not file.startswith(_STANDARD) and not any(part in file for part in _LIBRARIES)


def _parts_of(value: Any) -> Iterable[object] | None:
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
        return value.__qualname__, None if isinstance(owner, ModuleType) else owner
    return value.items() if cls.__name__ == "mappingproxy" else None


def _is_code(member: object) -> bool:
    wrappers = (staticmethod, classmethod, property, functools.cached_property)
    return callable(member) or isinstance(member, wrappers)


def _attributes(value: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for cls in type(value).__mro__[:-1]:
        for name, slot in vars(cls).items():
            if type(slot).__name__ == "member_descriptor" and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    with contextlib.suppress(AttributeError, TypeError):
        found |= object.__getattribute__(value, "__dict__")
    return found


def _fields(members: Mapping[str, Any]) -> str:
    """A record's fields, with the defaults and descriptions that a model may be shown."""
    return repr([members.get(table) for table in _FIELD_TABLES])
