"""Hearing of the tasks and timers that workflow code makes on an event loop.

asyncio has no hook for either that leaves a host's own task factory alone, so two methods are
wrapped on each loop that runs a workflow. For any other code on that loop they change nothing.
"""

import contextlib
import functools
import sys
from typing import Any

from kortecx.runtime._drive.branches import Branch, label_of, running


def watch_loop(task: Any) -> None:
    """Watch the event loop that `task` runs on, unless that is done already."""
    if not hasattr(task, "get_loop"):
        trio = sys.modules["trio"]
        trio.lowlevel.add_instrument(_TRIO_WATCHER)  # Adding it again does nothing.
        return
    loop = task.get_loop()
    if "create_task" in vars(loop):
        return
    loop.create_task = functools.partial(_create_task, loop.create_task)
    # The standard loop builds `call_later` on `call_at`, and uvloop the other way round.
    if isinstance(loop, sys.modules["asyncio"].BaseEventLoop):
        loop.call_at = functools.partial(_set_timer, loop.call_at, loop.time)
    else:
        loop.call_later = functools.partial(_set_timer, loop.call_later, float)


def _create_task(create: Any, coro: Any, **options: Any) -> Any:
    parent = running.get()
    if parent is None:
        return create(coro, **options)
    child = _fork_for(parent, coro)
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
    task.add_done_callback(child.end)
    return task


def _set_timer(set_timer: Any, zero: Any, when: float, *args: Any, **options: Any) -> Any:
    handle = set_timer(when, *args, **options)
    if branch := running.get():
        branch.group.note_timer(when - zero(), handle)
    return handle


def _fork_for(parent: Branch, coro: Any) -> Branch:
    frame = getattr(coro, "cr_frame", None)
    if frame is None:
        return parent.fork(label_of(coro, ()))
    parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return parent.fork(label_of(coro, map(frame.f_locals.get, parameters)))


class _TrioWatcher:
    """A trio instrument."""

    def task_spawned(self, task: Any) -> None:
        if parent := task.context.get(running):
            child = _fork_for(parent, task.coro)
            child.runner = task
            task.context.run(running.set, child)

    def task_exited(self, task: Any) -> None:
        branch = task.context.get(running)
        if branch and branch.runner is task and branch.path:
            branch.end()


_TRIO_WATCHER = _TrioWatcher()
