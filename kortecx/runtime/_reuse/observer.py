"""Seeing which files and environment variables a step reads while it executes.

Python announces files, folders and child processes to an audit hook. It announces neither
environment variables nor `os.stat` and its like, so those are wrapped. All is put in place when the
first step executes, do nothing outside a step, and never raise. No tracing or profiling function
is set, so debuggers, profilers and coverage tools keep theirs.
"""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any

from kortecx.runtime._define import joining, pool_jobs
from kortecx.runtime._reuse import libraries, native, origins, reads
from kortecx.runtime._reuse.caches import EntryId, Ledger

READS_MAX = 10_000
STARTS_A_PROCESS = "it starts a process, whose reads cannot be seen"

_CHILD_PROCESS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork")
_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random", "/dev/zero", "/proc/", "/sys/")
_INTERPOLATED = re.compile(r"\$\{([^}:]*)")

_current: ContextVar["Observation | None"] = pool_jobs.observation
_watching_other_threads: set["Observation"] = set()
_UNOBSERVED: Any = object()
_installing = threading.Lock()


class Observation:
    """What one attempt at a step has read and written. Use it as a context manager.

    homes: the project's packages, even if they are installed.
    ledgers: of the caches that the step's code may fill.
    cache_entries: what those caches held before the step.
    uses_threads: its code may hand work to a thread, which does not inherit the context. Then
        whatever is read outside any step meanwhile counts too.
    wants_times: its code may look at a file's size or age, and not only at whether it exists.
    """

    __slots__ = (
        *("_token", "homes", "ledgers", "reads", "unseen", "uses_threads", "variables_set"),
        *("cache_entries", "wants_times", "written"),
    )

    def __init__(
        self,
        homes: frozenset[str],
        ledgers: Mapping[CodeType, Ledger],
        cache_entries: set[EntryId],
        uses_threads: bool,
        wants_times: bool,
    ) -> None:
        self.homes = homes
        self.ledgers = ledgers
        self.cache_entries = cache_entries
        self.uses_threads = uses_threads
        self.wants_times = wants_times
        self.reads: dict[str, str] = {}
        self.written: dict[str, bool] = {}
        """The paths that it wrote, and whether it replaced what was there or only added to it."""
        self.variables_set: dict[str, str] = {}
        """What each environment variable held before the step set it."""
        self.unseen: str | None = None
        """What it did that cannot be followed."""

    def __enter__(self) -> None:
        if type(os.stat) is BuiltinFunctionType:
            _install()
        self._token = _current.set(self)
        if self.uses_threads or self.ledgers:
            _watching_other_threads.add(self)

    def __exit__(self, cls: object, *_: object) -> None:
        _watching_other_threads.discard(self)
        if cls is not GeneratorExit:  # An abandoned coroutine is collected in some other context.
            _current.reset(self._token)

    def note(self, read: str, frame: FrameType | None, *, is_own: bool) -> None:
        """Note a read that is about to happen, by the step itself or by something beside it."""
        ledgers = [self.ledgers[f.f_code] for f in _stack(frame) if f.f_code in self.ledgers]
        counts = (is_own or self.uses_threads) and read not in self.reads
        if not (counts or ledgers) or self.has_made(read):
            return
        if len(self.reads) >= READS_MAX:
            self.unseen = f"it reads more than {READS_MAX:,} files"
            return
        state = reads.state_of(read)
        if counts:
            self.reads[read] = state
        for ledger in ledgers:
            ledger.reads[read] = state

    def has_made(self, read: str) -> bool:
        """Whether the step is reading back what it has made itself."""
        kind, _, subject = read.partition(" ")
        if kind in ("env", "envs"):
            return subject in self.variables_set or "envs " in self.reads
        path = os.path.abspath(subject) if self.written else ""
        while path and not self.written.get(path):
            path = "" if path == os.path.dirname(path) else os.path.dirname(path)
        return bool(path)


def is_being_filled(filler: CodeType, entry: EntryId) -> bool:
    """Whether a cache has got this entry while a step that uses it, and is observed, executes."""
    return any(
        filler in each.ledgers and entry not in each.cache_entries
        for each in list(_watching_other_threads)
    )


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """What is read inside counts for no step."""
    token = _current.set(_UNOBSERVED)
    try:
        yield
    finally:
        _current.reset(token)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _callers(frame: FrameType | None, homes: frozenset[str]) -> Iterator[tuple[str, FrameType]]:
    """The frames of libraries, with their modules' names, up to the nearest of the project's."""
    for each in _stack(frame):
        module = str(each.f_globals.get("__name__"))
        # These only stand between a thread and whoever starts it.
        if module in (joining.__name__, pool_jobs.__name__):
            continue
        if not _is_library(module, each.f_globals.get("__file__"), homes):
            return
        yield module, each
        if module.startswith("kortecx."):  # Beyond this is whoever started the run.
            return


@functools.lru_cache(4096)
def _is_library(module: str, file: str | None, homes: frozenset[str]) -> bool:
    package = origins.package_of(module)
    if package == "kortecx" or origins.is_standard(package, file):
        return True
    return file is not None and package not in homes and origins.is_installed(file)


@functools.lru_cache(4096)
def _is_bystander(module: str) -> bool:
    return f"{module}.".startswith(tuple(f"{name}." for name in libraries.BYSTANDERS))


def _is_about_the_machine(frame: FrameType | None, homes: frozenset[str]) -> bool:
    return any(
        _is_bystander(module) or each.f_code.co_name == "getproxies_environment"
        for module, each in _callers(frame, homes)
    )


Handler = Callable[..., None]


def _tell(handler: Handler, *args: object) -> None:
    """Pass an event to the observations that it may concern."""
    own = _current.get()
    if own is _UNOBSERVED or not (own or _watching_other_threads):
        return
    token = _current.set(_UNOBSERVED)
    try:
        frame = sys._getframe(1).f_back
        for observation in [own] if own else list(_watching_other_threads):
            try:
                handler(observation, frame, own is not None, *args)
            except Exception as error:  # The host's own call must go on as if nobody watched.
                observation.unseen = f"what it reads could not be followed ({type(error).__name__})"
    finally:
        _current.reset(token)


def _on_path(seen: Observation, frame: FrameType, is_own: bool, kind: str, path: Any) -> None:
    if isinstance(path, int) or _is_about_the_machine(frame, seen.homes):
        return
    path = os.fsdecode("." if path is None else path)
    if seen.wants_times:
        kind = {"exists": "stat", "folder": "times"}.get(kind, kind)
    if not path.startswith(_DEVICES):
        seen.note(f"{kind} {path}", frame, is_own=is_own)


def _on_open(
    seen: Observation, frame: FrameType, is_own: bool, path: Any, _mode: object, flags: int
) -> None:
    replaces = bool(flags & (os.O_TRUNC | os.O_EXCL))
    if not (flags & os.O_WRONLY or replaces):
        _on_path(seen, frame, is_own, "file", path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        _on_write(seen, frame, is_own, path, replaces)


def _on_write(seen: Observation, frame: FrameType, is_own: bool, path: Any, replaces: bool) -> None:
    if isinstance(path, int) or not (is_own or seen.uses_threads):
        return
    # A temporary file is the step's own work, although `tempfile` reads nothing for it.
    modules = [module for module, _ in _callers(frame, seen.homes) if module != "tempfile"]
    if not any(map(_is_bystander, modules)):
        absolute = os.path.abspath(os.fsdecode(path))
        seen.written[absolute] = replaces or seen.written.get(absolute, False)


def _on_connect(seen: Observation, frame: FrameType, is_own: bool, address: Any) -> None:
    modules = (module for module, _ in _callers(frame, seen.homes))
    if any(module.startswith(libraries.CONVERSATION_STORES) for module in modules):
        return
    if path := native.sqlite_file(address):
        _on_path(seen, frame, is_own, "database", path)


def _on_mkdir(seen: Observation, frame: FrameType, is_own: bool, path: Any, *_: object) -> None:
    if not os.path.exists(path):
        _on_write(seen, frame, is_own, path, True)


def _on_rename(
    seen: Observation, frame: FrameType, is_own: bool, source: Any, target: Any, *_: object
) -> None:
    _on_path(seen, frame, is_own, "file", source)
    _on_write(seen, frame, is_own, target, True)


def _on_remove(seen: Observation, frame: FrameType, is_own: bool, path: Any, folder: Any) -> None:
    # With a folder's descriptor, it is part of removing a tree, which has an event of its own.
    if not is_own or folder not in (None, -1) or _is_about_the_machine(frame, seen.homes):
        return
    path = os.fsdecode(path)
    if not seen.has_made(f"file {path}"):
        seen.unseen = f"it removes {os.path.basename(path)}"


def _on_input(seen: Observation, frame: FrameType, is_own: bool, *_: object) -> None:
    if is_own and not _is_about_the_machine(frame, seen.homes):
        seen.unseen = "it reads from the terminal"


def _on_listing(seen: Observation, frame: FrameType, is_own: bool, path: Any) -> None:
    _on_path(seen, frame, is_own, "folder", path)


def _on_child(seen: Observation, frame: FrameType, is_own: bool, *_: object) -> None:
    if (is_own or seen.uses_threads) and not _is_about_the_machine(frame, seen.homes):
        seen.unseen = STARTS_A_PROCESS


def _on_thread(seen: Observation, frame: FrameType, is_own: bool, *_: object) -> None:
    # The threads of an event loop's pool look up addresses, or are given the step's context.
    modules = [origins.package_of(module) for module, _ in _callers(frame, seen.homes)]
    if is_own and not {"asyncio", "anyio", "trio", "kortecx"}.intersection(modules):
        seen.uses_threads = True
        _watching_other_threads.add(seen)


def _on_variable(seen: Observation, frame: FrameType, is_own: bool, name: Any) -> None:
    """`name` is None when the whole environment is gone through."""
    name = None if name is None else os.fsdecode(name)
    if name in libraries.PROVIDER_KEYS or _is_about_the_machine(frame, seen.homes):
        return
    wanted = [f"env {name}" if name else "envs "]
    for module, each in _callers(frame, seen.homes):
        # These two copy the whole environment, and then take only a few variables from the copy.
        if module.startswith("pydantic_settings.") and each.f_code.co_name == "_load_env_vars":
            prefixes = [] if name else libraries.settings_prefixes(each.f_locals["self"])
            wanted = [f"envs {prefix}" for prefix in prefixes]
        elif module == "dotenv.main" and each.f_code.co_name == "resolve_variables":
            names = [] if name else _INTERPOLATED.findall(each.f_locals.get("value") or "${")
            wanted = [f"env {found}" if found else "envs " for found in names]
    for read in wanted:
        seen.note(read, frame, is_own=is_own)


def _on_variable_set(seen: Observation, _: FrameType, is_own: bool, name: Any, *_rest: Any) -> None:
    if is_own:
        name = os.fsdecode(name)
        seen.variables_set.setdefault(name, reads.state_of(f"env {name}"))


_HANDLERS: dict[str, Handler] = {
    "open": _on_open,
    "sqlite3.connect": _on_connect,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.mkdir": _on_mkdir,
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "shutil.rmtree": _on_remove,
    "builtins.input": _on_input,
    "os.putenv": _on_variable_set,
    "os.unsetenv": _on_variable_set,
    "_thread.start_new_thread": _on_thread,
    "_thread.start_joinable_thread": _on_thread,
    **dict.fromkeys(_CHILD_PROCESS, _on_child),
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _tell(_HANDLERS[event], *args)


class _Environ(os._Environ):  # type: ignore[type-arg]
    """The class that `os.environ` is given. Every way to read a mapping leads to these two."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | bytes):
            _tell(_on_variable, key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        _tell(_on_variable, None)
        return super().__iter__()


class _Probe:
    """Passes for `os.stat`, `os.lstat` or `os.access`, also in sets such as `os.supports_fd`.

    It is no function, because a function that is kept in a class becomes a method.
    """

    def __init__(self, real: Callable[..., Any]) -> None:
        self._real = real
        functools.update_wrapper(self, real)
        self.__module__ = "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], str | bytes | os.PathLike):
            _tell(_on_path, "exists", args[0])
        return self._real(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._real

    def __hash__(self) -> int:
        return hash(self._real)

    def __reduce__(self) -> str:
        return self._real.__name__


def unwrapped(value: object) -> object:
    """What stands for `os.stat` or `os.environ`, the same before and after they are observed."""
    if type(value) in (os._Environ, _Environ):
        return os._Environ  # Each variable counts as it is read.
    return value._real if type(value) is _Probe else value


def _install() -> None:
    with _installing:
        if type(os.stat) is not BuiltinFunctionType:
            return
        _add_audit_hook()
        for environment in (os.environ, getattr(os, "environb", None)):
            if type(environment) is os._Environ:
                environment.__class__ = _Environ
        if sys.version_info < (3, 12):
            _announce_threads(vars(threading))
        os.access = _Probe(os.access)
        os.lstat = _Probe(os.lstat)
        os.stat = _Probe(os.stat)


def _announce_threads(namespace: dict[str, Any]) -> None:
    """Python 3.11 does not tell the audit hook of a new thread, such as that of aiosqlite."""
    start = namespace["_start_new_thread"]

    def start_new_thread(*args: Any) -> Any:
        _tell(_on_thread)
        return start(*args)

    namespace["_start_new_thread"] = start_new_thread


@functools.cache  # A hook cannot be taken away, so it must be added only once.
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)
