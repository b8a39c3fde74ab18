"""What a run's end means for others: its parent is told, and its children share a cancellation.

That takes writes to several runs, and a process may die between them. So until `EndAnnounced` is
stored the run stays one for workers to claim, and a worker that claims it does all this again.
"""

from collections.abc import Callable
from contextlib import suppress

from kortecx import facts
from kortecx.errors import Conflict, NotFound
from kortecx.fold import readiness
from kortecx.runtime._services import StoreServices
from kortecx.runtime._waiting.child_results import end_of
from kortecx.storage.protocols import RunQuery, Unless

_KINDS = ("run_registered", "run_retried", "run_ended", "child_spawned", "end_announced")


def announce(services: StoreServices, run_id: str, cancel: Callable[[str], object]) -> None:
    """Does nothing unless the run has ended and there is something to do."""
    journal = services.backend.journal
    row = journal.run(run_id)
    if row is None or row.ended_seq is None:
        return
    if not readiness(journal.read(run_id=run_id, until=row.last_seq, kinds=_KINDS)).unannounced:
        return
    parent = journal.run(row.parent_run) if row.parent_run else None
    if parent and not (parent.ended_seq or parent.erased):
        with suppress(Conflict, NotFound):  # It has just ended, or been erased or pruned.
            unless = Unless(parent.last_seq, ("erased",))
            journal.append(parent.run_id, [end_of(journal, row)], unless=unless)
    if row.status == "cancelled":
        for child in journal.runs(RunQuery(parent_run=run_id)):
            if child.mode == "durable" and child.ended_seq is None:
                with suppress(Conflict):  # It has just ended.
                    cancel(child.run_id)
    announced = facts.EndAnnounced(at_ms=services.clock.now_ms())
    with suppress(Conflict):
        unless = Unless(row.last_seq, ("run_retried", "end_announced"))
        journal.append(run_id, [announced], unless=unless)


def parent_was_cancelled(services: StoreServices, registered: facts.RunRegistered | None) -> bool:
    """A child that was being created as its parent ended may have been missed."""
    if registered is None or registered.parent_run is None:
        return False
    parent = services.backend.journal.run(registered.parent_run)
    return parent is not None and parent.status == "cancelled"
