"""The waits that a pass is in, from which its pause says what would let it go on."""

import math
import threading
import time
from collections.abc import Callable
from typing import Literal

from attrs import Factory, define

from kortecx import facts
from kortecx.fold import ANY_ARRIVAL, UNDER_WAY, wait_mark
from kortecx.runtime._define.spans import in_words
from kortecx.runtime._drive.line import Line
from kortecx.runtime._drive.signal import Signal
from kortecx.runtime._drive.stop import Stop, pause
from kortecx.runtime._engine.decisions import Decisions
from kortecx.runtime._recorded.mailbox import Mailbox
from kortecx.runtime._recorded.record import RunRecord

_LOOK_S = 0.05
_MARKS_MAX = 200
_HOLD_SLACK_S = 1.0


@define(eq=False, kw_only=True)
class OpenWait:
    """One call that cannot go on yet."""

    kind: facts.WaitKind | Literal["approval", "throttle"]
    step: str
    subject: str | None = None
    """The topic, the child's id or the throttle's name."""
    until_ms: int | None = None
    """From when it is worth going on with the run, even if nothing has arrived."""
    in_place: bool = False
    """It waits for steps that are executing now, so it is never a reason to pause."""
    in_hand: bool = False
    """It has no deadline, but is likely to end soon."""
    ready_ms: Callable[[int], int | None] = lambda now_ms: None
    """Given the time, says when the wait became ready to end, if it has."""
    signal: Signal | None = None
    """Wakes its call."""
    began_s: float = Factory(time.monotonic)


class OpenWaits:
    """A wait that the run's stopping unwinds stays listed, so that the pause can mention it."""

    def __init__(self, record: RunRecord, hold_s: float) -> None:
        self.line = Line(_LOOK_S)
        """Of the waits that take turns to look at the clock and the mailbox."""
        self.now_ms = 0
        """The time at the last look. The mailbox has all that was sent before it."""
        self.next: OpenWait | None = None
        """The one wait that may end now."""
        self.looks_at_rest = 0
        self.is_for_a_worker = False
        self.has_more_to_do = False
        """The pause leaves something undone that waits for nothing."""
        self.decisions = Decisions(record)
        self.first_ended_ms = math.inf
        """When the first wait or answer that this pass has ended had become ready."""
        self._record = record
        self._hold_s = hold_s
        self._lock = threading.RLock()
        self._open: dict[str, OpenWait] = {}
        self._mailbox: Mailbox | None = None
        self._not_begun: set[str] | None = None

    @property
    def mailbox(self) -> Mailbox:
        with self._lock:
            if self._mailbox is None:
                self._mailbox = Mailbox(self._record.entries)
            return self._mailbox

    @property
    def recorded_and_not_begun(self) -> set[str]:
        """The steps that were waiting when the last pass ended, and are not yet in this one."""
        with self._lock:
            if self._not_begun is None:
                steps = self._record.state.steps.values()
                waiting = (s for s in steps if s.state == "waiting" and (s.wait or s.decision))
                self._not_begun = {step.id for step in waiting if not step.abandoned_seq}
            return self._not_begun

    def add(self, wait: OpenWait) -> None:
        with self._lock:
            self._open[wait.step] = wait
            self.recorded_and_not_begun.discard(wait.step)

    def remove(self, step: str) -> None:
        with self._lock:
            if self._open.pop(step, None) is self.next and self.next is not None:
                self.next = None
                self.choose_next(self.now_ms)

    def listed(self) -> list[OpenWait]:
        with self._lock:
            return list(self._open.values())

    def first_of(self, kind: str) -> OpenWait | None:
        with self._lock:
            return next((wait for wait in self._open.values() if wait.kind == kind), None)

    def note_held_back(self) -> None:
        """A step was not started, because the run is pausing for another branch.

        If a wait had led to it, as with a reminder about an approval, it must not be put off until
        that other branch goes on.
        """
        steps = self._record.state.steps.values()
        self.has_more_to_do |= self._mailbox is not None or any(step.wait for step in steps)

    def put_back_message(self, step: str) -> None:
        """The step's caller has given up on it."""
        if self._mailbox is not None:
            self._mailbox.put_back(step)

    def choose_next(self, now_ms: int) -> None:
        """Of the waits that are ready by now, the one that was so first ends first."""
        with self._lock:
            self.now_ms = max(self.now_ms, now_ms)
            if self.next is None and (ready := self._ready()):
                first = min(ready, key=lambda wait: wait.ready_ms(self.now_ms) or 0)
                ready_ms = first.ready_ms(self.now_ms) or 0
                if self.decisions.hold_back(ready_ms):
                    return
                self.next = first
                self.first_ended_ms = min(self.first_ended_ms, ready_ms)
                if first.signal:
                    first.signal.set()

    def has_one_ready_before(self, at_ms: int) -> bool:
        times = (wait.ready_ms(at_ms) for wait in self.listed())
        return any(ready_ms is not None and ready_ms < at_ms for ready_ms in times)

    def end_decision(self, step: str) -> None:
        """The call that was decided holds nothing back any longer, if it did."""
        if decided := self.decisions.remove(step):
            if not decided.is_a_step:
                self.first_ended_ms = min(self.first_ended_ms, decided.at_ms)
            self.choose_next(self.now_ms)

    def _ready(self) -> list[OpenWait]:
        return [wait for wait in self.listed() if wait.ready_ms(self.now_ms) is not None]

    def is_short(self, wait: OpenWait, now_ms: int) -> bool:
        """Whether it is sat out in the process. A clock that stands still makes none endless."""
        if wait.in_place:
            return True
        held_s = time.monotonic() - wait.began_s
        if wait.in_hand:
            return held_s < self._hold_s
        if wait.until_ms is None or wait.kind in ("approval", "child"):
            return False
        is_near = wait.until_ms - now_ms <= self._hold_s * 1000
        return is_near and held_s <= self._hold_s + _HOLD_SLACK_S

    def wake_ms(self) -> int | None:
        """When the first of them runs out. It is 0 if the run could go on at once."""
        waits = self.listed()
        if self.has_more_to_do or self._ready() or any(wait.in_place for wait in waits):
            return 0
        return _first_deadline_ms(waits)

    def seconds_to_next_deadline(self) -> float:
        deadline_ms = _first_deadline_ms(self.listed())
        return math.inf if deadline_ms is None else (deadline_ms - self.now_ms) / 1000

    def arrivals_seen(self) -> int:
        return 0 if self._mailbox is None else self._mailbox.arrivals

    def marks(self) -> tuple[str, ...]:
        """For `RunPaused.awaits`."""
        marks = {
            wait_mark(wait.kind, wait.subject or "")
            for wait in self.listed()
            if wait.kind == "message" or wait.kind == "child"
        }
        return (ANY_ARRIVAL,) if len(marks) > _MARKS_MAX else tuple(sorted(marks))

    def as_pause(self) -> Stop:
        """It is named after a wait whose work is under way, if there is one."""
        waits = [wait for wait in self.listed() if wait.kind != "approval"]
        named = min(waits, key=lambda wait: wait.kind not in UNDER_WAY)
        others = f", and for {len(waits) - 1} more" if len(waits) > 1 else ""
        return pause(named.kind, named.step, f"It {_in_words(named)}{others}.")


def _in_words(wait: OpenWait) -> str:
    until = "" if wait.until_ms is None else f" until {in_words(wait.until_ms)}"
    match wait.kind:
        case "message":
            return f"waits{until} for a message on {wait.subject}"
        case "child":
            return f"waits for run {(wait.subject or '')[:8]}, which a worker executes"
        case "throttle":
            return f"waits{until} for the throttle {wait.subject}"
    return f"sleeps{until}"


def _first_deadline_ms(waits: list[OpenWait]) -> int | None:
    return min((wait.until_ms for wait in waits if wait.until_ms is not None), default=None)
