"""The performer of a real run: decide what happens to a call, and carry that out."""

from typing import Any, assert_never

from kortecx import facts
from kortecx.errors import NEEDS_A_RESULT, NoLongerFits
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine import (
    answers,
    approvals,
    attempts,
    claims,
    dependencies,
    divergence,
    edits,
    forking,
    limits,
    serve,
)
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.decide import (
    Decision,
    Execute,
    Propose,
    Reuse,
    Serve,
    Wait,
    decide,
    rests_on_an_answer,
)
from kortecx.runtime._engine.execution import NO_DEPS
from kortecx.runtime._engine.wait_step import WaitStep
from kortecx.runtime._recorded.accepted import Divergence
from kortecx.runtime._recorded.call_key import QUESTION
from kortecx.runtime._recorded.family import Firings
from kortecx.runtime._recorded.record import NEEDS_RESULT, needs_result
from kortecx.runtime._write.writer import Batch

_DIED_WHILE_FIRING = "The process ended while this effect was firing."
_HAS_HAPPENED = f"It {NEEDS_A_RESULT} "


def perform(call: Call, *, again: bool = False) -> Script[Any]:
    """With `again`, this pass has itself written facts about the call."""
    execution = call.execution
    while call.id in execution.effects.firing:  # from an attempt at its parent that timed out
        execution.latch.check()
        yield Sleep(0.01)
    recorded = execution.log.state().steps.find(call.id) if again else call.recorded()
    if recorded is None and (given := forking.given_for(call)):
        return (yield from forking.commit(call, given))
    decision = yield from decision_for(call, recorded)
    match decision:
        case Execute():
            return (yield from _execute(call, recorded, decision))
        case Serve():
            try:
                return (yield from serve.serve(call, decision.step, execution.record))
            except NoLongerFits as misfit:
                yield from pause_at_misfit(call, decision.step, str(misfit))
            return (yield from _execute(call, decision.step, Execute()))
        case Reuse():
            return (yield from _reuse(call, decision))
        case Propose():
            return (yield from serve.propose(call, attempts.start_of(call, recorded, decision.why)))
        case Wait():
            call.doubt = yield from doubt_about(call, recorded)
            if not decision.is_marked:
                yield from _mark_in_doubt(call, "Crash", _DIED_WHILE_FIRING)
            return (yield from call.wait(call.doubt))
        case _:
            assert_never(decision)


def decision_for(call: Call, recorded: StepState | None) -> Script[Decision]:
    """Gather what `decide` needs. Nothing is written."""
    source = call.execution.source
    if recorded is None:
        offer = None
        if source:
            offer = yield from dependencies.best_offer(call, source)
        return decide(call.key, None, offer)
    stale = None
    if rests_on_an_answer(recorded):
        stale = yield from answers.why_stale(call, recorded)
    return decide(
        call.key,
        recorded,
        None,
        failure_stands=call.cursor.stands(recorded, recorded.failed_seq),
        stale=stale,
    )


def _reuse(call: Call, decision: Reuse) -> Script[Any]:
    source = decision.sibling or call.execution.source
    assert source is not None
    try:
        return (yield from serve.reuse(call, attempts.start_of(call, None), decision.twin, source))
    except NoLongerFits:  # An effect will then ask first, as its family has fired it.
        return (yield from _execute(call, None, Execute("the class of its result changed")))


def pause_at_misfit(call: Call, recorded: StepState, misfit: str) -> Script[None]:
    """The recorded outcome cannot be made into what the code now expects.

    This returns only if the step is to execute again, which a person has accepted.
    """
    execution = call.execution
    # An effect whose failure is served either changed nothing or may safely fire again.
    has_happened = recorded.nd_class == "effect" and recorded.state == "committed"
    was_settled = execution.record.was_settled(recorded)
    if not was_settled and call.id not in execution.record.accepted.results:
        remedy = "a person gives its result anew" if has_happened else "it executes again"
        detail = f"{misfit} If you accept, {remedy}."
        stop = yield from divergence.report(execution, Divergence("result", (call.id,)), detail)
        yield from call.wait(stop)
    if has_happened:
        # It is listed among the effects again from the moment that it is staged.
        staged = recorded.staged or facts.EffectStaged(step=call.id, key=call.idempotency_key())
        call.queue(Batch(staged))
        yield from _mark_in_doubt(call, NEEDS_RESULT, _HAS_HAPPENED + misfit)
        yield from call.wait(attempts.needs_result(call, misfit))


def doubt_about(call: Call, recorded: StepState | None) -> Script[Stop]:
    """The pause for an effect that waits to be settled."""
    if not (recorded and recorded.failure and needs_result(recorded)):
        return attempts.in_doubt(call)
    text = yield from call.execution.record.load(recorded.failure.error)
    return attempts.needs_result(call, text.removeprefix(_HAS_HAPPENED))


def _mark_in_doubt(call: Call, error_type: str, text: str) -> Script[None]:
    batch = Batch()
    failed = facts.Failed(
        step=call.id,
        error_type=error_type,
        error=batch.keep(text),
        reason_class="crash",
        in_doubt=True,
        at_ms=call.execution.log.now_ms(),
    )
    yield from attempts.store(call, batch.add(failed), flush=True)


def _execute(call: Call, recorded: StepState | None, decision: Execute) -> Script[Any]:
    """Pass the gates, in this order: the record's claims, then a person's approval."""
    step = call.step
    if recorded and call.frame.is_concurrent:
        call.cursor.order.forget(call.id)
    call.staged_key = decision.staged_key
    start = attempts.start_of(call, recorded, decision.why)
    if isinstance(step, WaitStep):
        return (yield from step.wait(call, start, recorded))
    if step.is_effect or step.approval or (recorded and recorded.request):
        approved = yield from _permission(call, start, recorded, decision.stale)
        if approved and step.kind == QUESTION:
            return (yield from approvals.answer(call, approved))
        # Found out now, and not halfway through, which would leave an effect in doubt.
        if call.execution.lacks_deps and dependencies.may_use_deps(call):
            yield from call.wait(NO_DEPS)
    yield from limits.wait_if_shared_limit_is_reached(call)
    if recorded and recorded.decision and recorded.decision.edits:
        edits.apply(call, (yield from edits.edited(call, recorded.decision)))
    try:
        return (yield from attempts.execute(call, start, recorded, claims.before_parent_ends))
    except attempts.Overtaken:
        return (yield from perform(call, again=True))


def _permission(
    call: Call, start: facts.Proposed, recorded: StepState | None, stale: str | None
) -> Script[facts.ApprovalDecided | None]:
    """The approval under which the step goes ahead, or None if it needs none."""
    yield from claims.before_acting(call, recorded)
    if call.staged_key:
        return None  # It had its permission when it was first staged.
    was_asked = recorded is not None and recorded.request is not None
    prompt = None
    fired = Firings()
    if call.step.is_effect:
        fired, prompt = yield from _family_objection(call)
    is_wanted = bool(prompt) or was_asked or approvals.is_wanted(call)
    # An effect that is in the record is no old one in disguise, and this call could not wait.
    if call.step.is_effect and not (recorded and call.blocks_loop):
        yield from claims.before_effect(call, asks_anew=is_wanted and not was_asked)
    if not is_wanted:
        return None
    return (yield from approvals.obtain(call, start, recorded, prompt, fired.staged, stale))


def _family_objection(call: Call) -> Script[tuple[Firings, str | None]]:
    """What the run's relatives have fired, and why a person must be asked on their account."""
    execution = call.execution
    registered = execution.registered
    if not (registered.source_run or execution.resumed):
        return Firings(), None  # A new run has no relatives yet.
    fired: Firings = yield Blocking(lambda: execution.firings_by_relatives(call.key))
    call.relatives_staged = fired.staged
    call.relatives_committed = fired.committed
    if fired.run_id:
        return fired, f"Run {fired.run_id[:8]} of this family has already fired this effect."
    if registered.source_run and execution.source is None:
        return (
            fired,
            "This is a re-run of a run that is not in this store, and may have fired this.",
        )
    if registered.source_run and registered.effects == "ask":
        return fired, "This is a re-run, and the effect would really fire."
    return fired, None
