"""How a run comes to a stop while some of its steps are still executing."""

import threading
import time
from collections.abc import Callable
from typing import Literal, NoReturn

from attrs import frozen

from kortecx.runtime._drive.script import Script, Sleep

_POLL_S = 0.005
_QUIET_S = 0.05
"""A pause waits for this much silence, so that parallel branches can each ask their question."""
_LAST_START_S = 2.0
"""Once a step has waited this long, no other starts."""
_STRAGGLERS_S = 5.0
PATIENCE_S = 60.0
"""A step that seems to be executing may be blocked by the one that waits, so waits end."""

_RANKS = {"end": 0, "interrupt": 0, "pause": 1, "cancel": 2, "fault": 3}


class Unwind(BaseException):
    """The run has stopped. Catching this changes nothing: every further step call raises it."""


class ThreadUnwound(Exception):
    """`Unwind` as it leaves a bound function: some pools lose a worker to anything else."""


@frozen
class Stop:
    """Why a pass ends."""

    kind: Literal["end", "interrupt", "pause", "cancel", "fault"]
    reason: str = ""
    step: str | None = None
    detail: str | None = None
    error: BaseException | None = None


def pause(reason: str, step: str | None, detail: str) -> Stop:
    return Stop("pause", reason, step, detail)


class Latch:
    """Once it is closed no step starts, and the strongest reason given is the one that counts."""

    def __init__(self) -> None:
        self.stop: Stop | None = None
        self._lock = threading.Lock()
        self._executing: dict[object, bool] = {}
        self._waiting: list[Stop] = []
        self._waiting_since: float | None = None
        self._active = time.monotonic()

    def close(self, stop: Stop) -> None:
        with self._lock:
            if self.stop is None or _RANKS[stop.kind] > _RANKS[self.stop.kind]:
                self.stop = stop

    def fail(self, error: BaseException) -> NoReturn:
        self.close(Stop("fault", error=error))
        raise Unwind from error

    def check(self) -> None:
        if self.stop is not None:
            raise Unwind
        self._active = time.monotonic()

    def enter(self, attempt: object, *, effect: bool) -> bool:
        """Count an attempt as executing. False when it must wait with the rest."""
        with self._lock:
            self.check()
            if self._waiting_since and self._active - self._waiting_since > _LAST_START_S:
                return False
            self._executing[attempt] = effect
            return True

    def leave(self, attempt: object) -> None:
        self._active = time.monotonic()
        self._executing.pop(attempt, None)

    @property
    def busy(self) -> bool:
        return bool(self._executing)

    @property
    def firing(self) -> bool:
        return any(list(self._executing.values()))

    def expect(self, stop: Stop) -> None:
        """The run will stop for this reason, if for no other, whatever its code does next."""
        self._waiting.append(stop)
        self._waiting_since = self._waiting_since or time.monotonic()

    def wait(
        self, stop: Stop | None, *, blocking: bool, is_moving: Callable[[], bool]
    ) -> Script[NoReturn]:
        """Let the other branches come to rest, then stop. With None, for another step's reason.

        A `blocking` caller holds the event loop, so nothing else could come to rest meanwhile.
        The times here decide how soon a run pauses, and never what it gives.
        """
        if stop:
            self.expect(stop)
        self._active = began = time.monotonic()
        try:
            while not blocking and self.stop is None:
                now = time.monotonic()
                is_quiet = not self._executing and now - self._active > _QUIET_S
                may_start = now - began < _LAST_START_S
                if now - began > PATIENCE_S or (is_quiet and not (may_start and is_moving())):
                    break
                yield Sleep(_POLL_S)
        finally:
            self.close(self._waiting[0])
        raise Unwind

    @property
    def will_stop(self) -> bool:
        return self.stop is not None or bool(self._waiting)

    def sleep(self, seconds: float) -> Script[None]:
        end = time.monotonic() + seconds
        while self.stop is None and (left_s := end - time.monotonic()) > 0:
            yield Sleep(min(left_s, 0.1))

    def end(self, stop: Stop) -> Script[None]:
        """The workflow's own code is done. An effect that is firing is always waited for."""
        self.close(self._waiting[0] if self._waiting else stop)
        assert self.stop is not None
        wait_s = {"pause": PATIENCE_S, "cancel": 0, "fault": 0}.get(self.stop.kind, _STRAGGLERS_S)
        end = time.monotonic() + wait_s
        while self.firing or (self._executing and time.monotonic() < end):
            yield Sleep(_POLL_S)
