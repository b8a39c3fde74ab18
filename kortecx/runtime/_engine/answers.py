"""Whether a person's answer still covers the work that came before the question.

Someone who says yes has looked at what the run had done by then. If an edit has since replaced
some of that work, the yes would be applied to something that they never saw. A step that was only
added, or only removed, or that gave the same result again, changes nothing that they saw.
"""

from itertools import takewhile

from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine import loop_items
from kortecx.runtime._engine.call import Call
from kortecx.runtime._recorded.call_key import BUILTIN

_DIGITS = 12


def set_aside(call: Call) -> list[str]:
    """For a new request: the recorded results that the code has not used on its way to it."""
    return [
        step_id[:_DIGITS]
        for frame in call.frame.and_those_above()
        for step_id in list(frame.cursor.unasked_work())
        if step_id not in frame.cursor.order.called
    ]


def why_stale(call: Call, recorded: StepState) -> Script[str | None]:
    """Why the person must be asked again, in words for them."""
    assert recorded.request is not None
    if redone := (yield from _redone_before(call, recorded)):
        return f"This was asked before, but the work of {redone.name} has been done anew since."
    if loop_items.are_others(recorded.request.about, call.about):
        return "This was asked before, but since an edit its loop is at another item."
    return None


def _redone_before(call: Call, recorded: StepState) -> Script[StepState | None]:
    """A step that came before `recorded`'s request, and whose work has been done anew."""
    request = recorded.request
    assert request is not None
    frames = call.frame.and_those_above()
    seen = [frame.cursor.latest_seen_seq for frame in frames]
    if not request.set_aside and all(0 <= seq < recorded.requested_seq for seq in seen):
        return None  # All that the code has been given was there when the person was asked.
    unused = set((yield from call.execution.record.load(request.set_aside)) or ())

    def was_shown(step: StepState) -> bool:
        return (step.committed_seq or 0) < recorded.requested_seq

    def missing() -> list[StepState]:
        return [
            step
            for frame in frames
            for step in takewhile(was_shown, list(frame.cursor.unasked_work().values()))
            if step.id not in frame.cursor.order.called and step.id[:_DIGITS] not in unused
        ]

    if missing() and not call.blocks_loop:  # Another branch may be on its way there.
        yield from call.wait_until(lambda: not missing(), call.frame.root, "new")
    if not (gone := missing()):
        return None
    steps = call.execution.log.state().steps
    given = [steps.find(i) for frame in frames for i in list(frame.cursor.order.finished)]
    new_results = {
        step.result
        for step in given
        if step and step.committed_seq and step.proposed.kind != BUILTIN
        if not was_shown(step) or step.id[:_DIGITS] in unused
    }
    return next((step for step in gone if new_results and step.result not in new_results), None)
