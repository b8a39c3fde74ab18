"""A SQLite file in WAL mode, shared between threads and processes."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from kortecx.errors import StorageError
from kortecx.storage.engine.database import T, Transaction
from kortecx.storage.protocols import Durability
from kortecx.storage.sqlite import _faults, _forks
from kortecx.storage.sqlite._database import Connection, SqliteDatabase
from kortecx.storage.sqlite._guard import Guard
from kortecx.storage.sqlite._locks import WriteTurn, flush_folder, locked
from kortecx.storage.sqlite._presence import Presence

RESERVED_SEQS = 4096
_READERS = 4
_WAL_BYTES_KEPT = 8 * 1024 * 1024
_PARSE_SCHEMA = "SELECT 1 FROM sqlite_master LIMIT 0"
_WRITER_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    _PARSE_SCHEMA,  # The first read in that mode makes the log's index.
    f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}",
    "PRAGMA fullfsync = ON",  # macOS flushes the drive's cache only if told.
    "PRAGMA secure_delete = ON",  # Deleted rows are overwritten, as only some builds do unasked.
)


class _MustFlush(Exception):
    """This transaction has to be durable after all, which SQLite must know before it begins."""


class FileDatabase(SqliteDatabase):
    """One connection for writes and a few for reads. Each opens when it is first needed."""

    _closed = True  # until `__init__` has got far enough for there to be something to close

    def __init__(self, path: str, location: str, durability: Durability) -> None:
        super().__init__(location)
        self.path = path
        self._folder = os.path.dirname(path)
        self._turn: WriteTurn | None = None
        self._guards: dict[Connection, Guard] = {}
        self._durable = durability == "full"
        self._readers = [Connection(self._reserve) for _ in range(_READERS)]
        self._presence = Presence(os.path.join(self._folder, "owners"))
        self._inode: int | None = None
        self._read_only = False
        self._recovered = False
        self._reserved = 0
        """The seq up to which this process may append without flushing."""
        self._reserving = 0
        """What that becomes if the transaction under way commits."""
        self._must_reserve = False
        _forks.register(self)

    def create(self) -> None:
        """Make the file if it is not there, as at first or after it has been deleted."""
        try:
            if not os.path.exists(self.path):
                self._make_file()
            inode = os.stat(self.path).st_ino
        except OSError as error:
            raise _faults.translate(error, self.location) from error
        if self._inode not in (None, inode):
            self._disconnect_all()
        self._inode = inode

    def _make_file(self) -> None:
        with locked(self._folder):
            if os.path.exists(self.path):
                return
            for leftover in ("-wal", "-shm"):
                with suppress(FileNotFoundError):
                    os.unlink(self.path + leftover)
            # SQLite would make it readable by all, and gives its side files the same mode.
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            flush_folder(self._folder)

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        with self._writer.lock:
            self._reserving = self._reserved
            self._must_reserve = False
            try:
                result = super().write(work, flush=flush and self._durable)
            except _MustFlush:
                self._must_reserve = True
                result = super().write(work, flush=True)
            self._reserved = self._reserving
            return result

    def _begin(self, flush: bool) -> None:
        writer = self._writer
        self._take_turn()
        if writer.flushing is not flush:
            writer.execute("PRAGMA synchronous = FULL" if flush else "PRAGMA synchronous = NORMAL")
            writer.flushing = flush
        try:
            writer.execute("BEGIN IMMEDIATE")
        except sqlite3.Error:
            self._end_turn()  # or other writers would blame this one for the wait
            raise
        if not self._recovered:
            self._recover(writer)

    def _take_turn(self) -> None:
        if self._writer.raw is None:
            self._opened(self._writer)
        try:
            if self._turn is None:
                self._turn = WriteTurn(self.path)
            self._turn.take()
        except OSError as error:
            raise _faults.translate(error, self.location) from error

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._turn.give_back()

    def _fault(self, error: sqlite3.Error) -> StorageError:
        if not _faults.is_busy(error) or not self._writer.lock.acquire(blocking=False):
            return super()._fault(error)
        try:
            guard = self._guards.get(self._writer)
            pid = self._turn.holder() if self._turn else None
            if pid is None and guard is not None:
                pid = guard.writer()  # Another program takes no turn, but SQLite's own lock.
        finally:
            self._writer.lock.release()
        return _faults.locked_by(pid, self.location)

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
            self._disconnect(connection)
        connection.lock.release()

    def _undisturbed(self, work: Callable[[Connection], T], connection: Connection) -> T:
        guard = self._guards.get(connection)
        if guard is None:
            return work(connection)
        if not guard.holding:  # The file was still empty when this connection opened.
            self._patiently(self._catch_up, connection, guard)
        guard.begin_read()
        try:
            return work(connection)
        finally:
            guard.end_read()

    def _catch_up(self, connection: Connection, guard: Guard) -> None:
        try:
            with locked(self._folder):
                connection.query(_PARSE_SCHEMA)
                guard.hold()
        except OSError as error:
            raise _faults.translate(error, self.location) from error

    def _connect(self, connection: Connection) -> sqlite3.Connection:
        writes = connection is self._writer
        if not os.path.exists(self.path):
            raise _faults.coded(sqlite3.SQLITE_CANTOPEN, "the file is not there")
        self._read_only = not all(os.access(path, os.W_OK) for path in (self.path, self._folder))
        if self._read_only and writes:
            raise _faults.read_only(self.location)
        if self._read_only:
            # Without a log there is no writer, and SQLite could not create one to read through.
            mode = "mode=ro" if os.path.exists(self.path + "-wal") else "immutable=1"
            return self._prepared(connection, self._dial(mode, writes=False), None)
        try:
            with locked(self._folder):
                raw = self._dial("mode=rw", writes=writes)
                return self._prepared(connection, raw, Guard.join(self.path))
        except OSError as error:
            raise _faults.translate(error, self.location) from error

    def _dial(self, mode: str, *, writes: bool) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{Path(self.path).as_uri()}?{mode}",
            uri=True,
            timeout=0 if writes else _faults.BUSY_S_MAX,
            isolation_level=None,
            check_same_thread=False,
        )

    def _prepared(
        self, connection: Connection, raw: sqlite3.Connection, guard: Guard | None
    ) -> sqlite3.Connection:
        try:
            raw.execute(_PARSE_SCHEMA)
            if connection is self._writer:
                for setting in _WRITER_SETTINGS:
                    raw.execute(setting).fetchall()
            if guard is not None:
                guard.hold()
                self._guards[connection] = guard
        except BaseException as error:
            _close(raw, guard)
            if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes the damage
                raise _faults.coded(sqlite3.SQLITE_CORRUPT, "malformed schema") from error
            raise
        return raw

    def _disconnect(self, connection: Connection) -> None:
        raw = connection.raw
        connection.raw = None
        if connection is self._writer and self._turn is not None:
            self._turn.close()
            self._turn = None
        if raw is None:
            return
        with ExitStack() as stack:
            if not self._read_only:
                with suppress(OSError):  # A store closes even if its folder has been deleted.
                    stack.enter_context(locked(self._folder))
            _close(raw, self._guards.pop(connection, None))

    def _empty_log(self) -> None:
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
            self._closed = True
            self._reserved = 0
            self._presence.leave()
        self._disconnect_all()

    def __del__(self) -> None:
        if not self._closed:
            self.close()

    def connection_locks(self) -> "list[RLock]":
        return [connection.lock for connection in (*self._readers, self._writer)]

    def before_fork(self) -> None:
        self._disconnect_all()

    def in_forked_child(self) -> None:
        self._presence.forget()
        self._reserved = 0

    def _disconnect_all(self) -> None:
        for connection in (*self._readers, self._writer):
            with connection.lock:
                self._disconnect(connection)


def _close(raw: sqlite3.Connection, guard: Guard | None) -> None:
    if guard is None:
        raw.close()
    else:
        guard.leave(raw)
