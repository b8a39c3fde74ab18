"""Giving the sleeps and timeouts of concurrent asyncio code their place in the order.

On a resume steps take no time, so by the clock a timeout could come before a result that had
beaten it, or after one that it had beaten. So each timer that fires is recorded. A resume fires
those in their turn, without waiting for them again, and holds any other until it has caught up.
"""

from collections import deque

from kortecx import facts
from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branches
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._drive.timers import Timer
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.order import Order
from kortecx.runtime._engine.rest import POLL_S, Lookout, mark
from kortecx.runtime._write.writer import Batch

_RECORDED_PER_BRANCH_MAX = 100
"""A branch that polls would otherwise fill the record. Its later timers go by the clock."""


class Timekeeper:
    """The keeper of one frame's timers."""

    def __init__(
        self,
        execution: Execution,
        parent: str | None,
        branches: Branches,
        order: Order,
        lookout: Lookout,
        has_record: bool,
    ) -> None:
        self._execution = execution
        self._parent = parent
        self._branches = branches
        self._order = order
        self._lookout = lookout
        self._has_record = has_record
        self._due: deque[Timer] = deque()
        self._rests: dict[Timer, int] = {}

    def timer_set(self, timer: Timer) -> None:
        if self._has_record and timer.may_hasten:
            self._order.when_next(mark(timer.name), lambda: self._fire_once_settled(timer))

    def timer_had_fired(self, name: str) -> None:
        name = mark(name)
        with self._order.lock:
            if not self._order.timer_fired(name):
                self._record(name)

    def timer_due(self, timer: Timer) -> None:
        if timer.is_pending and self._has_record and self._is_raced() and self._is_early(timer):
            timer.later(POLL_S, self.timer_due)
            return
        self._rests.pop(timer, None)
        timer.is_held = False
        if self._branches.has_forked:
            self._fire_once_settled(timer)
        else:
            self._fire(timer)

    def _fire_once_settled(self, timer: Timer) -> None:
        """Timers that are due together take turns, each after all that the last one set off."""
        self._due.append(timer)
        if len(self._due) == 1:
            self._settle()

    def _settle(self) -> None:
        stirs = self._order.stirs

        def settled() -> None:
            if stirs == self._order.stirs:
                self._fire(self._due[0])
                self._due.popleft()
            if self._due:
                self._settle()

        activity.once_settled(self._due[0].loop, settled)

    def _is_early(self, timer: Timer) -> bool:
        """It waits while the code is on its way through the record by other means."""
        head = self._order.next_seen()
        if head is None or head.step == mark(timer.name) or self._execution.latch.stop:
            return False
        timer.is_held = True
        is_moving = self._lookout.can_move("none", head.elapsed_s + 1, held_too=False)
        self._rests[timer] = 0 if is_moving else self._rests.get(timer, 0) + 1
        # A sleep that was left out of the record goes first: the rest may be waiting for it.
        patience = 1 if timer.nth > _RECORDED_PER_BRANCH_MAX else 2
        return self._rests[timer] < patience * self._lookout.looks_needed()

    def _fire(self, timer: Timer) -> None:
        if not timer.is_pending:
            return
        order = self._order
        name = mark(timer.name)
        with order.lock:
            order.stirs += 1
            order.has_fired_timers = True
            was_recorded = self._has_record and order.timer_fired(name)
            if not was_recorded and self._matters(timer):
                self._record(name)
        timer.fire()

    def _is_raced(self) -> bool:
        """A sleep between the steps of sequential code can come in no other order."""
        return self._branches.has_forked or self._branches.timers.has_timeout()

    def _matters(self, timer: Timer) -> bool:
        is_live = not self._execution.stopping.is_under_way
        return self._is_raced() and is_live and timer.nth <= _RECORDED_PER_BRANCH_MAX

    def _record(self, name: str) -> None:
        """It goes to the store with the next write, before which nothing can rest on it."""
        log = self._execution.log
        fired = facts.TimerFired(
            step=self._parent,
            timer=name,
            before=self._order.first_unseen(besides=name),
            at_ms=log.now_ms(),
        )
        try:
            log.queue(Batch(fired))
        except Unwind:
            return
