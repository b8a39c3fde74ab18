"""Work that workflow code hands to other threads and processes.

A new thread does not inherit the run, so a step that it called would go unrecorded, and execute
again in every resume and replay. The standard library has no hook for this, so a few of its methods
are wrapped once a first run begins. For code outside a run they change nothing.

- A job given to a `ThreadPoolExecutor` joins the run, as `bind` would make it.
- What such jobs take from a queue or a semaphore is recorded.
- A bare thread may serve anyone later, and another process cannot record. Their steps are
  refused, as are those of a job's callback.
"""

import concurrent.futures._base as futures_base
import contextlib
import contextvars
import functools
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from kortecx.errors import WorkflowError
from kortecx.runtime._define import pool_jobs, taking
from kortecx.runtime._define.current import ActiveFrame, Place, place
from kortecx.runtime._drive.branches import Branch, label_of
from kortecx.runtime._drive.steady_sets import steady_futures
from kortecx.runtime._drive.stop import ThreadUnwound, Unwind
from kortecx.runtime._drive.threads import is_storage_pool

P = ParamSpec("P")
R = TypeVar("R")

_IN_ANOTHER_PROCESS = "process"

_handed_over_by: contextvars.ContextVar[ActiveFrame | str | None] = contextvars.ContextVar(
    "kortecx_handed_over_by", default=None
)
_lock = threading.Lock()
_wrapped: set[tuple[object, str]] = set()


def bind(fn: Callable[P, R]) -> Callable[P, R]:
    """`fn` as part of the current run, from whichever thread it is called."""
    context = contextvars.copy_context()
    here = place.get()
    maker = here.frame.branches.current() if here else None

    @functools.wraps(fn)
    def bound(*args: P.args, **kwargs: P.kwargs) -> R:
        own = context.copy()
        try:
            if here is None or maker is None:
                return own.run(fn, *args, **kwargs)
            return own.run(_as_a_branch, here.frame, maker, fn, args, kwargs)
        except Unwind as unwind:
            raise ThreadUnwound("The run has stopped.") from unwind

    return bound


def _as_a_branch(
    frame: ActiveFrame, maker: Branch, fn: Callable[..., R], args: Any, kwargs: Any
) -> R:
    if maker.group.current().is_this_thread():  # It is in one already.
        return fn(*args, **kwargs)
    branch = maker.fork(label_of(fn, args))
    try:
        with branch.on_this_thread():
            return pool_jobs.ending_in_turn(frame, branch, lambda: fn(*args, **kwargs))
    finally:
        branch.end()


def refuse_if_handed_over(step_name: str) -> None:
    """A step is being called outside any run. That is wrong if workflow code led to it."""
    origin = _handed_over_by.get()
    if origin is None:
        return
    if isinstance(origin, str):
        raise WorkflowError(
            f"The step {step_name} was called in another process, where the run cannot record it. "
            "Use the process pool inside one step, and give it plain functions."
        )
    origin.note_unrecorded(
        WorkflowError(
            f"The step {step_name} was called in a thread or a job's callback that the workflow "
            "started, where it would not be recorded. Give that kortecx.bind(fn) in place of fn."
        )
    )


def watch_threads() -> None:
    """Is called as each pass begins, since process pools may have been imported meanwhile."""
    steady_futures()
    _wrap(ThreadPoolExecutor, "submit", _submit_to_thread)
    _wrap(futures_base._AcquireFutures, "__enter__", pool_jobs.hold_futures)
    _wrap(futures_base, "_create_and_install_waiters", pool_jobs.install_waiters)
    _wrap(ThreadPoolExecutor, "shutdown", pool_jobs.shut_down)
    taking.hear_of_takes()
    _wrap(queue.Queue, "get", taking.get)
    _wrap(queue.Queue, "put", taking.put)
    _wrap(queue.Queue, "full", taking.is_full)
    _wrap(queue.Queue, "qsize", taking.size)
    _wrap(queue.Queue, "empty", taking.is_empty)
    _wrap(threading.Semaphore, "acquire", taking.acquire)
    _wrap(threading.Semaphore, "__enter__", taking.acquire)
    _wrap(threading.Thread, "start", _start_thread)
    if pools := sys.modules.get("concurrent.futures.process"):
        _wrap(pools.ProcessPoolExecutor, "submit", _submit_to_process)


def _wrap(owner: object, name: str, inside_a_run: Callable[..., Any]) -> None:
    with _lock:
        if (owner, name) in _wrapped:
            return
        _wrapped.add((owner, name))
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            here = place.get()
            # An effect is recorded as a whole, and calls no steps.
            if here is None or here.frame.context.nd_class == "effect":
                return original(self, *args, **kwargs)
            token = place.set(None)  # The threads that a pool starts for itself are nobody's.
            try:
                return inside_a_run(here, original, self, *args, **kwargs)
            finally:
                place.reset(token)

        setattr(owner, name, method)


def _submit_to_thread(
    here: Place, submit: Any, pool: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if is_storage_pool(pool):
        return submit(pool, fn, *args, **kwargs)
    future = pool_jobs.Job(here, fn, args, kwargs).submit(submit, pool)
    vars(future)["add_done_callback"] = functools.partial(_add_done_callback, future, here.frame)
    return future


def _add_done_callback(future: Future[Any], frame: ActiveFrame, callback: Any) -> None:
    """It runs in the job's thread or, if the job is done, in this one. Which, is down to chance."""

    def marked(done: Future[Any]) -> None:
        tokens = (place.set(None), _handed_over_by.set(frame))
        try:
            callback(done)
        finally:
            place.reset(tokens[0])
            _handed_over_by.reset(tokens[1])

    Future.add_done_callback(future, marked)


def _start_thread(here: Place, start: Any, thread: threading.Thread) -> None:
    run = thread.run

    def marked() -> None:
        # A pool's worker that runs each job in the job's own context hides this mark, rightly.
        _handed_over_by.set(here.frame)
        del thread.run
        with contextlib.suppress(ThreadUnwound):  # It would be printed, though nothing is amiss.
            run()

    thread.run = marked  # type: ignore[method-assign]
    start(thread)


def _submit_to_process(
    here: Place, submit: Any, pool: Any, fn: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if here.frame.is_workflow_code:
        return submit(pool, _in_another_process, fn, args, kwargs)
    return submit(pool, fn, *args, **kwargs)


def _in_another_process(fn: Callable[..., R], args: Any, kwargs: Any) -> R:
    token = _handed_over_by.set(_IN_ANOTHER_PROCESS)
    try:
        return fn(*args, **kwargs)
    finally:
        _handed_over_by.reset(token)
