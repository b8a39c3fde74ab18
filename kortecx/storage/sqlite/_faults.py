"""SQLite's and the system's errors, each as one sentence that says what to do."""

import errno
import sqlite3

from kortecx.errors import Corrupt, StorageError

BUSY_S_MAX = 60.0
VERSION_MIN = (3, 35)
"""The first SQLite with RETURNING."""

_SYSTEM_CODES = {
    errno.ENOSPC: sqlite3.SQLITE_FULL,
    errno.EDQUOT: sqlite3.SQLITE_FULL,
    errno.EROFS: sqlite3.SQLITE_READONLY,
}


def check_version() -> None:
    if sqlite3.sqlite_version_info < VERSION_MIN:
        raise StorageError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and kortecx needs "
            f"{'.'.join(map(str, VERSION_MIN))} or later; use a newer Python build, or PostgreSQL."
        )


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def coded(code: int, message: str) -> sqlite3.OperationalError:
    """An error as the driver would have raised it."""
    error = sqlite3.OperationalError(message)
    error.sqlite_errorcode = code
    return error


def read_only(location: str) -> StorageError:
    return StorageError(
        f"The store at {location} is read-only; make it writable, or work on a copy."
    )


def locked_by(pid: int | None, location: str) -> StorageError:
    process = "another process" if pid is None else f"another process (pid {pid})"
    return StorageError(
        f"The store at {location} has been locked by {process} for {BUSY_S_MAX:.0f} s; "
        "end or resume that process and try again."
    )


def translate(error: sqlite3.Error | OSError, location: str) -> StorageError:
    """The error to raise for one of SQLite's or the system's, met in the store at `location`."""
    store = f"The store at {location}"
    if isinstance(error, FileExistsError | NotADirectoryError):
        return StorageError(f"{store} cannot be made, as a file is in the way; name a folder.")
    match _code(error):
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return Corrupt(f"{store} is damaged ({error}); restore it from a backup.")
        case sqlite3.SQLITE_FULL:
            return StorageError(f"{store} is on a full disk; free some space and try again.")
        case sqlite3.SQLITE_READONLY:
            return read_only(location)
        case sqlite3.SQLITE_IOERR:
            return StorageError(
                f"{store} met a disk error; check the disk, its free space and any quota."
            )
        case sqlite3.SQLITE_BUSY:
            return locked_by(None, location)
        case sqlite3.SQLITE_CANTOPEN:
            return StorageError(f"{store} cannot be opened; check its path and permissions.")
    if isinstance(error, OSError):
        return StorageError(
            f"{store} cannot be opened ({error.strerror}); check its path and permissions."
        )
    return StorageError(f"{store} cannot be used ({error}); check it with kx verify.")


def _code(error: sqlite3.Error | OSError) -> int | None:
    if isinstance(error, TimeoutError):
        return sqlite3.SQLITE_BUSY
    if isinstance(error, OSError):
        return _SYSTEM_CODES.get(error.errno or 0)
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
