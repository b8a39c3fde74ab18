"""Pausing a run that has used up its tokens or its money."""

from kortecx import facts
from kortecx.fold import Usage
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import Unwind, pause
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._engine.spending import tokens_of
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS


def admit(call: Call, frame: Frame) -> Script[None]:
    """Returns once the attempt may start. It must then be ended in the run's `spending`."""
    execution = call.execution
    line = execution.spending.line
    # A workflow spends nothing itself. A `def` step on the event loop cannot wait for tasks.
    cannot_wait = call.step.kind in WORKFLOW_KINDS or call.blocks_loop
    with line.place() as place:
        while not (reached := _reached(execution.limits, execution.log.state().usage)):
            if (cannot_wait or line.may_try(place)) and _start(call, frame, regardless=cannot_wait):
                return
            if execution.latch.stop or call.frame.is_over:
                raise Unwind
            yield line.rest(place)
    detail = f"The run has {reached}. Resume it with a higher limit to go on to {call.step.name}."
    yield from call.wait(pause("limit", None, detail))


def wait_if_shared_limit_is_reached(call: Call) -> Script[None]:
    """Is passed before a step executes. The runs of an experiment have one limit between them."""
    execution = call.execution
    if execution.shared_limit is None or call.step.kind == BUILTIN:
        return
    if detail := execution.shared_limit(execution.run_id, execution.log.state().usage):
        yield from call.wait(pause("limit", None, detail))


def _start(call: Call, frame: Frame, *, regardless: bool) -> bool:
    execution = call.execution
    spending = execution.spending
    name = call.step.name
    with spending.lock:
        spending.learn(execution.log.added_since(spending.seq))
        used = execution.log.state().usage
        if _reached(execution.limits, used):
            return False
        if not (regardless or spending.has_room(name, used, execution.limits)):
            return False
        spending.start(frame, name, lambda: frame.is_parent)
    return True


def _reached(limits: facts.Limits, used: Usage) -> str | None:
    tokens = tokens_of(used)
    cost_usd = used.cost_usd or 0
    if limits.tokens is not None and tokens >= limits.tokens:
        return f"used {tokens:,} tokens, and its limit is {limits.tokens:,}"
    if limits.cost_usd is not None and cost_usd >= limits.cost_usd:
        return f"cost ${cost_usd:g}, and its limit is ${limits.cost_usd:g}"
    return None
