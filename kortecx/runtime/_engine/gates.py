"""What a step must pass before it executes: doubt, divergence, a person's approval and limits."""

from typing import Any

from kortecx import facts, values
from kortecx.errors import Rejected
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import pause
from kortecx.runtime._engine import attempts as _attempts
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._write.writer import Batch, now_ms
from kortecx.values._annotations import signature_of

QUESTION = "question"

_DIVERGED_S = 2.0


def value_diff(old: Any, new: Any) -> str:
    from kortecx.views import outline, text_diff

    before, after = (outline(values.to_json(value)) for value in (old, new))
    return text_diff(before, after) if before != after else "They differ in type or in order."


def difference(call: Call, recorded: StepState, its_arguments: Any) -> str:
    """How a call differs from a recorded step, for people."""
    if recorded.proposed.input == call.pointer:
        return "The arguments are the same, but the parent step, scope or number of calls is not."
    asked = values.decode(call.input.data, call.input.pointer.encoding) if call.input else None
    return value_diff(its_arguments, asked)


def settle_doubt(call: Call, past: StepState) -> Script[None]:
    """Wait for a person unless an effect that was staged is safe to fire again."""
    if past.state == "in_doubt":
        yield from call.wait(_attempts.in_doubt(call))
    if past.staged is None:
        return
    if past.staged.idempotent and call.step.idempotent:
        call.staged_key = past.staged.key
        return
    batch = Batch()
    message = batch.keep("The process ended while this effect was firing.")
    batch.add(facts.Failed(call.id, "Crash", message, "crash", False, True, at_ms=now_ms()))
    yield from call.execution.store(batch, flush=True)
    yield from call.wait(_attempts.in_doubt(call))


def refuse_divergence(call: Call) -> Script[str | None]:
    """A new effect may be a recorded one with other arguments, so that one is asked for first.

    A call that holds the event loop cannot wait to see. It gets a prompt to ask a person with.
    """
    execution = call.execution

    def rival() -> StepState | None:
        return next(filter(execution.past.has_fired, execution.unasked(call.step.name)), None)

    if (recorded := rival()) is None:
        return None
    # Its branch may sleep on the way there, but for no longer than it took the first time.
    quiet_s = _DIVERGED_S + execution.past.seconds_until(recorded)
    yield from execution.latch.rest(quiet_s, blocking=call.blocks_loop, until=lambda: not rival())
    execution.latch.check()
    if (recorded := rival()) is None:
        return None
    was = yield from execution.past.value(recorded.proposed.input)
    remedy = "Approve it if both are meant." if call.blocks_loop else "Restore the code, or re-run."
    detail = (
        f"The code now calls the effect {call.step.name} as step {call.id[:8]}, and has not "
        f"called the recorded step {recorded.id[:8]} of that name. {remedy}\n"
        + difference(call, recorded, was)
    )
    if call.blocks_loop:
        execution.latch.expect(pause("diverged", call.id, detail))
        return detail
    yield from call.wait(pause("diverged", call.id, detail))
    raise AssertionError("unreachable")


def wants_approval(call: Call) -> bool:
    if not callable(rule := call.step.approval):
        return bool(rule)
    bound = call.step._signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    names = signature_of(rule).parameters
    try:
        if names.keys() <= bound.arguments.keys() and not any(
            p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in names.values()
        ):
            return bool(rule(**{name: bound.arguments[name] for name in names}))
        if any(p.kind is p.VAR_KEYWORD for p in names.values()):
            return bool(rule(**bound.arguments))
        return bool(rule(*bound.args, **bound.kwargs))
    except Exception as error:
        call.note_failure()
        raise Deliver(error) from None


def approval(
    call: Call, start: facts.Proposed, past: StepState | None, prompt: str | None, fired: int
) -> Script[facts.ApprovalDecided]:
    """The decision to go ahead. An approval lapses if the effect then fires elsewhere (`fired`)."""
    execution, question = call.execution, call.step.kind == QUESTION
    approval_id = facts.derive_id("approval", execution.run_id, call.id, fired)[:32]
    request, decision = (past.request, past.decision) if past else (None, None)
    if decision and not decision.approved:
        comment = (yield from execution.past.value(decision.comment)) or ""
        text = f"{decision.by or 'A person'} rejected {call.step.name}"
        rejected = Rejected(f"{text}: {comment}" if comment else f"{text}.", decision.by, comment)
        raise Deliver((yield from _attempts.fail(call, rejected, "rejected")))
    if decision and decision.approval_id == approval_id:
        return decision
    if request is None or decision:
        if question:
            prompt = call.arguments["question"]
        elif change := (yield from _change(call)):
            prompt = f"{prompt}\n{change}" if prompt else change
        batch = Batch(start, blobs=[call.input] if call.input else ())
        request = facts.ApprovalRequested(
            call.id, approval_id, question, batch.keep(prompt), at_ms=now_ms()
        )
        yield from execution.store(batch.add(request), flush=True)
    else:
        prompt = yield from execution.past.value(request.prompt)
    wanted = "an answer" if question else "approval"
    detail = f"{call.step.name} waits for {wanted} ({request.approval_id[:8]})."
    reason = QUESTION if question else "approval"
    yield from call.wait(pause(reason, call.id, f"{detail} {prompt}" if prompt else detail))
    raise AssertionError("unreachable")


def _change(call: Call) -> Script[str | None]:
    for recorded in call.execution.unasked(call.step.name):
        if recorded.request and not recorded.staged:
            was = yield from call.execution.past.value(recorded.proposed.input)
            return (
                f"An earlier request ({recorded.request.approval_id[:8]}) does not cover this "
                f"call.\n{difference(call, recorded, was)}"
            )
    return None


def within_limits(call: Call) -> Script[None]:
    limits = call.execution.limits
    if limits.tokens is None and limits.cost_usd is None:
        return
    used = call.execution.state().usage
    tokens, cost_usd = used.input_tokens + used.output_tokens, used.cost_usd or 0
    if limits.tokens is not None and tokens >= limits.tokens:
        reached = f"used {tokens:,} tokens, and its limit is {limits.tokens:,}"
    elif limits.cost_usd is not None and cost_usd >= limits.cost_usd:
        reached = f"cost ${cost_usd:g}, and its limit is ${limits.cost_usd:g}"
    else:
        return
    detail = f"The run has {reached}. Resume it with a higher limit to go on to {call.step.name}."
    yield from call.wait(pause("limit", None, detail))
