"""The engine's `Database` on a pool of psycopg connections."""

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

import psycopg
from psycopg.errors import ReadOnlySqlTransaction
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from kortecx.errors import StorageError
from kortecx.storage.engine.database import Params, Row, T, Transaction
from kortecx.storage.engine.leases import new_number
from kortecx.storage.postgres import _faults, _restores
from kortecx.storage.postgres._address import Address
from kortecx.storage.postgres._announcer import Announcer
from kortecx.storage.postgres._grants import SHARE_NEW_TABLES
from kortecx.storage.postgres._locks import LISTENING, NAME, gate_of
from kortecx.storage.postgres._pooler import shares_sessions
from kortecx.storage.postgres._session import Connection, Session, configure
from kortecx.storage.postgres._standing import Standing
from kortecx.storage.protocols import Durability

log = logging.getLogger("kortecx")

OUTAGE_S_MAX = 30.0
FROZEN_S_MAX = 10
CONNECTIONS_MAX = 8
_RETRY_S_MIN = 2.0

_WORDS = {
    "int": "BIGINT",
    "text": 'TEXT COLLATE "C"',
    "blob": "BYTEA",
    "clustered": "",
    "for_update": "FOR NO KEY UPDATE OF r",
    "skip_locked": "FOR NO KEY UPDATE OF r SKIP LOCKED",
    "lock_name": f"SELECT pg_advisory_xact_lock({NAME})",
    "share_new_tables": SHARE_NEW_TABLES,
}
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"


class PostgresDatabase:
    dialect: Literal["sqlite", "postgres"] = "postgres"
    clock: Callable[[], int] | None = None
    words: Mapping[str, str] = _WORDS
    _lane: Session | None

    def __init__(self, address: Address, durability: Durability) -> None:
        self.location, self.schema = address.location, address.schema
        self.durable = durability == "full"
        self._options = {**address.options, "autocommit": True}
        self._closed = False
        self._down_since: float | None = None
        self._start_afresh()
        try:
            # The pool would hide a wrong password or port behind its retries.
            self._lane = self._new_lane(check_pooler=True)
        except psycopg.Error as error:
            raise _faults.translate(error, self.location) from None
        _open_databases.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        self._standing: dict[str, Standing] = {}
        self._announcer: Announcer | None = None
        self._lane = None
        self._lane_lock = threading.Lock()
        self._owner = new_number()
        self._local = threading.local()

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self._retrying(lambda session: session.query(sql, params))

    def query_in(self, sql: str, values: Collection[object], params: Params = ()) -> list[Row]:
        return self._retrying(lambda session: session.query_in(sql, values, params))

    def call_once(
        self, sql: str, params: Sequence[bytes | None], *, apart: bool = False
    ) -> list[int] | None:
        """One try at `Session.call`. None means that it may or may not have committed.

        It goes over the lane, a connection that is kept for appends because a turn through the
        pool costs as much as they do. With `apart` it goes through the pool all the same.
        """
        try:
            if apart:
                return self._attempt(lambda session: session.call(sql, params))
            return self._over_lane(sql, params)
        except psycopg.Error as error:
            log.debug("%s", _faults.translate(error, self.location))
            return None

    def _over_lane(self, sql: str, params: Sequence[bytes | None]) -> list[int]:
        with self._lane_lock:
            self._check_open()
            try:
                self._lane = self._lane or self._new_lane()
                return self._lane.call(sql, params)
            except BaseException:
                self._close_lane()
                raise

    def _new_lane(self, *, check_pooler: bool = False) -> Session:
        lane = Session(self._connect(check_pooler=check_pooler), for_life=True)
        # Left to choose, the server plans an append's statements anew for each size of list.
        lane.script("SET plan_cache_mode = force_generic_plan")
        return lane

    def _close_lane(self) -> None:
        lane, self._lane = self._lane, None
        if lane is not None:
            lane.connection.close()

    def read(self, work: Callable[[Transaction], T]) -> T:
        def on_snapshot(session: Session) -> T:
            if session.connection.pgconn.transaction_status != TransactionStatus.IDLE:
                return work(session)
            return _transaction(session, _BEGIN_READ, work)

        return self._retrying(on_snapshot)

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        # A process that freezes inside a transaction must not keep everyone's lock.
        begin = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_S_MAX}s'"
        if not (flush and self.durable):
            begin += "; SET LOCAL synchronous_commit = off"
        if exclusive:
            begin += f"; SELECT pg_advisory_xact_lock({gate_of(self.schema)})"
        return self._retrying(lambda session: _transaction(session, begin, work), shared=False)

    def owner(self) -> int:
        standing = self._stand(f"SELECT pg_advisory_lock({self._owner})", lambda: None)
        if not standing.ready.wait(self._patience_s()):
            raise StorageError(
                f"The store at {self.location} cannot be reached; check the server and the URL."
            )
        # It may have been promoted since the standing connection last asked.
        if standing.on_standby and not standing.look_again(self._patience_s()):
            raise _faults.read_only(self.location)
        return self._owner

    def listen(self, on_news: Callable[[], None]) -> None:
        """From now on, call `on_news` soon after most appends."""
        self._stand(f'LISTEN "{self.schema}"; SELECT pg_advisory_lock_shared({LISTENING})', on_news)

    def announce(self) -> None:
        """Wake, soon, those in any process who listen."""
        if self._announcer is None:
            with self._lock:
                if self._announcer is None and not self._closed:
                    self._announcer = Announcer(self._notify)
        if self._announcer is not None:
            self._announcer.ring()

    def _notify(self) -> None:
        # If this fails, listeners still poll.
        with suppress(StorageError, psycopg.Error):
            self._attempt(lambda session: session.script(f'NOTIFY "{self.schema}"'))

    def compact(self, tables: Sequence[str]) -> None:
        statement = f"VACUUM (FULL, ANALYZE) {', '.join(tables)}"
        if tables:
            self._retrying(lambda session: session.script(statement), shared=False)

    def close(self) -> None:
        if self._announcer is not None:
            self._announcer.stop()
        with self._lock:
            self._closed = True
            pool, standing, self._pool, self._standing = self._pool, self._standing, None, {}
        for each in standing.values():
            each.stop()
        with self._lane_lock:
            self._close_lane()
        if pool is not None:
            pool.close(timeout=2)

    def _stand(self, statement: str, on_news: Callable[[], None]) -> Standing:
        with self._lock:
            self._check_open()
            if statement not in self._standing:
                self._standing[statement] = Standing(self._connect, statement, on_news)
            return self._standing[statement]

    def _connect(self, *, check_pooler: bool = False) -> Connection:
        with ExitStack() as on_failure:
            connection = psycopg.connect(**self._options)
            on_failure.callback(connection.close)
            if check_pooler and shares_sessions(
                connection, lambda: psycopg.connect(**self._options)
            ):
                raise _faults.pooled(self.location)
            self._configure(connection)
            on_failure.pop_all()
        return connection

    def _configure(self, connection: Connection) -> None:
        configure(connection, self.schema)
        _restores.notice(Session(connection))

    def timeline(self) -> int:
        """The server's, or 0 if it does not say."""
        return self._retrying(_restores.timeline_of)

    def _check_open(self) -> None:
        if self._closed:
            raise StorageError(f"The store at {self.location} is closed; open it again.")

    def _opened_pool(self) -> ConnectionPool[Connection]:
        with self._lock:
            self._check_open()
            if self._pool is None:
                # The pool backs off for minutes if left to itself. It gives up early here, and
                # the next caller starts it trying again.
                self._pool = ConnectionPool(
                    kwargs=self._options,
                    configure=self._configure,
                    min_size=1,
                    max_size=CONNECTIONS_MAX,
                    reconnect_timeout=0.5,
                    num_workers=1,
                    name="kortecx",
                    open=True,
                )
            return self._pool

    def _attempt(self, work: Callable[[Session], T]) -> T:
        pool = self._pool or self._opened_pool()
        connection = pool.getconn(timeout=0.5)
        outer = getattr(self._local, "session", None)
        try:
            self._local.session = Session(connection)
            result = work(self._local.session)
            self._down_since = None
            return result
        finally:
            self._local.session = outer
            pool.putconn(connection)

    def _retrying(self, work: Callable[[Session], T], *, shared: bool = True) -> T:
        # A read inside other work joins it. Waiting for a second connection could wait for ever.
        if shared and (session := getattr(self._local, "session", None)):
            return work(session)
        deadline = None
        reconnected = False
        while True:
            try:
                return self._attempt(work)
            except psycopg.Error as error:
                self._check_open()
                if isinstance(error, ReadOnlySqlTransaction) and not reconnected:
                    # The pool's connections may date from a failover. New ones may well write.
                    self._opened_pool().drain()
                    reconnected = True
                    continue
                self._down_since = self._down_since or time.monotonic()
                deadline = deadline or time.monotonic() + self._patience_s()
                if not _faults.is_passing(error):
                    self._down_since = None
                elif time.monotonic() < deadline:
                    time.sleep(0.02)
                    continue
                raise _faults.translate(error, self.location) from error

    def _patience_s(self) -> float:
        """An outage is sat out once, and not afresh by every call that comes during it."""
        down_s = 0.0 if self._down_since is None else time.monotonic() - self._down_since
        return max(OUTAGE_S_MAX - down_s, _RETRY_S_MIN)


def _transaction(session: Session, begin: str, work: Callable[[Transaction], T]) -> T:
    try:
        session.script(begin)
        result = work(session)
        session.script("COMMIT")
    except BaseException:
        with suppress(psycopg.Error):
            session.connection.rollback()
        raise
    return result


_open_databases: "weakref.WeakSet[PostgresDatabase]" = weakref.WeakSet()
_inherited: list[object] = []
"""A parent's connections, kept from the collector so that a child never closes them."""


def _in_child() -> None:
    for db in _open_databases:
        _inherited.append((db._pool, db._standing, db._lane))
        for standing in db._standing.values():
            standing.disown()
        db._start_afresh()


@atexit.register
def _close_all() -> None:
    for db in list(_open_databases):
        db.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
