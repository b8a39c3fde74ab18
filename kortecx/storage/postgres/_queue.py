"""Group commit within a process: appends that arrive together share a round trip and a flush."""

import threading

from kortecx.storage.postgres._prepared import PreparedAppend
from kortecx.storage.postgres._sending import Outcome, Sender, Setback

_GROUP_MAX = 64


class _Request:
    def __init__(self, append: PreparedAppend) -> None:
        self.append = append
        self.outcome: Outcome | None = None
        self.turn = threading.Lock()
        """Released when there is an outcome, or when this thread is to write the next group."""
        self.turn.acquire()


class AppendQueue:
    """The thread that is first in the queue writes for all who are in it. The others sleep."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._lock = threading.Lock()
        self.waiting: list[_Request] = []

    def write(self, append: PreparedAppend) -> Outcome:
        """Return once the append has been sent, by this thread or by another."""
        request = _Request(append)
        try:
            with self._lock:
                self.waiting.append(request)
                leads = self.waiting[0] is request
            if not leads:
                request.turn.acquire()
            if request.outcome is None:
                self._write_group()
        finally:
            with self._lock:
                self._leave(request)
        return request.outcome or Setback.UNANSWERED

    def _write_group(self) -> None:
        # A second append to a run waits for the next group, since the first will move its end.
        by_run: dict[str, _Request] = {}
        for request in self.waiting[:_GROUP_MAX]:
            by_run.setdefault(request.append.batch.run_id, request)
        # Lease renewals lock runs in this order too, so the two cannot deadlock.
        group = [by_run[run_id] for run_id in sorted(by_run)]
        # This stands if the thread is interrupted, so that nobody takes its append for unsent.
        for request in group:
            request.outcome = Setback.UNANSWERED
        outcomes = self._sender.send([request.append for request in group])
        for request, outcome in zip(group, outcomes, strict=True):
            request.outcome = outcome

    def _leave(self, request: _Request) -> None:
        """Take `request` out. If it led, free those it wrote for and wake the next to lead."""
        if request not in self.waiting:
            return
        led = self.waiting[0] is request
        self.waiting.remove(request)
        if not led:
            return
        done = [each for each in self.waiting if each.outcome is not None]
        self.waiting = [each for each in self.waiting if each.outcome is None]
        for each in (*done, *self.waiting[:1]):
            each.turn.release()
