"""Statuses for people. A fold cannot know whether a writer lives, so views are told."""

from typing import Literal, TypeAlias

from kortecx.facts import Failed, RunPaused
from kortecx.fold import RunState, RunStatus, StepState

DisplayStatus: TypeAlias = Literal[
    "queued", "running", "interrupted", "paused", "finished", "failed", "cancelled"
]
"""A run's status, which also tells running from queued and from interrupted."""
DisplayState: TypeAlias = Literal[
    "running", "interrupted", "waiting", "in_doubt", "committed", "failed", "skipped", "abandoned"
]
"""A step's state, which also tells a running step from one whose process has gone."""

NO_END = "no end recorded"


def display_status(status: RunStatus, *, queued: bool, live: bool | None) -> DisplayStatus:
    """`live` says whether a process owns the run. None means that nobody knows."""
    if status != "running":
        return status
    if queued:
        return "queued"
    return "interrupted" if live is False else "running"


def run_status(state: RunState, live: bool | None) -> DisplayStatus:
    if live is None and state.registered and not state.owned:
        live = False
    return display_status(state.status, queued=state.queued, live=live)


def was_cut_short(end: object) -> bool:
    """Whether an attempt ended only because it was stopped, and is to be made again."""
    if not isinstance(end, Failed):
        return False
    return end.reason_class == "cancelled" and end.will_retry and not end.in_doubt


def step_state(step: StepState, run: DisplayStatus, pause: RunPaused | None = None) -> DisplayState:
    """How a step reads in a run that has that status and, if it is paused, that `pause`."""
    if pause is not None and pause.step == step.id and was_cut_short(step.failure):
        return "waiting"
    # An effect that is left firing is in doubt, whoever has stopped waiting for it.
    is_firing = step.staged is not None and not step.staged.idempotent
    if step.abandoned_seq and step.state in ("running", "waiting") and not is_firing:
        return "abandoned"
    if step.state != "running" or run == "running":
        return step.state
    if is_firing:
        return "in_doubt"
    return "waiting" if run == "paused" else "interrupted"
