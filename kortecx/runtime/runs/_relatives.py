"""What a run owes its relatives: word of its end, a cancellation, and limits that were raised.

An end takes writes to several runs, and a process may die between them. So until `EndAnnounced` is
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


def wake_those_at_a_limit(services: StoreServices, run_id: str) -> None:
    """Hand back to the workers each run below this one that paused at a limit.

    One that is still at a limit, such as its own, pauses again before it executes a step.
    """
    journal = services.backend.journal
    parents = [run_id]
    while parents:
        for child in journal.runs(RunQuery(parent_run=parents.pop())):
            parents.append(child.run_id)
            if child.status != "paused" or child.mode != "durable" or child.held or child.erased:
                continue
            pause = journal.read(run_id=child.run_id, kinds=["run_paused"])[-1].fact
            if isinstance(pause, facts.RunPaused) and pause.reason == "limit":
                at_ms = services.clock.now_ms()
                woken = (facts.RunResumed(at_ms=at_ms), facts.RunInterrupted(at_ms=at_ms))
                with suppress(Conflict):  # Somebody has just resumed or ended it.
                    unless = Unless(child.last_seq, ("run_resumed", "run_ended"))
                    journal.append(child.run_id, woken, unless=unless)


def parent_was_cancelled(services: StoreServices, registered: facts.RunRegistered | None) -> bool:
    """A child that was being created as its parent ended may have been missed."""
    if registered is None or registered.parent_run is None:
        return False
    parent = services.backend.journal.run(registered.parent_run)
    return parent is not None and parent.status == "cancelled"
