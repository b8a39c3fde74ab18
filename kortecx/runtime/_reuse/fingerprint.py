"""A hash of a step's loaded code and of all that it reaches in the same project.

When in doubt it covers more: a needless change costs one execution, and a missed one gives a wrong
result. What the reached code itself changes (a cache, a counter) is state, and is left out.
"""

import contextlib
import importlib
import importlib.util
import os
import re
import secrets
import sys
import sysconfig
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from blake3 import blake3

from kortecx.errors import NotFound
from kortecx.runtime._define.step import Step
from kortecx.runtime._define.wrapper import Wrapper
from kortecx.runtime._reuse.bytecode import Read, scan
from kortecx.runtime._reuse.objects import (
    attributes_of,
    changed_by_methods,
    fields_of,
    is_code,
    parts_of,
)

_SHOWN = (float, complex, range, date, time, timedelta, Decimal, Fraction, UUID, PurePath)
_ANNOTATORS = ("__annotate__", "__annotate_func__")  # They close over a cache that fills on use.
_LIBRARIES = ("site-packages", "dist-packages")
_OWN_FOLDER = str(Path(__file__).parents[2]) + os.sep
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen", _OWN_FOLDER)
_MAPPINGS = (dict, defaultdict, Counter, OrderedDict)
_PLAIN_HOLDERS = ("SimpleNamespace", "Namespace", "ChainMap", "UserDict")
_SETTING = re.compile(r"prompt|instruction|template|^_?(messages|model|model_name|__wrapped__)$")
"""Another library's object is mostly its own state. These attributes, and public text, count."""


def fingerprint(step: Step[Any, Any], owner: type | None) -> str:
    """`owner` is the class of the instance, for a step that is a method."""
    try:
        files = [blake3(Path(path).read_bytes()).digest() for path in step.depends]
    except OSError as error:
        raise NotFound(
            f"Step {step.name} depends on a file that cannot be read: {error}."
        ) from None
    try:
        return _Walk(step.fn).digest(
            [step.fn, owner, step.version, step._returns, step._hints, files]
        )
    except RecursionError:
        return secrets.token_hex(16)  # Nothing matches it, so the step is never reused.


def mentions(step: Step[Any, Any], name: str) -> bool:
    """Whether the code that a step reaches uses a variable or attribute of this name."""
    walk = _Walk(step.fn)
    with contextlib.suppress(RecursionError):
        walk.digest([step.fn, step.owner])
    return name in walk.names


class _Walk:
    def __init__(self, root: object) -> None:
        self._root = root
        self._package = str(getattr(root, "__module__", "")).partition(".")[0]
        self.names: set[str] = set()
        self._state: set[object] = {"__name__", "__file__"}  # These say how it was started.
        """Variables by name, containers by id, and members by their holder's id or class name."""

    def digest(self, value: object) -> str:
        # Which members matter, and what is state, is learnt on the way. So walk until nothing is.
        while True:
            self._parts: list[bytes] = []
            self._seen: dict[int, tuple[int, object]] = {}
            self._selected = False
            names, state = len(self.names), len(self._state)
            self._visit(value)
            if len(self._state) == state and (len(self.names) == names or not self._selected):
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
        if id(value) in self._state or cls.__module__ == "logging":
            return self._say("state")
        if cls not in (tuple, frozenset):  # The compiler decides whether equal ones are one object.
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
            self._selected = True
            members = self._inside(value, "attribute")
            named = {name: members[name] for name in self.names & members.keys()}
            return self._members(value, named) if members else self._say("module", value.__name__)
        if (parts := parts_of(value)) is not None:
            return self._each(parts)
        self._contents(value)
        return self._instance(value)

    def _each(self, items: Iterable[object]) -> None:
        for item in list(items):
            self._visit(item)
        self._say("end")

    def _contents(self, value: Any) -> None:
        cls = type(value)
        if issubclass(cls, dict):
            pairs = [pair for pair in list(dict.items(value)) if not self._is_state(value, pair[0])]
            self._each(part for pair in pairs for part in pair)
        elif issubclass(cls, list | tuple | deque):
            self._each(value)
        elif issubclass(cls, set | frozenset):
            self._each(sorted(_Walk(self._root).digest(member) for member in list(value)))
        elif issubclass(cls, str | bytes | int):
            self._say("text", str(value))
        else:
            with contextlib.suppress(TypeError, ValueError, BufferError):
                self._say("buffer", blake3(memoryview(value).tobytes()).digest())

    def _instance(self, value: Any) -> None:
        cls, attributes = type(value), attributes_of(value)
        if self._is_our_class(cls):
            self._visit(cls)
            # What only its other methods touch, such as their counters, is not this step's affair.
            others = changed_by_methods(cls) - self.names
            attributes = {name: attributes[name] for name in attributes.keys() - others}
        elif cls.__name__ not in _PLAIN_HOLDERS:
            attributes = {
                name: member
                for name, member in attributes.items()
                if _SETTING.search(name) or (type(member) in (str, float) and name[0] != "_")
            }
        self._members(value, attributes)

    def _members(self, holder: object, members: Mapping[str, Any]) -> None:
        for name in sorted(name for name in members if isinstance(name, str)):
            if not self._is_state(holder, name):
                self._say("member", name)
                self._visit(members[name])

    def _is_state(self, holder: Any, member: object) -> bool:
        if not self._state:
            return False
        classes = holder.__mro__ if issubclass(type(holder), type) else type(holder).__mro__
        keys = (id(holder), *(cls.__qualname__ for cls in classes))
        return any((key, member) in self._state for key in keys)

    def _class(self, cls: type) -> None:
        self._say("class", cls.__qualname__)
        foreign = [base for base in cls.__mro__[1:-1] if not self._is_our_class(base)]
        for base in filter(self._is_our_class, cls.__mro__):
            self._selected = True
            members = vars(base).items()
            self._members(cls, {k: v for k, v in members if self._counts(cls, foreign, k, v)})
            self._say("fields", re.sub(r"[\w.<>]+\.| at 0x\w+", "", fields_of(base)))

    def _counts(self, cls: type, foreign: list[type], name: str, member: object) -> bool:
        if name.startswith("__"):  # Python calls special methods without our naming them.
            return is_code(member) and name not in _ANNOTATORS
        overrides = is_code(member) and any(name in vars(base) for base in foreign)
        return name in self.names or overrides or (issubclass(cls, Enum) and not is_code(member))

    def _function(self, fn: FunctionType) -> None:
        self._visit(vars(fn).get("registry"))  # of functools.singledispatch
        if fn is not self._root and not self._is_ours(fn.__module__, fn.__code__.co_filename):
            self._say("function", fn.__qualname__)
            return self._visit(vars(fn).get("__wrapped__"))
        raw, code = fn.__code__, scan(fn.__code__)
        self._say("code", code.body)
        self.names |= code.names
        self._state |= code.rebound
        self._state.update((fn.__qualname__.rpartition(".")[0], name) for name in code.own_state)
        last_first = reversed(raw.co_varnames[: raw.co_argcount]), reversed(fn.__defaults__ or ())
        defaults = dict(zip(*last_first, strict=False)) | (fn.__kwdefaults__ or {})
        self._each(defaults.values())
        cells = dict(defaults)
        for name, cell in zip(raw.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        for read in code.reads:
            scope = {"global": fn.__globals__, "cell": cells, "local": defaults}[read.scope]
            if read.name in scope and read.name not in self._state:
                self._read(read, scope[read.name])
        package = fn.__globals__.get("__package__")
        for name, level, members in code.imports:
            self._each(self._imported("." * level + name, members, package))
        return None

    def _read(self, read: Read, value: Any) -> None:
        for depth, (kind, member) in enumerate(read.path, 1):
            if not isinstance(member, str | int):
                break
            if read.change == "assigned" and depth == len(read.path):
                whole = kind == "key" and not issubclass(type(value), dict)
                self._state.add(id(value) if whole else (id(value), member))
                return
            if self._is_state(value, member):
                return
            if member not in (inside := self._inside(value, kind)):
                break
            value = inside[member]
        if read.change and issubclass(type(value), list | dict | set | deque | bytearray):
            self._state.add(id(value))
        self._visit(value)

    def _inside(self, value: Any, kind: str) -> Mapping[Any, Any]:
        """Where one constant can be told from its neighbours, so that theirs is no change."""
        cls = type(value)
        if kind == "key":
            return value if cls in _MAPPINGS else {}
        if issubclass(cls, ModuleType):
            return vars(value) if self._is_ours(value.__name__, vars(value).get("__file__")) else {}
        if issubclass(cls, Wrapper):
            return {"fn": value.fn}
        if issubclass(cls, type):
            ours = vars(value) if self._is_our_class(value) else {}
            return {name: member for name, member in ours.items() if not is_code(member)}
        return attributes_of(value)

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
