"""A call that may take long, in a thread of its own, and what it says along the way."""

import asyncio
import contextlib
import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from kortecx.errors import Busy, Unreachable
from kortecx_server._shared import DRAIN_S, Shared

T = TypeVar("T")

_LOOK_S = 0.25


class SlowCall(Generic[T]):
    """The thread never waits for its watcher: one that falls too far behind is cut off.

    It is a daemon, so a hung step cannot keep the gateway from exiting. Its run is then
    interrupted, and the next worker takes it up.
    """

    def __init__(self, shared: Shared, left: threading.Event, *, writes: bool = True) -> None:
        self._shared = shared
        self._grace_s = DRAIN_S if writes else 0
        self._left = left
        self._loop = asyncio.get_running_loop()
        self._stirred = asyncio.Event()
        self._lock = threading.Lock()
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._overrun = False
        self._outcome: tuple[T] | BaseException | None = None

    def start(self, work: Callable[[], T]) -> None:
        """Raises `Busy` at the gateway's limit."""

        def run() -> None:
            outcome: tuple[T] | BaseException
            try:
                outcome = (work(),)
            except Exception as error:
                outcome = error
            except BaseException as error:  # users' code may call sys.exit
                outcome = RuntimeError(repr(error))
            self._shared.slow_calls.give_back()
            self._outcome = outcome
            self._stir()

        self._shared.slow_calls.take()
        try:
            threading.Thread(target=run, name="kortecx-call", daemon=True).start()
        except RuntimeError:
            self._shared.slow_calls.give_back()
            raise Busy("The gateway cannot start another thread. Try again shortly.") from None

    def say(self, message: bytes) -> None:
        """From any thread."""
        with self._lock:
            if self._left.is_set():
                return
            if self._unread_bytes > self._shared.limits.unread_bytes:
                self._overrun, self._unread = True, []
                return
            self._unread.append(message)
            self._unread_bytes += len(message)
            first = len(self._unread) == 1
        if first:
            self._stir()

    def _stir(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._stirred.set)

    async def listen(self, timeout_s: float) -> tuple[list[bytes], bool]:
        """What was said since last time, and whether that is all there will be."""
        deadline = self._loop.time() + timeout_s
        while self._outcome is None:
            if not self._shared.left_of(self._grace_s):
                raise Unreachable(
                    "The gateway is shutting down. "
                    "A run that has not ended is kept, and can be resumed."
                )
            if (left_s := deadline - self._loop.time()) <= 0 or self._stirred.is_set():
                break
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), min(left_s, _LOOK_S))
        self._stirred.clear()
        ended = self._outcome is not None
        with self._lock:
            if self._overrun:
                raise Busy("This stream fell too far behind its run. Follow the run's events.")
            said, self._unread, self._unread_bytes = self._unread, [], 0
        return said, ended

    async def result(self) -> T:
        while self._outcome is None:
            await self.listen(math.inf)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome[0]
