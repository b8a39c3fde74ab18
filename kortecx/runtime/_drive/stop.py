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
        self._lock = threading.RLock()  # A signal's handler may close it.
        self._executing: dict[object, tuple[bool, int]] = {}
        """Whether each attempt is an effect, and the thread that made it."""
        self._waiting: list[Stop] = []
        self._waiting_since: float | None = None
        self._has_held_back = False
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
                self._has_held_back = True
                return False
            self._executing[attempt] = (effect, threading.get_ident())
            return True

    def leave(self, attempt: object) -> None:
        self._active = time.monotonic()
        self._executing.pop(attempt, None)

    def leave_all_of_this_thread(self) -> None:
        """Ctrl-C can strike an attempt just where it would have left."""
        for attempt, (_, thread) in list(self._executing.items()):
            if thread == threading.get_ident():
                self.leave(attempt)

    @property
    def busy(self) -> bool:
        return bool(self._executing)

    @property
    def firing(self) -> bool:
        return any(effect for effect, _ in list(self._executing.values()))

    def expect(self, stop: Stop) -> None:
        """The run will stop for this reason, if for no other, whatever its code does next."""
        self._waiting.append(stop)
        self._waiting_since = self._waiting_since or time.monotonic()

    def wait(
        self,
        stop: Stop | None,
        *,
        blocking: bool,
        is_blocked: Callable[[object], bool],
        is_moving: Callable[[], bool],
        is_called_off_by: Callable[[BaseException], bool] = lambda _: False,
    ) -> Script[NoReturn]:
        """Let the other branches come to rest, then stop. With None, for another step's reason.

        A `blocking` caller holds the event loop, so nothing else could come to rest meanwhile.
        An attempt that `is_blocked` can do nothing until the run stops.
        The times here decide how soon a run pauses, and never what it gives.
        """
        if stop:
            self.expect(stop)
        self._has_held_back |= stop is None
        self._active = began = time.monotonic()
        try:
            while not blocking and self.stop is None:
                now = time.monotonic()
                is_idle = all(map(is_blocked, list(self._executing)))
                is_quiet = is_idle and now - self._active > _QUIET_S
                may_start = now - began < _LAST_START_S
                if now - began > PATIENCE_S or (is_quiet and not (may_start and is_moving())):
                    break
                yield Sleep(_POLL_S)
        except BaseException as error:
            if not (stop and is_called_off_by(error) and self._call_off(stop)):
                self.close(self._waiting[0])
            raise
        self.close(self._waiting[0])
        raise Unwind

    def _call_off(self, stop: Stop) -> bool:
        """It is too late once a step has been held back, since that cannot start in this pass."""
        with self._lock:
            if self._has_held_back:
                return False
            self._waiting.remove(stop)
            if not self._waiting:
                self._waiting_since = None
            return True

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
