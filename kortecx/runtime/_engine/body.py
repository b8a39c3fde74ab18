"""Running users' code in its frame: with a timeout, and an effect with some shelter."""

import concurrent.futures
import math
from collections.abc import Callable
from typing import Any

from attrs import define

from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import unobserved
from kortecx.runtime._drive.stop import PATIENCE_S, Stop, Unwind
from kortecx.runtime._drive.threads import asyncio_task, in_thread, is_cancellation, loop_caller
from kortecx.runtime._engine.call import Frame
from kortecx.runtime._engine.dependencies import observing

_SHELTER_S = 2.0


class TimedOut(Exception):
    """The attempt's own time ran out, as opposed to a TimeoutError from inside it."""


@define
class Body:
    """The command that runs one attempt's code."""

    frame: Frame
    work: Callable[[], Any]
    timeout_s: float | None = None
    sheltered: bool = False
    """Cancelling it halfway would leave it in doubt, so it first gets a while to finish."""
    cancellation: BaseException | None = None
    """One that was held off, for the caller to raise once the outcome is recorded."""

    def run(self) -> Any:
        if self.timeout_s is None:
            return self._call()
        future = in_thread(self._call)
        if not concurrent.futures.wait([future], self.timeout_s).done:
            raise TimedOut
        return future.result()

    def _call(self) -> Any:
        with self.frame, observing(self.frame):
            return self.work()

    async def arun(self) -> Any:
        return await (self._in_shelter() if self.sheltered else self._await())

    async def _await(self) -> Any:
        caller = self.frame.caller
        if caller is None or caller.id in self.frame.execution.record.children:
            _ = self.frame.cursor  # It keeps the timers, and the code may set some before any call.
        if self.timeout_s is None:
            with self.frame, observing(self.frame):
                return await self._work()
        import anyio

        with unobserved(), anyio.move_on_after(self.timeout_s), self.frame, observing(self.frame):
            return await self._work()
        raise TimedOut

    async def _work(self) -> Any:
        try:
            return await self.work()
        except BaseException as error:
            task = asyncio_task() if is_cancellation(error) else None
            if task and not task.cancelling():
                raise RuntimeError("Something that it awaited was cancelled.") from error
            raise

    async def _in_shelter(self) -> Any:
        import anyio

        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        shelter = anyio.CancelScope(shield=True)
        done = anyio.Event()

        async def fire() -> None:
            with shelter:
                try:
                    outcome.set_result(await self._await())
                except anyio.get_cancelled_exc_class():
                    raise
                except BaseException as error:
                    outcome.set_exception(error)
                finally:
                    done.set()

        try:
            async with anyio.create_task_group() as group:
                with unobserved():
                    group.start_soon(fire)
                try:
                    await done.wait()
                finally:
                    stopping = self.frame.execution.latch.stop is not None
                    wait_s = PATIENCE_S if stopping else _SHELTER_S
                    shelter.deadline = math.inf if done.is_set() else anyio.current_time() + wait_s
        except BaseException as cancellation:
            if not outcome.done():
                raise
            self.cancellation = cancellation
        if not outcome.done():
            raise RuntimeError("The effect was cancelled.")
        return outcome.result()


class RootBody(Body):
    """The workflow's own code, which a cancel request aborts at its next `await`.

    It runs in a task of its own. So when the caller is cancelled, the run is marked as interrupted
    before the code hears of it, and that is never taken for one of the workflow's own timeouts.
    """

    def run(self) -> Any:
        stopping = self.frame.execution.stopping
        stopping.wake_threads = self._wake_threads
        try:
            return super().run()
        finally:
            stopping.has_returned = True

    def _wake_threads(self) -> None:
        for branch in self.frame.branches.snapshot():
            if branch.call is None and activity.is_thread(branch.runner):
                activity.wake_with(branch.runner, Unwind)

    async def arun(self) -> Any:
        import anyio

        execution = self.frame.execution
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        scope = anyio.CancelScope(shield=True)
        done = anyio.Event()
        call_soon = loop_caller()
        execution.stopping.abort = lambda: call_soon(scope.cancel)
        execution.stopping.caller = asyncio_task()

        async def run() -> None:
            try:
                with scope:
                    outcome.set_result(await self._await())
                if scope.cancelled_caught:
                    raise Unwind
            except BaseException as error:
                outcome.set_exception(error)
            finally:
                execution.stopping.has_returned = True
                done.set()

        async with anyio.create_task_group() as group:
            with unobserved():
                group.start_soon(run)
            try:
                await done.wait()
            except BaseException:
                execution.latch.close(Stop("interrupt"))
                self._pass_on_cancellation(scope)
                raise
        return outcome.result()

    def _pass_on_cancellation(self, scope: Any) -> None:
        """asyncio code expects to be cancelled once, and to be able to await as it cleans up."""
        task = self.frame.branches.root.runner
        if hasattr(task, "cancel"):
            task.cancel()
        else:
            scope.cancel()
