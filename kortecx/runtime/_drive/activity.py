"""Looking at a task or a thread from outside, to see whether it can still move by itself.

When in doubt the answer is that it can. That makes a resume wait longer, and at worst pause; the
other mistake would let an outcome overtake one that came before it.
"""

import contextlib
import contextvars
import itertools
import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

SETTLE_TURNS_MAX = 16
"""A result needs about five turns of the loop to pass through `wait_for`, a task and `gather`."""

_LIBRARIES = ("asyncio", "anyio", "trio")
# With these, a task sleeps, or waits for a socket, a process or a thread.
_WAITS_FOR_THE_OUTSIDE = frozenset(
    {
        "sleep",
        "sleep_until",
        "run_sync_in_worker_thread",
        "to_thread_run_sync",
        "wait_readable",
        "wait_writable",
        "_wait_for_data",
        "_drain_helper",
        "getaddrinfo",
        "create_connection",
        "communicate",
    }
)

_deadlines_of_the_code: dict[Any, float] = {}


def waits_for_others(runner: Any, *, has_forks: bool) -> bool:
    """Whether a task or thread is blocked on a lock, a queue, an event or other tasks."""
    if isinstance(runner, threading.Thread):
        frame = _innermost_frame(runner)
        module = frame.f_globals.get("__name__") if frame else "threading"
        # A thread in a selector is running an event loop, whose tasks are looked at one by one.
        return module == "threading" or (module == "selectors" and has_forks)
    if is_runnable(runner):
        return False
    ours = [frame for frame in _await_chain(runner) if _is_of_a_library(frame)]
    if any(frame.f_code.co_name in _WAITS_FOR_THE_OUTSIDE for frame in ours):
        return False
    # A bare future could be anything, unless it stands for tasks or jobs that this one made.
    return bool(ours) or has_forks or hasattr(getattr(runner, "_fut_waiter", None), "get_coro")


def seconds_to_timeout(runner: Any) -> float:
    """For a blocked thread or a trio task. asyncio's timers are noted as they are set."""
    if isinstance(runner, threading.Thread):
        frame = _innermost_frame(runner)
        if frame and frame.f_globals.get("__name__") == "threading":
            timeout = frame.f_locals.get("timeout")
            return timeout if isinstance(timeout, int | float) and timeout >= 0 else math.inf
    elif status := getattr(runner, "_cancel_status", None):
        trio = sys.modules["trio"]
        if trio.lowlevel.in_trio_run():
            deadline = _deadlines_of_the_code.get(runner) or status.effective_deadline()
            left_s: float = deadline - trio.current_time()
            return max(left_s, 0)
    return math.inf


@contextlib.contextmanager
def polling(task: Any) -> Iterator[None]:
    """A timeout that a trio task sets inside this block is ours, and not the code's own."""
    if status := getattr(task, "_cancel_status", None):
        _deadlines_of_the_code[task] = status.effective_deadline()
    try:
        yield
    finally:
        _deadlines_of_the_code.pop(task, None)


def loop_is_idle(task: Any) -> bool:
    """Whether `task`, which is running, is the only thing that its event loop has to do."""
    if hasattr(task, "get_loop"):
        return _has_nothing_ready(task.get_loop())
    runnable: int = sys.modules["trio"].lowlevel.current_statistics().tasks_runnable
    return runnable == 0


def _has_nothing_ready(loop: Any) -> bool:
    ready = getattr(loop, "_ready", None)  # uvloop does not say
    return ready is not None and not ready


def once_settled(loop: Any, callback: Callable[[], None]) -> None:
    """From any thread: call back once an asyncio loop has done what it has in hand."""

    def look(turns_left: int) -> None:
        if turns_left and not _has_nothing_ready(loop):
            loop.call_soon(look, turns_left - 1)
        else:
            callback()

    with contextlib.suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(look, SETTLE_TURNS_MAX, context=contextvars.Context())


def is_thread(runner: Any) -> bool:
    return isinstance(runner, threading.Thread)


def blocked_at(thread: threading.Thread) -> FrameType | None:
    """Where a thread waits for another, if it does. Starting one is over at once."""
    frame = _innermost_frame(thread)
    if frame is None or frame.f_globals.get("__name__") != "threading":
        return None
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    return None if "start" in itertools.islice(callers, 3) else frame


def wake_with(thread: threading.Thread, error: type[BaseException]) -> None:
    """Raise `error` in a thread that is blocked on a queue, an event or a condition."""
    frame = blocked_at(thread)
    waiter = frame.f_locals.get("waiter") if frame else None
    if waiter is not None:
        import ctypes

        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(error))
        with contextlib.suppress(RuntimeError):  # Someone else has just woken it.
            waiter.release()


def when_done(task: Any, callback: Callable[..., None]) -> None:
    """A trio task has no such hook. Once it is done it looks as if it waited for others."""
    if hasattr(task, "add_done_callback"):
        task.add_done_callback(callback)


def _innermost_frame(thread: threading.Thread) -> FrameType | None:
    return sys._current_frames().get(thread.ident or 0)


def is_runnable(task: Any) -> bool:
    """Whether a task is running, or will at the next turn of its loop."""
    if hasattr(task, "get_loop"):
        waiter = getattr(task, "_fut_waiter", None)
        return not task.done() and (waiter is None or waiter.done())
    return getattr(task, "_next_send_fn", None) is not None or bool(task.coro.cr_running)


def _await_chain(task: Any) -> Iterator[FrameType]:
    """The frames of a suspended task, outermost first."""
    awaited = task.get_coro() if hasattr(task, "get_coro") else task.coro
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        yield frame
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)


def _is_of_a_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
