"""Handing outcomes to concurrent code one at a time, in the order of the record.

Which branch wins a race, which call times out and what `as_completed` yields all follow from the
order in which the code sees outcomes. So a first execution hands them out in the order in which
they were stored, and a resume hands each out only once all that came before it in the record has
happened again: the outcomes, the calls and the timeouts.

After an edit, something in the record may never happen again. Once the code has come to rest
without it, it is passed over.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import groupby

from attrs import Factory, define

from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branches
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.settling import Settle
from kortecx.runtime._drive.signal import Signal
from kortecx.runtime._drive.stop import Latch, Unwind
from kortecx.runtime._engine.rest import POLL_S, InProgress, Lookout, patience_s
from kortecx.runtime._recorded.timeline import EARLIER_ATTEMPT, Event

_TIMER_SLACK_S = 1.0
_THREAD_POLL_S = 0.05
_BLOCKED_S = 0.2


class Stuck(Exception):
    """The code keeps moving, and does not come to what is next in the record."""

    def __init__(self, event: Event) -> None:
        self.event = event


@define(eq=False)
class _Waiter:
    call: InProgress
    awaits_cancel: bool
    """The record says that the code gave up on this call, and the code has not done so yet."""
    signal: Signal = Factory(Signal)
    released: bool = False


class Order:
    """The order of one frame. Hold `lock` while queueing a fact that takes a place in it."""

    def __init__(
        self,
        recorded: Callable[[], list[Event]],
        is_new: Callable[[str], bool],
        branches: Branches,
        lookout: Lookout,
        latch: Latch,
        outside_can_move: Callable[[float], bool] | None,
        *,
        has_every_turn: bool,
    ) -> None:
        """The record of a run that began under format 1 does not have every turn."""
        self.lock = threading.RLock()
        self.called: set[str] = set()
        self.finished: set[str] = set()
        """The calls that have returned, raised or been cancelled."""
        self._recorded = recorded
        self._is_new = is_new
        self._branches = branches
        self._lookout = lookout
        self._latch = latch
        self._outside_can_move = outside_can_move
        self._has_every_turn = has_every_turn
        self._stalled_at: Event | None = None
        self._passes: list[deque[Event]] = []
        """What is still to happen: a queue for each earlier pass, and last one for this pass."""
        self._pending: dict[str, Event] = {}
        """Of those, the outcomes and the timeouts."""
        self._passed_over: set[Event] = set()
        self._in_hand: dict[str, None] = {}
        """The steps that have been called, and whose outcome is stored and not yet seen."""
        self._waiters: dict[str, _Waiter] = {}
        self._hasteners: dict[str, Callable[[], None]] = {}
        """What fires each recorded timer that the code has set again."""
        self._watcher: _Waiter | None = None
        """The one waiter that wakes now and then, to look whether the code has come to rest."""
        self._turn: _Waiter | None = None
        self._rests = 0
        self._moved_s = 0.0
        self._loop_blocked: tuple[object, float] = (None, 0.0)

    def _load(self) -> None:
        """Sequential code never gets here, so it pays for no order."""
        if self._passes:
            return
        events = [event for event in self._recorded() if event.step not in self.finished]
        self._passes = [deque(its) for _, its in groupby(events, lambda e: e.pass_number)]
        self._passes.append(deque())
        self._pending = {event.step: event for event in events if event.kind != "call"}

    def note_call(self, step: str) -> None:
        self.called.add(step)
        if self._waiters or self._hasteners:
            with self.lock:
                self._advance()

    def expect(self, step: str, *, is_stored: bool = True) -> None:
        """The step's outcome comes after all those that are expected so far."""
        self._load()
        if step not in self._pending:
            newest = 1 << 30
            called_in = newest if self._is_new(step) else 0
            self._pending[step] = event = Event("outcome", step, 0, newest, called_in)
            self._passes[-1].append(event)
            if is_stored:
                self._in_hand[step] = None

    def has_its_place(self, step: str) -> bool:
        """Whether the record says when this very attempt gets the step's outcome."""
        self._load()
        event = self._pending.get(step)
        return event is not None and event.pass_number != EARLIER_ATTEMPT

    def expects(self, name: str) -> bool:
        """Whether the record has this outcome or timer, and it is still to come."""
        with self.lock:
            self._load()
            return name in self._pending

    def wake(self, name: str) -> None:
        """Have a waiter look at its `unless`."""
        with self.lock:
            if waiter := self._waiters.get(name):
                waiter.signal.set()

    def first_unseen(self, *, besides: str) -> str | None:
        """The earliest step whose outcome this pass has stored, and the code has not seen."""
        return next((step for step in self._in_hand if step != besides), None)

    def forget(self, step: str) -> None:
        """The outcome that the step had is no longer to come: it executes again, or is given up."""
        with self.lock:
            self._load()
            self._pending.pop(step, None)
            self._in_hand.pop(step, None)
            self.leave(step)

    def was_seen(self, step: str) -> bool:
        """Whether the record proves that the code got this step's outcome and went on."""
        with self.lock:
            self._load()
            event = self._pending.get(step)
        return event is not None and event.kind == "outcome" and event.was_seen

    def is_proven(self, event: Event) -> bool:
        """Whether the record shows that the code had this event in its turn, and went on."""
        return self._has_every_turn and event.had_its_turn

    def next_recorded(self) -> Event | None:
        """The next event, until the code has caught up with the record."""
        with self.lock:
            self._load()
            head = self._first()
        return head if head and head.seq else None

    def when_next(self, timer: str, fire: Callable[[], None]) -> None:
        """If the record has this timer, `fire` is called when its turn has come."""
        with self.lock:
            self._load()
            if timer in self._pending:
                self._hasteners[timer] = fire
                self._advance()

    def timer_fired(self, timer: str) -> bool:
        """Returns whether the record has it for this attempt."""
        with self.lock:
            self._load()
            self._hasteners.pop(timer, None)
            was_recorded = self.has_its_place(timer)
            self._pending.pop(timer, None)
            self._advance()
        return was_recorded

    def finish(self, step: str) -> None:
        """The call is over, one way or another. The next outcome may be handed out."""
        self.finished.add(step)
        if self._passes:
            self.forget(step)

    def leave(self, step: str) -> None:
        """Stop waiting for a turn, or give up the turn."""
        with self.lock:
            waiter = self._waiters.pop(step, None)
            if waiter and waiter is self._turn:
                self._turn = None
                self._branches.stirs += 1
            if waiter is self._watcher:
                self._watcher = next(reversed(self._waiters.values()), None)
            self._advance()
            if self._watcher and not self._turn:
                self._watcher.signal.set()

    def can_move(self) -> bool:
        """Whether a waiting call will be let go without anything else happening."""
        with self.lock:
            if self._turn or not self._waiters:
                return False
            head = self._first()
            return head is None or head.kind != "outcome" or head.step not in self.called

    def waits_for_outside(self, head: Event) -> bool:
        """The code is at rest short of `head`. Whether the code around may yet cancel it."""
        self._stalled_at = head
        if self._outside_can_move and self._outside_can_move(head.elapsed_s + _TIMER_SLACK_S):
            return True
        self._stalled_at = None
        return False

    @property
    def is_stalled(self) -> bool:
        """It waits for the code around it, which must therefore not wait for it."""
        with self.lock:
            return self._stalled_at is not None and self._stalled_at is self._first()

    def wait_for_turn(
        self,
        step: str,
        call: InProgress,
        *,
        in_thread: bool,
        awaits_cancel: bool = False,
        unless: Callable[[], bool] = lambda: False,
    ) -> Script[bool]:
        """The turn lasts until `finish` or `leave`. Returns whether it had to jump the queue.

        With `awaits_cancel` this is expected to be cancelled. It returns if that will never be.
        It also returns, without the turn, once `unless()` is true.
        """
        waiter = _Waiter(call, awaits_cancel)
        with self.lock:
            self._load()
            event = self._pending.get(step)
            if event is None:
                return False
            if not self._waiters:
                self._moved()
            call.waiting = True
            self._waiters[step] = waiter
            self._watcher = self._watcher or waiter
            self._advance()
        try:
            while not (waiter.released or unless()):
                if self._latch.stop:
                    raise Unwind
                if in_thread and self._holds_up_its_loop(event):
                    return True
                if waiter is self._watcher and self.can_move():
                    yield Settle(self._branches)
                    self._look()
                timeout_s = POLL_S if waiter is self._watcher else None
                yield waiter.signal.wait(timeout_s or (_THREAD_POLL_S if in_thread else None))
        except BaseException:
            self.leave(step)
            raise
        finally:
            call.waiting = False
        return False

    def _holds_up_its_loop(self, event: Event) -> bool:
        """Async code that blocks on this thread keeps the tasks ahead from taking their turn."""
        thread = self._branches.loop_thread
        frame = activity.blocked_at(thread) if thread else None
        was_at, since_s = self._loop_blocked
        if frame is not was_at:
            self._loop_blocked = (frame, time.monotonic())
        blocked_s = time.monotonic() - since_s if frame and frame is was_at else 0
        if not self.is_proven(event):
            return blocked_s > _BLOCKED_S
        if blocked_s > patience_s(event.elapsed_s):
            raise Stuck(event)
        return False

    def _head(self, events: deque[Event]) -> Event | None:
        while events:
            event = events[0]
            if event.kind == "call":
                is_done = event.step in self.called or event in self._passed_over
            else:
                is_done = self._pending.get(event.step) is not event
            if not is_done:
                return event
            events.popleft()
            if event.seq:
                self._moved()
        return None

    def _first(self) -> Event | None:
        while (head := self._head(self._passes[0])) is None and len(self._passes) > 1:
            del self._passes[0]
        return head

    def _moved(self) -> None:
        self._rests = 0
        self._moved_s = time.monotonic()

    def _waiter_for(self, event: Event | None) -> _Waiter | None:
        return self._waiters.get(event.step) if event and event.kind != "call" else None

    def _advance(self) -> None:
        head = self._first()
        if head is None or self._turn:
            return
        if head.kind in ("timer", "cancel") and (fire := self._hasteners.pop(head.step, None)):
            fire()
        elif (waiter := self._waiter_for(head)) and not waiter.awaits_cancel:
            self._release(waiter)

    def _release(self, waiter: _Waiter) -> None:
        self._turn = waiter
        self._moved_s = time.monotonic()
        waiter.released = True
        waiter.call.waiting = False
        waiter.signal.set()

    def _look(self) -> None:
        """If the code has come to rest short of the next event, let it go on without."""
        with self.lock:
            head = self._first()
            if head is None or not self.can_move():
                return
            newer = self._newer_waiter(head)
            passed_over = [] if newer else self._up_to_first_waiter()
        # No timeout that is longer than the first execution took can have led to the event.
        within_s = max((event.elapsed_s for event in passed_over), default=head.elapsed_s)
        if newer:
            moving = self._lookout.can_move("none", 0)
        else:
            moving = self._lookout.can_move("new", within_s + _TIMER_SLACK_S)
        if not (moving or newer) and head.needs_a_cancellation:
            moving = self.waits_for_outside(head)
        looks_needed = self._lookout.looks_needed()
        with self.lock:
            if self._turn or self._first() is not head:
                return
            self._rests = 0 if moving else self._rests + 1
            if self._rests >= looks_needed:
                self._go_on(head, newer, passed_over)
            elif self._latch.busy:
                self._moved_s = time.monotonic()
            elif time.monotonic() - self._moved_s > patience_s(within_s):
                raise Stuck(head)

    def _newer_waiter(self, head: Event) -> _Waiter | None:
        """A step that an edit has put in since `head` was recorded. It may lead up to `head`."""
        for events in self._passes[1:]:
            event = self._head(events)
            waiter = self._waiter_for(event)
            is_newer = event is not None and event.called_in_pass > head.pass_number
            if waiter and is_newer and not waiter.awaits_cancel:
                return waiter
        return None

    def _up_to_first_waiter(self) -> list[Event]:
        found: list[Event] = []
        for events in self._passes:
            for event in events:
                is_awaited = event.step in self.called or event.step in self._waiters
                if self._pending.get(event.step) is event and is_awaited:
                    return found
                found.append(event)
        return found

    def _go_on(self, head: Event, newer: _Waiter | None, passed_over: list[Event]) -> None:
        if waiter := newer or self._waiter_for(head):
            self._release(waiter)
            return
        for event in passed_over:
            self._passed_over.add(event)
            if self._pending.get(event.step) is event:
                del self._pending[event.step]
        self._advance()
