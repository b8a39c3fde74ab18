"""Executing a step: each attempt is started, run and settled in the record."""

import random
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import NEEDS_A_RESULT, NotApplied, Rejected, WorkflowError
from kortecx.facts.notes import DECLARED_FIELDS
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Stop, Unwind, pause
from kortecx.runtime._engine import carrying, limits, throttling
from kortecx.runtime._engine.body import Body, TimedOut
from kortecx.runtime._engine.call import Call, Deliver, Frame
from kortecx.runtime._engine.dependencies import fingerprint_of, observed
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS
from kortecx.runtime._write import failures, results
from kortecx.runtime._write.error_classes import Raiser
from kortecx.runtime._write.writer import Batch

ParentCheck: TypeAlias = Callable[[Call, Frame], Script[None]]

_BACKOFF_S_MAX = 60.0
_RETRIED_REASONS = ("exception", "timeout", "not_applied")
_jitter = random.Random()  # not the module's own, which a workflow may have seeded


class _AttemptFailed(Exception):
    def __init__(self, error: Exception, reason_class: str) -> None:
        self.error = error
        self.reason_class = reason_class


class Overtaken(Exception):
    """A relative staged the same effect at the same moment. Ours has been withdrawn unfired."""


def in_doubt(call: Call, cause: str = "") -> Stop:
    """The pause of a run whose effect may or may not have happened."""
    failed = f"It failed with {cause:.500}\n" if cause else ""
    return pause(
        "in_doubt",
        call.id,
        f"The effect {call.step.name} may or may not have happened. {failed}"
        "Find out, then say which with `kx effects settle`.",
    )


def needs_result(call: Call, misfit: str) -> Stop:
    """The pause of a run whose effect has happened, and has no result that the code can take."""
    return pause(
        "in_doubt",
        call.id,
        f"The effect {call.step.name} {NEEDS_A_RESULT} {misfit}\n"
        "Give it one with `kx effects settle --happened --result`.",
    )


def start_of(call: Call, recorded: StepState | None, why: str | None = None) -> facts.Proposed:
    """The fact with which the call's next attempt starts."""
    step = call.step
    attempt = 1
    if recorded:
        # The attempt that asked a person has not executed yet, so it keeps its number.
        only_asked = recorded.state == "waiting" and recorded.decision is not None
        attempt = recorded.proposed.attempt + (not only_asked)
    uses = call.execution.edges.used_in(call.arguments, call.id)
    return facts.Proposed(
        step=call.id,
        name=step.name,
        input=call.pointer,
        nd_class=step.nd_class,
        kind=step.kind,
        agent=call.agent,
        parent=call.frame.context.step_id,
        attempt=attempt,
        uses=uses,
        after=None if uses else call.after,
        call=call.identity,
        occurrence=call.key.occurrence,
        fingerprint=fingerprint_of(call),
        why=why,
        branch=call.marks,
        defined=call.defined,
        subject=call.subject and call.subject.marks.stored(),
        calling_code=call.calling_code,
        at_ms=call.execution.log.now_ms(),
    )


def execute(
    call: Call,
    start: facts.Proposed,
    recorded: StepState | None,
    check_parent: ParentCheck | None = None,
    *,
    once: bool = False,
    failed_seq: int = 0,
) -> Script[Any]:
    """Make attempts until one succeeds or the step gives up. With `once`, make only one.

    `check_parent` is passed before an attempt that called steps gets its outcome.
    """
    step = call.step
    execution = call.execution
    retries = recorded.retries if recorded else 0
    failed_seq = recorded.failed_seq if recorded else failed_seq
    # A parent that a crash or a pause unwound goes on with the attempt that it was in.
    continuing = False
    if recorded and recorded.state == "running" and not execution.record.is_leaf(recorded):
        continuing = True
        start = recorded.proposed
    while True:
        frame = type(call.frame)(
            execution,
            call.frame.performer,
            call,
            attempt=start.attempt,
            continuing=continuing,
            failed_seq=failed_seq,
        )
        is_gated = execution.is_live and (step.throttle or execution.has_spending_limit)
        if is_gated:
            yield from _pass_gates(call, frame)
        elif not execution.latch.enter(frame, effect=step.is_effect):
            yield from _held_back(call)
        body = Body(
            frame, lambda: step.fn(*call.args, **call.kwargs), step.timeout_s, step.is_effect
        )
        try:
            try:
                return (
                    yield from _attempt(call, body, None if continuing else start, check_parent)
                )
            except _AttemptFailed as failure:
                reason = failure.reason_class
                doubt = step.is_effect and not step.idempotent and reason != "not_applied"
                again = reason in _RETRIED_REASONS and retries < step.retries and not once
                if frame.is_parent and not again:
                    # Code that had got further before a deploy may fail only for that deploy.
                    if check_parent and continuing and reason != "timeout":
                        yield from check_parent(call, frame)
                    call.claim_inside()
                error = yield from fail(
                    call, failure.error, reason, frame, again=again, doubt=doubt
                )
        finally:
            frame.status.closed = True
            execution.effects.firing.discard(call.id)
            execution.latch.leave(frame)
            if is_gated:
                _leave_gates(call, frame)
            if body.cancellation:
                raise body.cancellation
        if doubt:
            yield from call.wait(in_doubt(call))
        if not again:
            raise Deliver(error)
        delay_s = min(step.backoff_s * 2 ** min(retries, 30), _BACKOFF_S_MAX)
        yield from execution.latch.sleep(delay_s * _jitter.uniform(1, 1.25))
        retries += 1
        continuing = False
        failed_seq = execution.log.state().steps[call.id].failed_seq
        start = replace(start, attempt=start.attempt + 1, at_ms=execution.log.now_ms())


def _pass_gates(call: Call, frame: Frame) -> Script[None]:
    """The run's limits come first, so that an attempt holds no slot while it waits for them."""
    step = call.step
    try:
        if call.execution.has_spending_limit and step.kind != BUILTIN:
            yield from limits.admit(call, frame)
        if step.throttle:
            yield from throttling.take_slot(call)
        has_entered = call.execution.latch.enter(frame, effect=step.is_effect)
    except BaseException:
        _leave_gates(call, frame)
        raise
    if not has_entered:
        _leave_gates(call, frame)
        yield from _held_back(call)


def _leave_gates(call: Call, frame: Frame) -> None:
    throttling.give_back(call)
    call.execution.spending.end(frame)


def _held_back(call: Call) -> Script[None]:
    call.execution.waits.note_held_back()
    yield from call.wait(None)


def _attempt(
    call: Call, body: Body, start: facts.Proposed | None, check_parent: ParentCheck | None
) -> Script[Any]:
    """Without `start`, the record has this attempt's start already."""
    frame = body.frame
    if call.step.kind in WORKFLOW_KINDS or start is None:
        frame.become_parent()
    elif call.step.kind != BUILTIN:
        call.execution.counts.executed.add(call.id)
    began = False
    try:
        if start:
            yield from _start(call, start)
        if call.watch:
            yield from carrying.begin(call)
        began = True
        frame.context._start_timing()
        try:
            value = yield body
        except Exception as error:
            _refuse_if_over(call, frame)
            raise _classify(call, error) from None
    except Exception:
        raise
    except BaseException:
        _cut_short(call, frame, began=began)
        raise
    _refuse_if_over(call, frame)
    if check_parent and (frame.is_parent or call.id in call.execution.record.children):
        yield from check_parent(call, frame)
    return (yield from _commit(call, frame, value))


def _start(call: Call, start: facts.Proposed) -> Script[None]:
    step = call.step
    execution = call.execution
    batch = Batch(start, blobs=call.blobs)
    if step.is_effect:
        execution.effects.firing.add(call.id)
        staged = facts.EffectStaged(
            step=call.id, key=call.idempotency_key(), idempotent=step.idempotent, at_ms=start.at_ms
        )
        batch.add(staged)
        if execution.source:
            execution.source.world_changed = True
    yield from store(call, batch, flush=step.is_effect)
    if (step.is_effect or step.approval) and call.changed_its_arguments():
        text = f"The arguments of {step.name} were changed after it was called. Pass a copy."
        raise _AttemptFailed(WorkflowError(text), "not_applied")
    if call.relatives_staged is not None:
        yield from _withdraw_if_overtaken(call, call.relatives_staged)


def _withdraw_if_overtaken(call: Call, staged_before: int) -> Script[None]:
    """Each of two relatives stages and then looks, so at least one of them sees the other."""
    execution = call.execution
    fired = yield Blocking(lambda: execution.firings_by_relatives(call.key))
    if fired.staged > staged_before:
        withdrawn = facts.Failed(
            step=call.id,
            error_type="Overtaken",
            reason_class="not_applied",
            will_retry=True,
            at_ms=execution.log.now_ms(),
        )
        yield from store(call, Batch(withdrawn), flush=True)
        raise Overtaken


def _commit(call: Call, frame: Frame, value: object) -> Script[Any]:
    execution = call.execution
    if call.changed_its_arguments():
        raise _mutation(call)
    try:
        call.result, as_stored = results.keep(
            value, call.step._returns, call.step.name, proposals=bool(execution.effects.proposed)
        )
    except Exception as error:
        raise _AttemptFailed(error, "unencodable") from None
    batch = frame.context._with_own_facts(_tool_use(call, frame, failed=False))
    if call.step.kind == "model" and not frame.is_parent:
        batch.add(*frame.context._own_model_use(call.frame.context))
    carrying.note(call, batch)
    _note_cancels(call, frame, batch)
    if call.result:
        batch.blobs.append(call.result)
        if declared := results.declared_fields(as_stored, call.step._returns):
            ref = batch.keep(declared)
            at_ms = execution.log.now_ms()
            batch.add(facts.Noted(kind=DECLARED_FIELDS, step=call.id, ref=ref, at_ms=at_ms))
    pointer = call.result.pointer if call.result else None
    committed = facts.Committed(
        step=call.id,
        result=pointer,
        depends=observed(call, frame, batch),
        at_ms=execution.log.now_ms(),
    )
    batch.add(committed)
    yield from store(call, batch, flush=True)
    return as_stored


def _note_cancels(call: Call, frame: Frame, outcome: Batch) -> None:
    """A leaf's cancellation is recorded only if it has an outcome all the same."""
    if call.cancels and call.cancels.received and frame.branches.timers.keeper is None:
        at_ms = call.execution.log.now_ms()
        outcome.add(facts.CancelReceived(call.id, call.cancels.received, at_ms=at_ms))


def store(call: Call, batch: Batch, *, flush: bool) -> Script[None]:
    """Store facts about a call. A built-in one never flushes, or blocks an event loop."""
    writer = call.execution.log.writer
    is_builtin = call.step.kind == BUILTIN
    # Whatever uses a built-in's value is stored after it, and that flush covers both.
    call.queue(batch, flush=flush and not is_builtin)
    if is_builtin and call.blocks_loop:
        writer.kick()
    else:
        yield Blocking(writer.drain)


def _refuse_if_over(call: Call, frame: Frame) -> None:
    """An effect's outcome is kept even when it comes late, because it has happened."""
    if frame.status.unwound or (frame.status.is_over and not call.step.is_effect):
        raise Unwind
    # Served at once on a resume, it would beat a timeout that it has in fact lost to.
    if not call.step.is_effect and time.monotonic() > call.execution.stopping.lost_deadline_s:
        raise Unwind


def _classify(call: Call, error: Exception) -> _AttemptFailed:
    if isinstance(error, TimedOut):
        text = f"{call.step.name} took longer than {call.step.timeout_s:g} s."
        return _AttemptFailed(TimeoutError(text), "timeout")
    if isinstance(error, NotApplied):
        return _AttemptFailed(error, "not_applied")
    if call.step.retries and call.changed_its_arguments():
        return _mutation(call)
    return _AttemptFailed(error, "rejected" if isinstance(error, Rejected) else "exception")


def _mutation(call: Call) -> _AttemptFailed:
    text = (
        f"The arguments of {call.step.name} changed while it ran, and a resume would lose that "
        "change. Work on a copy in the step, or pass it one."
    )
    return _AttemptFailed(WorkflowError(text), "mutated_input")


def _tool_use(call: Call, frame: Frame | None, *, failed: bool) -> Batch:
    if call.step.kind != "tool" or frame is None:
        return Batch()
    return Batch(*frame.context._own_tool_use(call.step.name, failed=failed))


def fail(
    call: Call,
    error: Exception,
    reason_class: str,
    frame: Frame | None = None,
    *,
    again: bool = False,
    doubt: bool = False,
) -> Script[Exception]:
    """Record a failed attempt, and return what its caller would get."""
    execution = call.execution
    raiser = Raiser(call.step.raises, call.step.fn)
    if frame:
        frame.status.closed = True
    call.note_failure()
    secrets = execution.failures.secrets(*call.frame.ignored_arguments())
    type_name, message = failures.describe(error, secrets)
    state = failures.state_of(error, raiser, secrets)
    shown, detail = failures.as_stored(message, state, secrets, salt=call.id)
    origin, its_reason = execution.failures.origin(error)
    batch = _tool_use(call, frame, failed=True)
    if frame and not again:
        frame.context._with_own_facts(batch)
    if not again:
        carrying.note(call, batch)
    if frame:
        _note_cancels(call, frame, batch)
    failed = facts.Failed(
        step=call.id,
        error_type=type_name,
        error=batch.keep(shown),
        reason_class=reason_class,
        will_retry=again,
        in_doubt=doubt,
        detail=batch.keep(detail),
        cause=origin,
        depends=observed(call, frame, batch),
        at_ms=execution.log.now_ms(),
    )
    if doubt:
        call.doubt = in_doubt(call, f"{type_name}: {shown}")
        execution.latch.expect(call.doubt)
    yield from store(call, batch.add(failed), flush=True)
    rebuilt = failures.rebuild(type_name, message, state, raiser, type(error))
    object.__setattr__(rebuilt, "__cause__", secrets.printable(error))  # Its class may be frozen.
    execution.failures.blame(rebuilt, origin or call.id, its_reason if origin else reason_class)
    return rebuilt


def _cut_short(call: Call, frame: Frame, *, began: bool) -> None:
    """A cancellation or Ctrl-C is no outcome: a resume executes the step again, if that is safe."""
    step = call.step
    execution = call.execution
    if not step.is_effect and (frame.is_parent or call.frame.status.is_over):
        return
    doubt = began and step.is_effect and not step.idempotent
    unfired = step.is_effect and not began and call.staged_key is None
    if doubt:
        execution.latch.close(in_doubt(call))
    failed = facts.Failed(
        step=call.id,
        error_type="Cancelled",
        reason_class="not_applied" if unfired else "cancelled",
        will_retry=not doubt,
        in_doubt=doubt,
        at_ms=execution.log.now_ms(),
    )
    try:
        call.queue(Batch(failed))
    except Unwind:
        return
    execution.log.writer.kick()
