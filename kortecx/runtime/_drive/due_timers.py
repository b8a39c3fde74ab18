"""Firing the timers of some code one at a time, each once the code has settled."""

import inspect
import time
from collections import deque
from collections.abc import Callable
from types import CodeType

from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._drive.schedulers import Scheduler
from kortecx.runtime._drive.thread_settling import collectors, holds_back
from kortecx.runtime._drive.timers import Timer

_POLL_S = 0.005
_THREAD_POLL_S = 0.001
_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOT_THE_CODES = ("asyncio", "anyio", "trio", "contextlib", "kortecx")


class DueTimers:
    """Those of one frame on one event loop whose time has come, in the order in which it came."""

    def __init__(self, scheduler: Scheduler, branches: Branches) -> None:
        self._scheduler = scheduler
        self._branches = branches
        self._timers = branches.timers
        self._due: deque[Timer] = deque()
        self._is_settling = False
        self._is_polling = False

    def timer_for(
        self,
        branch: Branch,
        in_s: float,
        callback: Callable[[], object],
        *,
        is_sleep: bool,
        may_hasten: bool = True,
    ) -> Timer:
        """A timer that the running code is setting. Have the loop `add` it when it is due."""
        branch.timers_set += 1
        timer = Timer(
            callback=callback,
            due_s=time.monotonic() + in_s,
            path=branch.path,
            nth=branch.timers_set,
            line=_awaiting_line(),
            kind="sleep" if is_sleep else "timeout",
            may_hasten=may_hasten,
            give_turn=self._give_turn,
        )
        if is_sleep:
            branch.sleeps_on = timer
        self._timers.add(timer)
        return timer

    def add(self, timer: Timer) -> None:
        timer.is_due = True
        self._due.append(timer)
        if timer.has_its_turn:
            self._due.rotate()
        if self._timers.is_raced() and self._timers.can_record():
            self._fire_once_settled()
            return
        while self._due:
            self._timers.fire(self._due.popleft())

    def expect(self, timer: Timer) -> None:
        """For one that the code has not set itself."""
        timer.give_turn = self._give_turn
        self._timers.add(timer)

    def add_at_once(self, timer: Timer) -> None:
        self.expect(timer)
        self.add(timer)

    def _give_turn(self, timer: Timer) -> None:
        """From any thread: the record says that this timer is next."""
        timer.has_its_turn = True
        if timer.may_hasten or timer.is_due:
            self._scheduler.from_any_thread(lambda: self._put_first(timer))

    def _put_first(self, timer: Timer) -> None:
        self._due.appendleft(timer)
        self._fire_once_settled()

    def _fire_once_settled(self) -> None:
        if not self._is_settling:
            self._is_settling = True
            self._scheduler.once_settled(self._branches, self._fire_next)

    def _fire_next(self) -> None:
        self._is_settling = False
        while self._due and not self._due[0].is_pending:
            self._due.popleft()
        if not self._due:
            return
        keeper = self._timers.keeper
        if self._waits_for_a_thread():
            self._look_again(_THREAD_POLL_S)
        elif timer := keeper.choose(self._due) if keeper else self._due[0]:
            self._timers.fire(timer)
            self._fire_once_settled()
        else:
            self._look_again(_POLL_S)

    def _waits_for_a_thread(self) -> bool:
        """Once more after it has settled, because what it has set off must settle as well."""
        branches = self._branches
        last = branches.last_served
        since_s = branches.last_served_s
        if not any(holds_back(each, since_s, for_a_timer=True) for each in collectors(last)):
            branches.last_served = None
        return last is not None

    def _look_again(self, in_s: float) -> None:
        if not self._is_polling:
            self._is_polling = True
            self._scheduler.later(in_s, self._poll)

    def _poll(self) -> None:
        self._is_polling = False
        self._fire_once_settled()


def due_timers(scheduler: Scheduler, branches: Branches) -> DueTimers:
    found: DueTimers | None = branches.timers.due_on.get(scheduler)
    if found is None:
        found = branches.timers.due_on[scheduler] = DueTimers(scheduler, branches)
    return found


def _awaiting_line() -> tuple[CodeType, int] | None:
    """In the innermost coroutine of the code's own. Whatever runs the loop is no coroutine."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_flags & _IS_ASYNC:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package not in _NOT_THE_CODES:
                return frame.f_code, frame.f_lineno
        frame = frame.f_back
    return None
