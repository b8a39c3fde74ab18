"""The journal on PostgreSQL: an append is one round trip, and holds no lock outside it."""

import os
from contextlib import suppress

from kortecx.errors import StorageError
from kortecx.storage.engine import totals
from kortecx.storage.engine.batch import Batch, Tip
from kortecx.storage.engine.database import Transaction
from kortecx.storage.engine.journal import SqlJournal
from kortecx.storage.engine.writer import RunEnd
from kortecx.storage.postgres._binary import bigint, bigints, texts
from kortecx.storage.postgres._database import PostgresDatabase
from kortecx.storage.postgres._prepared import PreparedAppend
from kortecx.storage.postgres._queue import AppendQueue
from kortecx.storage.postgres._sending import Outcome, Sender, Setback
from kortecx.storage.protocols import Appended, Lease

_ENDS_MAX = 10_000
_SHARED_BYTES_MAX = 1024 * 1024
"""A batch with more content is sent apart, so that it holds up no other run's steps."""
_CALL_BYTES_MAX = 128 * 1024 * 1024
"""One with more than this is sent piece by piece: a message to the server is limited to 1 GB."""


class PostgresJournal(SqlJournal):
    """Sends each append whole, worked out from where this process believes that its run ends.

    If the belief was wrong, it looks and tries once more. Anything else is settled by the engine's
    own transaction, which takes many round trips and waits for every append that has begun.
    """

    poll_s = 0.5

    def __init__(self, db: PostgresDatabase) -> None:
        super().__init__(db)
        self._server = db
        self._sender = Sender(db)
        self._queues: dict[int, AppendQueue] = {}
        # Where this process last left each run. The server checks it, so it may be stale.
        self._ends: dict[str, RunEnd] = {}
        # What each of its owners last wrote, which a crash of the server may have taken back.
        self._written: dict[Lease, Tip] = {}

    def wait(self, since: int, timeout_s: float) -> int:
        self._server.listen(self.wake)
        return super().wait(since, timeout_s)

    def _commit(self, batch: Batch) -> Appended:
        if batch.lease is not None:
            batch.follows = self._written.get(batch.lease)
        appended = self._in_one_call(batch) or self._in_a_transaction(batch)
        self._note_owner(batch)
        if self._waiters:
            self.wake()
        return appended

    def _in_one_call(self, batch: Batch) -> Appended | None:
        """None if the batch has to go through a transaction."""
        if batch.streamed or _content_bytes(batch) > _CALL_BYTES_MAX:
            return None
        outcome = self._send(batch, self._believed_end(batch))
        if outcome is Setback.REFUSED:
            outcome = self._send(batch, None)
        if isinstance(outcome, Setback):
            return None
        if len(self._ends) >= _ENDS_MAX:
            self._ends.clear()
        self._ends[batch.run_id] = outcome
        if totals.is_due(outcome.seq - len(batch.facts), outcome.seq):
            with suppress(StorageError):  # the facts are in; the next roll-up counts them
                self._roll_up(outcome.seq)
        return Appended(outcome.seq, outcome.count)

    def _believed_end(self, batch: Batch) -> RunEnd | None:
        """None where the batch's conditions cannot be judged without a look at the run."""
        end = self._ends.get(batch.run_id)
        if end is None or batch.registered is not None:
            return None
        if batch.unless is not None and batch.unless.seq < end.seq:
            return None
        if batch.follows is not None and batch.follows.head != end.head:
            return None
        return end

    def _send(self, batch: Batch, end: RunEnd | None) -> Outcome:
        if end is None and batch.registered is None:
            end = self._writer.admit(batch)
        append = PreparedAppend(self._writer, batch, end)
        if _content_bytes(batch) > _SHARED_BYTES_MAX:
            [outcome] = self._sender.send([append], apart=True)
        else:
            outcome = self._queue().write(append)
        if outcome is not Setback.REFUSED:
            batch.attempt = Tip(append.count_before + len(append.heads), append.heads[-1])
        return outcome

    def _queue(self) -> AppendQueue:
        pid = os.getpid()  # a forked child has none of its parent's threads
        return self._queues.get(pid) or self._queues.setdefault(pid, AppendQueue(self._sender))

    def _in_a_transaction(self, batch: Batch) -> Appended:
        def write(tx: Transaction) -> Appended:
            # An earlier try may have committed and not been flushed. Then this one adds no row,
            # and the server flushes only a transaction that has written something.
            tx.execute("SELECT setval('flushes', 0)")
            return self._writer.write(tx, batch)

        self._ends.pop(batch.run_id, None)
        appended = self._db.write(write, flush=batch.flush)
        self._server.announce()
        return appended

    def _note_owner(self, batch: Batch) -> None:
        lease = Lease(batch.run_id, 1) if batch.grant else batch.lease
        if lease is None or batch.attempt is None:
            return
        # Taking it out first keeps the dict in the order of last use.
        self._written.pop(lease, None)
        if not batch.lets_go:
            self._written[lease] = batch.attempt
        if len(self._written) > 2 * _ENDS_MAX:
            for idle in list(self._written)[:_ENDS_MAX]:
                self._written.pop(idle, None)

    def _roll_up(self, until: int) -> None:
        """Like `totals.roll_up`, without holding a lock while the facts are counted."""
        since = totals.counted_through(self._db)
        if since < until:
            counts = totals.count(self._db, since, until)
            kinds = texts([kind for kind, _ in counts])
            reasons = texts([reason for _, reason in counts])
            params = (bigint(since), bigint(until), kinds, reasons, bigints(counts.values()))
            self._server.call_once("CALL add_totals(?, ?, ?, ?, ?)", params, apart=True)


def _content_bytes(batch: Batch) -> int:
    return sum([len(value.data) for value in batch.values])
