"""Running a workflow's own code, and recording how that ended."""

from typing import Any

from attrs import define

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.fold import fold
from kortecx.runtime._define.current import Frame
from kortecx.runtime._drive.script import Blocking, Play, Script
from kortecx.runtime._drive.stop import Stop, Unwind
from kortecx.runtime._engine.body import RootBody
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._write import failures as _failures
from kortecx.runtime._write import results as _results
from kortecx.runtime._write.writer import Batch, now_ms
from kortecx.runtime.runs import _decisions as _decisions
from kortecx.runtime.runs._run import Run, run_of


@define
class Ending:
    stop: Stop
    result: facts.Blob | None = None
    error: Exception | None = None
    reason_class: str | None = None
    escaping: BaseException | None = None
    """Ctrl-C, an exit or the caller's cancellation: it is raised again once the run is let go."""


def on_its_driver(execution: Execution, script: Script[Any]) -> Script[Any]:
    try:
        return (yield Play(script, execution.workflow.is_async, execution.registered.on_trio))
    except BaseException:
        # The workflow may be in another thread, and no longer has anyone waiting for it.
        execution.latch.close(Stop("interrupt"))
        raise


def play(execution: Execution) -> Script[Ending]:
    workflow, latch = execution.workflow, execution.latch
    frame, ending = Frame(execution, continuing=True), Ending(Stop("end"))
    try:
        value = yield RootBody(frame, lambda: workflow.body(**execution.arguments))
    except Exception as error:
        ending.error = error
    except GeneratorExit:
        raise
    except BaseException as error:
        ending.stop = Stop("interrupt")
        grouped = isinstance(error, BaseExceptionGroup) and error.subgroup(Unwind)
        ending.escaping = None if grouped or isinstance(error, Unwind) else error
    else:
        try:
            ending.result, _ = _results.keep(
                value, workflow._returns, workflow.name, proposals=bool(execution.proposals)
            )
        except InvalidInput as error:
            ending.error, ending.reason_class = error, "unencodable"
    try:
        yield from latch.end(ending.stop)
    except GeneratorExit:
        raise
    except BaseException as error:
        ending.escaping = error
    # An interruption that came too late to stop any step call has stopped nothing.
    if latch.stop and (latch.stop.kind != "interrupt" or frame._tainted):
        ending.stop = latch.stop
    return ending


def conduct(execution: Execution, *, supervised: bool = False) -> Script[Run[Any]]:
    """When `supervised`, code that exits counts as a crash, so that it is not retried for ever."""
    execution.services.latches[execution.writer] = execution.latch
    try:
        ending = yield from play(execution)
    except GeneratorExit:
        execution.services.let_go(execution.writer)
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
    backend, writer = execution.services.backend, execution.writer
    try:
        execution.queue(_last_batch(execution, ending), flush=True, last=True)
        writer.drain()
    finally:
        execution.services.let_go(writer)
    if ending.stop.error:
        raise ending.stop.error
    cancelled_meanwhile = execution.latch.stop and execution.latch.stop.kind == "cancel"
    if cancelled_meanwhile and ending.stop.kind in ("pause", "interrupt"):
        _decisions.end_if_unheld(execution.services, execution.run_id)
    until = None if cancelled_meanwhile else writer.seq
    before = execution.past.state
    added = backend.journal.read(run_id=execution.run_id, since=before.seq, until=until)
    state = fold(added, onto=before)
    return run_of(
        backend.content, state, execution.workflow._returns, execution.counts, ending.error
    )


def _last_batch(execution: Execution, ending: Ending) -> Batch:
    batch, stop, at_ms = Batch(), ending.stop, now_ms()
    match stop.kind:
        case "fault":
            return batch
        case "interrupt":
            return batch.add(facts.RunInterrupted(at_ms=at_ms))
        case "cancel":
            return batch.add(facts.RunEnded("cancelled", at_ms=at_ms))
        case "pause":
            detail = batch.keep(stop.detail)
            return batch.add(facts.RunPaused(stop.reason, stop.step, detail, at_ms=at_ms))
    if ending.error is None:
        result = ending.result
        ended = facts.RunEnded("finished", result.pointer if result else None, at_ms=at_ms)
        return Batch(ended, blobs=[result] if result else ())
    step_id, reason = execution.blame(ending.error)
    type_name, message = _failures.describe(ending.error, execution.secrets)
    reason = ending.reason_class or reason
    return batch.add(
        facts.RunEnded("failed", None, reason, type_name, batch.keep(message), step_id, at_ms=at_ms)
    )
