"""Asking a person: for approval of a step, or for an answer."""

import time
from typing import Any

from kortecx import facts
from kortecx.errors import InvalidInput, Rejected
from kortecx.fold import StepState
from kortecx.runtime._define.spans import span_ms
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import pause
from kortecx.runtime._engine import answers, attempts, edits
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._engine.differences import call_diff
from kortecx.runtime._engine.open_waits import OpenWait
from kortecx.runtime._recorded.call_key import QUESTION
from kortecx.runtime._recorded.record import has_failed
from kortecx.runtime._write.writer import Batch
from kortecx.values.signatures import signature_of

_RIVAL_ACTS_S = 2.0
"""Code that is still busy this long after it got a rival's outcome is not cancelling the loser."""


def is_wanted(call: Call) -> bool:
    """What the step's `approval` option says of this call."""
    rule = call.step.approval
    if not callable(rule):
        return bool(rule)
    bound = call.step._signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    wanted = signature_of(rule).parameters
    by_name = all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in wanted.values())
    try:
        if by_name and wanted.keys() <= bound.arguments.keys():
            return bool(rule(**{name: bound.arguments[name] for name in wanted}))
        if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
            return bool(rule(**bound.arguments))
        return bool(rule(*bound.args, **bound.kwargs))
    except Exception as error:
        call.note_failure()
        raise Deliver(error) from None


def obtain(
    call: Call,
    start: facts.Proposed,
    recorded: StepState | None,
    prompt: str | None,
    fired: int,
    stale: str | None,
) -> Script[facts.ApprovalDecided]:
    """The decision to go ahead. Until there is one, the run pauses.

    `fired` counts the relatives that have staged the effect. It is part of the approval's id, so
    an approval lapses when one more of them does. It also lapses if it is `stale`.
    """
    execution = call.execution
    request = recorded.request if recorded else None
    lapse = stale or (yield from _why_it_lapsed(call, recorded))
    decision = recorded.decision if recorded and not lapse else None
    asked_before = (request.asked_before if request else 0) + bool(lapse)
    counts = (fired, asked_before) if asked_before else (fired,)
    approval_id = facts.derive_id("approval", execution.run_id, call.id, *counts)[:32]
    if request and decision and recorded and recorded.state == "waiting":
        yield from _let_earlier_rivals_go_first(call, request, decision)
    if decision and not decision.approved:
        raise Deliver((yield from _rejection(call, decision)))
    if decision and decision.approval_id == approval_id:
        return decision
    if request is None or decision or lapse:
        request, prompt = yield from _ask(call, start, approval_id, asked_before, prompt, lapse)
    else:
        prompt = yield from execution.record.load(request.prompt)
    if request.expires_ms is not None:
        execution.waits.add(OpenWait(kind="approval", step=call.id, until_ms=request.expires_ms))
    wanted = "an answer" if request.question else "approval"
    detail = f"{call.step.name} waits for {wanted} ({request.approval_id[:8]})."
    reason = QUESTION if request.question else "approval"
    stop = pause(reason, call.id, f"{detail} {prompt or ''}".strip())
    try:
        return (yield from call.wait(stop, unless_given_up=True))
    finally:
        if execution.latch.stop is None:
            execution.waits.remove(call.id)


def _let_earlier_rivals_go_first(
    call: Call, request: facts.ApprovalRequested, decision: facts.ApprovalDecided
) -> Script[None]:
    """Timers, messages and answers that were ready before the decision may well cancel the call."""
    waits = call.execution.waits
    not_begun = waits.recorded_and_not_begun
    if not call.frame.is_concurrent or call.blocks_loop:
        not_begun.discard(call.id)
        return
    root = call.frame.root
    decided = waits.decisions.add(request, decision)
    not_begun.discard(call.id)
    if not_begun:
        yield from call.wait_until(lambda: not not_begun, root, "none")
        not_begun.clear()

    def is_next() -> bool:
        call.execution.latch.check()  # which also tells a pause that this branch is not idle
        at_ms = decided.at_ms
        is_held = waits.decisions.hold_back(at_ms, decided.seq, steps_too=not decided.is_a_step)
        return not (is_held or waits.has_one_ready_before(at_ms))

    yield from call.wait_until(is_next, root)
    if decided.is_a_step and waits.first_ended_ms <= decided.at_ms:
        until_s = time.monotonic() + _RIVAL_ACTS_S
        yield from call.wait_until(lambda: is_next() and time.monotonic() > until_s, root, "none")
    decided.began_s = time.monotonic()


def _why_it_lapsed(call: Call, recorded: StepState | None) -> Script[str | None]:
    """Why the person must be asked again, in words for them."""
    if recorded is None or recorded.request is None:
        return None
    decision = recorded.decision
    if decision is None and recorded.abandoned_seq:
        return "This was asked before, and the run stopped waiting for it."
    if decision is None:
        was_retried = recorded.requested_seq < call.execution.record.state.failed_seq
        return "This was asked before the run failed and was retried." if was_retried else None
    if decision.expired and has_failed(recorded):  # and that failure is being tried again
        return "This was asked before, and nobody decided in time."
    try:
        yield from edits.edited(call, decision)
    except InvalidInput as error:
        return f"This was approved with an edit that the step does not take: {error}"
    return None


def _expiry_ms(call: Call) -> Script[int | None]:
    is_question = call.step.kind == QUESTION
    expires_s = call.ignored.get("expires_s") if is_question else call.step.expires_s
    if expires_s is None:
        return None
    try:
        allowed_ms = span_ms(expires_s, "expires_s")
    except InvalidInput as error:
        raise Deliver(error) from None
    now_ms: int = yield Blocking(call.execution.services.now_ms)
    return now_ms + allowed_ms


def _ask(
    call: Call,
    start: facts.Proposed,
    approval_id: str,
    asked_before: int,
    prompt: str | None,
    lapse: str | None,
) -> Script[tuple[facts.ApprovalRequested, str | None]]:
    is_question = call.step.kind == QUESTION
    lines = [call.arguments["question"] if is_question else prompt, lapse]
    expires_ms = yield from _expiry_ms(call)
    earlier = None if call.recorded() else (yield from _earlier_request(call))
    if earlier and earlier.request and not is_question:
        its_id = earlier.request.approval_id[:8]
        lines.append(f"An earlier request ({its_id}) does not cover this call.")
        lines.append((yield from call_diff(call, earlier)))
    prompt = "\n".join(str(line) for line in lines if line is not None) or None
    batch = Batch(start, blobs=call.blobs)
    request = facts.ApprovalRequested(
        step=call.id,
        approval_id=approval_id,
        question=is_question,
        prompt=batch.keep(prompt),
        asked_before=asked_before,
        replaces=earlier.id if earlier else None,
        set_aside=batch.keep(answers.set_aside(call) or None),
        expires_ms=expires_ms,
        shapes=None if is_question else batch.keep(edits.shapes_of(call)),
        about=call.about,
        at_ms=call.execution.log.now_ms(),
    )
    yield from attempts.store(call, batch.add(request), flush=True)
    return request, prompt


def _earlier_request(call: Call) -> Script[StepState | None]:
    """The request that this call would have been, had an edit not changed its arguments."""
    cursor = call.execution.cursor
    name = call.step.name
    if cursor.unasked_request(name) and not call.blocks_loop:  # It may be another branch's.
        yield from call.wait_until(lambda: not cursor.unasked_request(name), call.frame.root, "new")
    if earlier := cursor.unasked_request(name):
        cursor.replace_request(earlier)
    return earlier


def _rejection(call: Call, decision: facts.ApprovalDecided) -> Script[Exception]:
    comment = (yield from call.execution.record.load(decision.comment)) or ""
    text = f"{decision.by or 'A person'} rejected {call.step.name}"
    if decision.expired:
        text = f"The request about {call.step.name} expired before anybody decided"
    rejected = Rejected(f"{text}: {comment}" if comment else f"{text}.", decision.by, comment)
    return (yield from attempts.fail(call, rejected, "rejected"))


def answer(call: Call, decision: facts.ApprovalDecided) -> Script[Any]:
    """Commit a question with the answer that it was given."""
    execution = call.execution
    given = yield from execution.record.load(decision.answer)
    execution.counts.executed.add(call.id)
    committed = facts.Committed(step=call.id, result=decision.answer, at_ms=execution.log.now_ms())
    yield from attempts.store(call, Batch(committed), flush=False)
    return given
