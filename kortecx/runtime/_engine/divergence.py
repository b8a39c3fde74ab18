"""Pausing a run whose code has left its record, and knowing what a person has accepted.

A divergence is recorded as a step that waits for approval, so it shows wherever approvals do.
Approving it accepts the difference, and rejecting it cancels the run.
"""

import contextlib

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script, drive
from kortecx.runtime._drive.stop import Stop, Unwind, pause
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.numbering import MixUp
from kortecx.runtime._recorded.accepted import Divergence
from kortecx.runtime._recorded.call_key import DIVERGENCE
from kortecx.runtime._recorded.timeline import Event
from kortecx.runtime._write.writer import Batch

_NAME = "diverged"
NAMED_MAX = 5
"""How many steps a prompt lists."""


def report(execution: Execution, divergence: Divergence, detail: str) -> Script[Stop]:
    """Ask a person about the difference, unless that has been done. Returns the pause to make."""
    batch = Batch()
    described = batch.keep(divergence.stored())
    step_id = facts.step_id(facts.call_id(_NAME, described))
    recorded = execution.record.find(step_id)
    earlier = recorded.request if recorded else None
    waiting = earlier if recorded and recorded.state == "waiting" else None
    # A request that was withdrawn stays so for whoever saw that. Its return is a new one.
    asked_before = earlier.asked_before + 1 if earlier else 0
    new_id = facts.derive_id("approval", execution.run_id, step_id, asked_before)[:32]
    approval_id = waiting.approval_id if waiting else new_id
    is_listed = waiting is not None or step_id in execution.cursor.asked
    execution.cursor.ask(step_id)
    if not is_listed:
        at_ms = execution.log.now_ms()
        start = facts.Proposed(
            step=step_id, name=_NAME, input=described, nd_class="pure", kind=DIVERGENCE, at_ms=at_ms
        )
        request = facts.ApprovalRequested(
            step=step_id,
            approval_id=approval_id,
            prompt=batch.keep(detail),
            asked_before=asked_before,
            at_ms=at_ms,
        )
        yield from execution.log.store(batch.add(start, request), flush=True)
    remedy = (
        f"Restore the code and resume, or accept this with `kx approvals approve {approval_id[:8]}`"
        ", or cancel the run."
    )
    return pause("diverged", step_id, f"{detail}\n{remedy}")


def out_of_order(execution: Execution, event: Event) -> Script[Stop]:
    """The code keeps busy, and does not come to the event that is next in the record."""
    step = execution.log.state().steps.find(event.step)
    what = f"{step.name} (step {step.id[:8]})" if step else "a sleep, timeout or cancellation"
    detail = (
        f"The code has not come to {what}, which is next in the record, so its branches cannot be "
        "given their results in the order in which they had them. If you accept, they get them in "
        "any order."
    )
    steps = (step.id,) if step else ()
    divergence = Divergence(topic="order", steps=steps, seq=execution.record.state.seq)
    return (yield from report(execution, divergence, detail))


def stop_out_of_order(execution: Execution, event: Event) -> None:
    """`out_of_order`, from outside any step call."""
    with contextlib.suppress(Unwind):
        execution.latch.close(drive(out_of_order(execution, event)))


def mixed_up(execution: Execution, mix_up: MixUp) -> Script[Stop]:
    """A call has been given an outcome that turns out to be another's."""
    way_on = {
        "subject": "each gets only the outcome that was recorded for its own object, or executes",
        "position": "they get their outcomes in the recorded order, whatever their objects hold",
    }
    detail = (
        f"The code calls {mix_up.steps[0].name} several times with the same arguments, for other "
        "objects than in the record, and one call may have been given another's outcome. "
        f"If you accept, {way_on[mix_up.topic]}."
    )
    steps = tuple(sorted(step.id for step in mix_up.steps))
    divergence = Divergence(topic=mix_up.topic, steps=steps, looseness=mix_up.looseness)
    return (yield from report(execution, divergence, detail))


def for_another_object(execution: Execution, steps: list[StepState]) -> Script[Stop]:
    """These were recorded for one object, and have been taken by calls about another."""
    named = ", ".join(f"{step.name} (step {step.id[:8]})" for step in steps[:NAMED_MAX])
    more = f" and {len(steps) - NAMED_MAX} more" if len(steps) > NAMED_MAX else ""
    detail = (
        f"The code calls {named}{more} with the recorded arguments, but an ignored or captured "
        "value is not the recorded one: it may be another customer's, or another amount. If you "
        "accept, it counts as the same: what was done then is not done for it, and what was only "
        "begun or approved goes ahead for it, with the recorded idempotency key. If it is another "
        "object, restore the code, or put that call alone in a kortecx.scope, and resume."
    )
    divergence = Divergence(topic="object", steps=tuple(sorted(step.id for step in steps)))
    return (yield from report(execution, divergence, detail))


def withdrawals(execution: Execution) -> list[facts.Skipped]:
    """For earlier divergences that this pass has not met, as when the code has been restored."""
    at_ms = execution.log.now_ms()
    return [
        facts.Skipped(step=step.id, withdraws=True, at_ms=at_ms)
        for step in execution.record.divergences
        if step.state == "waiting" and step.id not in execution.cursor.asked
    ]
