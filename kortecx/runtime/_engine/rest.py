"""Whether some workflow code can still move, or has come to rest.

A resume often needs to know that the code will *not* do something: make a recorded call, or give
up on one. That is certain once every branch waits for kortecx or for another branch. It is found
by looking at the branches, not by waiting for some fixed time.
"""

import time
from collections.abc import Callable, Container
from typing import Literal, Protocol, TypeAlias

from kortecx.facts import derive_id
from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branch, Branches

Steps: TypeAlias = Literal["all", "new", "none", "owners"]
"""Which executing steps count as movement. A new one is not in the record at all.

`owners` is `new`, for a call that waits to learn whose a recorded step is. That is settled before
anything else, so nothing that waits for kortecx counts.
"""

POLL_S = 0.005
PATIENCE_S = 60.0
"""For code that keeps moving and never arrives. Running out of it can only pause a run."""

# What was woken may not have run yet, so rest must be seen on several looks in a row. An event
# loop runs what is ready before it lets us look again. Nothing promises that for threads.
_LOOKS_AT_TASKS = 3
_LOOKS_AT_THREADS = 20
_MARK_DIGITS = 8


class InProgress(Protocol):
    """A step call, as the branch that is inside it shows it."""

    waiting: bool
    """It is held up by kortecx, and cannot go on until some other branch has."""

    def can_move(self, steps: Steps, within_s: float) -> bool: ...


def patience_s(first_took_s: float) -> float:
    """How long a resume waits for code that keeps moving, before it pauses the run."""
    return PATIENCE_S + 2 * first_took_s


class Vigil:
    """Counts the looks of someone who waits for the code to come to rest."""

    def __init__(self, looks_needed: int, first_took_s: float) -> None:
        self._looks_needed = looks_needed
        self._patience_s = patience_s(first_took_s)
        self._rests = 0
        self._since_s = time.monotonic()

    def is_over(self, *, can_move: bool, is_executing: bool = False) -> bool:
        """The time in which a step is executing does not count against the patience."""
        self._rests = 0 if can_move else self._rests + 1
        if is_executing:
            self._since_s = time.monotonic()
        is_out_of_patience = time.monotonic() - self._since_s > self._patience_s
        return self._rests >= self._looks_needed or is_out_of_patience


def mark(*parts: str | int) -> str:
    """A short hash of a branch's path or origin, for the record."""
    return derive_id(*parts)[:_MARK_DIGITS]


def _starts_a_queued_job(branches: list[Branch]) -> bool:
    """Of many jobs with one function, the oldest speaks for all."""
    oldest = {branch.code: branch.make_room for branch in reversed(branches) if branch.make_room}
    return any(make_room() for make_room in oldest.values())


class Lookout:
    """Watches the branches of one frame."""

    def __init__(
        self, branches: Branches, recorded_paths: Callable[[], Container[str] | None]
    ) -> None:
        self._branches = branches
        self._recorded_paths = recorded_paths
        self._last_rest: tuple[float, object] | None = None

    def can_move(self, steps: Steps, within_s: float, *, held_too: bool = True) -> bool:
        """A timeout counts if it will pass within `within_s`. A later one is only a safeguard."""
        held_too = held_too and steps != "owners"  # A held timer waits for just that to be settled.
        now = time.monotonic()
        asked = (steps, within_s, held_too, self._branches.stirs)
        # A thousand waiting branches would otherwise each look at a thousand others.
        if (last := self._last_rest) and now - last[0] < POLL_S and last[1] == asked:
            return False
        branches = self._branches.snapshot()
        moving = (
            any(self._branch_can_move(branch, steps, within_s) for branch in branches)
            or (within_s > 0 and self._has_timer(within_s, held_too=held_too))
            or _starts_a_queued_job(branches)
        )
        self._last_rest = None if moving else (time.monotonic(), asked)
        return moving

    def looks_needed(self) -> int:
        """How many looks in a row must find rest."""
        others = [branch for branch in self._branches.snapshot() if branch.call is None]
        if any(branch.runner is None or activity.is_thread(branch.runner) for branch in others):
            return _LOOKS_AT_THREADS
        is_alone = not (others or self._branches.has_forked or self._branches.loop_thread)
        return 1 if is_alone else _LOOKS_AT_TASKS

    def _branch_can_move(self, branch: Branch, steps: Steps, within_s: float) -> bool:
        call: InProgress | None = branch.call
        if call is not None:
            return branch.is_woken() or call.can_move(steps, within_s)
        if self._is_bystander(branch):
            return activity.is_runnable(branch.runner)
        return branch.is_running_own_code() and not activity.waits_for_a_lock(branch.runner)

    def _has_timer(self, within_s: float, *, held_too: bool) -> bool:
        branches = self._branches
        for timer in branches.timers.due_by(time.monotonic() + within_s):
            # A heartbeat leads nowhere. A sleep that did is in the record, and is fired from there.
            owner = branches.live.get(timer.path)
            is_idle_sleep = timer.is_sleep and owner is not None and self._is_bystander(owner)
            if (held_too or not branches.timers.is_held(timer)) and not is_idle_sleep:
                return True
        return any(
            activity.seconds_to_timeout(branch.runner) <= within_s
            for branch in branches.snapshot()
            # A thread that is inside a step call is blocked by us, and not by the code.
            if branch.call is None
        )

    def _is_bystander(self, branch: Branch) -> bool:
        """A task that calls no steps, now or in the record, such as a connection's reader."""
        if not branch.path or branch.calls_made or branch.runner is None:
            return False
        if activity.is_thread(branch.runner):
            return False
        paths = self._recorded_paths()
        return paths is not None and mark(branch.path) not in paths
