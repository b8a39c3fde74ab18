"""The performer of a real run: decide what happens to a call, and carry that out."""

from typing import Any, assert_never

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._engine import approvals, attempts, dependencies, divergence, limits, serve
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.decide import Execute, Propose, Reuse, Serve, Wait, decide
from kortecx.runtime._engine.execution import NO_DEPS
from kortecx.runtime._recorded.call_key import BUILTIN, QUESTION
from kortecx.runtime._recorded.family import Firings
from kortecx.runtime._write.writer import Batch


def perform(call: Call, *, again: bool = False) -> Script[Any]:
    """With `again`, this pass has itself written facts about the call."""
    execution = call.execution
    frame = call.frame
    while call.id in execution.effects.firing:  # from an attempt at its parent that timed out
        execution.latch.check()
        yield Sleep(0.01)
    find = execution.log.state().steps.find if frame.retried or again else execution.record.find
    recorded = find(call.id)
    source = execution.source
    offer = None
    if source and recorded is None:
        offer = yield from dependencies.offer(call, source, source.match(call.key))
    decision = decide(call.key, recorded, offer, failed_seq=frame.failed_seq)
    if recorded and not isinstance(decision, Serve):
        execution.cursor.asked.add(call.id)
    match decision:
        case Execute():
            try:
                return (yield from _execute(call, recorded, decision))
            except attempts.Overtaken:
                return (yield from perform(call, again=True))
        case Serve():
            return (yield from serve.serve(call, decision.step, execution.record))
        case Reuse():
            assert source is not None
            start = attempts.start_of(call, None)
            return (yield from serve.reuse(call, start, decision.twin, source.record))
        case Propose():
            return (yield from serve.propose(call, attempts.start_of(call, recorded, decision.why)))
        case Wait():
            if not decision.is_marked:
                yield from _mark_in_doubt(call)
            return (yield from call.wait(attempts.in_doubt(call)))
        case _:
            assert_never(decision)


def _mark_in_doubt(call: Call) -> Script[None]:
    log = call.execution.log
    batch = Batch()
    crashed = facts.Failed(
        step=call.id,
        error_type="Crash",
        error=batch.keep("The process ended while this effect was firing."),
        reason_class="crash",
        in_doubt=True,
        at_ms=log.now_ms(),
    )
    yield from log.store(batch.add(crashed), flush=True)


def _execute(call: Call, recorded: StepState | None, decision: Execute) -> Script[Any]:
    """Pass the gates, in this order: divergence, a person's approval, then the run's limits."""
    step = call.step
    call.staged_key = decision.staged_key
    start = attempts.start_of(call, recorded, decision.why)
    if step.is_effect or step.approval or (recorded and recorded.request):
        approved = yield from _permission(call, start, recorded)
        if approved and step.kind == QUESTION:
            return (yield from approvals.answer(call, approved))
        # Found out now, and not halfway through, which would leave an effect in doubt.
        if call.execution.lacks_deps and dependencies.may_use_deps(call):
            yield from call.wait(NO_DEPS)
    if step.kind != BUILTIN:
        yield from limits.wait_if_reached(call)
    return (yield from attempts.execute(call, start, recorded))


def _permission(
    call: Call, start: facts.Proposed, recorded: StepState | None
) -> Script[facts.ApprovalDecided | None]:
    """The approval under which the step goes ahead, or None if it needs none."""
    execution = call.execution
    prompt = None
    fired = Firings()
    if call.step.is_effect:
        if recorded is None:
            prompt = yield from divergence.refuse(call)
        if call.staged_key:
            return None  # It had its permission when it was first staged.
        if execution.source or execution.resumed:
            fired = yield Blocking(lambda: execution.relatives.firings(call.key))
            call.relatives_staged = fired.staged
            call.relatives_committed = fired.committed
        if fired.run_id:
            prompt = f"Run {fired.run_id[:8]} of this family has already fired this effect."
        elif execution.source and execution.registered.effects == "ask" and not prompt:
            prompt = "This is a re-run, and the effect would really fire."
    if prompt or (recorded and recorded.request) or approvals.is_wanted(call):
        return (yield from approvals.obtain(call, start, recorded, prompt, fired.staged))
    return None
