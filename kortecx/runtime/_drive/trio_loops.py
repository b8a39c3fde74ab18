"""Hearing of the tasks and deadlines that workflow code makes on a trio loop."""

import functools
import inspect
import math
import threading
from collections.abc import Callable
from typing import Any

from kortecx.runtime._drive.branches import fork_for, running
from kortecx.runtime._drive.due_timers import due_timers
from kortecx.runtime._drive.schedulers import current_scheduler
from kortecx.runtime._drive.timers import Timer, expire

_this_thread = threading.local()


def watch(trio: Any) -> None:
    """Watch the loop that is running, unless that is done already."""
    if _is_watched():
        return
    _this_thread.is_watched = True
    trio.lowlevel.add_instrument(_Tasks())
    runner = trio._core._run.GLOBAL_RUN_CONTEXT.runner
    runner.deadlines = _Deadlines(runner.deadlines, runner.clock.current_time)
    _keep_order(trio)


def _is_watched() -> bool:
    return getattr(_this_thread, "is_watched", False)


def _keep_order(trio: Any) -> None:
    """trio tosses a coin to run its ready tasks forwards or backwards, so a resume could not know
    which branch got a semaphore first. On a loop that runs a workflow it always says forwards."""
    coin = getattr(trio._core._run, "_r", None)
    if coin is not None and "random" not in vars(coin):
        toss, shuffle = coin.random, coin.shuffle  # It shuffles once hypothesis is loaded.
        coin.random = lambda: 0.0 if _is_watched() else toss()
        coin.shuffle = lambda tasks: tasks.reverse() if _is_watched() else shuffle(tasks)


class _Tasks:
    """A trio instrument."""

    def task_spawned(self, task: Any) -> None:
        if parent := task.context.get(running):
            child = fork_for(parent, task.coro)
            child.runner = task
            task.context.run(running.set, child)

    def task_exited(self, task: Any) -> None:
        branch = task.context.get(running)
        if branch and branch.runner is task and branch.path:
            branch.end()

    def after_run(self) -> None:
        _this_thread.is_watched = False


class _Deadlines:
    """Stands in for the loop's heap of cancel scopes, on which every sleep and timeout rests."""

    def __init__(self, heap: Any, now: Callable[[], float]) -> None:
        self._heap = heap
        self._now = now
        self._alarms: dict[object, _Alarm] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._heap, name)

    def add(self, deadline: float, scope: Any) -> None:
        branch = running.get()
        if branch is None:
            self._heap.add(deadline, scope)
            return
        due = due_timers(current_scheduler(), branch.group)
        fire = functools.partial(expire, scope, self._now)
        timer = due.timer_for(branch, deadline - self._now(), fire, is_sleep=_is_in_a_sleep())
        timer.handle = self._alarms[scope] = _Alarm(self._heap, deadline, timer, due.add)

    def remove(self, deadline: float, scope: Any) -> None:
        if alarm := self._alarms.pop(scope, None):
            alarm.withdraw()
        else:
            self._heap.remove(deadline, scope)


class _Alarm:
    """Takes a scope's place on the heap, where it has the names that trio looks for."""

    def __init__(
        self, heap: Any, deadline: float, timer: Timer, ring: Callable[[Timer], None]
    ) -> None:
        self._registered_deadline = deadline
        self._heap = heap
        self._timer = timer
        self._ring = ring
        self._is_withdrawn = False
        heap.add(deadline, self)

    def _cancel(self, _reason: object) -> None:
        self._leave_the_heap()
        self._ring(self._timer)

    def withdraw(self) -> None:
        self._is_withdrawn = True
        self._leave_the_heap()

    def cancelled(self) -> bool:
        return self._is_withdrawn

    def _leave_the_heap(self) -> None:
        if self._registered_deadline != math.inf:
            self._heap.remove(self._registered_deadline, self)
            self._registered_deadline = math.inf


def _is_in_a_sleep() -> bool:
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_flags & inspect.CO_COROUTINE:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "sleep_until"
