"""Saying of a thread's run that a graph is working on it, and how that work ended.

A checkpointer is only told of nodes that have ended. It would never learn of an error outside a
node, such as the recursion limit, nor of a stop at `interrupt_before`.
"""

import contextlib
from collections.abc import Callable

import kortecx
from kortecx import facts
from kortecx.errors import Conflict, RunHeld
from kortecx.runtime.extending import Batch, RunWriter, describe, now_ms
from kortecx.storage.protocols import RunRow


class Hold:
    """One call of a graph on one thread. `find` gives the thread's run, once there is one."""

    def __init__(
        self,
        store: kortecx.Store,
        find: Callable[[], RunRow | None],
        holds: set["Hold"],
        thread_id: str,
        *,
        in_the_clear: bool,
    ) -> None:
        self.thread_id = thread_id
        self._store = store
        self._find = find
        self._holds = holds
        self._in_the_clear = in_the_clear
        self._writer: RunWriter | None = None

    def begin(self) -> None:
        self._holds.add(self)
        row = self._find()
        if row and not row.erased and row.status != "finished":
            if row.status != "running":
                self._store.journal.append(row.run_id, [facts.RunResumed(at_ms=now_ms())])
            self.take(row.run_id)

    def take(self, run_id: str) -> None:
        """Own the run, which makes it read as running. Nobody is kept from writing by that."""
        if self._writer is not None:
            return
        services = self._store._services
        self._writer = writer = services.writer(run_id)
        with contextlib.suppress(RunHeld, Conflict):  # by another call on the same thread
            writer.lease = self._store.backend.leases.acquire(run_id, services.lease_s)
            services.heartbeat.add(writer)

    def end(self, error: BaseException | None) -> None:
        self._holds.discard(self)
        try:
            row = self._find()
            is_ours = self._writer is not None and self._writer.lease is not None
            if row and is_ours and row.status == "running":
                batch = self._ending(error)
                self._store.journal.append(row.run_id, batch.facts, blobs=batch.blobs)
        finally:
            if self._writer:
                self._store._services.let_go(self._writer)

    def _ending(self, error: BaseException | None) -> Batch:
        batch = Batch()
        if isinstance(error, Exception):
            error_type, message = describe(error)
            ended = facts.RunEnded(
                status="failed",
                reason_class="exception",
                error_type=error_type,
                error=batch.keep(message if self._in_the_clear else None),
                at_ms=now_ms(),
            )
            return batch.add(ended)
        detail = batch.keep("The graph has stopped before its end. Invoke it with None to go on.")
        return batch.add(facts.RunPaused(reason="interrupt", detail=detail, at_ms=now_ms()))
