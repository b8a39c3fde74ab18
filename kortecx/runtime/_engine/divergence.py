"""Pausing a run whose code has left its record, and knowing what a person has accepted.

A divergence is recorded as a step that waits for approval, so it shows wherever approvals do.
Approving it accepts the difference, and rejecting it cancels the run.
"""

from kortecx import facts
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import Stop, pause
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.accepted import Divergence
from kortecx.runtime._recorded.call_key import DIVERGENCE
from kortecx.runtime._write.writer import Batch

_NAME = "diverged"


def report(execution: Execution, divergence: Divergence, detail: str) -> Script[Stop]:
    """Ask a person about the difference, unless that has been done. Returns the pause to make."""
    batch = Batch()
    described = batch.keep(divergence.stored())
    step_id = facts.step_id(facts.call_id(_NAME, described))
    approval_id = facts.derive_id("approval", execution.run_id, step_id)[:32]
    recorded = execution.record.find(step_id)
    is_listed = step_id in execution.cursor.asked or (recorded and recorded.state == "waiting")
    execution.cursor.ask(step_id)
    if not is_listed:
        at_ms = execution.log.now_ms()
        start = facts.Proposed(
            step=step_id, name=_NAME, input=described, nd_class="pure", kind=DIVERGENCE, at_ms=at_ms
        )
        request = facts.ApprovalRequested(
            step=step_id, approval_id=approval_id, prompt=batch.keep(detail), at_ms=at_ms
        )
        yield from execution.log.store(batch.add(start, request), flush=True)
    remedy = (
        f"Restore the code and resume, or accept this with `kx approvals approve {approval_id[:8]}`"
        ", or cancel the run."
    )
    return pause("diverged", step_id, f"{detail}\n{remedy}")


def out_of_order(execution: Execution, step_id: str) -> Script[Stop]:
    """The code keeps busy, and does not come to the step that is next in the record."""
    step = execution.log.state().steps[step_id]
    detail = (
        f"The code has not come to {step.name} (step {step_id[:8]}), which is next in the record, "
        "so its branches cannot be given their results in the order in which they had them. If you "
        "accept, they get them in any order."
    )
    divergence = Divergence(topic="order", steps=(step_id,), seq=execution.record.state.seq)
    return (yield from report(execution, divergence, detail))


def withdrawals(execution: Execution) -> list[facts.Skipped]:
    """For earlier divergences that this pass has not met, as when the code has been restored."""
    at_ms = execution.log.now_ms()
    return [
        facts.Skipped(step=step.id, withdraws=True, at_ms=at_ms)
        for step in execution.record.divergences
        if step.state == "waiting" and step.id not in execution.cursor.asked
    ]
