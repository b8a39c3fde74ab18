"""Making a pass over a run that this process owns, and recording how it ended."""

import threading
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from kortecx import facts
from kortecx.fold import fold
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine import divergence, resting
from kortecx.runtime._engine.execution import Execution, SharedLimit
from kortecx.runtime._engine.perform import perform
from kortecx.runtime._engine.play import Ending, on_its_driver, play
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write import failures
from kortecx.runtime._write.writer import Batch, Listener
from kortecx.runtime.runs._decisions import announce_end, end_if_unheld
from kortecx.runtime.runs._run import Run, run_of


@frozen(kw_only=True)
class Supplies:
    """What a caller brings to one pass. None of it is stored."""

    deps: Any = None
    connections: Mapping[str, Any] | None = None
    listener: Listener | None = None
    shared_limit: SharedLimit | None = None
    """A limit on what several runs spend together."""
    within_session: str | None = None
    """That of the run whose code is the caller. It does not wait for its own turn to end."""

    def deps_for(self, services: StoreServices, workflow: Workflow[Any, Any]) -> Any:
        """The caller's deps, or else the app's."""
        return services.app.deps_for(workflow) if self.deps is None else self.deps


def run_workflow(begun: Execution | Run[Any], *, supervised: bool = False) -> Script[Run[Any]]:
    """Execute a run that has been taken, until it ends or pauses. A `Run` has ended already.

    When `supervised`, code that exits counts as a crash, so that it is not retried for ever.
    """
    if isinstance(begun, Run):
        return begun
    return (yield from on_its_driver(begun, _pass(begun, supervised=supervised)))


def abandon(begun: object) -> None:
    """Let go of a run that was taken for a caller who is no longer waiting."""
    if isinstance(begun, Execution):
        log = begun.log
        try:
            log.writer.write(Batch(facts.RunInterrupted(at_ms=log.now_ms())))
        finally:
            begun.services.let_go(log.writer)


def _pass(execution: Execution, *, supervised: bool) -> Script[Run[Any]]:
    services = execution.services
    services.latches[execution.log.writer] = execution.latch
    execution.waits.is_for_a_worker = supervised
    services.pass_threads[execution.log.writer] = threading.current_thread()
    try:
        ending = yield from play(execution, perform)
    except GeneratorExit:
        services.let_go(execution.log.writer)
        raise
    if supervised and ending.escaping:
        ending.stop = Stop("fault", error=ending.escaping)
    try:
        run: Run[Any] = yield Blocking(lambda: _close(execution, ending), shield=True)
    finally:
        if ending.escaping:
            raise ending.escaping
    return run


def _close(execution: Execution, ending: Ending) -> Run[Any]:
    backend = execution.services.backend
    writer = execution.log.writer
    try:
        execution.log.queue(_last_batch(execution, ending), flush=True, last=True)
        writer.drain()
    finally:
        execution.services.let_go(writer)
    if ending.stop.error:
        raise ending.stop.error
    cancelled_meanwhile = execution.latch.stop and execution.latch.stop.kind == "cancel"
    if cancelled_meanwhile and ending.stop.kind in ("pause", "interrupt"):
        end_if_unheld(execution.services, execution.run_id)
    elif execution.registered.parent_run or ending.stop.kind == "cancel":
        announce_end(execution.services, execution.run_id)
    before = execution.record.state
    until = None if cancelled_meanwhile else writer.seq
    added = backend.journal.read(run_id=execution.run_id, since=before.seq, until=until)
    return run_of(
        backend.content,
        fold(added, onto=before),
        execution.workflow._returns,
        execution.counts.totals(),
        ending.error and execution.failures.secrets().printable(ending.error),
    )


def _last_batch(execution: Execution, ending: Ending) -> Batch:
    batch = Batch()
    stop = ending.stop
    at_ms = execution.log.now_ms()
    match stop.kind:
        case "fault":
            return batch
        case "interrupt":
            return batch.add(facts.RunInterrupted(at_ms=at_ms))
        case "cancel":
            return batch.add(facts.RunEnded(status="cancelled", at_ms=at_ms))
        case "pause":
            batch.add(*divergence.withdrawals(execution))
            return batch.add(resting.paused(execution, stop, batch))
    batch.add(*divergence.withdrawals(execution))
    if ending.error is None:
        if ending.result:
            batch.blobs.append(ending.result)
        pointer = ending.result.pointer if ending.result else None
        return batch.add(facts.RunEnded(status="finished", result=pointer, at_ms=at_ms))
    step_id, reason_class = execution.failures.origin(ending.error)
    secrets = execution.failures.secrets()
    type_name, message = failures.describe(ending.error, secrets)
    failed = facts.RunEnded(
        status="failed",
        reason_class=ending.reason_class or reason_class,
        error_type=type_name,
        error=batch.keep(secrets.for_the_record(message)),
        step=step_id,
        at_ms=at_ms,
    )
    return batch.add(failed)
