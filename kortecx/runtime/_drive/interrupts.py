"""Hearing of Ctrl-C before the code that it strikes does."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Told: TypeAlias = Callable[[BaseException], bool]
"""It returns whether the block is going to end."""


@contextlib.contextmanager
def told_of_interrupts(callback: Told) -> Iterator[None]:
    """Call `callback` whenever the handler of SIGINT or SIGTERM raises into this thread."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    stack.enter_context(_wrapped(number, handler, callback))
        yield


@contextlib.contextmanager
def _wrapped(number: int, handler: Any, callback: Told) -> Iterator[None]:
    def ours(*args: object) -> None:
        try:
            handler(*args)
        except (KeyboardInterrupt, SystemExit) as error:
            if callback(error):  # The error may strike just where the handler is being put back.
                signal.signal(number, handler)
            raise

    try:
        signal.signal(number, ours)
        yield
    finally:
        if signal.getsignal(number) is ours:  # The code may have put in one of its own.
            signal.signal(number, handler)
