"""The rules of execution are written once, as generators that yield whatever must be waited for.

`drive` plays such a script in a thread and `adrive` on an event loop.
"""

import time
from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeAlias, TypeVar

from attrs import define

from kortecx.runtime._drive.branches import unobserved
from kortecx.runtime._drive.threads import (
    in_thread,
    result_of,
    run_async,
    storage_pool,
)

T = TypeVar("T")


class Command(Protocol):
    def run(self) -> Any: ...

    async def arun(self) -> Any: ...


Script: TypeAlias = Generator[Command, Any, T]


@define
class Blocking:
    """A call into storage."""

    work: Callable[[], Any]
    shield: bool = False
    """Wait for it even while being cancelled."""
    undo: Callable[[Any], None] | None = None
    """Gets the result if the wait was cancelled, so that a lease cannot leak."""

    def run(self) -> Any:
        return self.work()

    async def arun(self) -> Any:
        future = storage_pool().submit(self.work)
        try:
            if not self.shield:
                return await result_of(future)
            import anyio

            with anyio.CancelScope(shield=True):
                return await result_of(future)
        except BaseException:
            if undo := self.undo:
                storage_pool().submit(lambda: undo(future.result()))
            raise


@define
class Sleep:
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    async def arun(self) -> None:
        import anyio

        with unobserved():
            await anyio.sleep(self.seconds)


@define
class Play:
    """Another script, on the kind of driver that its code needs, whichever this one is."""

    script: Script[Any]
    is_async: bool
    trio: bool = False
    """Which event loop to start, if one has to be started."""

    def run(self) -> Any:
        return run_async(self.arun, trio=self.trio) if self.is_async else drive(self.script)

    async def arun(self) -> Any:
        return await (adrive(self.script) if self.is_async else result_of(in_thread(self.run)))


def drive(script: Script[T]) -> T:
    resume: Callable[[Any], Command] = script.send
    outcome: Any = None
    while True:
        try:
            command = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            outcome, resume = command.run(), script.send
        except BaseException as error:
            outcome, resume = error, script.throw


async def adrive(script: Script[T]) -> T:
    resume: Callable[[Any], Command] = script.send
    outcome: Any = None
    while True:
        try:
            command = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            outcome, resume = await command.arun(), script.send
        except BaseException as error:
            outcome, resume = error, script.throw
