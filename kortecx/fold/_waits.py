"""What a run waits for, as a list for people. `goes_on_at_ms` says when it can go on."""

from collections.abc import Iterator

from msgspec import Struct

from kortecx import facts
from kortecx.fold._readiness import ANY_ARRIVAL, wait_mark
from kortecx.fold._state import RunState, StepState


class Wait(Struct, frozen=True):
    """One thing that a run waits for."""

    kind: str
    """start, timer, message, child, approval, question, in_doubt, or the reason for a pause."""
    step: str | None = None
    subject: str | None = None
    """A message's topic, a child's run id or an approval's id."""
    until_ms: int | None = None
    """When it ends by itself, if it does."""


def open_waits(state: RunState) -> list[Wait]:
    """All that the run is waiting for, in the order in which it began to."""
    if state.ended:
        return []
    if state.queued and state.registered and state.registered.start_ms and not state.failed_seq:
        return [Wait("start", until_ms=state.registered.start_ms)]
    found = list(_of_steps(state))
    pause = state.paused
    if pause and all(wait.kind != pause.reason for wait in found) and not _is_answered(state):
        until_ms = pause.wake_ms if pause.reason == "throttle" else None
        found.append(Wait(pause.reason, pause.step, until_ms=until_ms))
    return found


def _of_steps(state: RunState) -> Iterator[Wait]:
    for step in state.steps.values():
        if step.state == "in_doubt":
            yield Wait("in_doubt", step.id)
        elif step.state != "waiting" or step.abandoned_seq:
            continue
        elif step.request and not step.decision:
            kind = "question" if step.request.question else "approval"
            yield Wait(kind, step.id, step.request.approval_id, step.request.expires_ms)
        elif step.wait and _is_current(step.wait, state.paused):
            yield Wait(step.wait.kind, step.id, step.wait.subject, step.wait.until_ms)


def _is_current(wait: facts.WaitStarted, pause: facts.RunPaused | None) -> bool:
    """An edit may have removed the call. The pause then does not mention it."""
    if pause is None:
        return True
    if wait.subject is not None:
        return ANY_ARRIVAL in pause.awaits or wait_mark(wait.kind, wait.subject) in pause.awaits
    return pause.wake_ms is not None and pause.wake_ms <= (wait.until_ms or 0)


def _is_answered(state: RunState) -> bool:
    step: StepState | None = state.steps.get((state.paused and state.paused.step) or "")
    if step is None:
        return False
    return step.decision is not None or (step.nd_class == "effect" and step.state != "running")
