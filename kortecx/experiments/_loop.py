"""The one event loop that an experiment's async workflows and scorers share.

A client or a lock that a module makes is bound to the first loop that uses it. With a loop for each
row, the second row would find it broken.
"""

import contextlib
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from kortecx.runtime.extending import Script
from kortecx.runtime.runs import adrive, drive

T = TypeVar("T")


class SharedLoop:
    """The caller's loop if it has lent one, and otherwise one that starts when it is first used."""

    def __init__(self, portal: BlockingPortal | None, *, is_asyncio: bool) -> None:
        self._portal = portal
        self._is_asyncio = is_asyncio
        self._lock = threading.Lock()
        self._started = contextlib.ExitStack()

    def play(self, script: Script[T], *, on_asyncio: bool) -> T:
        """The runtime's `Player`."""
        if on_asyncio and self._is_asyncio:
            return self._call(lambda: adrive(script))
        return drive(script)

    def wait(self, awaitable: Awaitable[T]) -> T:
        """The result of an async scorer."""
        return self._call(lambda: awaitable)

    def close(self) -> None:
        self._started.close()

    def _call(self, start: Callable[[], Awaitable[T]]) -> T:
        async def contained() -> tuple[Any, BaseException | None]:
            try:
                return await start(), None
            except (KeyboardInterrupt, SystemExit) as error:  # Either would end the loop for all.
                return None, error

        with self._lock:
            self._portal = self._portal or self._started.enter_context(start_blocking_portal())
        result: T
        result, error = self._portal.call(contained)
        if error:
            raise error
        return result
