"""Hearing of the tasks and timers that workflow code makes on an event loop.

asyncio has no hook for either that leaves a host's own task factory alone, so two methods are
wrapped on each loop that runs a workflow. For any other code on that loop they change nothing.
"""

import contextlib
import contextvars
import functools
import sys
from typing import Any

from kortecx.runtime._drive import trio_loops
from kortecx.runtime._drive.branches import fork_for, running
from kortecx.runtime._drive.due_timers import due_timers
from kortecx.runtime._drive.schedulers import OnAsyncio
from kortecx.runtime._drive.steady_sets import note_made, steady_asyncio
from kortecx.runtime._drive.timers import expire


def watch_loop(task: Any) -> None:
    """Watch the event loop that `task` runs on, unless that is done already."""
    if not hasattr(task, "get_loop"):
        trio_loops.watch(sys.modules["trio"])
        return
    loop = task.get_loop()
    if "create_task" in vars(loop):
        return
    steady_asyncio()
    _give_every_timeout_a_timer()
    loop.create_task = functools.partial(_create_task, loop.create_task)
    # The standard loop builds `call_later` on `call_at`, and uvloop the other way round.
    if isinstance(loop, sys.modules["asyncio"].BaseEventLoop):
        loop.call_at = functools.partial(_set_timer, loop, loop.call_at, loop.time)
    else:
        loop.call_later = functools.partial(_set_timer, loop, loop.call_later, float)


def _create_task(create: Any, coro: Any, **options: Any) -> Any:
    parent = running.get()
    if parent is None:
        return create(coro, **options)
    child = fork_for(parent, coro)
    if (context := options.get("context")) is not None:
        with contextlib.suppress(RuntimeError):  # It is in use, so the task is adopted later.
            context.run(running.set, child)
    token = running.set(child)  # The task copies the context as it is now.
    try:
        child.runner = task = create(coro, **options)
    except BaseException:
        child.end()
        raise
    finally:
        running.reset(token)
    note_made(task)
    task.add_done_callback(child.end)
    return task


def _set_timer(
    loop: Any, set_timer: Any, zero: Any, when: float, callback: Any, *args: Any, **options: Any
) -> Any:
    branch = running.get()
    if branch is None:
        return set_timer(when, callback, *args, **options)
    context = options.get("context") or contextvars.copy_context()
    name = getattr(callback, "__name__", "")
    package = str(getattr(callback, "__module__", "")).partition(".")[0]
    if is_a_deadline := (package, name) == ("anyio", "_timeout"):
        callback, args = expire, (callback.__self__, loop.time)
    due = due_timers(OnAsyncio(loop), branch.group)
    timer = due.timer_for(
        branch,
        when - zero(),
        functools.partial(context.run, callback, *args),
        is_sleep=name == "_set_result_unless_cancelled",
        may_hasten=is_a_deadline or package == "asyncio",
    )
    timer.handle = set_timer(when, due.add, timer, context=contextvars.Context())
    return timer.handle


@functools.cache
def _give_every_timeout_a_timer() -> None:
    """`asyncio.timeout` sets none if its time is up already, as after a stall of the process."""
    timeout = sys.modules["asyncio"].Timeout
    reschedule = timeout.reschedule

    @functools.wraps(reschedule)
    def with_a_timer(self: Any, when: float | None) -> None:
        if when is None or running.get() is None:
            reschedule(self, when)
            return
        reschedule(self, None)
        self._when = when
        self._timeout_handler = self._task.get_loop().call_at(when, self._on_timeout)

    timeout.reschedule = with_a_timer
