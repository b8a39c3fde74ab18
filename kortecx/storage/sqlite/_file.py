"""A SQLite file in WAL mode, shared between threads and processes."""

import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kortecx.errors import StorageError
from kortecx.storage.engine.database import T, Transaction
from kortecx.storage.protocols import Durability
from kortecx.storage.sqlite import _faults
from kortecx.storage.sqlite._database import Connection, SqliteDatabase
from kortecx.storage.sqlite._presence import Presence, locked

RESERVED_SEQS = 4096
_READERS = 4
_WAL_BYTES_KEPT = 8 * 1024 * 1024


class _MustFlush(Exception):
    """This transaction has to be durable after all, which SQLite must know before it begins."""


class FileDatabase(SqliteDatabase):
    def __init__(self, path: str, location: str, durability: Durability) -> None:
        super().__init__(location)
        self.path = path
        self._durable = durability == "full"
        self._readers = [Connection(self._reserve) for _ in range(_READERS)]
        self._presence = Presence(os.path.join(os.path.dirname(path), "owners"))
        self._inode: int | None = None
        self._read_only = False
        self._recovered = False
        self._reserved = self._reserving = 0
        self._must_reserve = False
        with _registry_lock:
            _open_files.add(self)

    def create(self) -> None:
        """Make the file if it is not there, as at first or after it has been deleted."""
        try:
            if not os.path.exists(self.path):
                self._make_file()
            inode = os.stat(self.path).st_ino
        except OSError as error:
            raise _faults.translate(error, self.location) from error
        if self._inode not in (None, inode):
            self._disconnect()
        self._inode = inode

    def _make_file(self) -> None:
        with locked(os.path.dirname(self.path)) as folder:
            if os.path.exists(self.path):
                return
            for leftover in ("-wal", "-shm"):
                with suppress(FileNotFoundError):
                    os.unlink(self.path + leftover)
            # Not opened under its own name: closing that would drop the locks of a connection
            # that another thread has made meanwhile. SQLite gives its side files the same mode.
            os.close(os.open(self.path + "-new", os.O_CREAT | os.O_WRONLY, 0o600))
            os.rename(self.path + "-new", self.path)
            os.fsync(folder)

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        with self._writer.lock:
            self._reserving, self._must_reserve = self._reserved, False
            try:
                result = super().write(work, flush=flush and self._durable)
            except _MustFlush:
                self._must_reserve = True
                result = super().write(work, flush=True)
            self._reserved = self._reserving
            return result

    def _begin(self, flush: bool) -> None:
        writer = self._writer
        if writer.raw is None:
            self._opened(writer)
        if writer.flushing is not flush:
            writer.execute("PRAGMA synchronous = FULL" if flush else "PRAGMA synchronous = NORMAL")
            writer.flushing = flush
        writer.execute("BEGIN IMMEDIATE")
        if not self._recovered:
            self._recover(writer)

    def _recover(self, writer: Connection) -> None:
        """Before this process first writes, move past every seq that the dead may have shown."""
        if writer.has_table("reservations"):
            dead = writer.query("DELETE FROM reservations WHERE NOT alive(owner) RETURNING seq")
            if dead:
                floor = "UPDATE journal_meta SET value = max(value, ?) WHERE name = 'seq_floor'"
                writer.execute(floor, max(dead))
                writer.execute("COMMIT")
                self._recovered = True
                writer.execute("BEGIN IMMEDIATE")
        self._recovered = True

    def _reserve(self, connection: Connection, seq: int) -> None:
        """Readers see an unflushed fact at once, and a power cut may then take it back.

        So a process first records, durably, how far it may go without flushing, and removes
        the record when it closes. Whoever finds a dead process's record starts beyond it.
        """
        if seq <= self._reserved or (connection.flushing and not self._must_reserve):
            return
        if not connection.flushing:
            raise _MustFlush
        connection.execute(
            "INSERT OR REPLACE INTO reservations VALUES (?, ?)", (self.owner(), seq + RESERVED_SEQS)
        )
        self._reserving = seq + RESERVED_SEQS

    def owner(self) -> int:
        if self._presence.owner is not None:
            return self._presence.owner
        with self._writer.lock:
            try:
                self._patiently(self._opened, self._writer)
                return self._presence.enter()
            except (OSError, sqlite3.Error) as error:
                raise _faults.translate(error, self.location) from error

    def _liveness(self) -> Callable[[Any], bool]:
        return self._presence.alive

    def _take_reader(self) -> Connection:
        for reader in self._readers:
            if reader.lock.acquire(blocking=False):
                return reader
        reader = self._readers[-1]
        reader.lock.acquire()
        return reader

    def _return_reader(self, connection: Connection) -> None:
        # A file opened as immutable would never show what its owner writes later.
        if self._read_only and connection.raw is not None and not connection.raw.in_transaction:
            connection.close()
        connection.lock.release()

    def _connect(self, *, writes: bool) -> sqlite3.Connection:
        there = os.path.exists(self.path)
        paths = (self.path, os.path.dirname(self.path))
        self._read_only = there and not all(os.access(path, os.W_OK) for path in paths)
        if self._read_only and writes:
            raise _faults.read_only(self.location)
        mode = "mode=rw"
        if self._read_only:
            # Without a log there is no writer, and SQLite could not create one to read through.
            mode = "mode=ro" if os.path.exists(self.path + "-wal") else "immutable=1"
        quoted = self.path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")
        return sqlite3.connect(
            f"file://{quoted}?{mode}",
            uri=True,
            timeout=0 if writes else _faults.BUSY_S_MAX,
            isolation_level=None,
            check_same_thread=False,
        )

    def _prepare(self, raw: sqlite3.Connection, *, writes: bool) -> None:
        raw.execute("SELECT 1 FROM sqlite_master LIMIT 0")  # parses the schema
        if writes:
            raw.execute("PRAGMA journal_mode = WAL").fetchall()
            raw.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}").fetchall()
            raw.execute("PRAGMA fullfsync = ON")  # macOS flushes the drive's cache only if told

    def _after_vacuum(self) -> None:
        # This has to outwait readers while it holds writers back, which only SQLite can do.
        self._writer.query(f"PRAGMA busy_timeout = {_faults.BUSY_S_MAX * 500:.0f}")
        try:
            self._patiently(self._truncate_log)
        finally:
            self._writer.query("PRAGMA busy_timeout = 0")

    def _truncate_log(self) -> None:
        if self._writer.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise _faults.coded(sqlite3.SQLITE_BUSY, "the log is in use")

    def close(self) -> None:
        with self._writer.lock:
            if self._reserved:
                # The log is ordered: if this survives a power cut, so has every fact before it.
                release = "DELETE FROM reservations WHERE owner = ?"
                with suppress(StorageError):
                    self.write(lambda tx: tx.execute(release, (self._presence.owner,)), flush=False)
            self._closed, self._reserved = True, 0
            self._presence.leave()
        self._disconnect()

    def __del__(self) -> None:
        self.close()

    def _connections(self) -> list[Connection]:
        return [*self._readers, self._writer]

    def _disconnect(self) -> None:
        for connection in self._connections():
            with connection.lock:
                connection.close()


_open_files: "weakref.WeakSet[FileDatabase]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork: list[Connection] = []


def _before_fork() -> None:
    """Close every connection. They reopen on use.

    A child inherits SQLite's notes of which file locks it holds, but not the locks. Even a new
    connection of its own would then write unprotected.
    """
    while True:
        _registry_lock.acquire()
        for connection in [each for db in _open_files for each in db._connections()]:
            if not connection.lock.acquire(timeout=0.2):
                break  # its holder may be waiting for one of ours
            _held_for_fork.append(connection)
        else:
            break
        _after_fork()
    for connection in _held_for_fork:
        connection.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _registry_lock.release()


def _in_child() -> None:
    for db in _open_files:
        db._presence.forget()
        db._reserved = 0
    _after_fork()


@atexit.register
def _close_all() -> None:
    with _registry_lock:
        still_open = list(_open_files)
    for db in still_open:
        db.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
