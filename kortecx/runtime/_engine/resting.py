"""Turning long waits into a pause, once nothing else in the run can move."""

from kortecx import facts
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._write.writer import Batch

_FOR_EVER_S = 1e12
_STUCK_RETRY_MS = 60_000


def pause_if_all_wait(call: Call, now_ms: int) -> Script[None]:
    """Returns if the run should stay in this process for now. Call it again after a while.

    Until then other branches go on, however long they take: a timer holds up no work beside it.
    """
    waits = call.execution.waits
    listed = waits.listed()
    # A `def` call holds the event loop, so no other branch could go on meanwhile.
    is_alone = call.blocks_loop or not (call.step.is_async or call.frame.is_concurrent)
    that_count = [wait for wait in listed if wait.step == call.id] if is_alone else listed
    if not that_count or any(waits.is_short(wait, now_ms) for wait in that_count):
        waits.looks_at_rest = 0
        return
    if is_alone:
        yield from call.wait(waits.as_pause())
    wake_ms = waits.wake_ms()
    # A timeout of the code's own would not outlive the process. One that comes first is sat out.
    within_s = _FOR_EVER_S if wake_ms is None else max(wake_ms - now_ms, 0) / 1000
    if call.execution.latch.busy or call.frame.root.can_move("all", within_s):
        waits.looks_at_rest = 0
        return
    waits.looks_at_rest += 1
    looks_needed = max(f.cursor.lookout.looks_needed() for f in call.frame.and_those_above())
    if waits.looks_at_rest >= looks_needed:
        yield from call.wait(waits.as_pause())


def paused(execution: Execution, stop: Stop, batch: Batch) -> facts.RunPaused:
    """The fact that ends a pass with this pause, and says what would let the run go on."""
    waits = execution.waits
    wake_ms = waits.wake_ms()
    if wake_ms is not None and _gets_nowhere(execution):
        now_ms = execution.services.now_ms()
        wake_ms = wake_ms if wake_ms > now_ms else now_ms + _STUCK_RETRY_MS
    marks = waits.marks()
    return facts.RunPaused(
        reason=stop.reason,
        step=stop.step,
        detail=batch.keep(stop.detail),
        wake_ms=wake_ms,
        awaits=marks,
        arrivals_seen=waits.arrivals_seen() if marks else 0,
        at_ms=execution.log.now_ms(),
    )


def _gets_nowhere(execution: Execution) -> bool:
    """This pass and the last did nothing: a `def` call pauses the loop before a wait can end."""
    record = execution.record
    last_two = [type(entry.fact) for entry in record.entries[-2:]]
    did_nothing = not execution.log.added_since(record.state.seq)
    return did_nothing and last_two == [facts.RunResumed, facts.RunPaused]
