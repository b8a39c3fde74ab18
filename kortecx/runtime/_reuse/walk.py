"""A walk from a function through all the code and data that it can reach.

The project's functions are scanned, and each thing that one reads becomes a part with a name of
its own. A library's code stands as its name and version, while its objects are hashed whole,
down to the project's functions that they hold.
"""

import builtins
import importlib.util
import sys
from collections.abc import Mapping
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kortecx.runtime._reuse import (
    cached,
    classes,
    instances,
    library_setup,
    loaded,
    native,
    origins,
    paths,
)
from kortecx.runtime._reuse.bytecode import (
    ATTACH,
    WRITERS,
    Use,
    attaches_a_database,
    parameters_of,
    scan,
)
from kortecx.runtime._reuse.caches import LRU_CACHE, EntryId
from kortecx.runtime._reuse.objects import contents_of, dict_of, join, scalar
from kortecx.runtime._reuse.observer import STARTS_A_PROCESS, unwrapped
from kortecx.runtime._reuse.parts import Parts, short
from kortecx.runtime._reuse.reach import Write
from kortecx.runtime._reuse.snapshot import MISSING

OWN_CODE = "its code"

_LOOKUPS_BY_TEXT = frozenset(
    ("eval", "exec", "__import__", "import_module", "_getframe", "currentframe", "run_path")
)
_PROCESS_POOLS = (("concurrent", "ProcessPoolExecutor"), ("multiprocessing", "Pool"))
_OF_THE_IMPORT = frozenset(
    (
        *("__name__", "__file__", "__cached__", "__path__", "__package__", "__spec__"),
        *("__loader__", "__builtins__", "__annotations__", "__annotate__", "__warningregistry__"),
    )
)
"""A module's globals that say how it was loaded, and not what it does."""

Bound = Mapping[str, tuple[object, str]]
"""The parameters whose values are known, each with its label."""


class Walk(Parts):
    """Add roots with `add_call` and `add_value`, then `finish`.

    context: what `current().deps` and `current().connections` give.
    """

    def __init__(
        self,
        homes: frozenset[str],
        context: Mapping[str, object],
        *,
        earlier_entries: set[EntryId] | None = None,
        enters_steps: bool = False,
    ) -> None:
        super().__init__(homes, earlier_entries, enters_steps=enters_steps)
        self._context = context
        self._scanned: dict[tuple[object, ...], object] = {}
        self._namespace: Mapping[str, Any] = {}
        """The globals of the function whose uses are being followed."""

    def aside(self) -> "Walk":
        return Walk(self.homes, {}, earlier_entries=self.earlier_entries)

    def add_value(self, label: str, value: object) -> None:
        """Add an object that counts whole."""
        self.soon(self.add_whole, label, value, True)

    def add_call(self, function: Any, arguments: Mapping[str, object], label: str) -> None:
        if type(function) is MethodType and self.is_project_function(function.__func__):
            code = function.__func__.__code__
            if code.co_argcount:
                arguments = {**arguments, code.co_varnames[0]: function.__self__}
                function = function.__func__
        bound: Bound = {}
        if self.is_project_function(function):
            parameters = parameters_of(function.__code__)
            bound = {name: (held, name) for name, held in arguments.items() if name in parameters}
            self.soon(self._add_function, function, bound, label)
            # An argument that is at hand counts by what is read of it, and not by its whole class.
            given = [name for name, held in arguments.items() if held is not None]
            if hints := classes.annotations_with_names(function, function.__globals__, given):
                self.add_value("its annotations", hints)
        else:
            self.add_value(label, function)
        for name in sorted(arguments.keys() - bound.keys()):
            self.add_value(name, arguments[name])

    def reference(self, function: FunctionType) -> bytes:
        name = short(function.__code__.co_qualname)
        self.soon(self._add_function, function, {}, name)
        return self.number(function, name)

    # Following what one of the project's functions uses

    def _add_function(self, function: FunctionType, bound: Bound, label: str) -> None:
        key = (id(function), *(id(held) for held, _ in bound.values()))
        if key in self._scanned:
            return
        self._scanned[key] = (function, bound)  # so that no other objects can take these ids
        code = self.snapshot.look(getattr, function, "__code__")
        found = scan(code)
        self.add(label, found.digest)
        self.reach.names |= found.names
        self.reach.changes_on_results |= found.changes_on_results
        self._add_library_setup(function.__globals__)
        variables = {name: (held, name) for name, held in self._defaults(function).items()}
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, cell in cells.items():
            variables[name] = (self.snapshot.look(contents_of, cell), name)
        variables.update(bound)
        self._namespace = function.__globals__
        for use in found.uses:
            if use.scope == "global":
                self._use_global(code, use)
            elif use.scope == "import":
                self._use_import(code, use)
            elif use.scope == "context":
                self.reach.context_used.add(use.name)
                self._follow(code, use, self._context.get(use.name), use.name)
            elif use.name in variables:
                self._use_name(code, use, cells.get(use.name), *variables[use.name])

    def _defaults(self, function: FunctionType) -> dict[str, object]:
        code = function.__code__
        values = self.snapshot.look(getattr, function, "__defaults__") or ()
        by_keyword = self.snapshot.look(getattr, function, "__kwdefaults__") or {}
        names = code.co_varnames[: code.co_argcount]
        return dict(zip(reversed(names), reversed(values), strict=False)) | by_keyword

    def _use_global(self, code: CodeType, use: Use) -> None:
        if use.name == "__name__":  # It says only how the program was started.
            return
        held = self.snapshot.get(self._namespace, use.name)
        if held is not MISSING or use.name not in vars(builtins):
            self._use_name(code, use, self._namespace, held, use.name)
        elif use.name == "globals" or use.name in _LOOKUPS_BY_TEXT:
            self._look_up_by_text(use.name)
        elif not self.is_library_code(vars(builtins)[use.name]):  # The project has put it there.
            held = self.snapshot.get(vars(builtins), use.name)
            self._use_name(code, use, vars(builtins), held, use.name)

    def _use_name(self, code: CodeType, use: Use, holder: object, held: object, label: str) -> None:
        """A use of a global or a variable. `holder` is its namespace or cell, if it has one."""
        if use.path or not use.writes or use.cache_depth is not None:
            self.reach.places_read.add((id(holder), use.name))
            self._follow(code, use, held, label)
        elif holder is not None:
            self.reach.writes.append(Write(label, id(holder), use.name, use.name))
        elif use.action == "tally":  # A parameter is read, and then stands for something new.
            self.add_whole(label, held, True)

    def _use_import(self, code: CodeType, use: Use) -> None:
        """Nothing is imported for a walk: the step may never come to that line."""
        try:
            name = importlib.util.resolve_name(use.name, self._namespace.get("__package__"))
        except (ImportError, ValueError):  # The step will meet the same error.
            return
        module = self.snapshot.get(sys.modules, name)
        if module is MISSING or module is None:
            if not origins.can_be_found(name):
                self.add(name, b"cannot be imported")
            return
        self.reach.imports.add(name)
        for member in use.path:
            name = f"{name}.{member.name}"
            if self.snapshot.get(sys.modules, name) is MISSING:
                break
            self.reach.imports.add(name)
        self._follow(code, use, module, use.name.lstrip("."))

    def _follow(self, code: CodeType, use: Use, value: Any, label: str) -> None:
        is_global = use.scope in ("global", "import")
        self.label = label
        self.is_of_this_call = not is_global
        if self._is_library_module(value):
            self.add(label, self.hash(value))
        for target in paths.follow(self, value, use, label, self.reach.places_read):
            if isinstance(target, paths.Method):
                self._add_method(target.function, target.receiver, target.label)
            elif isinstance(target, paths.Written):
                name = _name_of(code, use, target)
                write = Write(target.label, id(target.holder), target.member, name)
                self.reach.writes.append(write)
            elif isinstance(target, paths.Cache):
                filler = target.filler or code
                digest = cached.hash_hand_written(self, filler, target.held, target.is_keyed)
                self.add(target.label, digest)
            else:
                self._add_reached(target, is_called=use.action == "call" and not target.rest)

    def _add_method(self, function: FunctionType, receiver: object, label: str) -> None:
        """It is walked with its `self` known, so only the attributes that it reads count."""
        code = function.__code__
        if not (self.is_project_function(function) and code.co_argcount):
            self.add(label, join(self.hash(function), self.hash(receiver)))
            return
        name = short(code.co_qualname)
        self.add(label, join(self.number(function, name), self.number(receiver, "")))
        self.soon(self._add_function, function, {code.co_varnames[0]: (receiver, label)}, name)

    def _add_reached(self, target: paths.Value, *, is_called: bool) -> None:
        value = unwrapped(target.value)
        if attaches_a_database(value):
            self.reach.names.add(ATTACH)
        if self._is_library_module(target.holder):
            self.add(target.label.rpartition(".")[0], self.hash(target.holder))
            if value is sys.modules:
                self._look_up_by_text("sys.modules")
                return
            if self.is_library_code(value):
                self.hash(value)  # It is no part, since a library may define it only on first use.
                return
        if is_called and self.is_project_function(value):
            self.add(target.label, self.reference(value))
            return
        method = paths.class_attribute(self, type(value), "__call__") if is_called else None
        if self.is_project_function(method) and not issubclass(type(value), type):
            self._add_method(method, value, target.label)
        else:
            self.add_whole(target.label, value, self.is_of_this_call)

    def _is_library_module(self, value: object) -> bool:
        return issubclass(type(value), ModuleType) and self.is_library_code(value)

    def _look_up_by_text(self, how: str) -> None:
        """The code may reach any global, and with anything but `globals()` any module."""
        self.soon(self._add_globals, self._namespace, "")
        if how == "globals" or self.reach.open_because:
            return
        self.reach.open_because = f"it uses {how}"
        for _, module in loaded.project_modules(self.homes):
            is_named = partial(self.reach.names.__contains__, module.__name__.rpartition(".")[2])
            self.if_needed(is_named, self.add_whole, module.__name__, module)

    def _add_globals(self, namespace: Mapping[str, Any], prefix: str) -> None:
        if (id(namespace),) in self._scanned:
            return
        self._scanned[id(namespace),] = namespace
        self.snapshot.measure(len, namespace)
        names = [name for name in list(namespace) if name not in _OF_THE_IMPORT]
        self.meets_library = True
        self.add(prefix.rstrip(".") or "globals()", self.each(sorted(names)))
        for name in names:
            self.reach.places_read.add((id(namespace), name))
            self.add_whole(prefix + name, self.snapshot.get(namespace, name))

    def _add_library_setup(self, namespace: Mapping[str, Any]) -> None:
        if ("setup", id(namespace)) not in self._scanned:
            self._scanned["setup", id(namespace)] = namespace
            library_setup.add_statements(self, namespace)

    # Code that is met as a value

    def attributes(self, value: object, names: list[str]) -> bytes:
        return instances.hash_attributes(self, value, names)

    def code(self, value: Any) -> bytes | None:
        value = unwrapped(value)
        cls = type(value)
        if cls in (dict, list, tuple):
            return None
        if self.is_step(value):
            self.if_needed(self.may_run_steps, self.add_call, value.fn, {}, value.name)
            described = b"" if self.enters_steps else self._description(value.fn)
            return join(scalar(value.name), described)
        if self.is_library_code(value):
            return self._library_code(value)
        if issubclass(cls, type):
            self.soon(instances.add_class, self, value, short(value.__qualname__))
            return self.number(value, short(value.__qualname__))
        if issubclass(cls, ModuleType):
            self.soon(self._add_globals, dict_of(value), f"{value.__name__}.")
            return scalar(value.__name__)
        if cls is FunctionType:
            return self._function_as_value(value)
        if cls is LRU_CACHE:
            return cached.hash_lru_cache(self, value)
        if cls is BuiltinFunctionType or cls.__name__ in ("builtin_method", "method-wrapper"):
            if value.__name__ in WRITERS and type(value.__self__) in paths.CONTAINERS:
                self.reach.writes.append(Write(self.label, id(value.__self__), None, None))
                return scalar(value.__name__)
            return self.each((value.__name__, value.__self__))
        if cls.__name__ == "Random" and value is getattr(sys.modules.get("random"), "_inst", None):
            return None if loaded.seeds_randomness(self._namespace) else b"chance"
        if cls.__name__ == "cython_function_or_method":
            self.is_project(value.__globals__)  # This notes its library as met.
        self._note_databases(value)
        return None

    def _note_databases(self, value: object) -> None:
        files = native.sqlite_files_of(value)
        if files is None:
            self.reach.hidden_data = f"{self.label} holds a database that cannot be looked into"
        else:
            self.reach.databases.update(files)

    def _function_as_value(self, function: FunctionType) -> bytes:
        if self.is_project(function.__globals__):
            return join(self.reference(function), self._description(function))
        # A library's closure, such as a decorator's wrapper, holds what the project gave it.
        self.meets_library = True
        cells = [self.snapshot.look(contents_of, cell) for cell in function.__closure__ or ()]
        inside = (*cells, *self._defaults(function).values(), vars(function).get("__wrapped__"))
        return self.each((function.__code__.co_qualname, function.__doc__, *inside))

    def _description(self, function: Any) -> bytes:
        """What a library can learn of a function that it is handed, say as a tool."""
        if type(function) is not FunctionType:
            return b""
        doc = self.snapshot.look(getattr, function, "__doc__")
        hints = classes.annotations_with_names(function, function.__globals__)
        defaults = self._defaults(function).values()
        attributes = self.snapshot.members(vars(function).values())
        return self.each((function.__name__, doc, *hints, *defaults, *attributes))

    def _library_code(self, value: Any) -> bytes:
        if isinstance(value, ModuleType):
            self.meets_library = True
            return scalar(value.__name__)
        package = origins.package_of(value.__module__)
        self.meets_library |= package != "builtins"
        self.library_names.add(value.__name__)
        if value.__name__ in _LOOKUPS_BY_TEXT:
            self._look_up_by_text(value.__name__)
        if package in ("pickle", "_pickle") and value.__name__ in ("load", "loads", "Unpickler"):
            self._look_up_by_text("pickle")
        if (package, value.__name__) in _PROCESS_POOLS:  # Its processes may be running already.
            self.reach.unseen = STARTS_A_PROCESS
        return scalar((package, value.__qualname__))


def _name_of(code: CodeType, use: Use, written: paths.Written) -> str | None:
    """The attribute, key or variable by which other code would come to what `use` writes."""
    if type(written.holder) not in paths.CONTAINERS:
        return str(written.member)
    named = [each.name for each in use.path[:-1] if isinstance(each.name, str)]
    if named:
        return named[-1]
    return None if use.scope == "variable" and use.name in parameters_of(code) else use.name
