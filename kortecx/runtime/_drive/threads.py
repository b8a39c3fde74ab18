"""Keeping blocking work off the event loop, under asyncio and trio alike."""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_STORAGE_THREADS = 32

_STORAGE_THREAD_NAME = "kortecx-storage"


@functools.cache
def storage_pool() -> ThreadPoolExecutor:
    """Threads of our own, so that a host that fills its pool cannot stall a commit."""
    return ThreadPoolExecutor(_STORAGE_THREADS, _STORAGE_THREAD_NAME)


def is_storage_pool(pool: ThreadPoolExecutor) -> bool:
    return pool._thread_name_prefix == _STORAGE_THREAD_NAME


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=storage_pool.cache_clear)


def asyncio_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None


def current_task() -> object | None:
    """The asyncio or trio task that is running, or None off the event loop."""
    if (task := asyncio_task()) is None and (trio := sys.modules.get("trio")):
        with contextlib.suppress(RuntimeError):
            task = trio.lowlevel.current_task()
    return task  # type: ignore[no-any-return]


def is_cancellation(error: BaseException) -> bool:
    """Whether `error` is how asyncio or trio cancels a task."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    asyncio = sys.modules.get("asyncio")
    trio = sys.modules.get("trio")
    return bool(
        (asyncio and isinstance(error, asyncio.CancelledError))
        or (trio and isinstance(error, trio.Cancelled))
    )


def loop_caller() -> Callable[[Callable[[], object]], None]:
    """A function with which any thread schedules a callback on the running event loop."""
    if (task := asyncio_task()) is not None:
        schedule = task.get_loop().call_soon_threadsafe
    else:
        schedule = sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon

    def call_soon(callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            schedule(callback)

    return call_soon


async def result_of(future: Future[T]) -> T:
    """Wait for a thread. Cancelling the wait does not cancel the work."""
    import anyio

    done, call_soon = anyio.Event(), loop_caller()
    future.add_done_callback(lambda _: call_soon(done.set))
    await done.wait()
    return future.result()


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Run users' code, which may never return, in a thread that cannot hold up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    if sniffio := sys.modules.get("sniffio"):  # It would claim that the thread has an event loop.
        context.run(sniffio.current_async_library_cvar.set, None)
    threading.Thread(target=context.run, args=(run,), name="kortecx-step", daemon=True).start()
    return future


def on_trio() -> bool:
    return current_task() is not None and asyncio_task() is None


def run_async(work: Callable[[], Awaitable[T]], *, trio: bool) -> T:
    """Run async code from sync code, even in a notebook, whose thread has a loop already."""
    import anyio

    run = functools.partial(anyio.run, work, backend="trio" if trio else "asyncio")
    return run() if current_task() is None else in_thread(run).result()
