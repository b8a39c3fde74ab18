"""Tells those who listen that there are new facts, off the path of the appends themselves.

A transaction that notifies takes a lock at its commit that the whole server shares. So appends
only ring a bell here, and one notification follows for all that came since the last.
"""

import threading
from collections.abc import Callable

_GAP_S = 0.01


class Announcer:
    """A thread that calls `notify` soon after each `ring`, and at most a hundred times a second."""

    def __init__(self, notify: Callable[[], object]) -> None:
        self._notify = notify
        self._rung = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="kortecx-postgres", daemon=True)
        self._thread.start()

    def ring(self) -> None:
        """Ask for a notification. It never blocks."""
        if not self._rung.is_set():
            self._rung.set()

    def _keep(self) -> None:
        last = False
        while not last:
            self._rung.wait()
            self._rung.clear()
            last = self._stopping.is_set()
            self._notify()
            self._stopping.wait(_GAP_S)

    def stop(self) -> None:
        """End after one last notification, which a process that writes and exits still owes."""
        self._stopping.set()
        self._rung.set()
        if self._thread is not threading.current_thread():
            self._thread.join(2)
