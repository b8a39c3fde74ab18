"""Waiting until some code has done all that it can do without a further outcome or timer.

An outcome passes through futures, tasks and callbacks, a turn of the event loop at a time. If the
next one came meanwhile, how far the first had got would decide a race, and that is in no record.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from attrs import define

from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branches, running
from kortecx.runtime._drive.threads import asyncio_task

_TURNS_MAX = 200
"""For code that spins on `sleep(0)`. Each level of nested tasks takes about three turns."""


@define
class Settle:
    """The command with which a step call waits for the branches beside it."""

    branches: Branches

    def run(self) -> None:
        pass

    async def arun(self) -> None:
        from anyio.lowlevel import checkpoint

        task = asyncio_task()
        with _listening(task.get_loop()) if task else contextlib.nullcontext():
            for _ in range(_TURNS_MAX):
                stirs = self.branches.stirs
                await checkpoint()
                if stirs == self.branches.stirs and (task or not self._trio_has_more()):
                    return

    def _trio_has_more(self) -> bool:
        """trio has no callbacks, so all that is still to come is a task that is ready."""
        return any(
            branch.call is None and activity.is_runnable_task(branch.runner)
            for branch in self.branches.snapshot()
        )


def once_settled(loop: Any, branches: Branches, callback: Callable[[], None]) -> None:
    """`Settle`, for a callback of an asyncio loop."""
    listening = contextlib.ExitStack()
    listening.enter_context(_listening(loop))

    def look(stirs: int | None, turns_left: int) -> None:
        if turns_left and stirs != branches.stirs:
            loop.call_soon(look, branches.stirs, turns_left - 1, context=contextvars.Context())
            return
        listening.close()
        callback()

    look(None, _TURNS_MAX)


class _Listener:
    """Stands in for an asyncio loop's `call_soon`, and counts what each frame's code sets off.

    The loop runs callbacks in order. So if a whole turn passes and the count is the same, the code
    has none left, however busy the loop is with other things.
    """

    def __init__(self, call_soon: Any) -> None:
        self.users = 0
        self._call_soon = call_soon

    def __call__(self, callback: Any, *args: Any, context: Any = None) -> Any:
        branch = running.get() if context is None else context.get(running)
        if branch is not None:
            # A task that is inside a step call leaves it only in a turn of its own.
            wakes_a_call = branch.call and getattr(callback, "__self__", None) is branch.runner
            if not wakes_a_call:
                branch.group.stirs += 1
        return self._call_soon(callback, *args, context=context)


@contextlib.contextmanager
def _listening(loop: Any) -> Iterator[None]:
    """Only for as long as someone waits, since it slows every callback of the host's loop."""
    listener = loop.call_soon
    if not isinstance(listener, _Listener):
        listener = loop.call_soon = _Listener(loop.call_soon)
    listener.users += 1
    try:
        yield
    finally:
        listener.users -= 1
        if not listener.users and loop.call_soon is listener:
            loop.call_soon = listener._call_soon
