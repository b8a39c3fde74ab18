"""Letting go of a run at Ctrl-C, wherever that strikes.

`KeyboardInterrupt` can be raised between any two lines, so no `try` inside a script is sure to see
it. A process that lives on, such as a notebook, would then keep the run's lease alive for ever.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import TypeVar

from kortecx import facts
from kortecx.errors import KortecxError
from kortecx.runtime._drive import script as scripts
from kortecx.runtime._drive.script import Script
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.writer import Batch, RunWriter

T = TypeVar("T")

_here = threading.local()


def drive(script: Script[T]) -> T:
    """Play a script in this thread, and let go of any run that an exception leaves it holding."""
    outer = getattr(_here, "taken", None)
    taken: list[tuple[StoreServices, RunWriter]] = []
    try:
        _here.taken = taken
        return scripts.drive(script)
    except BaseException:
        for services, writer in taken:
            _let_go(services, writer)
        raise
    finally:
        _here.taken = outer


@contextlib.contextmanager
def taking(services: StoreServices, writer: RunWriter) -> Iterator[None]:
    """Get the lease inside this. One that is granted but never noted could not be given back."""
    taken = getattr(_here, "taken", None)
    if taken is not None:
        taken.append((services, writer))
    with _ctrl_c_put_off():
        yield


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """The first waits for the end of the block. A second is not kept waiting."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(
        signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, signal.default_int_handler) is signal.default_int_handler:
            raise KeyboardInterrupt


def _let_go(services: StoreServices, writer: RunWriter) -> None:
    # A pass in another thread has been told to stop. It lets go itself, once no effect is firing.
    thread = services.pass_threads.get(writer)
    if thread and thread is not threading.current_thread() and thread.is_alive():
        return
    with contextlib.suppress(KortecxError):
        if writer.holds_run:
            writer.write(Batch(facts.RunInterrupted(at_ms=services.clock.now_ms())))
    services.let_go(writer)
