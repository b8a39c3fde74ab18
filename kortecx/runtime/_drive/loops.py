"""Hearing of the tasks and timers that workflow code makes on an event loop.

asyncio has no hook for either that leaves a host's own task factory alone, so two methods are
wrapped on each loop that runs a workflow. For any other code on that loop they change nothing.
"""

import contextlib
import contextvars
import functools
import sys
import threading
from typing import Any

from kortecx.runtime._drive.branches import Branch, label_of, running
from kortecx.runtime._drive.steady_sets import note_made, steady_asyncio
from kortecx.runtime._drive.timers import Timer

_this_thread = threading.local()


def watch_loop(task: Any) -> None:
    """Watch the event loop that `task` runs on, unless that is done already."""
    if not hasattr(task, "get_loop"):
        trio = sys.modules["trio"]
        if not _is_watched():
            trio.lowlevel.add_instrument(_TrioWatcher())
            _keep_trios_order(trio)
        return
    loop = task.get_loop()
    if "create_task" in vars(loop):
        return
    steady_asyncio()
    loop.create_task = functools.partial(_create_task, loop.create_task)
    # The standard loop builds `call_later` on `call_at`, and uvloop the other way round.
    if isinstance(loop, sys.modules["asyncio"].BaseEventLoop):
        loop.call_at = functools.partial(_set_timer, loop, loop.call_at, loop.time)
    else:
        loop.call_later = functools.partial(_set_timer, loop, loop.call_later, float)


def _keep_trios_order(trio: Any) -> None:
    """trio tosses a coin to run its ready tasks forwards or backwards, so a resume could not know
    which branch got a semaphore first. On a loop that runs a workflow it always says forwards."""
    _this_thread.is_watched = True
    coin = getattr(trio._core._run, "_r", None)
    if coin is not None and "random" not in vars(coin):
        toss, shuffle = coin.random, coin.shuffle  # It shuffles once hypothesis is loaded.
        coin.random = lambda: 0.0 if _is_watched() else toss()
        coin.shuffle = lambda tasks: tasks.reverse() if _is_watched() else shuffle(tasks)


def _is_watched() -> bool:
    return getattr(_this_thread, "is_watched", False)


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
    note_made(task)
    task.add_done_callback(child.end)
    return task


def _set_timer(
    loop: Any, set_timer: Any, zero: Any, when: float, callback: Any, *args: Any, **options: Any
) -> Any:
    branch = running.get()
    if branch is None:
        return set_timer(when, callback, *args, **options)
    delay_s = when - zero()
    is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
    branch.timers_set += 1
    # A sleep may be of a random length. A timeout of another length is another timeout.
    name = f"{branch.path} {branch.timers_set} {'sleep' if is_sleep else _roughly(delay_s)}"
    context = options.get("context") or contextvars.copy_context()
    run = functools.partial(context.run, callback, *args)
    is_asyncios = str(getattr(callback, "__module__", "")).startswith("asyncio.")
    timer = Timer(
        loop,
        name,
        branch.timers_set,
        delay_s,
        run,
        is_sleep=is_sleep,
        path=branch.path,
        may_hasten=is_asyncios,
    )
    timers = branch.group.timers
    timer.handle = set_timer(when, timers.on_due, timer, context=contextvars.Context())
    if is_sleep:
        branch.sleeps_on = timer
    timers.add(timer)
    return timer.handle


def _roughly(delay_s: float) -> str:
    """A delay is worked out from the clock, so it is a little short of what the code said."""
    return f"{delay_s * 1.01 + 0.0002:.1g}"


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

    def after_run(self) -> None:
        _this_thread.is_watched = False
