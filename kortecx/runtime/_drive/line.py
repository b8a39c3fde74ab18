"""A queue of scripts that all wait for the same thing, in which only the first keeps trying."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kortecx.runtime._drive.signal import Signal

_BEHIND_S = 0.25
"""How soon one that is not first notices that its run has stopped."""
_STALLED_S = 1.0
_THROTTLE_POLL_S = 0.05


class Line:
    """First come, first served. A thousand waiters cost little more than one."""

    def __init__(self, poll_s: float) -> None:
        self._poll_s = poll_s
        self._lock = threading.Lock()
        self._places: dict[Signal, None] = {}
        self._tried_s = 0.0

    @contextmanager
    def place(self) -> Iterator[Signal]:
        """Stand in line for the length of the block."""
        place = Signal()
        with self._lock:
            self._places[place] = None
        try:
            yield place
        finally:
            with self._lock:
                del self._places[place]
            self.wake_first()

    def may_try(self, place: Signal) -> bool:
        """True for the first. Also for any other if the first is stuck on a blocked event loop."""
        now = time.monotonic()
        if place is not self._first() and now - self._tried_s < _STALLED_S:
            return False
        self._tried_s = now
        return True

    def rest(self, place: Signal, at_most_s: float = _BEHIND_S) -> Signal:
        """The command that waits until it is worth trying again."""
        return place.wait(min(at_most_s, self._poll_s if place is self._first() else _BEHIND_S))

    def wake_first(self) -> None:
        """What they wait for may have come about."""
        if first := self._first():
            first.set()

    def _first(self) -> Signal | None:
        with self._lock:
            return next(iter(self._places), None)


class ThrottleQueue:
    """What the attempts in one process know together about one throttle."""

    def __init__(self) -> None:
        self.line = Line(_THROTTLE_POLL_S)
        self.closed_until_ms: int | None = None
        """When its rate next allows a start, as the first in line last found."""
        self.on_loops: dict[int, int] = {}
        """The slots that async steps hold, each with the thread of its event loop."""
