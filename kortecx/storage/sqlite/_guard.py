"""Stands in for the locks that SQLite loses when the host closes one of a store's files.

SQLite's locks are POSIX record locks. The system drops all that a process has on a file as soon
as that process closes any descriptor of it, as a step does that reads the working folder. Other
processes then take the file for unused. So kortecx holds the three shared locks that matter a
second time, as locks of an open file description, which last until their own descriptor lets go:

- on the database file, so that no connection takes itself for the last and deletes the log;
- on the log's index, so that none takes itself for the first and empties the index;
- during a read, on the byte that a checkpoint needs, so that no page changes under the reader.

The offsets are part of SQLite's file format, and so these hold against any program's SQLite.
Windows needs none of this, since its locks belong to a handle.
"""

import errno
import os
import sqlite3
import struct
import sys
import threading
import time
from contextlib import suppress
from functools import cache

from kortecx.storage.sqlite import _faults

if sys.platform != "win32":
    import fcntl

# Each is a first byte and a length: in the database file, then in the log's index.
_FILE_IN_USE = (0x4000_0002, 510)
_WRITING = (120, 1)
_CHECKPOINTING = (123, 1)
_INDEX_IN_USE = (128, 1)

_WAL_MARK_AT = 18
_WAL_MARK = b"\x02"
_CHECKPOINT_WAIT_S = 2.0

# Python names the command on macOS only if it was built against a recent SDK.
_SET_LOCK = {"linux": 37, "darwin": 90}.get(sys.platform)


# `struct flock` has its fields in another order on each system.
_FIELDS, _LAYOUT = (
    (("type", "whence", "start", "length", "pid"), "hhqqi0q")
    if sys.platform == "linux"
    else (("start", "length", "pid", "type", "whence"), "qqihh")
)


@cache
def _request(kind: int, where: tuple[int, int]) -> bytes:
    given = {"type": kind, "start": where[0], "length": where[1]}
    return struct.pack(_LAYOUT, *(given.get(field, 0) for field in _FIELDS))


def _share(descriptor: int, where: tuple[int, int]) -> bool:
    """Take a shared lock. False means that another connection has the bytes to itself."""
    try:
        fcntl.fcntl(descriptor, _SET_LOCK or 0, _request(fcntl.F_RDLCK, where))
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def _let_go(descriptor: int, where: tuple[int, int]) -> None:
    fcntl.fcntl(descriptor, _SET_LOCK or 0, _request(fcntl.F_UNLCK, where))


class Guard:
    """The locks for one database file, shared by all of this process's connections to it.

    Join, hold and leave it inside `locked(folder)`. Reads may begin and end in any thread.
    """

    def __init__(self, path: str, identity: tuple[int, int]) -> None:
        self._path = path
        self._identity = identity
        self._file = os.open(path, os.O_RDONLY)
        self._index: int | None = None
        self._connections = 0
        self._reads = 0
        self._reads_lock = threading.Lock()
        self.holding = False
        """False until the file is in WAL mode, since the switch needs the file to itself."""

    @classmethod
    def join(cls, path: str) -> "Guard | None":
        """Count a connection that is about to open. None where the system has no such locks."""
        if _SET_LOCK is None:
            return None
        status = os.stat(path)
        identity = (status.st_dev, status.st_ino)
        guard = _in_use.get(identity) or _idle.pop(identity, None) or cls(path, identity)
        guard._path = path
        guard._connections += 1
        _in_use[identity] = guard
        return guard

    def hold(self) -> None:
        """Take the lasting locks. Call it once a connection has read, and so made the index."""
        if self.holding or os.pread(self._file, 1, _WAL_MARK_AT) != _WAL_MARK:
            return
        if self._index is None or self._index_is_gone():
            try:
                index = os.open(os.path.realpath(self._path) + "-shm", os.O_RDONLY)
            except FileNotFoundError:
                return  # This connection read the file before the switch.
            if self._index is not None:
                os.close(self._index)
            self._index = index
        if not (_share(self._file, _FILE_IN_USE) and _share(self._index, _INDEX_IN_USE)):
            raise _faults.coded(sqlite3.SQLITE_BUSY, "another process has the file to itself")
        self.holding = True

    def leave(self, connection: sqlite3.Connection) -> None:
        """Close a connection. The last of all tidies the log away, which the locks would stop."""
        self._connections -= 1
        if self._connections:
            connection.close()
            return
        self.holding = False
        _let_go(self._file, _FILE_IN_USE)
        if self._index is not None:
            _let_go(self._index, _INDEX_IN_USE)
        connection.close()
        _idle[self._identity] = _in_use.pop(self._identity)
        _close_unused()

    def begin_read(self) -> None:
        with self._reads_lock:
            if not self._reads and self._index is not None:
                # A process that froze in a checkpoint must not stop the store from being read.
                deadline = time.monotonic() + _CHECKPOINT_WAIT_S
                while not _share(self._index, _CHECKPOINTING) and time.monotonic() < deadline:
                    time.sleep(0.0005)
            self._reads += 1

    def end_read(self) -> None:
        with self._reads_lock:
            self._reads -= 1
            if not self._reads and self._index is not None:
                _let_go(self._index, _CHECKPOINTING)

    def writer(self) -> int | None:
        """The pid of another process that has SQLite's own write lock, if one has."""
        if self._index is None:
            return None
        answer = fcntl.fcntl(self._index, fcntl.F_GETLK, _request(fcntl.F_WRLCK, _WRITING))
        found: dict[str, int] = dict(zip(_FIELDS, struct.unpack(_LAYOUT, answer), strict=True))
        return found["pid"] if found["type"] != fcntl.F_UNLCK and found["pid"] > 0 else None

    def _index_is_gone(self) -> bool:
        return self._index is None or os.fstat(self._index).st_nlink == 0

    def _close(self) -> None:
        for descriptor in (self._file, self._index):
            if descriptor is not None:
                os.close(descriptor)


_in_use: dict[tuple[int, int], Guard] = {}
_idle: dict[tuple[int, int], Guard] = {}


def _close_unused() -> None:
    """Close the descriptors of files that nobody has open, which is when SQLite deletes the index.

    Closing them sooner would drop the locks of a connection that the host has to the same file.
    """
    for identity, guard in list(_idle.items()):
        with suppress(OSError):  # Another thread may have closed it since.
            if guard._index_is_gone() and (unused := _idle.pop(identity, None)):
                unused._close()


def forget_guards() -> None:
    """In a forked child, whose descriptors would share each later lock with the parent's."""
    while _idle:
        _idle.popitem()[1]._close()
