"""The record must be claimed.

Before a run fires a new effect, and before it ends, the code must have asked again for every
effect that it fired and every decision that it was given. Otherwise the new effect may be an old
one under another name or with other arguments, or the run may end as if it had never paid.

A call about another object is no claim. That is judged at the same points, and not at the call,
because until then the right object may still come for its step.
"""

from collections.abc import Callable

from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script, Sleep
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine import divergence
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._engine.differences import call_diff
from kortecx.runtime._engine.divergence import NAMED_MAX
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.rest import POLL_S, Vigil
from kortecx.runtime._recorded.accepted import Divergence


def before_acting(call: Call, recorded: StepState | None) -> Script[None]:
    """No effect fires, and no approval is used, while an object may have another's record."""
    acts = call.step.is_effect or (recorded and recorded.request)
    if acts and (replaced := call.execution.replacements.found()):
        yield from call.wait((yield from divergence.for_another_object(call.execution, replaced)))


def before_effect(call: Call, *, asks_anew: bool) -> Script[None]:
    """With `asks_anew`, a person is to be asked, which replaces a decision on the same step."""
    execution = call.execution
    name = call.step.name

    def is_edited(step: StepState) -> bool:
        return step.name == name or _same_input(step, call)

    def stands_in_the_way(step: StepState) -> bool:
        if asks_anew and step.name == name and not execution.record.has_fired(step):
            return False
        accepted = execution.record.accepted
        return not accepted.lets_fire(name, call.id, step.id, may_be_its_edit=is_edited(step))

    def unclaimed() -> list[StepState]:
        return _unclaimed(call.frame, stands_in_the_way)

    if not unclaimed():
        return
    # Another branch may be on its way there. A call that holds the event loop cannot wait to see.
    if not call.blocks_loop:
        yield from call.wait_until(lambda: not unclaimed(), call.frame.root)
    if not (left := unclaimed()):
        return
    edited = list(filter(is_edited, left))
    detail = (
        f"The code now calls the effect {name} as step {call.id[:8]}, and has not called "
        f"{_listed(execution, left)}. If you accept, {name} fires as well."
    )
    if call.frame.is_concurrent:
        detail += " If the code is unchanged, its branches raced over something outside a step."
    if namesake := next((step for step in left if step.name == name), None):
        detail += "\n" + (yield from call_diff(call, namesake))
    found = Divergence(
        topic="effect", steps=_ids(left), effect=name, call=call.id, replaces=_ids(edited[:1])
    )
    yield from call.wait((yield from divergence.report(execution, found, detail)))


def before_parent_ends(call: Call, frame: Frame) -> Script[None]:
    """Once a parent has its outcome it is never entered again, so this is the last chance."""
    execution = call.execution
    _claim_for_calls_under_way(frame)
    if replaced := [s for s in execution.replacements.found() if s.proposed.parent == call.id]:
        yield from call.wait((yield from divergence.for_another_object(execution, replaced)))
    left = dict(frame.cursor.unclaimed) if frame.failed_seq else {}
    if execution.cursor.has_unclaimed():
        inside = {step.id for step in execution.record.below(call.id)}
        left |= {step.id: step for step in execution.cursor.unclaimed() if step.id in inside}
    if stop := (yield from _ending_without(execution, call.step.name, list(left.values()))):
        yield from call.wait(stop)
    call.claim_inside()


def let_branches_catch_up(frame: Frame) -> Script[None]:
    """Those that the workflow left running had come further when it first returned."""
    branches = frame.branches
    branches.root.end()
    vigil = Vigil(frame.cursor.lookout.looks_needed(), 0)
    while branches.live and _is_behind(frame) and not frame.execution.latch.will_stop:
        if vigil.is_over(can_move=frame.can_move("none", 0)):
            break
        yield Sleep(POLL_S)
    _claim_for_calls_under_way(frame)


def _is_behind(frame: Frame) -> bool:
    return frame.cursor.order.next_recorded() is not None


def before_run_ends(frame: Frame) -> Script[Stop | None]:
    """The pause to make in place of the end, if any."""
    execution = frame.execution
    _claim_for_calls_under_way(frame)
    if replaced := execution.replacements.found():
        return (yield from divergence.for_another_object(execution, replaced))
    left = _unclaimed(frame, lambda _: True)
    return (yield from _ending_without(execution, execution.workflow.name, left))


def _claim_for_calls_under_way(frame: Frame) -> None:
    """They get no further than they are, because their caller has not waited for them."""
    for branch in frame.branches.snapshot():
        if branch.call:
            branch.call.claim_inside()


def _ending_without(execution: Execution, name: str, left: list[StepState]) -> Script[Stop | None]:
    left = [step for step in left if step.id not in execution.record.accepted.shown]
    if not left:
        return None
    detail = (
        f"{name} now comes to its end, and has not called {_listed(execution, left)}. "
        "If you accept, it ends all the same, and what was recorded stays done."
    )
    return (yield from divergence.report(execution, Divergence("end", _ids(left)), detail))


def _unclaimed(frame: Frame, counts: Callable[[StepState], bool]) -> list[StepState]:
    cursor = frame.execution.cursor
    found = {step.id: step for step in cursor.unclaimed()} if cursor.has_unclaimed() else {}
    if frame.failed_seq:
        for each in frame.and_those_above():
            found |= each.cursor.unclaimed
    return [step for step in found.values() if counts(step)]


def _same_input(step: StepState, call: Call) -> bool:
    return call.pointer is not None and step.proposed.input == call.pointer


def _ids(steps: list[StepState]) -> tuple[str, ...]:
    return tuple(sorted(step.id for step in steps))


def _listed(execution: Execution, steps: list[StepState]) -> str:
    def said(step: StepState) -> str:
        if execution.record.has_fired(step):
            what = "which fired" if step.state == "committed" else "which may have fired"
        else:
            what = "which a person decided on"
        return f"the recorded step {step.id[:8]} ({step.name}, {what})"

    more = f", nor {len(steps) - NAMED_MAX} more" if len(steps) > NAMED_MAX else ""
    return ", nor ".join(map(said, steps[:NAMED_MAX])) + more
