"""The engine's `Database` on SQLite connections."""

import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from random import SystemRandom
from typing import Any, Literal, cast

from kortecx.errors import StorageError
from kortecx.storage.engine.database import Params, Row, T, Transaction, marks
from kortecx.storage.sqlite import _faults

_WORDS = {
    "int": "INTEGER",
    "text": "TEXT",
    "blob": "BLOB",
    "clustered": "WITHOUT ROWID",
    "for_update": "",
    "skip_locked": "",
    "lock_name": "SELECT ?",  # Every transaction here is exclusive anyway.
}
_LIST_MAX = 500


class Connection:
    """One connection, opened on first use. Hold `lock` while using it."""

    def __init__(self, reserve: Callable[["Connection", int], None]) -> None:
        self.lock = threading.RLock()
        self.raw: sqlite3.Connection | None = None
        self.flushing: bool | None = None
        """Whether commits are being flushed. None until that has been set."""
        self._reserve = reserve

    def open(self, raw: sqlite3.Connection) -> None:
        self.raw = raw
        self.flushing = None
        self._cursor = raw.cursor()

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self._cursor.execute(sql, params).fetchall()

    def query_in(self, sql: str, values: Collection[object], params: Params = ()) -> list[Row]:
        listed, rows = list(values), []
        for start in range(0, len(listed), _LIST_MAX):
            part = listed[start : start + _LIST_MAX]
            rows += self.query(sql.replace("IN (*)", f"IN ({marks(part)})"), (*params, *part))
        return rows

    def execute(self, sql: str, params: Params = ()) -> int:
        return self._cursor.execute(sql, params).rowcount

    def many(self, sql: str, rows: Iterable[Params]) -> None:
        self._cursor.executemany(sql, rows)

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def reserve(self, seq: int) -> None:
        self._reserve(self, seq)


class SqliteDatabase:
    """As it stands, a database in memory. `FileDatabase` adds what files and processes need."""

    dialect: Literal["sqlite", "postgres"] = "sqlite"
    clock: Callable[[], int] | None = None
    words: Mapping[str, str] = _WORDS

    def __init__(self, location: str) -> None:
        _faults.check_version()
        self.location = location
        self._closed = False
        self._writer = Connection(self._reserve)

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self._reading(lambda connection: connection.query(sql, params))

    def query_in(self, sql: str, values: Collection[object], params: Params = ()) -> list[Row]:
        return self._reading(lambda connection: connection.query_in(sql, values, params))

    def read(self, work: Callable[[Transaction], T]) -> T:
        def on_snapshot(connection: Connection) -> T:
            raw = self._opened(connection)
            if raw.in_transaction:
                return work(connection)
            try:
                raw.execute("BEGIN")
                return work(connection)
            finally:
                raw.rollback()

        return self._reading(on_snapshot)

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        writer = self._writer
        with writer.lock:
            if writer.raw is not None and writer.raw.in_transaction:
                raise StorageError(f"The store at {self.location} was written to inside a write.")
            try:
                try:
                    self._patiently(self._begin, flush)
                    result = work(writer)
                    writer.execute("COMMIT")
                except BaseException:
                    if writer.raw is not None:
                        writer.raw.rollback()
                    raise
                finally:
                    self._end_turn()
            except sqlite3.Error as error:
                raise self._fault(error) from error
            return result

    def owner(self) -> int:
        return 1

    def compact(self, tables: Sequence[str]) -> None:
        """SQLite rewrites every table or none. With none named, only the log is emptied."""
        with self._writer.lock:
            try:
                try:
                    self._patiently(self._take_turn)
                    if tables:
                        self._patiently(self._writer.execute, "VACUUM")
                    self._empty_log()
                finally:
                    self._end_turn()
            except sqlite3.Error as error:
                raise self._fault(error) from error

    def close(self) -> None:
        with self._writer.lock:
            self._closed = True
            self._disconnect(self._writer)

    def _reading(self, work: Callable[[Connection], T]) -> T:
        connection = self._take_reader()
        try:
            if connection.raw is None:
                self._patiently(self._opened, connection)
            return self._undisturbed(work, connection)
        except sqlite3.Error as error:
            raise self._fault(error) from error
        finally:
            self._return_reader(connection)

    def _undisturbed(self, work: Callable[[Connection], T], connection: Connection) -> T:
        return work(connection)

    def _fault(self, error: sqlite3.Error) -> StorageError:
        return _faults.translate(error, self.location)

    def _take_reader(self) -> Connection:
        self._writer.lock.acquire()
        return self._writer

    def _return_reader(self, connection: Connection) -> None:
        connection.lock.release()

    def _opened(self, connection: Connection) -> sqlite3.Connection:
        if connection.raw is None:
            if self._closed:
                raise StorageError(f"The store at {self.location} is closed; open it again.")
            raw = self._connect(connection)
            raw.create_function("now_ms", 0, lambda: time.time_ns() // 1_000_000)
            raw.create_function("alive", 1, self._liveness())
            connection.open(raw)
        return cast(sqlite3.Connection, connection.raw)

    def _connect(self, connection: Connection) -> sqlite3.Connection:
        return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)

    def _disconnect(self, connection: Connection) -> None:
        raw = connection.raw
        connection.raw = None
        if raw is not None:
            raw.close()

    def _liveness(self) -> Callable[[Any], bool]:
        return lambda owner: True

    def _begin(self, flush: bool) -> None:
        self._take_turn()
        self._writer.execute("BEGIN IMMEDIATE")

    def _take_turn(self) -> None:
        """Become the one connection that may write. Raises SQLite's busy error if another is."""
        self._opened(self._writer)

    def _end_turn(self) -> None:
        """Memory has no other writer."""

    def _reserve(self, connection: Connection, seq: int) -> None:
        """Memory outlives no power cut, so there is nothing to protect."""

    def _empty_log(self) -> None:
        """Memory has no log to empty."""

    def _patiently(self, attempt: Callable[..., T], *args: object) -> T:
        """Retry while another process has the lock.

        SQLite's own busy handler sleeps ever longer, which starves a writer among eager ones,
        and is not called at all for the switch to WAL.
        """
        deadline = None
        while True:
            try:
                return attempt(*args)
            except sqlite3.OperationalError as error:
                deadline = deadline or time.monotonic() + _faults.BUSY_S_MAX
                if not _faults.is_busy(error) or time.monotonic() > deadline:
                    raise
            time.sleep(SystemRandom().uniform(0.0002, 0.004))
