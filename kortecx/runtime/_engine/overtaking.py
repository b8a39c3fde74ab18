"""Whether the next outcome waits for a thread that is still at work on the one before.

It waits a moment, since that thread is usually just passing its outcome on. It cannot wait for
good: the thread may be doing long work of its own, or polling for this very outcome. So it goes
ahead, and that is recorded. A resume waits wherever the record does not say so, however long the
thread now takes.

An overtaken thread has lost its place in the order. It takes a new one when it next looks at a
pool's jobs, or when its own job ends.
"""

import contextlib
import threading
import time
from collections.abc import Callable

from attrs import define

from kortecx import facts
from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branch, Work
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._engine import divergence
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.order import Order
from kortecx.runtime._engine.rest import mark, patience_s
from kortecx.runtime._write.writer import Batch

# These decide only where a first execution goes ahead, which is then in the record.
_PATIENCE_S = 0.5
"""For a thread that is running Python. Others could hardly run beside it anyway."""
_PARKED_S = 0.01
"""For one that sleeps or waits for I/O, and for any if a timer is next."""
_HEAD_START_S = 0.005
"""For one that is known to take long. What it does first still comes first."""
_PASSING_ON_S = 0.5
"""For a library that is handing a result on. Only a callback of the code's makes that long."""
_LOCKED_OUT_S = 0.1
_PARKED_LOOKS = 10
"""A thread that only waits for the interpreter gets it between so many looks of another."""
_HEAD_START_LOOKS = 3


@define
class _Sighting:
    """Where a thread has been at each look, from some moment on."""

    position: object
    since_s: float
    looks: int = 0

    def has_lasted(self, seconds: float, looks: int = _PARKED_LOOKS) -> bool:
        return self.looks >= looks and time.monotonic() - self.since_s >= seconds


class Overtakings:
    """Those among the threads of one frame."""

    def __init__(
        self,
        execution: Execution,
        parent: str | None,
        order: Order,
        recorded: Callable[[], frozenset[str]],
    ) -> None:
        self.lock = threading.RLock()
        """While a thread holds it, that thread is not overtaken."""
        self._execution = execution
        self._parent = parent
        self._order = order
        self._recorded = recorded
        self._added: set[str] = set()
        self._sighting: _Sighting | None = None
        self._slow_code: set[str] = set()
        """The functions whose threads have been overtaken."""

    def is_overtaken(self, branch: Branch) -> bool:
        """On a resume it may get ahead of the outcome that is to overtake it."""
        return branch.is_overtaken or self._is_known(branch)

    def holds_back(self, branch: Branch, since_s: float, work: Work, *, for_a_timer: bool) -> bool:
        """Whether what is next must still wait for `branch`, as it has from `since_s`."""
        is_known = self._is_known(branch)
        if is_known:
            branch.is_overtaken = True
        if work == "none":
            return False
        waited_s = time.monotonic() - since_s
        sighting = self._sight(branch, since_s, anywhere=for_a_timer)
        if work == "passing on":
            has_had_its_time = waited_s >= _PASSING_ON_S
        elif is_known or branch.code in self._slow_code:
            is_parked = sighting.has_lasted(0, _HEAD_START_LOOKS)
            has_had_its_time = waited_s >= _HEAD_START_S or is_parked
        else:
            has_had_its_time = waited_s >= _PATIENCE_S or sighting.has_lasted(_PARKED_S)
        if is_known or not has_had_its_time:
            return not has_had_its_time
        # Locks are in no record, and whoever has this one may be waiting for what is next.
        is_locked_out = sighting.has_lasted(_LOCKED_OUT_S) and activity.waits_for_a_lock(
            branch.runner
        )
        if not is_locked_out and self._record_insists(waited_s):
            return True
        with self.lock:
            branch.is_overtaken = True
            self._slow_code.add(branch.code)
            self._note(_mark_of(branch))
        return False

    def _sight(self, branch: Branch, since_s: float, *, anywhere: bool) -> _Sighting:
        """A task's thread cannot be seen, and its end has no place in the order to wait for."""
        position = activity.position_of(branch.runner)
        if position and anywhere:
            position = True
        last = self._sighting
        if not (position and last and last.position == (branch, since_s, position)):
            last = self._sighting = _Sighting((branch, since_s, position), time.monotonic())
        last.looks += 1
        return last

    def loop_holds_back(self, outcome: str, since_s: float) -> bool:
        """The same for the code's event loop, which has not yet settled ahead of `outcome`."""
        waited_s = time.monotonic() - since_s
        if waited_s < _PASSING_ON_S:
            return True
        name = mark(outcome, "loop")
        if name in self._recorded():
            return False
        if self._record_insists(waited_s):
            return True
        self._note(name)
        return False

    def _is_known(self, branch: Branch) -> bool:
        recorded = self._recorded()
        if not (recorded or self._added):
            return False
        name = _mark_of(branch)
        return name in recorded or name in self._added

    def _record_insists(self, waited_s: float) -> bool:
        """The code once went on from what is next, and nothing was overtaken for it then."""
        head = self._order.next_recorded()
        if head is None or not self._order.is_proven(head) or self._execution.latch.stop:
            return False
        if waited_s > patience_s(head.elapsed_s):
            divergence.stop_out_of_order(self._execution, head)
        return True

    def _note(self, name: str) -> None:
        """It can go to the store with the next write, before which nothing can rest on it."""
        self._added.add(name)
        execution = self._execution
        if execution.latch.stop is None:
            fact = facts.Overtaken(self._parent, name, at_ms=execution.log.now_ms())
            with contextlib.suppress(Unwind):
                execution.log.queue(Batch(fact))


def _mark_of(branch: Branch) -> str:
    """For the stretch of its own work that `branch` is in."""
    return mark(branch.group.last_given, branch.path, branch.looks)
