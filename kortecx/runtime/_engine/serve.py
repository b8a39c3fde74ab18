"""Giving a call its outcome without executing it: from a record, or as a proposal."""

from typing import Any

from msgspec.structs import replace

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine import attempts, dependencies
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._write import failures
from kortecx.runtime._write.results import Proposal
from kortecx.runtime._write.writer import Batch


def serve(call: Call, step: StepState, record: RunRecord) -> Script[Any]:
    """What the recorded `step` gave its caller."""
    execution = call.execution
    for inner in record.below(step.id):
        execution.cursor.asked.add(inner.id)
        if inner.state == "committed" and record.is_leaf(inner):
            execution.counts.served.add(inner.id)
    if step.failure:
        raise Deliver((yield from _recorded_failure(call, step, step.failure, record)))
    if step.proposed.kind != BUILTIN and record.is_leaf(step):
        execution.counts.served.add(call.id)
    if record.is_proposal(step) or call.id in execution.effects.proposed:
        result = as_proposal(call)
    else:
        result = yield from record.load(step.result, call.step._returns)
    execution.cursor.asked.add(step.id)
    return result


def _recorded_failure(
    call: Call, step: StepState, failure: facts.Failed, record: RunRecord
) -> Script[Exception]:
    execution = call.execution
    message = yield from record.load(failure.error)
    state = yield from record.load(failure.detail)
    if execution.latch.concurrent and not call.blocks_loop:
        yield from execution.cursor.turn_of(step, execution.latch)
    execution.cursor.asked.add(step.id)
    call.note_failure()
    error = failures.rebuild(failure.error_type, message or "", state, call.step.raises)
    execution.failures.blame(error, call.id, failure.reason_class)
    return error


def reuse(call: Call, start: facts.Proposed, twin: StepState, source: RunRecord) -> Script[Any]:
    """Commit the call with its twin's result, and with what its twin said of itself."""
    result = yield from serve(call, twin, source)
    said = [replace(fact, step=call.id, at_ms=start.at_ms) for fact in source.said_by(twin)]
    if said:
        call.execution.kickbacks.add(said)
    batch = Batch(start, *said, blobs=call.blobs)
    reused = facts.Reused(
        step=call.id,
        result=twin.result,
        from_run=source.state.run_id or "",
        depends=dependencies.inherited(call, twin, batch),
        saved=call.execution.source.saved_by(twin) if call.execution.source else None,
        at_ms=start.at_ms,
    )
    # If a power cut loses this, the source still has the result.
    yield from attempts.store(call, batch.add(reused), flush=False)
    return result


def propose(call: Call, start: facts.Proposed) -> Script[Proposal]:
    """Record the write that an effect would make."""
    write = facts.WriteProposed(
        step=call.id,
        operation=call.step.name,
        arguments=call.pointer,
        via=call.frame.via,
        at_ms=start.at_ms,
    )
    committed = facts.Committed(step=call.id, at_ms=start.at_ms)
    call.execution.counts.executed.add(call.id)
    yield from attempts.store(call, Batch(start, write, committed, blobs=call.blobs), flush=True)
    return as_proposal(call)


def as_proposal(call: Call) -> Proposal:
    """What the caller of an unfired effect gets."""
    call.execution.effects.proposed.add(call.id)
    return Proposal(call.step.name, dict(call.arguments))
