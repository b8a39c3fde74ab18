"""What a step can read from the machine, and a hash of what is there now.

A read is named by a kind and a subject, as in `file prompt.txt` or `env MODEL`. A relative path
stays relative, so it is checked from where the re-run is started, which is where a fresh run
would look.
"""

import functools
import os
import stat
import time
from collections.abc import Iterable

from blake3 import blake3

from kortecx.runtime._reuse.libraries import PROVIDER_KEYS

ABSENT = "absent"
UNREADABLE = "unreadable"
"""Equal to nothing: a pipe, say, which looking at would use up."""

_REMEMBERED_BYTES_MIN = 1 << 20
_HASHED_BYTES_MAX = 256 << 20
_CLOCK_TICK_NS = 16_000_000
"""Two writes within one tick of the file system's clock leave the same time on a file."""


def state_of(read: str) -> str:
    """A hash of what this read would find now."""
    kind, _, subject = read.partition(" ")
    try:
        match kind:
            case "env":
                return _hash([os.environ[subject]]) if subject in os.environ else ABSENT
            case "envs":  # all that begin so, in any case
                return _variables(subject.upper())
            case "file":
                return _file(subject)
            case "database":
                return _database(subject)
            case "folder":
                return _hash(sorted(os.listdir(subject)))
            case "times":  # a folder, with the size and age of all that is in it
                names = sorted(os.listdir(subject))
                return _hash(n + state_of(f"stat {os.path.join(subject, n)}") for n in names)
            case "exists":
                return "folder" if stat.S_ISDIR(os.stat(subject).st_mode) else "file"
            case "stat":
                found = os.stat(subject)
                return _hash(map(str, (found.st_mode, found.st_size, found.st_mtime_ns)))
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except (OSError, ValueError) as error:
        return type(error).__name__
    return UNREADABLE


def words_for(read: str) -> str:
    """How a person would name it. A file's folder is left out, since this goes into a fact."""
    kind, _, subject = read.partition(" ")
    if kind in ("env", "envs"):
        name = subject if kind == "env" else subject.upper()
        return f"the environment variable {name}" if subject else "the environment"
    name = os.path.basename(os.path.normpath(subject))
    return f"the folder {name}" if kind in ("folder", "times") else name


def _variables(prefix: str) -> str:
    return _hash(
        f"{name}={value}"
        for name, value in sorted(os.environ.items())
        if name.upper().startswith(prefix) and name.upper() not in PROVIDER_KEYS
    )


def _file(path: str) -> str:
    found = os.stat(path)
    if stat.S_ISDIR(found.st_mode):
        return "folder"
    if not stat.S_ISREG(found.st_mode):
        return UNREADABLE
    if found.st_size < _REMEMBERED_BYTES_MIN:
        return _contents(path)
    version = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    if found.st_size > _HASHED_BYTES_MAX:  # Touching it then counts as changing it.
        return _hash(map(str, version))
    return _remembered_contents(path, version)


def _database(path: str) -> str:
    """By size and age. Closing a SQLite file would drop this process's locks, so none is opened."""
    versions = []
    real = os.path.realpath(path)
    for file in (real, f"{real}-wal"):
        # Merely connecting makes an empty file.
        if os.path.exists(file) and (found := os.stat(file)).st_size:
            if abs(time.time_ns() - found.st_mtime_ns) < _CLOCK_TICK_NS:
                return UNREADABLE
            versions.append(f"{found.st_size} {found.st_mtime_ns}")
    return _hash(versions)


def _contents(path: str) -> str:
    hasher = blake3()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest(8)


@functools.lru_cache(256)
def _remembered_contents(path: str, _version: tuple[int, ...]) -> str:
    return _contents(path)


def _hash(texts: Iterable[str]) -> str:
    return blake3(ascii(list(texts)).encode()).hexdigest(8)
