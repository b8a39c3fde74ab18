"""Executing a step: each attempt is started, run and settled in the record."""

import random
import time
from typing import Any

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import NotApplied, Rejected, WorkflowError
from kortecx.fold import StepState
from kortecx.runtime._define.current import Frame
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Stop, Unwind, pause
from kortecx.runtime._engine.body import Body, TimedOut
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._recorded.record import BUILTIN, WORKFLOW_KINDS
from kortecx.runtime._recorded.source import firings
from kortecx.runtime._write import failures as _failures
from kortecx.runtime._write import results as _results
from kortecx.runtime._write.writer import Batch, now_ms

_BACKOFF_S_MAX = 60.0
_RETRIED = ("exception", "timeout", "not_applied")
_jitter = random.Random()  # not the module's own, which a workflow may have seeded


class _Failure(Exception):
    def __init__(self, error: Exception, reason: str) -> None:
        self.error, self.reason = error, reason


class Overtaken(Exception):
    """A relative staged the same effect at the same moment. Ours has been withdrawn unfired."""


def in_doubt(call: Call, cause: str = "") -> Stop:
    failed = f"It failed with {cause:.500}\n" if cause else ""
    return pause(
        "in_doubt",
        call.id,
        f"The effect {call.step.name} may or may not have happened. {failed}"
        "Find out, then say which with `kx effects settle`.",
    )


def execute(
    call: Call, start: facts.Proposed, past: StepState | None, *, once: bool = False
) -> Script[Any]:
    step, execution, latch = call.step, call.execution, call.execution.latch
    retries, failed_seq = (past.retries, past.failed_seq) if past else (0, 0)
    # A parent that a crash or a pause unwound goes on with the attempt that it was in.
    continuing = bool(past and past.state == "running" and not execution.past.is_leaf(past))
    if past and continuing:
        start = past.proposed
    while True:
        frame = Frame(
            execution, call, attempt=start.attempt, continuing=continuing, failed_seq=failed_seq
        )
        if not latch.enter(frame, effect=step.is_effect):
            yield from call.wait(None)
        body = Body(
            frame, lambda: step.fn(*call.args, **call.kwargs), step.timeout_s, step.is_effect
        )
        try:
            try:
                return (yield from _attempt(call, body, None if continuing else start))
            except _Failure as failure:
                doubt = step.is_effect and not step.idempotent and failure.reason != "not_applied"
                again = failure.reason in _RETRIED and retries < step.retries and not once
                error = yield from fail(call, failure.error, failure.reason, frame, again, doubt)
        finally:
            frame._closed = True
            execution.firing.discard(call.id)
            latch.leave(frame)
            if body.cancellation:
                raise body.cancellation
        if doubt:
            yield from call.wait(in_doubt(call))
        if not again:
            raise Deliver(error)
        delay_s = min(step.backoff_s * 2 ** min(retries, 30), _BACKOFF_S_MAX)
        yield from latch.sleep(delay_s * _jitter.uniform(1, 1.25))
        retries, continuing = retries + 1, False
        failed_seq = execution.state().steps[call.id].failed_seq
        start = replace(start, attempt=start.attempt + 1, at_ms=now_ms())


def _attempt(call: Call, body: Body, start: facts.Proposed | None) -> Script[Any]:
    step, execution, frame = call.step, call.execution, body.frame
    if step.kind in WORKFLOW_KINDS or start is None:
        frame._is_parent = True
        execution.latch.leave(frame)
    elif step.kind != BUILTIN:
        execution.executed.add(call.id)
    began = False
    try:
        if start:
            yield from _start(call, start)
        began = True
        frame._began = frame._clock = time.monotonic()
        try:
            value = yield body
        except Exception as error:
            _refuse_if_over(call, frame)
            raise _classify(call, error) from None
    except Exception:
        raise
    except BaseException:
        _cut_short(call, frame, began)
        raise
    _refuse_if_over(call, frame)
    if call.changed_its_arguments():
        raise _mutation(call)
    try:
        blob, value = _results.keep(
            value, step._returns, step.name, proposals=bool(execution.proposals)
        )
    except Exception as error:
        raise _Failure(error, "unencodable") from None
    batch = _tool_use(call, frame, failed=False)
    if blob:
        batch.blobs.append(blob)
        call.blob = blob
    batch.add(facts.Committed(call.id, blob.pointer if blob else None, at_ms=now_ms()))
    yield from store(call, batch, flush=True)
    return value


def _start(call: Call, start: facts.Proposed) -> Script[None]:
    batch = Batch(start, blobs=[call.input] if call.input else ())
    if effect := call.step.is_effect:
        call.execution.firing.add(call.id)
        batch.add(facts.EffectStaged(call.id, call.key, call.step.idempotent, at_ms=start.at_ms))
        if call.execution.source:
            call.execution.source.world_changed = True
    yield from store(call, batch, flush=effect)
    if (effect or call.step.approval) and call.changed_its_arguments():
        text = f"The arguments of {call.step.name} were changed after it was called. Pass a copy."
        raise _Failure(WorkflowError(text), "not_applied")
    seen = call.staged_elsewhere
    if seen is not None and (yield Blocking(lambda: firings(call))).staged > seen:
        withdrawn = facts.Failed(call.id, "Overtaken", None, "not_applied", True, at_ms=now_ms())
        yield from call.execution.store(Batch(withdrawn), flush=True)
        raise Overtaken


def store(call: Call, batch: Batch, *, flush: bool) -> Script[None]:
    if call.step.kind != BUILTIN:
        yield from call.execution.store(batch, flush=flush)
    elif call.blocks_loop:
        call.execution.queue(batch)
        call.execution.writer.kick()
    else:  # Whatever uses the value is stored after it, and that flush covers both.
        yield from call.execution.store(batch)


def _refuse_if_over(call: Call, frame: Frame) -> None:
    if frame._tainted or (frame._abandoned and not call.step.is_effect):
        raise Unwind


def _classify(call: Call, error: Exception) -> _Failure:
    if isinstance(error, TimedOut):
        text = f"{call.step.name} took longer than {call.step.timeout_s:g} s."
        return _Failure(TimeoutError(text), "timeout")
    if isinstance(error, NotApplied):
        return _Failure(error, "not_applied")
    if call.step.retries and call.changed_its_arguments():
        return _mutation(call)
    return _Failure(error, "rejected" if isinstance(error, Rejected) else "exception")


def _mutation(call: Call) -> _Failure:
    text = (
        f"The arguments of {call.step.name} changed while it ran, and a resume would lose that "
        "change. Work on a copy in the step, or pass it one."
    )
    return _Failure(WorkflowError(text), "mutated_input")


def _tool_use(call: Call, frame: Frame | None, *, failed: bool) -> Batch:
    if call.step.kind != "tool" or frame is None or frame._reported_tool:
        return Batch()
    wall_ms = round((time.monotonic() - frame._began) * 1000)
    return Batch(facts.ToolUsed(call.id, call.step.name, None, wall_ms, failed, at_ms=now_ms()))


def fail(
    call: Call,
    error: Exception,
    reason: str,
    frame: Frame | None = None,
    again: bool = False,
    doubt: bool = False,
) -> Script[Exception]:
    """Record a failed attempt, and return what its caller would get."""
    execution, declared = call.execution, call.step.raises
    if frame:
        frame._closed = True
    call.note_failure()
    secrets = (*execution.secrets, *call.frame._ignored())
    type_name, message = _failures.describe(error, secrets)
    state = _failures.state_of(error, declared, secrets)
    batch = _tool_use(call, frame, failed=True)
    batch.add(
        facts.Failed(
            call.id,
            type_name,
            batch.keep(message),
            reason,
            again,
            doubt,
            batch.keep(state),
            at_ms=now_ms(),
        )
    )
    if doubt:
        execution.latch.expect(in_doubt(call, f"{type_name}: {message}"))
    yield from execution.store(batch, flush=True)
    rebuilt = _failures.rebuild(type_name, message, state, declared)
    rebuilt.__cause__ = error
    origin, its_reason = execution.blame(error)
    execution.blamed.append((rebuilt, origin or call.id, its_reason if origin else reason))
    return rebuilt


def _cut_short(call: Call, frame: Frame, began: bool) -> None:
    """A cancellation or Ctrl-C is no outcome: a resume executes the step again, if that is safe."""
    step, execution = call.step, call.execution
    if not step.is_effect and (frame._is_parent or call.frame._abandoned):
        return
    doubt = began and step.is_effect and not step.idempotent
    unfired = step.is_effect and not began and call.staged_key is None
    if doubt:
        execution.latch.close(in_doubt(call))
    reason = "not_applied" if unfired else "cancelled"
    failed = facts.Failed(call.id, "Cancelled", None, reason, not doubt, doubt, at_ms=now_ms())
    try:
        execution.queue(Batch(failed))
    except Unwind:
        return
    execution.writer.kick()
