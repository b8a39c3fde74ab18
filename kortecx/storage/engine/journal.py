"""The log."""

import re
import threading
import time
from collections.abc import Collection, Sequence
from functools import partial

from kortecx.errors import InvalidInput
from kortecx.facts import Blob, Entry, Fact, decode
from kortecx.storage.engine import totals
from kortecx.storage.engine.batch import Batch
from kortecx.storage.engine.chunks import Tree
from kortecx.storage.engine.content import RecentTrees
from kortecx.storage.engine.database import Database, Row, Transaction, bounded, escape, marks
from kortecx.storage.engine.leases import Grant
from kortecx.storage.engine.runs import RunIndex
from kortecx.storage.engine.schema import HEAD
from kortecx.storage.engine.writer import Appender
from kortecx.storage.protocols import Appended, Lease, StoredFact, Totals, Unless

_RUN_ID = "(SELECT run_id FROM runs WHERE runs.run = facts.run)"


class SqlJournal(RunIndex):
    poll_s = 0.025
    """How long `wait` goes without looking, when nothing wakes it."""

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._writer = Appender(db)
        self._recent_trees = RecentTrees()
        self._waiters: set[threading.Event] = set()

    def create(
        self,
        run_id: str,
        facts: Sequence[Fact | bytes],
        *,
        blobs: Sequence[Blob] = (),
        lease_s: float | None = None,
        flush: bool = True,
        park: bool = False,
    ) -> tuple[Appended, Lease | None]:
        if not re.fullmatch("[0-9a-f]{32}", run_id):
            raise InvalidInput(f"A run id is 32 lowercase hex digits, not {run_id!r:.80}.")
        batch = Batch(run_id, facts, blobs, flush=flush, park=park)
        if batch.registered is None:
            raise InvalidInput(f"Run {run_id} must start with run_registered.")
        if lease_s is None:
            return self._commit(batch), None
        batch.grant = Grant(self._db, lease_s)
        return self._commit(batch), Lease(run_id, 1)

    def append(
        self,
        run_id: str,
        facts: Sequence[Fact | bytes],
        *,
        blobs: Sequence[Blob] = (),
        lease: Lease | None = None,
        unless: Unless | None = None,
        flush: bool = True,
        park: bool = False,
    ) -> Appended:
        cut = Tree if lease is None else partial(self._recent_trees.cut, run_id)
        batch = Batch(run_id, facts, blobs, lease, unless, flush, park, cut)
        if not batch.plain and batch.lets_go:
            self._recent_trees.forget(run_id)
        if batch.registered is not None:
            raise InvalidInput(f"Run {run_id} is registered once, by the batch that creates it.")
        return self._commit(batch)

    def _commit(self, batch: Batch) -> Appended:
        appended = self._db.write(lambda tx: self._writer.write(tx, batch), flush=batch.flush)
        if self._waiters:
            self.wake()
        return appended

    def append_in(self, tx: Transaction, run_id: str, facts: Sequence[Fact]) -> Appended:
        """Append as part of the caller's own exclusive transaction."""
        return self._writer.write(tx, Batch(run_id, facts))

    def read(
        self,
        *,
        run_id: str | None = None,
        since: int = 0,
        until: int | None = None,
        kinds: Collection[str] | None = None,
        limit: int | None = None,
    ) -> list[Entry]:
        if run_id is None:
            rows = self._select(f"seq, {_RUN_ID}, data", None, since, until, kinds, limit)
            return [Entry(seq, its_run, decode(data)) for seq, its_run, data in rows]
        rows = self._select("seq, data", run_id, since, until, kinds, limit)
        return [Entry(seq, run_id, decode(data)) for seq, data in rows]

    def stored(
        self, *, run_id: str | None = None, since: int = 0, limit: int | None = None
    ) -> list[StoredFact]:
        rows = self._select(f"seq, {_RUN_ID}, idx, data, head", run_id, since, None, None, limit)
        return [StoredFact(*row) for row in rows]

    def _select(
        self,
        columns: str,
        run_id: str | None,
        since: int,
        until: int | None,
        kinds: Collection[str] | None,
        limit: int | None,
    ) -> list[Row]:
        where = "seq > ? AND seq <= ?"
        params: list[object] = [bounded(since), bounded(until)]
        if run_id is not None:
            where += " AND run = (SELECT run FROM runs WHERE run_id = ?)"
            params.append(escape(run_id))
        if kinds is not None:
            where += f" AND kind IN ({marks(kinds)})"
            params += map(escape, kinds)
        sql = f"SELECT {columns} FROM facts WHERE {where} ORDER BY seq LIMIT ?"
        return self._db.query(sql, (*params, bounded(limit)))

    def head(self) -> int:
        return int(self._db.query(f"SELECT {HEAD}")[0][0])

    def wait(self, since: int, timeout_s: float) -> int:
        deadline = time.monotonic() + timeout_s
        woken = threading.Event()
        self._waiters.add(woken)
        try:
            while (head := self.head()) <= since and (left := deadline - time.monotonic()) > 0:
                woken.wait(min(left, self.poll_s))
                woken.clear()
            return head
        finally:
            self._waiters.discard(woken)

    def wake(self) -> None:
        """Tell those in `wait` to look again."""
        for waiter in self._waiters.copy():
            waiter.set()

    def pruned_through(self) -> int:
        sql = "SELECT value FROM journal_meta WHERE name = 'pruned_through'"
        return int(self._db.query(sql)[0][0])

    def totals(self) -> Totals:
        return self._db.read(totals.read)
