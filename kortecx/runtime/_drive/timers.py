"""The timers that workflow code sets on an event loop, as `sleep` and every timeout do."""

import linecache
import math
import time
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Literal, Protocol

from attrs import define

_PRUNE_AT_MIN = 64
_UNKEPT_MAX = 64
"""A step that has fired this many before it calls another is taken to be busy with its own work."""


@define(eq=False)
class Timer:
    """Stands between the loop and a timer's callback, so that it can fire in its turn.

    A cancellation from the code around is one too, which is due at once.
    """

    callback: Callable[[], object]
    due_s: float
    path: str
    """Of the branch that set it."""
    nth: int
    """Among the timers of its branch, from 1."""
    line: tuple[CodeType, int] | None
    """Where the code set it."""
    kind: Literal["sleep", "timeout", "cancel", "unshield"]
    may_hasten: bool
    """Its callback does not look at the clock, and so can be run early."""
    give_turn: Callable[["Timer"], None] = lambda _: None
    """Fires it before any other, and at once if it may be hastened."""
    handle: Any = None
    is_due: bool = False
    has_its_turn: bool = False
    has_fired: bool = False

    @classmethod
    def for_cancel(cls, nth: int, callback: Callable[[], object]) -> "Timer":
        return cls(callback, time.monotonic(), "", nth, None, "cancel", may_hasten=False)

    @classmethod
    def for_timeout_s(cls, callback: Callable[[], object]) -> "Timer":
        """A step's own. Nothing waits for it to be due: a run may pause, and it starts afresh."""
        return cls(callback, math.inf, "", 0, None, "timeout", may_hasten=True)

    @classmethod
    def for_unshield(cls, callback: Callable[[], object]) -> "Timer":
        """It is in no record, so it fires once the code has caught up with its own."""
        return cls(callback, time.monotonic(), "", 0, None, "unshield", may_hasten=False)

    @property
    def is_sleep(self) -> bool:
        return self.kind == "sleep"

    @property
    def name(self) -> str:
        """The same in every process, as a branch's path is.

        Its length is no part of it, since that may be random or worked out from the clock. The text
        of its line is, or a timeout that a deploy puts in would be fired in place of another.
        """
        code, number = self.line or (None, 0)
        text = linecache.getline(code.co_filename, number).strip() if code else ""
        return f"{self.path} {self.nth} {self.kind} {text}"

    @property
    def is_pending(self) -> bool:
        return not (self.has_fired or (self.handle and self.handle.cancelled()))


def expire(scope: Any, now: Callable[[], float]) -> None:
    """Have the deadline of an anyio or trio cancel scope pass, whatever the clock says."""
    scope.cancel("deadline exceeded")
    scope.deadline = min(scope.deadline, now())  # `fail_after` looks at it.


class Keeper(Protocol):
    """Decides when the timers of some code fire, and records that."""

    is_holding: bool
    """The timers that are due wait for the code to catch up with its record."""

    def timer_set(self, timer: Timer) -> None: ...

    def choose(self, due: Sequence[Timer]) -> Timer | None:
        """The one to fire now, if any. The code has settled."""

    def timer_fires(self, timer: Timer) -> None: ...

    def timer_had_fired(self, timer: Timer) -> None:
        """It did so before there was a keeper."""


class Timers:
    """Those of one workflow, or of one attempt at a step."""

    __slots__ = ("_all", "_prune_at", "_unkept", "due_on", "has_branches", "keeper", "outer")

    def __init__(self, outer: "Timers | None") -> None:
        self.outer = outer
        """Those of the code that called this."""
        self.keeper: Keeper | None = None
        """A step has none until it calls another."""
        self.due_on: dict[object, Any] = {}
        """The `DueTimers` of each loop."""
        self.has_branches = False
        self._all: list[Timer] = []
        self._unkept: list[Timer] = []
        """Those that fired before there was a keeper."""
        self._prune_at = _PRUNE_AT_MIN

    def add(self, timer: Timer) -> None:
        if len(self._all) >= self._prune_at:
            self._all = [each for each in self._all if each.is_pending]
            self._prune_at = 2 * len(self._all) + _PRUNE_AT_MIN
        self._all.append(timer)
        if self.keeper:
            self.keeper.timer_set(timer)

    def hand_to(self, keeper: Keeper) -> None:
        self.keeper = keeper
        for timer in self._unkept:
            keeper.timer_had_fired(timer)
        for timer in self._all:
            if timer.is_pending:
                keeper.timer_set(timer)

    def can_record(self) -> bool:
        return self.keeper is not None or len(self._unkept) < _UNKEPT_MAX

    def is_raced(self) -> bool:
        """A sleep between the steps of sequential code can come in no other order."""
        if self.has_branches or any(t.is_pending and not t.is_sleep for t in self._all):
            return True
        return self.keeper is not None and self.outer is not None and self.outer.is_raced()

    def is_held(self, timer: Timer) -> bool:
        """Its time has come, and its turn has not."""
        is_waiting = timer.is_due and timer.is_pending and not timer.has_its_turn
        return is_waiting and self.keeper is not None and self.keeper.is_holding

    def fire(self, timer: Timer) -> None:
        if not timer.is_pending:
            return
        if self.keeper:
            self.keeper.timer_fires(timer)
        else:
            self.note_unkept(timer)
        timer.has_fired = True
        timer.callback()

    def note_unkept(self, timer: Timer) -> None:
        if self.can_record():
            self._unkept.append(timer)

    def due_by(self, end_s: float) -> list[Timer]:
        return [timer for timer in self._all if timer.due_s <= end_s and timer.is_pending]
