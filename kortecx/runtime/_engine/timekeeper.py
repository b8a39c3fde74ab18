"""Giving the sleeps and timeouts of concurrent asyncio code their place in the order.

On a resume steps take no time, so by the clock a timeout could come before a result that had
beaten it, or after one that it had beaten. So each timer that fires is recorded. A resume fires
those in their turn, without waiting for them again, and holds any other until it has caught up.
"""

import contextlib
from collections.abc import Sequence

from kortecx import facts
from kortecx.runtime._drive.branches import Branches
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._drive.timers import Timer
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.order import Order
from kortecx.runtime._engine.rest import Lookout, mark
from kortecx.runtime._recorded.timeline import cancel_mark
from kortecx.runtime._write.writer import Batch

_QUEUED_MAX = 500
"""A branch may poll for hours beside one long step."""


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
        self.is_holding = False
        self._execution = execution
        self._parent = parent
        self._branches = branches
        self._order = order
        self._lookout = lookout
        self._has_record = has_record
        self._rests = 0
        self._recorded = 0

    def timer_set(self, timer: Timer) -> None:
        if self._has_record:
            self._order.when_next(_mark_of(timer), lambda: timer.give_turn(timer))

    def choose(self, due: Sequence[Timer]) -> Timer | None:
        """Timers wait while the code is on its way through the record by other means."""
        head = self._order.next_recorded() if self._has_record else None
        self.is_holding = head is not None and not self._execution.latch.stop
        if head is None or not self.is_holding or due[0].has_its_turn:
            self._rests = 0
            return due[0]
        is_moving = self._lookout.can_move("none", head.elapsed_s + 1, held_too=False)
        if not is_moving and (due[0].kind == "unshield" or head.needs_a_cancellation):
            is_moving = self._order.waits_for_outside(head)
        self._rests = 0 if is_moving else self._rests + 1
        return due[0] if self._rests >= 2 * self._lookout.looks_needed() else None

    def timer_fires(self, timer: Timer) -> None:
        self._branches.stirs += 1
        matters = self._branches.timers.is_raced()
        if timer.kind != "unshield" and (self._has_record or matters):
            self._note(_mark_of(timer), timer, may_record=matters)

    def timer_had_fired(self, timer: Timer) -> None:
        self._note(_mark_of(timer), timer, may_record=True)

    def note(self, name: str) -> None:
        """What has this mark has happened in a thread, and takes its place as a timer does."""
        self._note(name, None, may_record=True)

    def _note(self, name: str, timer: Timer | None, *, may_record: bool) -> None:
        with self._order.lock:
            if not self._order.timer_fired(name) and may_record:
                self.record(name, timer)

    def record(self, name: str, timer: Timer | None = None) -> None:
        """It can go to the store with the next write, before which nothing can rest on it."""
        log = self._execution.log
        with self._order.lock:
            if self._execution.stopping.has_reached_the_code:
                return
            before = self._order.first_unseen(besides=name)
            fact: facts.Fact
            if timer and timer.kind == "cancel" and self._parent:
                fact = facts.CancelReceived(self._parent, timer.nth, before, at_ms=log.now_ms())
            else:
                fact = facts.TimerFired(self._parent, name, before, at_ms=log.now_ms())
            with contextlib.suppress(Unwind):
                log.queue(Batch(fact))
            self._recorded += 1
            if self._recorded % _QUEUED_MAX == 0:
                log.writer.kick()


def _mark_of(timer: Timer) -> str:
    return cancel_mark(timer.nth) if timer.kind == "cancel" else mark(timer.name)
