"""Executing a run, or waiting for one, while a listener watches."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

from kortecx import facts
from kortecx.operations._rows import Outcome, outcome
from kortecx.operations.events import Delta, Listener
from kortecx.operations.params import PAGE_MAX
from kortecx.operations.site import Site
from kortecx.storage.following import SOON_S, is_at_rest
from kortecx.storage.protocols import KeyRow

if TYPE_CHECKING:
    from kortecx.runtime import Run

T = TypeVar("T")

_POLL_S = 0.25


class Watch:
    """Hands a listener one run's events, read back from the journal so that each has its seq."""

    def __init__(self, site: Site, listener: Listener | None, since: int | None = None) -> None:
        self._site = site
        self._listener = listener
        self._seq = site.store.journal.head() if since is None else since
        self._lock = threading.RLock()
        self.run_id: Future[str] = Future()

    def __call__(self, run_id: str, item: Any) -> None:
        """The runtime's listener. An `item` that is not a fact is a step's delta."""
        with self._lock:
            self.name(run_id)
            if isinstance(item, facts.Fact):
                self.catch_up(run_id)
            elif self._listener:
                text = item.text.encode("utf-8", "backslashreplace").decode()
                self._listener(Delta(run_id, item.step, item.kind, text, item.attempt, item.offset))

    def name(self, run_id: str) -> None:
        with self._lock:
            if not self.run_id.done():
                self.run_id.set_result(run_id)

    def catch_up(self, run_id: str) -> None:
        with self._lock:
            while (listener := self._listener) and not self._site.left.is_set():
                entries = self._site.store.journal.read(
                    run_id=run_id, since=self._seq, limit=PAGE_MAX
                )
                for event in self._site.describer.events(entries):
                    self._seq = event.seq
                    listener(event)
                if len(entries) < PAGE_MAX:
                    return

    def stop(self) -> None:
        with self._lock:
            self._listener = None


def drive(
    site: Site,
    execute: Callable[[Watch | None], "Run[Any]"],
    listener: Listener | None,
    timeout_s: float | None,
    joined: Callable[[], KeyRow | None] = lambda: None,
) -> Outcome:
    """With a timeout the run is executed in a thread, where it goes on after the call returns.

    `joined` finds the run if another caller is executing it, so that this one hears nothing.
    """
    watch = Watch(site, listener)
    if timeout_s is None:
        run = execute(watch if listener else None)
    else:
        running = in_a_thread(site, lambda: execute(watch))
        wait([running], min(timeout_s, threading.TIMEOUT_MAX))
        either: list[Future[Any]] = [running, watch.run_id]
        while not wait(either, _POLL_S, "FIRST_COMPLETED").done:
            if (key := joined()) and site.row(key.run_id).held:
                watch.name(key.run_id)
        if not running.done():
            watch.stop()
            return outcome(site, site.store.state(watch.run_id.result()))
        run = running.result()
    watch.catch_up(run.id)
    return outcome(site, run.state, (run.executed, run.reused))


def in_a_thread(site: Site, work: Callable[[], T]) -> Future[T]:
    """For work that may outlive its call. A gateway bounds how much of that there is."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            with site.occupy():
                future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="kortecx-run", daemon=True).start()
    return future


def wait_for(site: Site, run_id: str, watch: Watch, timeout_s: float | None) -> Outcome:
    journal = site.store.journal
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    within_s = SOON_S if timeout_s is None else timeout_s
    while not site.left.is_set():
        head = journal.head()
        at_rest = is_at_rest(site.store.backend, site.row(run_id), within_s)
        watch.catch_up(run_id)
        if at_rest or (remaining_s := deadline - time.monotonic()) <= 0:
            break
        time.sleep(min(0.01, remaining_s))  # on a busy journal the wait below returns at once
        journal.wait(head, min(_POLL_S, remaining_s))
    return outcome(site, site.store.state(run_id))
