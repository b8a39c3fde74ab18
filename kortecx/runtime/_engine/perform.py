"""What a step call does in a run: it is served, reused, made to wait, or executed."""

from typing import Any

from msgspec.structs import replace

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._engine import attempts as _attempts
from kortecx.runtime._engine import gates as _gates
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._engine.execution import NO_DEPS
from kortecx.runtime._recorded.record import BUILTIN, WORKFLOW_KINDS, RunRecord, has_failed
from kortecx.runtime._recorded.source import Firings, firings
from kortecx.runtime._reuse.fingerprint import fingerprint, mentions
from kortecx.runtime._write import failures as _failures
from kortecx.runtime._write.results import Proposal
from kortecx.runtime._write.writer import Batch, now_ms

_NO_FIRINGS = Firings(0, 0, None)


def perform(call: Call, *, again: bool = False) -> Script[Any]:
    execution, step, frame = call.execution, call.step, call.frame
    while call.id in execution.firing:  # from an attempt at its parent that timed out
        execution.latch.check()
        yield Sleep(0.01)
    find = execution.state().steps.find if frame._retried or again else execution.past.find
    past = find(call.id)
    if past is None:
        call.occurrence = execution.occurrence(call)
    else:
        call.occurrence = past.proposed.occurrence
        if past.state == "committed" or (has_failed(past) and past.failed_seq > frame._failed_seq):
            return (yield from serve(call, past, execution.past))
        execution.asked.add(call.id)
        yield from _gates.settle_doubt(call, past)
    start = proposed(call, past)

    if (source := execution.source) and past is None:
        twin = source.match(call)
        why = source.objection(call, twin, start.fingerprint)
        if twin and why is None:
            if twin.state != "committed":
                why = "it did not commit before"
            elif twin.request and not step.is_effect:
                why = "a person's decision is never inherited"
            else:
                return (yield from _reuse(call, start, twin, source.past))
        start = replace(start, why=why)

    if step.is_effect or step.approval or (past and past.request):
        policy = execution.registered.effects if source else "fire"
        if step.is_effect and not call.staged_key and (step.propose or policy == "propose"):
            return (yield from _propose(call, start))
        decision = yield from _permission(call, start, past, policy)
        if decision and step.kind == _gates.QUESTION:
            return (yield from _answer(call, decision))
        if execution.lacks_deps and mentions(step, "deps"):  # found out now, and not halfway
            yield from call.wait(NO_DEPS)
    if step.kind != BUILTIN:
        yield from _gates.within_limits(call)
    try:
        return (yield from _attempts.execute(call, start, past))
    except _attempts.Overtaken:
        return (yield from perform(call, again=True))


def fingerprint_of(call: Call) -> str | None:
    step, known = call.step, call.execution.fingerprints
    if step.kind == BUILTIN or step.kind in WORKFLOW_KINDS:
        return None
    first = call.args[0] if call.args else None
    owner = type(first) if step.owner and isinstance(first, step.owner) else step.owner
    if (found := known.get((step, owner))) is None:
        if len(known) > 1024:  # Steps can be made on the fly.
            known.clear()
        found = known[step, owner] = fingerprint(step, owner)
    return found


def proposed(call: Call, past: StepState | None) -> facts.Proposed:
    step, uses = call.step, call.execution.edges.used_in(call.arguments, call.id)
    waited = past is not None and past.state == "waiting" and past.decision is not None
    return facts.Proposed(
        call.id,
        step.name,
        call.pointer,
        step.nd_class,
        step.kind,
        call.agent,
        call.frame.step_id,
        past.proposed.attempt + (not waited) if past else 1,
        uses,
        None if uses else call.after,
        call.identity,
        call.occurrence,
        fingerprint_of(call),
        past.proposed.why if past else None,
        at_ms=now_ms(),
    )


def serve(call: Call, step: StepState, past: RunRecord) -> Script[Any]:
    """What the recorded `step` gave its caller."""
    execution = call.execution
    if step.id in past.children:
        for inner in past.below(step.id):
            execution.asked.add(inner.id)
            if inner.state == "committed" and past.is_leaf(inner):
                execution.served.add(inner.id)
    if failure := step.failure:
        message = yield from past.value(failure.error)
        state = yield from past.value(failure.detail)
        if execution.latch.concurrent and not call.blocks_loop:
            yield from execution.turn_of(step)
        execution.asked.add(step.id)
        call.note_failure()
        error = _failures.rebuild(failure.error_type, message or "", state, call.step.raises)
        execution.blamed.append((error, call.id, failure.reason_class))
        raise Deliver(error)
    if step.proposed.kind != BUILTIN and past.is_leaf(step):
        execution.served.add(call.id)
    if step.nd_class == "effect" and (past.is_proposal(step) or call.id in execution.proposals):
        result = _proposal(call)
    else:
        result = yield from past.value(step.result, call.step._returns)
    execution.asked.add(step.id)
    return result


def _reuse(call: Call, start: facts.Proposed, twin: StepState, source: RunRecord) -> Script[Any]:
    result = yield from serve(call, twin, source)
    said = [replace(fact, step=call.id, at_ms=start.at_ms) for fact in source.said_by(twin)]
    for fact in said:
        if isinstance(fact, facts.KickedBack):
            call.execution.kickbacks[call.id, fact.to] += fact.accepted
    reused = facts.Reused(call.id, twin.result, source.state.run_id or "", at_ms=start.at_ms)
    batch = Batch(start, *said, reused, blobs=[call.input] if call.input else ())
    # If a power cut loses this, the source still has the result.
    yield from _attempts.store(call, batch, flush=False)
    return result


def _permission(
    call: Call, start: facts.Proposed, past: StepState | None, policy: facts.EffectsPolicy
) -> Script[facts.ApprovalDecided | None]:
    execution, prompt, fired = call.execution, None, _NO_FIRINGS
    if call.step.is_effect:
        if past is None:
            prompt = yield from _gates.refuse_divergence(call)
        if call.staged_key:
            return None  # It had its permission when it was first staged.
        if execution.source or execution.resumed:
            fired = yield Blocking(lambda: firings(call))
            call.staged_elsewhere = fired.staged
        call.redo_count = fired.committed
        if fired.run_id:
            prompt = f"Run {fired.run_id[:8]} of this family has already fired this effect."
        elif policy == "ask" and not prompt:
            prompt = "This is a re-run, and the effect would really fire."
    if prompt or (past and past.request) or _gates.wants_approval(call):
        return (yield from _gates.approval(call, start, past, prompt, fired.staged))
    return None


def _answer(call: Call, decision: facts.ApprovalDecided) -> Script[Any]:
    answer = yield from call.execution.past.value(decision.answer)
    call.execution.executed.add(call.id)
    committed = facts.Committed(call.id, decision.answer, at_ms=now_ms())
    yield from call.execution.store(Batch(committed))
    return answer


def _propose(call: Call, start: facts.Proposed) -> Script[Proposal]:
    write = facts.WriteProposed(
        call.id, call.step.name, call.pointer, via=call.frame._via, at_ms=start.at_ms
    )
    committed = facts.Committed(call.id, at_ms=start.at_ms)
    batch = Batch(start, write, committed, blobs=[call.input] if call.input else ())
    call.execution.executed.add(call.id)
    yield from call.execution.store(batch, flush=True)
    return _proposal(call)


def _proposal(call: Call) -> Proposal:
    call.execution.proposals.add(call.id)
    return Proposal(call.step.name, dict(call.arguments))
