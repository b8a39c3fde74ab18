"""Looking at a task or a thread from outside, to see whether it can still move by itself.

When in doubt the answer is that it can. That makes a resume wait longer, and at worst pause; the
other mistake would let an outcome overtake one that came before it.
"""

import contextlib
import dis
import functools
import gc
import itertools
import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

_collector_lock = threading.RLock()

_METHOD_LOADS = ("LOAD_METHOD", "LOAD_ATTR", "LOAD_SPECIAL")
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


def waits_for_others(runner: Any, *, has_forks: bool) -> bool:
    """Whether a task or thread is blocked on a lock, a queue, an event or other tasks."""
    if isinstance(runner, threading.Thread):
        frame = _innermost_frame(runner)
        module = frame.f_globals.get("__name__") if frame else "threading"
        # A thread in a selector is running an event loop, whose tasks are looked at one by one.
        if module == "threading":
            return frame is None or _is_blocked(frame)
        return module == "selectors" and has_forks
    if is_runnable(runner):
        return False
    ours = [frame for frame in _await_chain(runner) if _is_of_a_library(frame)]
    if any(frame.f_code.co_name in _WAITS_FOR_THE_OUTSIDE for frame in ours):
        return False
    # A bare future could be anything, unless it stands for tasks or jobs that this one made.
    return bool(ours) or has_forks or hasattr(getattr(runner, "_fut_waiter", None), "get_coro")


def _is_blocked(frame: FrameType) -> bool:
    """Of a thread that is inside `threading`. One that has been woken may not have run yet."""
    if _is_starting_a_thread(frame):
        return False
    if frame.f_code.co_name != "wait":
        return frame.f_code.co_name in ("join", "_wait_for_tstate_lock")
    names = frame.f_locals
    return "waiter" in names and names["waiter"] in names["self"]._waiters.copy()


def position_of(runner: Any) -> object:
    """The instruction that a thread is at. It stays there while it sleeps or waits for I/O."""
    frame = _innermost_frame(runner) if is_thread(runner) else None
    return frame and (frame.f_code, frame.f_lasti)


def waits_for_a_lock(runner: Any) -> bool:
    """It may have the lock a moment later, so one look is not enough to show that it is at rest.

    A lock is written in C, so the innermost frame is that of the code which asks for it.
    """
    frame = _innermost_frame(runner) if is_thread(runner) else None
    return frame is not None and frame.f_lasti in _where_locks_are_taken(frame.f_code)


@functools.lru_cache(1024)
def _where_locks_are_taken(code: CodeType) -> frozenset[int]:
    """The offsets at which `code` enters a `with`, or calls a method named `acquire`."""
    offsets: set[int] = set()
    takers: list[dis.Positions | None] = []
    instructions = list(dis.get_instructions(code))
    for each, following in itertools.pairwise(instructions):
        # From Python 3.14 on, `with` loads `__enter__` and calls it like any other method.
        name = each.argrepr if each.opname == "LOAD_SPECIAL" else each.argval
        if each.opname in _METHOD_LOADS and name in ("acquire", "__enter__"):
            takers.append(each.positions)
        is_taking = "CALL" in each.opname and any(_begins_as(each, taker) for taker in takers)
        if each.opname == "BEFORE_WITH" or is_taking:
            offsets.update(range(each.offset, following.offset))
    return frozenset(offsets)


def _begins_as(call: dis.Instruction, method: dis.Positions | None) -> bool:
    at = call.positions
    return bool(at and method and (at.lineno, at.col_offset) == (method.lineno, method.col_offset))


def _is_starting_a_thread(frame: FrameType) -> bool:
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    return "start" in itertools.islice(callers, 3)


def seconds_to_timeout(runner: Any) -> float:
    """For a blocked thread. The timers of tasks are noted as they are set."""
    frame = _innermost_frame(runner) if isinstance(runner, threading.Thread) else None
    if frame and frame.f_globals.get("__name__") == "threading":
        timeout = frame.f_locals.get("timeout")
        return timeout if isinstance(timeout, int | float) and timeout >= 0 else math.inf
    return math.inf


def is_thread(runner: Any) -> bool:
    return isinstance(runner, threading.Thread)


def blocked_at(thread: threading.Thread) -> FrameType | None:
    """Where a thread waits for another, if it does. Starting one is over at once."""
    frame = _innermost_frame(thread)
    if frame is None or frame.f_globals.get("__name__") != "threading":
        return None
    return None if _is_starting_a_thread(frame) else frame


def is_reporting_a_job(runner: Any) -> bool:
    """Whether a pool's thread is telling those who wait for a job, such as a loop, of its end."""
    return _is_inside_futures(runner, ("set_result", "set_exception"))


def is_collecting_jobs(runner: Any) -> bool:
    """Whether a thread is inside `concurrent.futures.wait`."""
    return _is_inside_futures(runner, ("wait",))


def _is_inside_futures(runner: Any, functions: tuple[str, ...]) -> bool:
    frame = _innermost_frame(runner) if is_thread(runner) else None
    return frame is not None and any(
        caller.f_code.co_name in functions
        and caller.f_globals.get("__name__") == "concurrent.futures._base"
        for caller, _ in traceback.walk_stack(frame)
    )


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
    return _current_frames().get(thread.ident or 0)


def _current_frames() -> dict[int, FrameType]:
    """Python 3.11 may collect garbage in there, while it holds a lock that every new thread needs.

    A finalizer then lets another thread run, and the whole process deadlocks.
    """
    if sys.version_info >= (3, 12):
        return sys._current_frames()
    with _collector_lock:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return sys._current_frames()
        finally:
            if was_enabled:
                gc.enable()


def is_runnable_task(runner: Any) -> bool:
    return runner is not None and not is_thread(runner) and is_runnable(runner)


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
