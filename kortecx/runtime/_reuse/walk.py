"""A walk from a function through all the code and data that it can reach.

The project's functions are scanned, and each thing that one reads becomes a part with a name of
its own. A library's code stands as its name and version, while its objects are hashed whole,
down to the project's functions that they hold.
"""

import builtins
import importlib.util
import sys
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

from kortecx.runtime._reuse import classes, libraries, loaded, origins, paths
from kortecx.runtime._reuse.bytecode import WRITERS, Use, parameters_of, scan
from kortecx.runtime._reuse.caches import LRU_CACHE, EntryId, ledger_of, lru_entries
from kortecx.runtime._reuse.objects import SCALARS, Hasher, TooLarge, dict_of, join, scalar
from kortecx.runtime._reuse.observer import is_being_filled, unwrapped
from kortecx.runtime._reuse.reach import Reach, Write
from kortecx.runtime._reuse.snapshot import MISSING, Snapshot

OWN_CODE = "its code"

_LOOKUPS_BY_TEXT = frozenset(
    ("eval", "exec", "__import__", "import_module", "_getframe", "currentframe", "run_path")
)
_REFLECTIVE = frozenset(("getattr", "hasattr", "vars", "dir", "print", "__dict__", "getmembers"))
_THREADING = frozenset(("Thread", "ThreadPoolExecutor", "ThreadPool", "submit", "run_in_executor"))
_POOLS = ("concurrent", "multiprocessing", "queue")
_RECHECKED_ENTRIES_MAX = 16
"""In a cache with more entries, one that a step has filled is not hashed again for each call."""


class Walk(Hasher):
    """Add roots with `call` and `value`, then `finish`.

    homes: the project's packages, even if they are installed.
    context: what `current().deps` and `current().connections` give.
    earlier_entries: set after a step has executed, to the cache entries that it found. It has
        filled the others itself.
    enters_steps: walk into other steps too, which otherwise stand as their names.
    """

    def __init__(
        self,
        homes: frozenset[str],
        context: Mapping[str, object],
        *,
        earlier_entries: set[EntryId] | None = None,
        enters_steps: bool = False,
    ) -> None:
        super().__init__(Snapshot())
        self.reach = Reach()
        self._homes = homes
        self._context = context
        self._earlier_entries = earlier_entries
        self._enters_steps = enters_steps
        self._queue: deque[Callable[[], None]] = deque()
        self._if_needed: list[tuple[Callable[[], object], Callable[[], None]]] = []
        self._done: dict[object, object] = {}
        self._namesakes: Counter[str] = Counter()
        self._meets_library = False
        self._label = ""
        self._is_of_this_call = False
        self._namespace: Mapping[str, Any] = {}

    def call(self, function: Any, arguments: Mapping[str, object], label: str = OWN_CODE) -> None:
        """Add a step's function, with the arguments that are not part of its identity."""
        if type(function) is MethodType and self._is_project_function(function.__func__):
            first = parameters_of(function.__func__.__code__)[:1]
            if first and function.__func__.__code__.co_argcount:
                arguments = {**arguments, first[0]: function.__self__}
                function = function.__func__
        if self._is_project_function(function):
            parameters = parameters_of(function.__code__)
            bound = {name: (held, name) for name, held in arguments.items() if name in parameters}
            self._queue.append(partial(self._function, function, bound, label))
            # An argument that is at hand counts by what is read of it, and not by its whole class.
            given = [name for name, held in arguments.items() if held is not None]
            if hints := classes.annotations_with_names(function, function.__globals__, given):
                self.value("its annotations", hints)
        else:
            bound = {}
            self.value(label, function)
        for name, held in arguments.items():
            if name not in bound:
                self.value(name, held)

    def value(self, label: str, value: object) -> None:
        """Add an object that counts whole."""
        self._queue.append(partial(self._whole, label, value, is_of_this_call=True))

    def finish(self) -> Reach:
        """Walk until nothing more is reached."""
        try:
            while self._queue:
                while self._queue:
                    self._queue.popleft()()
                # Whether a method counts depends on the names that all the other code uses.
                waiting, self._if_needed = self._if_needed, []
                for is_needed, add in waiting:
                    if is_needed():
                        self._queue.append(add)
                    else:
                        self._if_needed.append((is_needed, add))
        except (TooLarge, RecursionError):
            self.reach.unseen = f"{self._label} is too large to compare"
            self.snapshot = Snapshot()  # It would be as large for the next call.
        except Exception as error:  # An odd object, or one that a thread is changing.
            self.reach.unseen = f"{self._label} could not be looked into ({type(error).__name__})"
        self.reach.uses_threads |= not _THREADING.isdisjoint(self.reach.names)
        return self.reach

    # Parts

    def _part(self, label: str, digest: bytes) -> None:
        digests = self.reach.parts.setdefault(label, [])
        digests.append(digest)

    def _is_new(self, *key: object, keep: object = None) -> bool:
        """`keep` is what the ids in the key belong to, which must outlive the walk."""
        is_new = key not in self._done
        self._done[key] = keep
        return is_new

    def _whole(self, label: str, value: Any, *, is_of_this_call: bool = False) -> None:
        self._label = label
        self._is_of_this_call = is_of_this_call
        if label.rpartition(".")[2].strip("']").upper() not in libraries.PROVIDER_KEYS:
            self._part(label, self.hash(value))

    def _later(self, is_needed: Callable[[], object], add: Callable[..., None], *args: Any) -> None:
        self._if_needed.append((is_needed, partial(add, *args)))

    # The project's functions

    def _function(
        self, function: FunctionType, bound: Mapping[str, tuple[object, str]], label: str = ""
    ) -> None:
        """`bound` has the parameters whose values are known, each with its label."""
        if not self._is_new(id(function), *(id(held) for held, _ in bound.values()), keep=bound):
            return
        self._done[id(function)] = function
        code = self.snapshot.look(getattr, function, "__code__")
        found = scan(code)
        self._part(label or _short(code.co_qualname), found.digest)
        self.reach.names |= found.names
        variables = {name: (held, name) for name, held in self._defaults(function).items()}
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, cell in cells.items():
            variables[name] = (self.snapshot.look(_contents_of, cell), name)
        variables |= bound
        for use in found.uses:
            self._namespace = function.__globals__
            if use.scope == "global":
                self._global(function, use)
            elif use.scope == "import":
                self._import(function, use)
            elif use.scope == "context":
                self._use(code, use, self._context.get(use.name), use.name)
            elif use.name in variables:
                held, its_label = variables[use.name]
                self._named(code, use, cells.get(use.name), held, its_label)
            elif use.writes and len(use.path) > 1:  # on an object that only running would tell
                self.reach.writes.append(Write(use.name, 0, None, str(use.path[-2].name)))

    def _defaults(self, function: FunctionType) -> dict[str, object]:
        code = function.__code__
        values = self.snapshot.look(getattr, function, "__defaults__") or ()
        by_keyword = self.snapshot.look(getattr, function, "__kwdefaults__") or {}
        names = code.co_varnames[: code.co_argcount]
        return dict(zip(reversed(names), reversed(values), strict=False)) | by_keyword

    def _global(self, function: FunctionType, use: Use) -> None:
        namespace = function.__globals__
        if use.name == "__name__":  # It says only how the program was started.
            return
        held = self.snapshot.get(namespace, use.name)
        if held is MISSING and use.name in vars(builtins):
            if use.name == "globals" or use.name in _LOOKUPS_BY_TEXT:
                self._looks_up_by_text(use.name)
            return
        self._named(function.__code__, use, namespace, held, use.name)

    def _named(self, code: CodeType, use: Use, holder: object, held: object, label: str) -> None:
        """A use of a global or a variable. `holder` is its namespace or cell, if it has one."""
        if use.path or not use.writes or use.cache_depth is not None:
            self.reach.places_read.add((id(holder), use.name))
            self._use(code, use, held, label, is_global=use.scope == "global")
        elif holder is not None:
            self.reach.writes.append(Write(label, id(holder), use.name, use.name))
        elif use.action == "tally":  # A parameter is read, and then stands for something new.
            self._whole(label, held, is_of_this_call=True)

    def _import(self, function: FunctionType, use: Use) -> None:
        """Nothing is imported for a walk: the step may never come to that line."""
        try:
            name = importlib.util.resolve_name(use.name, function.__globals__.get("__package__"))
        except (ImportError, ValueError):  # The step will meet the same error.
            return
        module = self.snapshot.get(sys.modules, name)
        if module is MISSING:
            return
        self.reach.imports.add(name)
        for member in use.path:
            name = f"{name}.{member.name}"
            if self.snapshot.get(sys.modules, name) is MISSING:
                break
            self.reach.imports.add(name)
        self._use(function.__code__, use, module, use.name.lstrip("."), is_global=True)

    def _use(
        self, code: CodeType, use: Use, value: Any, label: str, *, is_global: bool = False
    ) -> None:
        self._label = label
        self._is_of_this_call = not is_global
        if isinstance(value, ModuleType) and not self.is_project(dict_of(value)):
            self._part(label, self.hash(value))
        for target in paths.follow(self, value, use, label, self.reach.places_read):
            match target:
                case paths.Method():
                    self._method(target.function, target.receiver, target.label)
                case paths.Written(holder, member, its_label):
                    name = None if is_global else _last_name(use, member)
                    self.reach.writes.append(Write(its_label, id(holder), member, name))
                case paths.Cache(held, is_keyed, its_label, filler):
                    self._part(its_label, self._hand_written(filler or code, held, is_keyed))
                case paths.Value():
                    self._reached(target, is_called=use.action == "call" and not target.rest)

    def _method(self, function: FunctionType, receiver: object, label: str) -> None:
        code = function.__code__
        if self._is_project_function(function) and code.co_argcount:
            self._queue.append(
                partial(self._function, function, {code.co_varnames[0]: (receiver, label)})
            )
        else:
            self._part(label, join(self.hash(function), self.hash(receiver)))

    def _reached(self, target: paths.Value, *, is_called: bool) -> None:
        value = unwrapped(target.value)
        if isinstance(target.holder, ModuleType) and not self.is_project(dict_of(target.holder)):
            self._part(target.label.rpartition(".")[0], self.hash(target.holder))
            if value is sys.modules:
                return self._looks_up_by_text("sys.modules")
            if self._is_library_code(value):  # A library may define it only on first use.
                self.hash(value)
                return None
        if is_called and self._is_project_function(value):
            # Which function the name stands for is told by the order in which they are walked.
            self._part(target.label, self._reference(value))
            return None
        if is_called and not isinstance(value, type):
            method = paths.class_attribute(self, type(value), "__call__")
            if self._is_project_function(method):
                return self._method(method, value, target.label)
        return self._whole(target.label, value, is_of_this_call=self._is_of_this_call)

    def _reference(self, function: FunctionType) -> bytes:
        """Stands for a function, whose code and variables become parts of their own."""
        key = ("reference", id(function))
        if key not in self._done:
            name = function.__code__.co_qualname
            self._namesakes[name] += 1  # Closures of one function differ only in their variables.
            self._done[key] = scalar((_short(name), self._namesakes[name]))
            self._queue.append(partial(self._function, function, {}))
        return self._done[key]  # type: ignore[return-value]

    def _description(self, function: Any) -> bytes:
        """What a library can learn of a function that it is handed, say as a tool."""
        if type(function) is not FunctionType:
            return b""
        doc = self.snapshot.look(getattr, function, "__doc__")
        hints = classes.annotations_with_names(function, function.__globals__)
        defaults = self._defaults(function).values()
        attributes = self.snapshot.members(vars(function).values())
        return self.each((function.__name__, doc, *hints, *defaults, *attributes))

    def _looks_up_by_text(self, how: str) -> None:
        """The code may reach any global, and with anything but `globals()` any module."""
        if self._is_new("globals", id(self._namespace)):
            self._queue.append(partial(self._globals, self._namespace, ""))
        if how == "globals" or self.reach.open_because:
            return
        self.reach.open_because = f"it uses {how}"
        for _, module in loaded.project_modules(self._homes):
            name = module.__name__
            is_named = partial(self.reach.names.__contains__, name.rpartition(".")[2])
            self._later(is_named, self._whole, name, module)

    def _globals(self, namespace: Mapping[str, Any], prefix: str) -> None:
        self.snapshot.measure(len, namespace)
        names = [name for name in list(namespace) if not name.startswith("__")]
        self._meets_library = True
        self._part(prefix.rstrip(".") or "globals()", self.each(sorted(names)))
        for name in names:
            self._whole(prefix + name, self.snapshot.get(namespace, name))

    # What `Hasher` leaves open

    def is_project(self, namespace: Mapping[str, Any]) -> bool:
        package = origins.package_of(namespace.get("__name__"))
        version = origins.library_version(package, origins.file_of(namespace), self._homes)
        if version is not None and self._is_new("library", package):
            self.reach.uses_threads |= package in _POOLS
            if version:
                self._part(f"the installed {package}", version.encode())
            self._queue.append(partial(self._library_settings, package))
        return version is None

    def _library_settings(self, package: str) -> None:
        for label, value in libraries.global_settings(package, self.snapshot):
            self._whole(label, value)

    def _is_project_function(self, value: object) -> TypeGuard[FunctionType]:
        return type(value) is FunctionType and self.is_project(value.__globals__)

    def _is_project_class(self, cls: type) -> bool:
        # `types.new_class` and `make_dataclass` leave the name of their own module in a class.
        return (cls.__module__ in ("types", "abc") and _is_made(cls)) or self.is_project(
            origins.namespace_of(cls)
        )

    def _is_library_code(self, value: Any) -> bool:
        if isinstance(value, type):
            return not self._is_project_class(value)
        if isinstance(value, ModuleType):
            return not self.is_project(dict_of(value))
        if type(value) is BuiltinFunctionType:
            return isinstance(value.__self__, ModuleType | None)
        if type(value) not in (FunctionType, LRU_CACHE) or self._is_project_function(value):
            return False
        # A library's wrapper takes the module of the function inside it.
        is_nested = "<locals>" in getattr(value, "__qualname__", "<locals>")
        return not is_nested and not self.is_project(origins.namespace_of(value))

    def code(self, value: Any) -> bytes | None:
        value = unwrapped(value)
        cls = type(value)
        if cls in (dict, list, tuple):
            return None
        if self.is_step(value):
            return self._step(value)
        if self._is_library_code(value):
            return self._library_code(value)
        if issubclass(cls, type):
            return self._class_reference(value)
        if issubclass(cls, ModuleType):
            self._queue.append(partial(self._globals, dict_of(value), f"{value.__name__}."))
            return scalar(value.__name__)
        if self._is_project_function(value):
            return join(self._reference(value), self._description(value))
        if cls is FunctionType:
            self._meets_library = True
            cells = [self.snapshot.look(_contents_of, cell) for cell in value.__closure__ or ()]
            inside = (*cells, *self._defaults(value).values(), vars(value).get("__wrapped__"))
            return self.each((value.__code__.co_qualname, value.__doc__, *inside))
        if cls is LRU_CACHE:
            return self._lru_cache(value)
        if cls is BuiltinFunctionType or cls.__name__ in ("builtin_method", "method-wrapper"):
            if value.__name__ in WRITERS and type(value.__self__) in paths.CONTAINERS:
                self.reach.writes.append(Write(self._label, id(value.__self__), None, None))
                return scalar(value.__name__)
            return self.each((value.__name__, value.__self__))
        if cls.__name__ == "Random" and value is getattr(sys.modules.get("random"), "_inst", None):
            return None if loaded.seeds_randomness(self._namespace) else b"chance"
        return None

    def _library_code(self, value: Any) -> bytes:
        if isinstance(value, ModuleType):
            self._meets_library = True
            return scalar(value.__name__)
        module = str(value.__module__)
        self._meets_library |= module != "builtins"
        if value.__name__ in _LOOKUPS_BY_TEXT:
            self._looks_up_by_text(value.__name__)
        return scalar((origins.package_of(module), value.__qualname__))

    def _step(self, step: Any) -> bytes:
        """A step that this one calls has its own fingerprint, unless a thread calls it unseen."""
        self._later(self._calls_steps_plainly, self.call, step.fn, {}, step.name)
        return join(scalar(step.name), b"" if self._enters_steps else self._description(step.fn))

    def _calls_steps_plainly(self) -> bool:
        return self._enters_steps or not _THREADING.isdisjoint(self.reach.names)

    def cannot_see(self, value: object, *, is_used_up: bool = False) -> None:
        what = f"{self._label} holds a {type(value).__name__}, which cannot be looked into"
        # What is made at import follows from the project's code. What a run made may not.
        if is_used_up or self._is_of_this_call:
            self.reach.unseen = self.reach.unseen or what
        else:
            self.reach.open_because = self.reach.open_because or what

    # The project's classes and their instances

    def _class_reference(self, cls: type) -> bytes:
        name = _short(cls.__qualname__)
        self._namesakes[name] += 1
        self._queue.append(partial(self._class, cls, name))
        return scalar((name, self._namesakes[name]))

    def _class(self, cls: type, label: str) -> None:
        self._label = label
        self._is_of_this_call = False
        hints = classes.annotations_with_names(cls, origins.namespace_of(cls))
        special: list[object] = [type(cls), cls.__bases__, *hints]
        for name, member in classes.members_of(cls, self.snapshot):
            if name.startswith("__") and name.endswith("__"):
                is_method = self._is_project_function(member)
                special += [name, self._reference(member) if is_method else member]
            elif self.is_step(member):
                self._later(self._calls_steps_plainly, self.call, member.fn, {}, member.name)
            elif type(member) in (FunctionType, staticmethod, classmethod):
                is_needed = partial(self._may_be_called, name)
                self._later(is_needed, self._whole, f"{label}.{name}", member)
            else:
                self._whole(f"{label}.{name}", member)
        self._label = label
        self._part(label, self.each(special))
        lists_subclasses = partial(self.reach.names.__contains__, "__subclasses__")
        self._later(lists_subclasses, self._whole, label, type.__subclasses__(cls))

    def _may_be_called(self, method: str) -> bool:
        """A library may call any method of what it is handed. The project names those it calls."""
        return self._meets_library or self._may_be_read(method)

    def _may_be_read(self, attribute: str) -> bool:
        return attribute in self.reach.names or not _REFLECTIVE.isdisjoint(self.reach.names)

    def attributes(self, value: object, names: list[str]) -> bytes:
        cls: type = type(value)
        if not self._is_project_class(cls):
            derived = classes.cached_properties_of(cls)
            return super().attributes(value, [name for name in names if name not in derived])
        habits = classes.habits_of(cls)
        # A library's base class, such as pydantic's, reads attributes without naming them.
        is_plain = all(map(self._is_project_class, cls.__mro__[:-1]))
        tallies = [name for name in names if is_plain and name in habits.tallies]
        for name in tallies:
            if name not in habits.caches:
                self._tally(value, name)
        caches = [
            self._hand_written(filler, self.attribute(value, name), is_keyed)
            for name, (filler, is_keyed) in habits.caches.items()
        ]
        others = [name for name in names if name not in habits.caches and name not in tallies]
        return join(super().attributes(value, others), *caches)

    def _tally(self, value: object, name: str) -> None:
        """A counter or a log counts only if some code reads it."""
        label = f"{self._label}.{name}"
        self.reach.writes.append(Write(label, id(value), name, name))

        def add() -> None:
            self._whole(label, self.attribute(value, name))

        self._later(partial(self._may_be_read, name), add)

    # Caches

    def _lru_cache(self, cached: Any) -> bytes:
        function = cached.__wrapped__
        self.snapshot.measure(lambda: cached.cache_info()[1:])
        filler = getattr(function, "__code__", None)
        self.reach.lru_caches.append(cached)
        reference = self.hash(function)
        entries = lru_entries(cached)
        # A function that calls nothing has nothing to save. It hands out a place to keep things.
        if not isinstance(filler, CodeType) or not all(
            scan(filler).calls_anything or type(held) not in paths.CONTAINERS for _, held in entries
        ):
            return join(reference, self.each(entries))
        return join(reference, self._entries(filler, entries))

    def _hand_written(self, filler: CodeType, held: Any, is_keyed: bool) -> bytes:
        self.reach.has_other_caches = True
        if is_keyed and isinstance(held, dict):
            keys = self.snapshot.members(dict.keys(held))
            values = self.snapshot.members(dict.values(held))
            return self._entries(filler, list(zip(keys, values, strict=True)))
        if is_keyed:
            return self.hash(held)
        return self._entries(filler, [] if held is None or held is MISSING else [(None, held)])

    def _entries(self, filler: CodeType, entries: list[tuple[object, object]]) -> bytes:
        """A hash of those entries of a cache that no step was seen to fill."""
        ledger = self.reach.ledgers[filler] = ledger_of(filler)
        foreign = []
        for key, held in entries:
            entry = (id(key), id(held))
            self.reach.cache_entries.add(entry)
            is_new = self._earlier_entries is not None and entry not in self._earlier_entries
            if is_new or (entry not in ledger.filled and is_being_filled(filler, entry)):
                ledger.adopt(entry, self._alone(held))
            elif entry not in ledger.filled or (
                len(entries) <= _RECHECKED_ENTRIES_MAX and ledger.filled[entry] != self._alone(held)
            ):
                foreign.append(join(self.hash(key), self.hash(held)))
        return join(*sorted(foreign))

    def _alone(self, value: object) -> bytes:
        """A hash of a value's own data, which adds no part but is watched for changes."""
        if type(value) in SCALARS:
            return scalar(value)
        aside = Walk(self._homes, {}, earlier_entries=self._earlier_entries)
        try:
            digest = aside.hash(value)
        except (TooLarge, RecursionError):  # A loaded model, say.
            return b"large"
        self.snapshot.measure(aside.snapshot.holds)
        self.reach.cache_entries |= aside.reach.cache_entries
        return digest


def _short(qualified_name: str) -> str:
    return qualified_name.rpartition("<locals>.")[2]


def _is_made(cls: type) -> bool:
    return getattr(sys.modules[cls.__module__], cls.__name__, None) is not cls and bool(
        vars(cls).get("__annotations__") or vars(cls).get("__dataclass_fields__")
    )


def _last_name(use: Use, member: object) -> str:
    """The attribute, key or variable that holds what `use` writes to."""
    named = [each.name for each in use.path[:-1] if isinstance(each.name, str)]
    return member if isinstance(member, str) else [use.name, *named][-1]


def _contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING
