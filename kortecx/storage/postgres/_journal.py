"""Appends on PostgreSQL: those that arrive together share a round trip and a flush."""

import os
import threading
from contextlib import suppress

from msgspec import Struct

from kortecx.errors import KortecxError, StorageError
from kortecx.storage.engine import totals
from kortecx.storage.engine.batch import Batch, Tip
from kortecx.storage.engine.journal import SqlJournal
from kortecx.storage.postgres._database import PostgresDatabase
from kortecx.storage.postgres._plain import PlainWriter, is_plain
from kortecx.storage.protocols import Appended

_GROUP_MAX = 64
_KNOWN_MAX = 10_000


class _Known(Struct, frozen=True, gc=False):
    """Where this process last left a run. The server checks it, so it may be stale."""

    tip: Tip
    seq: int
    epoch: int | None


class _Request:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.outcome: Appended | KortecxError | None = None
        self.turn = threading.Lock()
        """Released when there is an outcome, or when this thread is to write the next group."""
        self.turn.acquire()


class PostgresJournal(SqlJournal):
    poll_s = 0.5

    def __init__(self, db: PostgresDatabase) -> None:
        super().__init__(db)
        self._server = db
        self._plain = PlainWriter(db)
        self._known: dict[str, _Known] = {}
        self._queues: dict[int, tuple[threading.Lock, list[_Request]]] = {}

    def wait(self, since: int, timeout_s: float) -> int:
        self._server.listen(self.wake)
        return super().wait(since, timeout_s)

    def _commit(self, batch: Batch) -> Appended:
        """Queue the batch. Whoever is first in the queue writes for all who are in it."""
        pid = os.getpid()  # a forked child has none of its parent's threads
        lock, queue = self._queues.get(pid) or self._queues.setdefault(pid, (threading.Lock(), []))
        request = _Request(batch)
        try:
            with lock:
                queue.append(request)
                first = queue[0] is request
            if not first:
                request.turn.acquire()
            if request.outcome is None:
                self._write_group([each for each in queue[:_GROUP_MAX] if each.outcome is None])
        finally:
            with lock:
                _leave(queue, request)
        if isinstance(request.outcome, Appended):
            return request.outcome
        raise request.outcome or StorageError(f"An append to run {batch.run_id} was abandoned.")

    def _write_group(self, group: list[_Request]) -> None:
        # Lease renewals lock runs in this order too, so the two cannot deadlock.
        group.sort(key=lambda request: request.batch.run_id)
        try:
            self._write_plain(group)
            if rest := [request for request in group if request.outcome is None]:
                self._write_through_engine(rest)
        except StorageError as error:
            for request in group:
                request.outcome = request.outcome or type(error)(*error.args)
        if self._waiters:
            self.wake()

    def _write_plain(self, group: list[_Request]) -> None:
        sent: dict[str, tuple[_Request, Tip]] = {}
        for request in group:
            batch, known = request.batch, self._known.get(request.batch.run_id)
            if known and is_plain(batch) and (not batch.unless or batch.unless.seq >= known.seq):
                sent.setdefault(batch.run_id, (request, known.tip))
        if not sent:
            return
        due = False
        seqs = self._plain.write([(request.batch, tip) for request, tip in sent.values()])
        for (request, tip), seq in zip(sent.values(), seqs, strict=True):
            if seq is not None:
                size = len(request.batch.facts)
                self._done(request, Appended(seq, tip.count + size))
                due = due or totals.is_due(seq - size, seq)
        if due:
            with suppress(StorageError):  # the facts are in; the next roll-up counts them
                self._db.write(totals.roll_up, flush=False)

    def _write_through_engine(self, group: list[_Request]) -> None:
        batches = [request.batch for request in group]
        for batch in batches:
            known = self._known.get(batch.run_id)
            if known and batch.lease and batch.lease.epoch == known.epoch:
                batch.follows = known.tip
        attempts = [batch.attempt for batch in batches]
        try:
            results = self._db.write(
                lambda tx: [self._writer.write(tx, batch) for batch in batches],
                flush=any(batch.flush for batch in batches),
            )
        except StorageError:
            raise
        except KortecxError as refusal:
            if len(group) == 1:
                group[0].outcome = refusal
                return
            for request, attempt in zip(group, attempts, strict=True):
                request.batch.attempt = attempt
                self._write_through_engine([request])
        else:
            for request, appended in zip(group, results, strict=True):
                self._done(request, appended)

    def _done(self, request: _Request, appended: Appended) -> None:
        batch, request.outcome = request.batch, appended
        if len(self._known) >= _KNOWN_MAX:
            self._known.clear()
        if batch.attempt is not None:
            epoch = batch.lease.epoch if batch.lease else 1 if batch.grant else None
            self._known[batch.run_id] = _Known(batch.attempt, appended.seq, epoch)


def _leave(queue: list[_Request], request: _Request) -> None:
    """Take `request` out. If it led, free those it wrote for and wake the next to lead."""
    if request not in queue:
        return
    led = queue[0] is request
    queue.remove(request)
    if led:
        for done in [each for each in queue if each.outcome is not None]:
            queue.remove(done)
            done.turn.release()
        if queue:
            queue[0].turn.release()
