"""Waiting until an outcome has got from a thread to whoever collects it, or the other way round.

A thread cannot be stepped as an event loop can, so it is looked at from outside until it blocks.
How long that may take is for the frame's `Patience` to say.
"""

import threading
import time
from collections.abc import Iterator

from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branch, Branches, Work
from kortecx.runtime._drive.script import Script, Sleep

_POLL_S = 0.0002


def let_threads_settle(own: Branch, outcome: str, *, in_thread: bool) -> Script[None]:
    """`own` has its turn, and is to be given the outcome of this name."""
    branches = own.group
    others = [other for other in collectors(branches.last_served) if other is not own]
    root = branches.root
    if in_thread and root not in (own, *others) and activity.is_thread(root.runner):
        others.append(root)
    for other in others:
        since_s = time.monotonic()
        while holds_back(other, since_s):
            yield Sleep(_POLL_S)
    if in_thread:
        _let_its_loop_settle(branches, outcome)


def note_given(own: Branch, outcome: str, *, in_thread: bool) -> None:
    """The next outcome waits for what `own` does with this one."""
    branches = own.group
    if in_thread:
        branches.last_given = outcome
    branches.last_served = own if in_thread else None
    branches.last_served_s = time.monotonic()
    own.served_call = own.call if in_thread else None
    own.is_overtaken = False


def collectors(branch: Branch | None) -> Iterator[Branch]:
    """`branch`, and then the threads through which its outcome may pass, in that order.

    It may itself be a task, which has lent its call to a thread of anyio's or trio's.
    """
    first = branch
    while branch is not None:
        if branch is first or activity.is_thread(branch.runner):
            yield branch
        branch = branch.parent


def holds_back(branch: Branch, since_s: float, *, for_a_timer: bool = False) -> bool:
    """Whether the next outcome or timer must still wait for `branch`."""
    branches = branch.group
    if branch.path not in branches.live:
        is_busy = activity.is_reporting_a_job(branch.runner)
    elif branch.call is not None and branch.call is branch.served_call:
        return True  # It is still on its way out of kortecx.
    else:
        is_busy = branch.is_running_own_code()
    work: Work = "none"
    if is_busy:
        is_passing_on = branch.is_ending or activity.is_collecting_jobs(branch.runner)
        work = "passing on" if is_passing_on else "its own"
    return branches.patience.holds_back(branch, since_s, work, for_a_timer=for_a_timer)


def _let_its_loop_settle(branches: Branches, outcome: str) -> None:
    scheduler, thread = branches.scheduler, branches.loop_thread
    if scheduler is None or thread is None:
        return
    settled = threading.Event()
    scheduler.from_any_thread(lambda: scheduler.once_settled(branches, settled.set))
    since_s = time.monotonic()
    while not settled.wait(_POLL_S):
        # Async code may be blocking on this very thread.
        if activity.blocked_at(thread) or not branches.patience.loop_holds_back(outcome, since_s):
            return
