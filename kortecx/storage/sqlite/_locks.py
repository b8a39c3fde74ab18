"""Locks between processes that belong to a descriptor, so that nothing else can drop them."""

import mmap
import os
import sqlite3
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kortecx.storage.sqlite import _faults

TURN_SUFFIX = "-lock"

_POLL_S = 0.002
_PID_BYTES = 8
_inside = threading.local()


def try_lock(descriptor: int) -> bool:
    """Take the file's lock if it is free. It ends with `unlock`, or when the process dies."""
    import filelock  # not at the top: it takes 20 ms, which other kinds of store need not pay

    return filelock.lock_descriptor(descriptor, blocking=False)


def unlock(descriptor: int) -> None:
    """Closing would not do: a fork may have copied the descriptor."""
    import filelock

    filelock.unlock_descriptor(descriptor)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keep other processes and threads out of this block. Raises `TimeoutError` if one stays."""
    held: set[str] = vars(_inside).setdefault("folders", set())
    if folder in held:  # The garbage collector can close a store in the middle of anything.
        yield
        return
    if sys.platform == "win32":  # where a folder cannot be opened
        descriptor = os.open(os.path.join(folder, "folder-lock"), os.O_CREAT | os.O_RDWR)
    else:
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _faults.BUSY_S_MAX
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(_POLL_S)
        held.add(folder)
        try:
            yield
        finally:
            held.discard(folder)
            unlock(descriptor)
    finally:
        os.close(descriptor)


def flush_folder(folder: str) -> None:
    """Make the names in `folder` survive a power cut. Windows has no call for it, nor the need."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class WriteTurn:
    """The right to write to one database file, or to checkpoint it.

    Its file holds the pid of the process that took it last, for the error of one that waits.
    """

    def __init__(self, database_path: str) -> None:
        self._descriptor = _open_like(database_path + TURN_SUFFIX, database_path)
        self._pid = os.getpid().to_bytes(_PID_BYTES)
        self._last: mmap.mmap | None = None
        self._taken = False

    def take(self) -> None:
        """Raises SQLite's own error for a busy database if another has the turn."""
        if not self._taken and not try_lock(self._descriptor):
            raise _faults.coded(sqlite3.SQLITE_BUSY, "another process has the turn to write")
        self._taken = True
        if self._last is None:
            os.write(self._descriptor, self._pid)
            self._last = mmap.mmap(self._descriptor, _PID_BYTES)
        elif self._last[:] != self._pid:
            self._last[:] = self._pid

    def give_back(self) -> None:
        if self._taken:
            self._taken = False
            unlock(self._descriptor)

    def holder(self) -> int | None:
        """The pid of the process that has the turn, if one has."""
        if try_lock(self._descriptor):
            unlock(self._descriptor)
            return None
        with suppress(ValueError), mmap.mmap(self._descriptor, _PID_BYTES) as last:
            return int.from_bytes(last[:])
        return None  # The file is still empty.

    def close(self) -> None:
        self.give_back()
        if self._last is not None:
            self._last.close()
        os.close(self._descriptor)


def _open_like(path: str, model: str) -> int:
    """Open `path`, which is made with the mode and owner of `model`, as SQLite's files are."""
    flags = os.O_RDWR | getattr(os, "O_BINARY", 0)
    like = os.stat(model)
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return os.open(path, flags)
    if sys.platform != "win32":
        with suppress(PermissionError):  # Only root may give a file away, and only root has to.
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
            os.fchown(descriptor, like.st_uid, like.st_gid)
    return descriptor
