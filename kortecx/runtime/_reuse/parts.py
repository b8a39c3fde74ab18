"""The bookkeeping of a walk: what is still to be looked at, and the parts found so far."""

import sys
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, TypeGuard

from kortecx.runtime._reuse import libraries, origins
from kortecx.runtime._reuse.caches import LRU_CACHE, EntryId
from kortecx.runtime._reuse.objects import Hasher, TooLarge, dict_of, scalar
from kortecx.runtime._reuse.reach import Reach
from kortecx.runtime._reuse.snapshot import Snapshot

_REFLECTIVE = frozenset(("getattr", "hasattr", "vars", "dir", "print", "__dict__", "getmembers"))
_THREADING = frozenset(("Thread", "ThreadPoolExecutor", "ThreadPool", "submit", "run_in_executor"))
_POOLS = ("concurrent", "multiprocessing", "queue")


class Parts(Hasher, ABC):
    """A hasher that files what it finds under names.

    homes: the project's packages, even if they are installed.
    earlier_entries: set after a step has executed, to the cache entries that it found. It has
        filled the others itself.
    enters_steps: walk into other steps too, which otherwise stand as their names.
    """

    def __init__(
        self,
        homes: frozenset[str],
        earlier_entries: set[EntryId] | None,
        *,
        enters_steps: bool,
    ) -> None:
        super().__init__(Snapshot())
        self.homes = homes
        self.earlier_entries = earlier_entries
        self.enters_steps = enters_steps
        self.reach = Reach()
        self.meets_library = False
        self.label = ""
        """Of the part that is being hashed."""
        self.is_of_this_call = False
        """That part comes from an argument, a variable or the deps, and not from a module."""
        self._queue: deque[Callable[[], object]] = deque()
        self._if_needed: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self.packages: set[str] = set()
        """The libraries that have been met."""
        self.installed: dict[str, str] = {}
        """Those of them that are neither Python's nor kortecx, each with one of its files."""
        self.library_names: set[str] = set()
        """The own names of the functions and classes of libraries that have been met."""
        self.own_compiled: set[str] = set()
        """The project's packages of which a compiled module has been met."""
        self._numbers: dict[int, tuple[bytes, object]] = {}
        self._namesakes: Counter[str] = Counter()

    @abstractmethod
    def add_call(self, function: Any, arguments: Mapping[str, object], label: str) -> None:
        """Add a step's function, with those of its arguments that are not in its identity."""

    @abstractmethod
    def reference(self, function: FunctionType) -> bytes:
        """Stands for one of the project's functions, whose code and uses become parts."""

    @abstractmethod
    def aside(self) -> "Parts":
        """Another walk of the same kind, whose parts are not added to these."""

    def soon(self, add: Callable[..., object], *args: object) -> None:
        """Call `add` once the present part is done."""
        self._queue.append(partial(add, *args))

    def if_needed(
        self, is_needed: Callable[[], object], add: Callable[..., object], *args: object
    ) -> None:
        """The same, if `is_needed` holds once all the other code has been seen."""
        self._if_needed.append((is_needed, partial(add, *args)))

    def finish(self) -> Reach:
        """Walk until nothing more is reached."""
        try:
            while self._queue:
                while self._queue:
                    self._queue.popleft()()
                self._queue_the_needed()
        except (TooLarge, RecursionError):
            self.reach.unseen = f"{self.label} is too large to compare"
            self.snapshot = Snapshot()  # It would be as large for the next call.
        except Exception as error:  # An odd object, or one that a thread is changing.
            self.reach.unseen = f"{self.label} could not be looked into ({type(error).__name__})"
        self.reach.uses_threads |= self._names_threads()
        if not libraries.LINE_READERS.isdisjoint(self.reach.names):
            self.reach.cached_files.append(libraries.files_in_linecache)
        return self.reach

    def _queue_the_needed(self) -> None:
        waiting = self._if_needed
        self._if_needed = []
        for is_needed, add in waiting:
            if is_needed():
                self._queue.append(add)
            else:
                self._if_needed.append((is_needed, add))

    def add(self, label: str, digest: bytes) -> None:
        """File a hash. Those under one label are told apart by their order."""
        self.reach.parts.setdefault(label, []).append(digest)

    def add_whole(self, label: str, value: object, is_of_this_call: bool = False) -> None:
        """File the hash of all of an object."""
        self.label = label
        self.is_of_this_call = is_of_this_call
        if not libraries.names_provider_key(label):
            self.add(label, self.hash(value))

    def number(self, value: object, name: str) -> bytes:
        """Tells an object from others of its name, such as closures of one function.

        The number follows the order of the walk, and so does the order of the hashes under a label.
        """
        if id(value) not in self._numbers:
            self._namesakes[name] += 1
            self._numbers[id(value)] = (scalar((name, self._namesakes[name])), value)
        return self._numbers[id(value)][0]

    def cannot_see(self, value: object, *, is_used_up: bool = False) -> None:
        what = f"{self.label} holds a {type(value).__name__}, which cannot be looked into"
        # What is made at import follows from the project's code. What a run made may not.
        if is_used_up or self.is_of_this_call:
            self.reach.unseen = self.reach.unseen or what
        else:
            self.reach.open_because = self.reach.open_because or what

    # What the code that has been seen so far may do

    def may_read(self, attribute: str) -> bool:
        """Whether the project's code may read an attribute of this name."""
        return attribute in self.reach.names or not _REFLECTIVE.isdisjoint(self.reach.names)

    def may_call(self, method: str) -> bool:
        """A library may call any method of what it is handed. The project names those it calls."""
        return self.meets_library or self.may_read(method)

    def may_run_steps(self) -> bool:
        """Another step has its own fingerprint, unless a thread calls it as a plain function."""
        return self.enters_steps or self._names_threads()

    def _names_threads(self) -> bool:
        return not _THREADING.isdisjoint(self.reach.names)

    # Whose code it is

    def is_project(self, namespace: Mapping[str, Any]) -> bool:
        """If it is not, the library's version and its global settings become parts."""
        package = origins.package_of(namespace.get("__name__"))
        file = origins.file_of(namespace)
        version = origins.library_version(package, file, self.homes)
        if version is None and file and file.endswith(tuple(EXTENSION_SUFFIXES)):
            self.own_compiled.add(package)
        if version is not None and package not in self.packages:
            self.packages.add(package)
            self.reach.uses_threads |= package in _POOLS
            if version and file:
                self.installed[package] = file
                self.add(f"the installed {package}", version.encode())
            for label, value in libraries.global_settings(package, self.snapshot):
                self.soon(self.add_whole, label, value)
        return version is None

    def is_project_function(self, value: object) -> TypeGuard[FunctionType]:
        return type(value) is FunctionType and self.is_project(value.__globals__)

    def is_project_class(self, cls: type) -> bool:
        # `make_dataclass` and its like leave the name of their own module in a class.
        if cls.__module__ in ("types", "abc") and "__annotations__" in vars(cls):
            return getattr(sys.modules[cls.__module__], cls.__name__, None) is not cls
        return self.is_project(origins.namespace_of(cls))

    def is_library_code(self, value: Any) -> bool:
        """A library's module, class or plain function, which holds nothing of the project's."""
        cls = type(value)
        if issubclass(cls, type):
            return not self.is_project_class(value)
        if issubclass(cls, ModuleType):
            return not self.is_project(dict_of(value))
        if cls is BuiltinFunctionType:
            if isinstance(value.__self__, ModuleType):
                self.is_project(dict_of(value.__self__))  # This notes its library as met.
            return isinstance(value.__self__, ModuleType | None)
        if cls not in (FunctionType, LRU_CACHE):
            return False
        if cls is FunctionType and self.is_project(value.__globals__):
            return False
        # A library's wrapper takes the module of the function inside it.
        is_nested = "<locals>" in getattr(value, "__qualname__", "<locals>")
        return not is_nested and not self.is_project(origins.namespace_of(value))


def short(qualified_name: str) -> str:
    """A function's or a class's name, without the functions that it is written in."""
    return qualified_name.rpartition("<locals>.")[2]
