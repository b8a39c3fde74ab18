"""Running users' code in its frame: with a timeout, and an effect with some shelter."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

from attrs import define

from kortecx.runtime._define.current import place
from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import unobserved
from kortecx.runtime._drive.due_timers import due_timers
from kortecx.runtime._drive.interrupts import told_of_interrupts
from kortecx.runtime._drive.stop import PATIENCE_S, Unwind
from kortecx.runtime._drive.threads import asyncio_task, in_thread, is_cancellation, loop_caller
from kortecx.runtime._drive.timers import Timer
from kortecx.runtime._engine.call import Frame
from kortecx.runtime._engine.cancels import sent_by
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
        try:
            future.exception(self.timeout_s)  # `wait` would be taken for the caller's own timeout.
        except TimeoutError:
            raise TimedOut from None
        return future.result()

    def _call(self) -> Any:
        with self.frame, observing(self.frame):
            return self.work()

    async def arun(self) -> Any:
        return await (self._in_shelter() if self.sheltered else self._await())

    async def _await(self) -> Any:
        if self.frame.caller is None or self.frame.has_recorded_calls:
            _ = self.frame.cursor  # It keeps the timers, and the code may set some before any call.
        if self.timeout_s is None:
            with self.frame, observing(self.frame):
                return await self._work()
        import anyio

        task = asyncio_task()
        scope = anyio.move_on_after(None if task else self.timeout_s)
        with unobserved(), scope, self.frame, observing(self.frame):
            return await (self._work_in_time(task, scope, self.timeout_s) if task else self._work())
        raise TimedOut

    async def _work_in_time(self, task: Any, scope: Any, timeout_s: float) -> Any:
        """A parent is cancelled once and in its turn, so that it can call steps as it cleans up."""
        branches = self.frame.branches
        cancels_before = task.cancelling()
        cancel = sent_by(branches, task)
        is_cancelled = False

        def time_is_up() -> None:
            nonlocal is_cancelled
            is_cancelled = self.frame.is_parent
            (cancel if is_cancelled else scope.cancel)()

        due = due_timers(branches.scheduler, branches)
        timer = Timer.for_timeout_s(time_is_up)
        due.expect(timer)
        with unobserved():
            timer.handle = task.get_loop().call_later(timeout_s, due.add, timer)
        try:
            return await self._work()
        except BaseException as error:
            if is_cancelled and is_cancellation(error) and task.cancelling() <= cancels_before + 1:
                raise TimedOut from None
            raise
        finally:
            timer.handle.cancel()
            if is_cancelled:
                task.uncancel()

    async def _work(self) -> Any:
        try:
            return await (self._catch_up_shielded() if self._is_catching_up() else self.work())
        except BaseException as error:
            task = asyncio_task() if is_cancellation(error) else None
            if task and not task.cancelling():
                raise RuntimeError("Something that it awaited was cancelled.") from error
            raise

    def _is_catching_up(self) -> bool:
        """It is a parent that an earlier pass left halfway, inside code that may cancel it."""
        caller = self.frame.caller
        if caller is None or not self.frame.has_recorded_calls:
            return False
        return self.frame.status.continuing and caller.frame.branches.timers.is_raced()

    async def _catch_up_shielded(self) -> Any:
        """A cancel scope must not find it less far on than it was: it would undo too little."""
        import anyio

        with anyio.CancelScope(shield=True) as scope:
            unshield = Timer.for_unshield(lambda: setattr(scope, "shield", False))
            due_timers(self.frame.branches.scheduler, self.frame.branches).add_at_once(unshield)
            try:
                return await self.work()
            finally:
                unshield.has_fired = True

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
                    if not done.is_set():
                        with unobserved():
                            shelter.deadline = anyio.current_time() + wait_s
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
            with told_of_interrupts(self._interrupt):
                return super().run()
        finally:
            stopping.has_returned = True

    def _interrupt(self, error: BaseException) -> bool:
        """A step that calls no others may catch Ctrl-C, since all that it does is its outcome.

        On an event loop it may strike a callback instead, which takes the whole loop down.
        """
        here = place.get()
        is_on_a_loop = here is not None and here.frame.branches.loop_thread is not None
        if ends := here is None or here.frame.is_workflow_code or is_on_a_loop:
            self.frame.interrupt(error)
        return ends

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
                self.frame.interrupt()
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
