"""The timers that workflow code sets on an asyncio loop, as `sleep` and every timeout do."""

import contextvars
import time
from collections.abc import Callable
from typing import Any, Protocol

_PRUNE_AT_MIN = 64


class Timer:
    """Stands between the loop and a timer's callback, so that it can fire in its turn."""

    __slots__ = (
        "callback",
        "due_s",
        "handle",
        "has_fired",
        "is_held",
        "is_sleep",
        "loop",
        "may_hasten",
        "name",
        "nth",
        "path",
    )

    def __init__(
        self,
        loop: Any,
        name: str,
        nth: int,
        delay_s: float,
        callback: Callable[[], object],
        *,
        is_sleep: bool,
        path: str,
        may_hasten: bool,
    ) -> None:
        self.loop = loop
        self.name = name
        """The same in every process, as a branch's path is."""
        self.nth = nth
        """Among the timers of its branch, from 1."""
        self.due_s = time.monotonic() + delay_s
        self.callback = callback
        self.is_sleep = is_sleep
        self.path = path
        """Of the branch that set it."""
        self.may_hasten = may_hasten
        """Its callback does not look at the clock, and so can be run early."""
        self.handle: Any = None
        self.has_fired = False
        self.is_held = False
        """Its time has come, and its turn has not."""

    @property
    def is_pending(self) -> bool:
        return not (self.has_fired or self.handle.cancelled())

    def fire(self) -> None:
        if self.is_pending:
            self.has_fired = True
            self.callback()

    def later(self, delay_s: float, look_again: Callable[["Timer"], None]) -> None:
        """In an empty context, this timer of ours is nobody's."""
        contextvars.Context().run(self.loop.call_later, delay_s, look_again, self)


class Keeper(Protocol):
    """Decides when the timers of some code fire."""

    def timer_set(self, timer: Timer) -> None: ...

    def timer_due(self, timer: Timer) -> None: ...

    def timer_had_fired(self, name: str) -> None:
        """It did so out of the keeper's hands."""


class Timers:
    """Those of one workflow, or of one attempt at a step."""

    __slots__ = ("_all", "_fired", "_prune_at", "keeper")

    def __init__(self) -> None:
        self.keeper: Keeper | None = None
        """A step has none until it calls another. Till then its timers fire as any do."""
        self._all: list[Timer] = []
        self._fired: list[Timer] = []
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
        for timer in self._fired:
            keeper.timer_had_fired(timer.name)
        for timer in self._all:
            if timer.is_pending:
                keeper.timer_set(timer)

    def on_due(self, timer: Timer) -> None:
        if self.keeper:
            self.keeper.timer_due(timer)
            return
        if len(self._fired) < _PRUNE_AT_MIN:
            self._fired.append(timer)
        timer.fire()

    def has_timeout(self) -> bool:
        """Whether the code is inside a timeout."""
        return any(timer.is_pending and not timer.is_sleep for timer in self._all)

    def due_within(self, seconds: float) -> list[Timer]:
        end_s = time.monotonic() + seconds
        return [timer for timer in self._all if timer.due_s <= end_s and timer.is_pending]

    def passed_in_a_thread(self, name: str) -> None:
        """A thread has stopped waiting for a job, because its timeout has passed."""
        if self.keeper:
            self.keeper.timer_had_fired(name)
