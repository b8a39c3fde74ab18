"""The owner's side of a run's journal: ordered appends under a lease."""

import contextlib
import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

from kortecx import values
from kortecx.errors import KortecxError, LeaseLost
from kortecx.facts import (
    Blob,
    Entry,
    Fact,
    Noted,
    Pointer,
    RunEnded,
    RunInterrupted,
    RunPaused,
    notes,
)
from kortecx.runtime._drive.clock import Clock
from kortecx.runtime._drive.threads import storage_pool
from kortecx.runtime._write.redaction import redact_record
from kortecx.runtime._write.streaming import Delta as Delta
from kortecx.runtime._write.streaming import TextBuffer
from kortecx.storage.engine import SqlBackend
from kortecx.storage.protocols import Backend, Lease

log = logging.getLogger("kortecx")
log.addFilter(redact_record)


Listener: TypeAlias = Callable[[str, Fact | Delta], None]


class Batch:
    """Facts that are stored together, and the values that they point to."""

    __slots__ = ("blobs", "facts")

    def __init__(self, *facts: Fact, blobs: Sequence[Blob] = ()) -> None:
        self.facts = list(facts)
        self.blobs = list(blobs)

    def keep(self, value: object, what: str = "value") -> Pointer | None:
        """A pointer to `value`, which is stored with the batch. None is not stored."""
        if value is None:
            return None
        self.blobs.append(blob := values.encode(value, what=what))
        return blob.pointer

    def add(self, *facts: Fact) -> "Batch":
        self.facts += facts
        return self


class RunWriter:
    """Queues batches in the order they are given, and stores all that are queued as one append.

    Queueing never blocks, so an event loop can do it. Threads and tasks that commit at the same
    moment share a flush. After a fault nothing more is stored, so the record has no holes.
    """

    def __init__(
        self,
        backend: Backend,
        run_id: str,
        lease_s: float,
        clock: Clock,
        listeners: Sequence[Listener] = (),
        *,
        best_effort: bool = False,
    ) -> None:
        self.backend = backend
        self.run_id = run_id
        self.clock = clock
        self.lease: Lease | None = None
        self.count = 0
        """The run's facts, as far as this writer knows. At 0 the run is still to be created."""
        self.seq = 0
        self.lost = 0
        self.on_cancel: Callable[[], None] = lambda: None
        self._lease_s = lease_s
        self._listeners = list(listeners)
        self._best_effort = best_effort
        self._unmarked = 0
        self._fault: BaseException | None = None
        self._queued = Batch()
        self._flush = False
        self._kicked = False
        """A thread is on its way to store what is queued."""
        self._let_go = False
        """The last fact stored has released the lease."""
        self._text: TextBuffer | None = None
        self._warned = False
        self._queue_lock = threading.Lock()
        self._io_lock = threading.RLock()

    @property
    def holds_run(self) -> bool:
        """It owns the run, and can still write to it."""
        return self.lease is not None and not self._let_go and self._fault is None

    def continue_after(self, entries: Sequence[Entry]) -> None:
        """Take over a run whose facts so far are `entries`."""
        self.count = len(entries)
        self.seq = entries[-1].seq

    def write(self, batch: Batch, *, flush: bool = False) -> None:
        """Store a batch, and whatever was queued before it."""
        self.add(batch, flush=flush)
        self.drain()

    def add(self, batch: Batch, *, flush: bool = False) -> None:
        """Queue a batch. With `flush`, the append that stores it survives a power cut."""
        with self._queue_lock:
            self._queued.facts += batch.facts
            self._queued.blobs += batch.blobs
            self._flush |= flush

    def kick(self, wait_s: float = 0) -> None:
        """Store what is queued, waiting at most `wait_s`. The next `drain` reports any fault."""
        if wait_s:
            with contextlib.suppress(TimeoutError):  # `wait` would be taken for the code's own.
                storage_pool().submit(self.drain).exception(wait_s)
        elif not self._kicked:
            self._kicked = True
            storage_pool().submit(self.drain)

    def drain(self) -> None:
        """Return once everything queued so far is stored."""
        with self._io_lock:
            try:
                self._store_queued()
            except BaseException as interruption:
                # Nobody knows whether that batch is stored, so a later one could leave a hole.
                self._fault = self._fault or (None if self._best_effort else interruption)
                raise
            if self._fault is not None and not self._best_effort:
                raise self._fault

    def _store_queued(self) -> None:
        with self._queue_lock:
            batch = self._queued
            flush = self._flush
            self._queued = Batch()
            self._flush = False
            self._kicked = False
        if self._text:
            self._store_text(self._text)
        if batch.facts and self._fault is None:
            try:
                self._store(batch, flush)
            except Exception as error:
                self._failed(batch, error)

    def lose(self, error: Exception, facts: int = 1) -> None:
        """Count what best-effort recording had to drop."""
        if not self._warned:
            self._warned = True
            log.warning("Run %s is being recorded with gaps: %s", self.run_id[:8], error)
        with self._queue_lock:
            self.lost += facts
            self._unmarked += facts

    def release(self) -> None:
        lease = self.lease
        if lease is not None and not self._let_go:
            try:
                self.backend.leases.release(lease)
            except KortecxError as error:
                log.warning("Run %s stays held until its lease ends: %s", self.run_id[:8], error)
        self.lease = None

    def close(self) -> None:
        """Let go of the run. What is queued after this is refused."""
        with self._io_lock:
            self._fault = self._fault or LeaseLost(f"Run {self.run_id[:8]} is no longer ours.")
            self.release()

    def stream(self, delta: Delta) -> None:
        """Give a delta to the listeners now, and to other processes a moment later."""
        self.tell(delta)
        # A writer with no time for a lease stores nothing, as in a replay.
        if self._lease_s and isinstance(self.backend, SqlBackend):
            with self._queue_lock:
                self._text = self._text or TextBuffer(self.backend, self.kick)
            self._text.add(delta)

    def _store_text(self, text: TextBuffer) -> None:
        """No run fails for this, since the step's result holds whatever counts."""
        try:
            if self.lease is not None and self._fault is None:
                text.store(self.lease, self.seq)
        except KortecxError as error:
            log.debug("The streamed text of run %s is not stored yet: %s", self.run_id[:8], error)

    def tell(self, item: Fact | Delta) -> None:
        for listener in self._listeners:
            try:
                listener(self.run_id, item)
            except Exception as error:
                log.warning(
                    "A listener of run %s failed, and is dropped: %r", self.run_id[:8], error
                )
                self._listeners = [other for other in self._listeners if other is not listener]

    def _store(self, batch: Batch, flush: bool) -> None:
        journal, facts = self.backend.journal, batch.facts
        if unmarked := self._unmarked:
            lost = batch.keep({"lost": unmarked})
            gap = Noted(kind=notes.GAP, ref=lost, at_ms=self.clock.now_ms())
            at = 0 if self.count else 1
            facts = [*facts[:at], gap, *facts[at:]]
        if not self.count:
            appended, self.lease = journal.create(
                self.run_id, facts, blobs=batch.blobs, lease_s=self._lease_s, flush=flush
            )
        else:
            appended = journal.append(
                self.run_id, facts, blobs=batch.blobs, lease=self.lease, flush=flush
            )
        others_wrote = appended.count != self.count + len(facts)
        since = self.seq
        self.seq = appended.seq
        self.count = appended.count
        self._unmarked -= unmarked
        self._let_go = isinstance(facts[-1], RunEnded | RunPaused | RunInterrupted)
        if self._listeners:
            for fact in facts:
                self.tell(fact)
        if others_wrote and journal.read(
            run_id=self.run_id, since=since, kinds=["cancel_requested"], limit=1
        ):
            self.on_cancel()

    def _failed(self, batch: Batch, error: Exception) -> None:
        if not self._best_effort:
            self._fault = error
            return
        # Without its registration nothing else of a run can be stored, so that is tried again.
        kept = [] if self.count else batch.facts[:1]
        with self._queue_lock:
            self._queued.facts[:0] = kept
            self._queued.blobs[:0] = batch.blobs[:1] if kept else []
        self.lose(error, len(batch.facts) - len(kept))
