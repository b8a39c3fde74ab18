"""Pausing a run that has used up its tokens or its money."""

from kortecx import facts
from kortecx.fold import Usage
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import pause
from kortecx.runtime._engine.call import Call


def wait_if_reached(call: Call) -> Script[None]:
    """Is passed before each step executes."""
    limits = call.execution.limits
    if limits.tokens is None and limits.cost_usd is None:
        return
    if reached := _reached(limits, call.execution.log.state().usage):
        detail = (
            f"The run has {reached}. Resume it with a higher limit to go on to {call.step.name}."
        )
        yield from call.wait(pause("limit", None, detail))


def _reached(limits: facts.Limits, used: Usage) -> str | None:
    tokens = used.input_tokens + used.output_tokens
    cost_usd = used.cost_usd or 0
    if limits.tokens is not None and tokens >= limits.tokens:
        return f"used {tokens:,} tokens, and its limit is {limits.tokens:,}"
    if limits.cost_usd is not None and cost_usd >= limits.cost_usd:
        return f"cost ${cost_usd:g}, and its limit is ${limits.cost_usd:g}"
    return None
