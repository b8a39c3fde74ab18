"""Running a callback of our own on an asyncio or a trio loop, unseen by any workflow's code."""

import contextlib
import contextvars
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeAlias

from attrs import frozen

from kortecx.runtime._drive import settling
from kortecx.runtime._drive.branches import Branches
from kortecx.runtime._drive.threads import asyncio_task

Callback: TypeAlias = Callable[[], None]


class Scheduler(Protocol):
    """Two are equal if they are of one loop."""

    def once_settled(self, branches: Branches, callback: Callback) -> None: ...

    def later(self, seconds: float, callback: Callback) -> None: ...

    def from_any_thread(self, callback: Callback) -> None: ...


@frozen
class OnAsyncio:
    loop: Any

    def once_settled(self, branches: Branches, callback: Callback) -> None:
        settling.once_settled(self.loop, branches, callback)

    def later(self, seconds: float, callback: Callback) -> None:
        self.loop.call_later(seconds, callback, context=contextvars.Context())

    def from_any_thread(self, callback: Callback) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(callback, context=contextvars.Context())


@frozen
class OnTrio:
    token: Any

    def once_settled(self, branches: Branches, callback: Callback) -> None:
        self._after(settling.Settle(branches).arun, callback)

    def later(self, seconds: float, callback: Callback) -> None:
        self._after(lambda: sys.modules["trio"].sleep(seconds), callback)

    def from_any_thread(self, callback: Callback) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.token.run_sync_soon(callback)

    def _after(self, wait: Callable[[], Awaitable[None]], callback: Callback) -> None:
        async def task() -> None:
            await wait()
            callback()

        with contextlib.suppress(RuntimeError):  # The loop is closing.
            sys.modules["trio"].lowlevel.spawn_system_task(task, context=contextvars.Context())


def current_scheduler() -> Scheduler:
    if task := asyncio_task():
        return OnAsyncio(task.get_loop())
    return OnTrio(sys.modules["trio"].lowlevel.current_trio_token())
