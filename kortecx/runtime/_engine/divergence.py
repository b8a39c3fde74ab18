"""Noticing that the code has left its record before an effect fires a second time."""

from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import pause
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.differences import call_diff

_DIVERGED_S = 2.0


def refuse(call: Call) -> Script[str | None]:
    """A new effect may be a recorded one with other arguments, so that one is asked for first.

    A call that holds the event loop cannot wait to see. It gets a prompt to ask a person with.
    """
    execution = call.execution

    def rival() -> StepState | None:
        unasked = execution.cursor.unasked(call.step.name)
        return next(filter(execution.record.has_fired, unasked), None)

    if (recorded := rival()) is None:
        return None
    # Its branch may sleep on the way there, but for no longer than it took the first time.
    quiet_s = _DIVERGED_S + execution.record.seconds_until(recorded)
    yield from execution.latch.rest(quiet_s, blocking=call.blocks_loop, until=lambda: not rival())
    execution.latch.check()
    if (recorded := rival()) is None:
        return None
    remedy = "Approve it if both are meant." if call.blocks_loop else "Restore the code, or re-run."
    detail = (
        f"The code now calls the effect {call.step.name} as step {call.id[:8]}, and has not "
        f"called the recorded step {recorded.id[:8]} of that name. {remedy}\n"
    ) + (yield from call_diff(call, recorded))
    if call.blocks_loop:
        execution.latch.expect(pause("diverged", call.id, detail))
        return detail
    return (yield from call.wait(pause("diverged", call.id, detail)))
