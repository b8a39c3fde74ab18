"""Writing an experiment's record, which only the holder of its lease does."""

import contextlib
import secrets
from collections.abc import Callable

from kortecx import facts
from kortecx.errors import Conflict, Gone, KortecxError, RunHeld
from kortecx.experiments import records
from kortecx.experiments.records import RECORD_NAME, ExperimentHeld, NotedRow, Record, Request
from kortecx.runtime.runs import Batch, RunWriter, StoreServices
from kortecx.storage.protocols import RunQuery, RunRow


def earlier(services: StoreServices, request: Request, key: str | None) -> RunRow | None:
    """The record to go on with: the key's, or else an unfinished one of the same request."""
    journal = services.backend.journal
    if key is None:
        query = RunQuery(name=RECORD_NAME, tag=_mark(request))
        latest = next(iter(journal.runs(query, 1)), None)
        return latest if latest and not (latest.ended_seq or latest.erased) else None
    taken = journal.key(RECORD_NAME, facts.check_name(key, "An experiment's key"))
    if taken is None:
        return None
    owner = f"The key {key!r} belongs to experiment {taken.run_id[:8]}"
    row = journal.run(taken.run_id)
    if row is None:
        raise Gone(f"{owner}, which has been pruned. Use another key.")
    if _mark(request) not in row.tags:
        raise Conflict(f"{owner}, which has another name, runs or changes. Use another key.")
    return row


def _mark(request: Request) -> str:
    return "request:" + records.as_blob(request).pointer.ref[:32]


class Ledger:
    """Making one takes the lease. Threads may share it, and `close` must follow."""

    def __init__(
        self, services: StoreServices, request: Request, key: str | None, row: RunRow | None
    ) -> None:
        self.id = row.run_id if row else secrets.token_hex(16)
        self._services = services
        # Not `services.writer`, which would start a trace file for a run that has no steps.
        self._writer = RunWriter(services.backend, self.id, services.lease_s, services.clock)
        self._is_cancelled = False
        self.record = Record(request)
        """As it stood when this pass began."""
        try:
            if row:
                self._take_over(row)
            else:
                self._create(request, key)
        except BaseException:
            services.let_go(self._writer)
            raise

    def _create(self, request: Request, key: str | None) -> None:
        blob = records.as_blob(request)
        registered = facts.RunRegistered(
            name=RECORD_NAME,
            args=blob.pointer,
            key=key,
            tags=(_mark(request),),
            at_ms=self._services.clock.now_ms(),
        )
        try:
            self._writer.write(Batch(registered, blobs=[blob]))
        except Conflict:
            if key and (other := earlier(self._services, request, key)):
                raise ExperimentHeld(other.run_id) from None
            raise
        self._services.heartbeat.add(self._writer)

    def _take_over(self, row: RunRow) -> None:
        try:
            self._services.take_over(self._writer)
        except RunHeld:
            raise ExperimentHeld(self.id) from None
        self.record = records.read_record(self._services.backend, row)
        self._writer.write(Batch(facts.RunResumed(at_ms=self._services.clock.now_ms())))

    def on_cancel(self, stop: Callable[[], None]) -> None:
        """Cancelling the record, as any run is cancelled, calls `stop` and ends it for good."""

        def cancelled() -> None:
            self._is_cancelled = True
            stop()

        self._writer.on_cancel = cancelled

    def begin_pass(self, scorers: list[str]) -> None:
        self._writer.write(self._note(records.PASS_BEGAN, scorers))

    def add(self, row: NotedRow) -> None:
        self._writer.write(self._note(records.ROW, row))

    def end(self, stopped_because: str | None) -> None:
        """With no reason to stop, the experiment has finished."""
        at_ms = self._services.clock.now_ms()
        batch = Batch(facts.RunEnded(status="finished", at_ms=at_ms))
        if stopped_because and self._is_cancelled:
            batch = Batch(facts.RunEnded(status="cancelled", at_ms=at_ms))
        elif stopped_because:
            batch = self._note(records.STOPPED, stopped_because)
            batch.add(facts.RunInterrupted(at_ms=at_ms))
        self._writer.write(batch, flush=True)

    def close(self) -> None:
        """Let go of the record. Unless `end` has said more, the experiment was interrupted."""
        try:
            if self._writer.holds_run:
                with contextlib.suppress(KortecxError):  # The error that led here says more.
                    at_ms = self._services.clock.now_ms()
                    self._writer.write(Batch(facts.RunInterrupted(at_ms=at_ms)))
        finally:
            self._services.let_go(self._writer)

    def _note(self, kind: str, value: object) -> Batch:
        blob = records.as_blob(value)
        note = facts.Noted(kind=kind, ref=blob.pointer, at_ms=self._services.clock.now_ms())
        return Batch(note, blobs=[blob])
