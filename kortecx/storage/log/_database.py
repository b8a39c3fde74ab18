"""The engine's `Database` in memory, with every lasting change written through to a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kortecx.errors import Conflict, KortecxError, StorageError
from kortecx.storage.engine.database import Transaction
from kortecx.storage.engine.schema import HEAD
from kortecx.storage.log import _records, _rows
from kortecx.storage.log._records import Position, Record
from kortecx.storage.log._writers import Writers
from kortecx.storage.protocols import Log
from kortecx.storage.sqlite import SqliteDatabase

T = TypeVar("T")

_REST_AFTER_LOOKING = 20
"""A reader looks for others' records again once this many times the last look's length has passed.

A simple log reads its whole file for that, and so slows reading down by a twentieth at most.
"""


class LogDatabase(SqliteDatabase):
    """Until `follow_log` it is a plain database in memory, in which the tables are made."""

    def __init__(self, log: Log, location: str) -> None:
        super().__init__(location)
        self._log = log
        self._writers = Writers()
        self._following = False
        self._touched: dict[tuple[str, _rows.Key], None] = {}
        self._position = Position()
        self._last: Record | None = None
        self._count_at_open = 0
        self._litter: set[str] = set()
        """Names of content that may be in the log, and that no row has."""
        self._owned: set[int] = set()
        self._in_doubt = False
        """An append failed, and may have been stored all the same."""
        self._next_look = 0.0

    def follow_log(self) -> None:
        """Replay the log, and from now on write to it."""

        def watch(tx: Transaction) -> None:
            for statement in _rows.triggers():
                tx.execute(statement)

        self._opened(self._writer).create_function("touched", -1, self._note_touched)
        super().write(watch)
        self._catch_up()
        self._count_at_open = self._position.count
        self._following = True

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        with self._writer.lock:
            if not self._following or self._in_transaction():
                return super().write(work)
            if self._may_be_behind():
                self._catch_up()
            result = super().write(lambda tx: self._logged(tx, work))
            if self._litter and self._last is not None and self._is_ours(self._last):
                # The write has committed whatever comes of this. An erasure insists, in `compact`.
                with suppress(KortecxError):
                    self._tidy()
            return result

    def compact(self, tables: Sequence[str]) -> None:
        """Delete the content that an interrupted write or erasure left in the log."""
        with self._writer.lock:
            self._catch_up()
            if self._litter:
                self._check_turn()
                self._append(Record(writer=self._name(), busy=True))
                self._tidy()
            super().compact(tables)

    def owner(self) -> int:
        with self._writer.lock:
            return self._writers.enter()

    def close(self) -> None:
        super().close()
        self._following = False
        self._writers.leave()

    def _liveness(self) -> Callable[[Any], bool]:
        return self._writers.alive

    def _reading(self, work: Callable[[Any], T]) -> T:
        with self._writer.lock:
            is_due = self._following and time.monotonic() >= self._next_look
            if is_due and self._may_be_behind() and not self._in_transaction():
                self._catch_up()
            return super()._reading(work)

    def _in_transaction(self) -> bool:
        return self._writer.raw is not None and self._writer.raw.in_transaction

    def _may_be_behind(self) -> bool:
        """While a run executes here nobody else should write, and `append` tells if one did."""
        return self._in_doubt or not self._owned or self._writers.own is None

    def _note_touched(self, table: str, *key: Any) -> None:
        self._touched[table, key] = None

    def _catch_up(self) -> None:
        began = time.monotonic()
        with self._calling("read"):
            lines = list(self._log.read(self._position.count))
        self._next_look = began + _REST_AFTER_LOOKING * (time.monotonic() - began)
        self._in_doubt = False
        if lines:
            self._position, self._last, self._litter = super().write(
                lambda tx: self._replay(tx, lines)
            )
            sql = "SELECT run FROM runs WHERE owner = ?"
            owned = super().read(lambda tx: tx.query(sql, (self._writers.own,)))
            self._owned = {run for (run,) in owned}

    def _replay(
        self, tx: Transaction, lines: list[bytes]
    ) -> tuple[Position, Record | None, set[str]]:
        position, record, litter = self._position, self._last, set(self._litter)
        for line in lines:
            record, position = _records.decode(line, position, self.location)
            _rows.restore_facts(tx, record.facts)
            claimed = {_rows.restore_row(tx, row, self._get) for row in record.rows}
            litter.update(record.putting, record.dropping)
            litter -= claimed
            if record.tidied:
                litter.clear()
            self._touched.clear()
        return position, record, litter

    def _get(self, name: str) -> bytes | None:
        with self._calling("get"):
            data = self._log.get(name)
            return None if data is None else bytes(memoryview(data))

    def _logged(self, tx: Transaction, work: Callable[[Transaction], T]) -> T:
        self._touched.clear()
        [(head,)] = tx.query(f"SELECT {HEAD}")
        result = work(tx)
        changes = _rows.changes_in(tx, self._touched, head)
        if changes.facts or changes.rows:
            self._check_turn()
            self._commit(changes)
        return result

    def _commit(self, changes: _rows.Changes) -> None:
        writer = self._name()
        if changes.content:
            self._append(Record(writer=writer, busy=True, putting=list(changes.content)))
            self._litter.update(changes.content)
            for name, data in changes.content.items():
                with self._calling("put"):
                    self._log.put(name, data)
        ours = {run for run, owner in changes.owners.items() if owner == self._writers.own}
        owned = self._owned.difference(changes.owners) | ours
        litter = self._litter.difference(changes.content).union(changes.dropped)
        self._append(
            Record(
                writer=writer,
                busy=bool(owned or litter),
                facts=changes.facts,
                rows=changes.rows,
                dropping=changes.dropped,
            )
        )
        self._owned = owned
        self._litter = litter

    def _tidy(self) -> None:
        """Call this just after an append of ours, which fenced off whoever left the litter."""
        for name in sorted(self._litter):
            with self._calling("delete"):
                self._log.delete(name)
        self._append(Record(writer=self._name(), busy=bool(self._owned), tidied=True))
        self._litter = set()

    def _append(self, record: Record) -> None:
        line, after = _records.encode(record, self._position)
        self._in_doubt = True
        try:
            with self._calling("append"):
                self._log.append([line], self._position.count)
        except Conflict as error:
            raise self._second_writer() from error
        self._in_doubt = False
        self._position = after
        self._last = record

    def _check_turn(self) -> None:
        """Refuse to write beside a live process that is busy, or that began after we opened."""
        last = self._last
        if last is None or self._is_ours(last) or not self._writers.alive(int(last.writer)):
            return
        if last.busy or self._position.count > self._count_at_open:
            raise self._second_writer()

    def _second_writer(self) -> Conflict:
        return Conflict(
            f"Another process is writing to the log {self.location}, and it takes one writer at "
            "a time. Try again once that one has closed its store."
        )

    def _name(self) -> str:
        return str(self._writers.enter())

    def _is_ours(self, record: Record) -> bool:
        return int(record.writer) == self._writers.own

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        """A backend raises only kortecx errors, whatever the host's code raises."""
        try:
            yield
        except KortecxError:
            raise
        except Exception as error:
            raise StorageError(
                f"The log {self.location} failed in {method}(): {type(error).__name__}: {error}"
            ) from error
