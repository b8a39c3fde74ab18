"""A backup is a store in a folder of its own. It gets its name only once it is whole."""

import os
import shutil
import tempfile

from kortecx.errors import Conflict, InvalidInput, StorageError
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.database import Transaction
from kortecx.storage.engine.restores import go_on_after_restore
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import after_copy, feedback
from kortecx.storage.sidecars.files import built_in
from kortecx.storage.sqlite import JOURNAL_FILE, TURN_SUFFIX, FolderBackend, flush_folder, translate
from kortecx.storage.upkeep._copy import copy
from kortecx.storage.upkeep._reports import BackupReport


def backup(backend: Backend, destination: str | os.PathLike[str]) -> BackupReport:
    """Write the store as it is at one moment to a new or empty folder. Writers carry on."""
    store = built_in(backend, "A backup")
    name = os.fspath(destination)
    if not name or "\0" in name or "://" in name or name == ":memory:":
        raise InvalidInput("A backup goes to a folder. For another kind of store, use kx copy.")
    target = os.path.realpath(os.path.expanduser(name))
    try:
        if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
            raise Conflict(f"{name} exists and is not an empty folder; name a new folder.")
        parent, leaf = os.path.split(target)
        os.makedirs(parent, exist_ok=True)
        partial = tempfile.mkdtemp(prefix=f".{leaf:.40}-", suffix=".partial", dir=parent)
        try:
            seq, runs, parked = _fill(store, partial)
            size = _flush_files(partial)
            if os.path.isdir(target):
                os.rmdir(target)  # Windows renames nothing over a folder, however empty.
            os.rename(partial, target)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise
        flush_folder(parent)
    except OSError as error:
        raise translate(error, name) from error
    except StorageError as error:
        raise type(error)(f"No backup was made at {name}. {error}") from error
    return BackupReport(destination=target, seq=seq, runs=runs, size_bytes=size, runs_parked=parked)


def _fill(store: SqlBackend, folder: str) -> tuple[int, int, int]:
    """Returns the last seq, the number of runs, and how many of them have not ended."""
    as_file = isinstance(store, FolderBackend)
    if as_file:
        path = os.path.join(folder, JOURNAL_FILE)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        store.db.query("VACUUM INTO ?", (path,))
    with FolderBackend(folder, create=True, durability="full") as kept:
        if as_file:
            kept.db.write(_disown)
            feedback(store).copy_to(feedback(kept))
            after_copy(kept)
        else:
            copy(store, kept)
        # The store goes on after the backup, so whoever uses this has gone back in time.
        parked = kept.db.write(go_on_after_restore)
        return kept.journal.head(), kept.db.query("SELECT count(*) FROM runs")[0][0], parked


def _disown(tx: Transaction) -> None:
    tx.execute("UPDATE runs SET owner = NULL WHERE owner IS NOT NULL")


def _flush_files(folder: str) -> int:
    """Returns their size in bytes."""
    size = 0
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(TURN_SUFFIX):
            os.unlink(entry.path)
        elif entry.is_file():
            with open(entry.path, "r+b") as file:  # Windows flushes no file that is only read.
                os.fsync(file.fileno())
            size += entry.stat().st_size
    flush_folder(folder)
    return size
