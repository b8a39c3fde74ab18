"""The jobs that workflow code gives to a `ThreadPoolExecutor`.

On a resume steps take no time, so by the clock a job could be done before a wait for it had run
out, or begin before it was cancelled. Both are therefore recorded, and happen again in their turn.
"""

import contextlib
import contextvars
import functools
import itertools
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

from kortecx.runtime._define.call_sites import is_called_by_the_project
from kortecx.runtime._define.current import ActiveFrame, Place, place, previous
from kortecx.runtime._drive.branches import Branch, label_of
from kortecx.runtime._drive.steady_sets import Ending, note_job
from kortecx.runtime._drive.threads import asyncio_task

R = TypeVar("R")

observation: contextvars.ContextVar[Any] = contextvars.ContextVar(
    "kortecx_observation", default=None
)
"""Takes note of what the executing step reads. A job that the step gives to a pool inherits it."""

_AS_COMPLETED = "_AS_COMPLETED"
_CALLERS_MAX = 8
_BLOCKED_S = 0.05
"""Workers that only pass a turn from one to the next are all held for less than this."""

_jobs_of: WeakKeyDictionary[object, WeakKeyDictionary["Job", None]] = WeakKeyDictionary()
"""By pool, oldest first."""
_lock = threading.Lock()


class Job:
    """One job, as a branch of the code that submitted it."""

    future: Future[Any]
    _blocked_since_s: float | None = None

    def __init__(self, here: Place, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._frame = here.frame
        self._branch = here.frame.branches.current().fork(label_of(fn, args))
        if _is_for_a_task():
            self._branch.is_awaited = is_called_by_the_project(here.frame.workflow.fn)
        self._place = Place(here.frame, here.scope, is_implied=True)
        self._previous = previous.get()
        self._observation = observation.get()
        self._work: Callable[[], Any] | None = functools.partial(fn, *args, **kwargs)
        self._ending = Ending()

    def submit(self, submit: Callable[..., Future[Any]], pool: ThreadPoolExecutor) -> Future[Any]:
        pool_ref = ref(pool)
        self._branch.is_shut_out = lambda: _are_held_up(_in_hand(pool_ref))
        try:
            record = self._frame.jobs
            if record and record.was_called_off(self._branch):
                self.future = Future()
                submit(pool, self._run_unless_called_off).add_done_callback(self._if_dropped)
            elif self.had_begun:
                self.future = Future()
                self._branch.make_room = functools.partial(self._make_room, pool_ref)
                submit(pool, self._run_or_see_it_end).add_done_callback(self._if_dropped)
            else:
                self.future = submit(pool, self._run)
        except BaseException:
            self._branch.end()
            raise
        note_job(self.future, self._ending)
        vars(self.future).update(result=self._result, cancel=self.cancel, done=self._done)
        self.future.add_done_callback(self._end)
        with _lock:
            _jobs_of.setdefault(pool, WeakKeyDictionary())[self] = None
        return self.future

    def _run(self) -> Any:
        work, self._work = self._work, None
        assert work is not None
        tokens = (
            place.set(self._place),
            previous.set(self._previous),
            observation.set(self._observation),
        )
        try:
            with self._branch.on_this_thread():
                return ending_in_turn(self._frame, self._branch, work)
        finally:
            self._ending.note()
            place.reset(tokens[0])
            previous.reset(tokens[1])
            observation.reset(tokens[2])

    def _run_unless_called_off(self) -> None:
        """The caller has a future of our own, which can be cancelled while a worker waits here."""
        if record := self._frame.jobs:
            record.wait_to_be_called_off(self._branch)
        self._run_for_own_future()

    def _take(self) -> bool:
        """Either the pool or a lent thread runs the job, whichever comes first."""
        with _lock:
            is_first = self._branch.make_room is not None
            self._branch.make_room = None
        return is_first

    def _run_or_see_it_end(self) -> None:
        """In a lent thread it still takes up a worker, and `shutdown` still waits for it."""
        if self._take():
            self._run_for_own_future()
        else:
            with contextlib.suppress(CancelledError):
                self.future.exception()

    def _make_room(self, pool_ref: ref[ThreadPoolExecutor]) -> bool:
        """Lend it a thread if all the workers are held up, since they may be waiting for it.

        It had begun when the run stopped, so the pool is smaller now, or has been given its jobs in
        another order.
        """
        in_hand = _in_hand(pool_ref)
        if not _are_held_up(in_hand):
            self._blocked_since_s = None
            # Whoever asks has looked at this frame's own jobs already.
            return not in_hand or any(job._frame is not self._frame for job in in_hand)
        self._blocked_since_s = self._blocked_since_s or time.monotonic()
        if time.monotonic() - self._blocked_since_s > _BLOCKED_S and self._take():
            self._branch.runner = thread = threading.Thread(target=self._run_for_own_future)
            contextvars.Context().run(thread.start)
        return True

    def _run_for_own_future(self) -> None:
        future = self.future
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(self._run())
        except BaseException as error:
            future.set_exception(error)

    def _if_dropped(self, pools_future: Future[Any]) -> None:
        if pools_future.cancelled():
            self.future.cancel()

    def _end(self, future: Future[Any]) -> None:
        if future.cancelled() and (record := self._frame.jobs):
            record.note_called_off(self._branch)
        self._branch.end()

    @property
    def had_begun(self) -> bool:
        """An earlier pass has recorded calls of it."""
        record = self._frame.jobs
        return record is not None and record.has_calls_of(self._branch)

    def cancel(self) -> bool:
        return not self.had_begun and Future.cancel(self.future)

    def _done(self) -> bool:
        here = place.get()
        record = self._frame.jobs if here and here.frame is self._frame else None
        is_done = functools.partial(Future.done, self.future)
        return record.look(is_done) if record else is_done()

    def _result(self, timeout: float | None = None) -> Any:
        record = self._frame.jobs
        if timeout is not None and record:
            name = self._branch.name_a_wait("result")
            if record.times_out(name, self._is_done_within, timeout):
                raise TimeoutError
        return Future.result(self.future, timeout)

    def _is_done_within(self, seconds: float) -> bool:
        try:
            self.future.exception(seconds)
        except TimeoutError:
            return False
        return True


def _jobs_in(pool: ThreadPoolExecutor) -> list[Job]:
    with _lock:
        return list(_jobs_of.get(pool, ()))


def _in_hand(pool_ref: ref[ThreadPoolExecutor]) -> list[Job]:
    """The jobs that the pool has begun, and has not ended."""
    pool = pool_ref()
    jobs = _jobs_in(pool) if pool else []
    return [job for job in jobs if job._branch.runner and not Future.done(job.future)]


def _are_held_up(in_hand: list[Job]) -> bool:
    """Whether each of a pool's jobs in hand is waiting for some other branch."""
    return bool(in_hand) and all(job._branch.is_held() for job in in_hand)


def _is_for_a_task() -> bool:
    """Whether `run_in_executor` is submitting it, and not async code that will block on it."""
    task = asyncio_task()
    if task is None:
        return False
    if not isinstance(task.get_loop(), sys.modules["asyncio"].BaseEventLoop):
        return True  # uvloop is compiled, and leaves no frame.
    callers = itertools.islice(traceback.walk_stack(sys._getframe()), _CALLERS_MAX)
    return any(frame.f_code.co_name == "run_in_executor" for frame, _ in callers)


def ending_in_turn(frame: ActiveFrame, job: Branch, work: Callable[[], R]) -> R:
    """Do the work of a branch in a thread."""
    try:
        return work()
    finally:
        if record := frame.jobs:
            record.note_ending(job)


def shut_down(
    here: Place, shutdown: Any, pool: Any, wait: bool = True, *, cancel_futures: bool = False
) -> None:
    """A pool that empties its own queue would drop the jobs that had begun by this point."""
    jobs = _jobs_in(pool)
    if cancel_futures:
        for job in reversed(jobs):  # A worker takes from the front meanwhile.
            job.cancel()
        cancel_futures = not any(job.had_begun and not Future.done(job.future) for job in jobs)
    futures = [job.future for job in jobs]
    with here.frame.branches.current().waking_when(lambda: all(map(Future.done, futures))):
        shutdown(pool, wait, cancel_futures=cancel_futures)


def hold_futures(here: Place, hold: Any, futures: Any) -> None:
    """`wait` and `as_completed` begin by locking their futures, to see which are done."""
    if record := here.frame.jobs:
        record.look(lambda: hold(futures))
    else:
        hold(futures)


def install_waiters(here: Place, install: Any, futures: Any, return_when: str) -> Any:
    """For `wait` and `as_completed`, which then block on the waiter's event."""
    waiter = install(futures, return_when)
    waiter.event = _RecordedEvent(waiter.event, here.frame, raises=return_when == _AS_COMPLETED)
    return waiter


class _RecordedEvent:
    def __init__(self, event: threading.Event, frame: ActiveFrame, *, raises: bool) -> None:
        self.clear = event.clear
        self._event = event
        self._frame = frame
        self._name = frame.branches.current().name_a_wait("wait")
        self._raises = raises
        """`as_completed` would look at the clock, and go on waiting."""

    def set(self) -> None:
        self._event.set()
        if record := self._frame.jobs:
            record.wake(self._name)

    def wait(self, timeout: float | None = None) -> bool:
        record = self._frame.jobs
        if timeout is None or record is None:
            return self._event.wait(timeout)
        timed_out = record.times_out(self._name, self._event.wait, timeout, in_parts=self._raises)
        if timed_out and self._raises:
            raise TimeoutError("Some futures are unfinished.")
        return not timed_out
