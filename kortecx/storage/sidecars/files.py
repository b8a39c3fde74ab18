"""Keeps a damaged sidecar file from breaking anything: it is put aside, and a new one starts."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from kortecx.errors import Corrupt, InvalidInput, StorageError
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.schema import Migrations, format_version
from kortecx.storage.protocols import Backend
from kortecx.storage.sqlite import FolderBackend, locked

T = TypeVar("T")

_DAMAGED_SUFFIX = ".damaged"
_ATTEMPTS = 4
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, 0)


class Damaged(Corrupt):
    """A sidecar's rows are not what was written."""


def built_in(backend: Backend, action: str) -> SqlBackend:
    if not isinstance(backend, SqlBackend):
        raise InvalidInput(
            f"{action} needs a folder, memory or PostgreSQL store, "
            f"and the one at {backend.location} is a {type(backend).__name__}."
        )
    return backend


def is_absent(backend: SqlBackend, name: str) -> bool:
    """Whether a folder lacks the sidecar's file, which a mere read should not create."""
    return isinstance(backend, FolderBackend) and _identity(_path(backend, name)) is None


def exists(backend: SqlBackend, name: str) -> bool:
    """Whether the sidecar has been made. Upkeep and mere reads leave one that has not unmade."""
    if isinstance(backend, FolderBackend):
        return not is_absent(backend, name)
    return backend.db.read(lambda tx: format_version(tx, name)) is not None


def damaged_files(backend: SqlBackend) -> list[str]:
    """The files that were put aside and kept."""
    if not isinstance(backend, FolderBackend):
        return []
    names = sorted(os.listdir(backend.folder))
    return [os.path.join(backend.folder, name) for name in names if _DAMAGED_SUFFIX in name]


def with_sidecar(
    backend: SqlBackend,
    name: str,
    migrations: Migrations,
    work: Callable[[Database], T],
    *,
    keep_damaged: bool,
) -> T:
    """Call `work`, and again on a new file if this one is damaged or is deleted meanwhile."""
    if isinstance(backend, FolderBackend):
        path = _path(backend, name)
        for _ in range(_ATTEMPTS):
            before = _identity(path)
            try:
                return work(backend.sidecar(name, migrations))
            except StorageError as error:
                if _identity(path) != before:
                    continue
                if before is None or not is_damage(error):
                    raise
                backend.journal.head()  # Raises if it is the journal that is damaged.
                _put_aside(path, before, keep_damaged, error)
    return work(backend.sidecar(name, migrations))


def _path(backend: FolderBackend, name: str) -> str:
    return os.path.join(backend.folder, f"{name}.db")


def _identity(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def is_damage(error: StorageError) -> bool:
    """As opposed to a full disk, a lock or a newer format."""
    cause = error.__cause__
    if not isinstance(cause, sqlite3.DatabaseError):
        return isinstance(error, Corrupt)
    code = getattr(cause, "sqlite_errorcode", 0)
    return code & 0xFF in _DAMAGE_CODES or code == sqlite3.SQLITE_IOERR_SHORT_READ


def _put_aside(path: str, identity: int, keep: bool, error: StorageError) -> None:
    from logging import getLogger  # not at the top: it would slow the start of every command

    log = getLogger("kortecx")
    try:
        with locked(os.path.dirname(path)):
            if _identity(path) != identity:
                return  # Another process has seen to it.
            if keep:
                aside = f"{path}.{identity}{_DAMAGED_SUFFIX}"
                with suppress(FileNotFoundError):
                    os.replace(path + "-wal", aside + "-wal")
                os.replace(path, aside)
                log.warning("%s is damaged. It is kept as %s, and a new one starts.", path, aside)
            else:
                os.unlink(path)
                log.warning("%s was damaged, and a new one starts.", path)
    except OSError:
        raise error from None
