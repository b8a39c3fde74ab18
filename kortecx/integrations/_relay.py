"""A step that goes on beside its caller, who reads the pieces of its result as they arrive.

A step is one call that commits when it returns, and a stream must reach its reader before that.
"""

import asyncio
import contextvars
import math
import queue
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any

import anyio

from kortecx.runtime import bind

_END = object()

_tasks: set[asyncio.Task[None]] = set()
"""asyncio holds its tasks only weakly."""


class Relay:
    """Iterating gives what was sent, up to the end of the step. Then `outcome` is set."""

    def __init__(self) -> None:
        self.outcome: Future[Any] = Future()
        self._pieces: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._aborted = False

    def start(self, step: Callable[[], Any]) -> None:
        def run() -> None:
            try:
                self.outcome.set_result(step())
            except BaseException as error:
                self.outcome.set_exception(error)
            self._pieces.put(_END)

        threading.Thread(target=bind(run), name="kortecx-stream", daemon=True).start()

    def send(self, piece: object) -> None:
        if self._aborted:
            raise KeyboardInterrupt  # which is no outcome of a step, so a resume executes it again
        self._pieces.put(piece)

    def abort(self) -> None:
        self._aborted = True

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            piece = self._pieces.get()
        except BaseException:
            self.abort()
            raise
        if piece is _END:
            self._pieces.put(_END)
            raise StopIteration
        return piece


class AsyncRelay:
    """`Relay`, in a task. No task group could span the calls by which a stream is read."""

    def __init__(self) -> None:
        self.outcome: Future[Any] = Future()
        self._sender, self._receiver = anyio.create_memory_object_stream[Any](math.inf)
        self._scope = anyio.CancelScope()

    def start(self, step: Awaitable[Any]) -> None:
        async def run() -> None:
            with self._sender, self._scope:
                try:
                    self.outcome.set_result(await step)
                except BaseException as error:
                    self.outcome.set_exception(error)

        try:
            task = asyncio.get_running_loop().create_task(run())
        except RuntimeError:
            sys.modules["trio"].lowlevel.spawn_system_task(run, context=contextvars.copy_context())
        else:
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)

    def send(self, piece: object) -> None:
        if not self._scope.cancel_called:
            self._sender.send_nowait(piece)

    def abort(self) -> None:
        self._scope.cancel()
        self._receiver.close()

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self._receiver.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._receiver.close()
            raise StopAsyncIteration from None
        except BaseException:
            self.abort()
            raise


def interrupted() -> bool:
    """A reader that closes its stream now is being cancelled or shut down, and must not wait."""
    return not isinstance(sys.exception(), Exception | GeneratorExit | None)
