"""What the runs of one open store share."""

import os
import threading
import time
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.facts import Entry, Noted, RunRegistered, notes
from kortecx.runtime._define.app import App, Code
from kortecx.runtime._drive.clock import Clock, SystemClock
from kortecx.runtime._drive.line import ThrottleQueue
from kortecx.runtime._drive.stop import Latch, Stop
from kortecx.runtime._recorded.family import Families
from kortecx.runtime._recorded.spent import SpawnTree
from kortecx.runtime._recorded.states import RecentStates
from kortecx.runtime._write.heartbeat import Heartbeat
from kortecx.runtime._write.prices import Prices, pricer
from kortecx.runtime._write.writer import Batch, Listener, RunWriter
from kortecx.storage.engine import SqlBackend
from kortecx.storage.protocols import Backend, Lease

_WIND_DOWN_S = 10
_TREES_KEPT = 64


class StoreServices:
    """The backend, the code, the clock and the heartbeat of one open store."""

    def __init__(
        self,
        backend: Backend,
        *,
        code: "Code | Iterable[Code] | None",
        deps: Any,
        lease_s: float,
        prices: Prices | None,
        trace_dir: str | os.PathLike[str] | None,
        trace_prefix: str,
        clock: Clock | None,
        hold_s: float,
    ) -> None:
        self.backend = backend
        self.lease_s = lease_s
        self.hold_s = hold_s
        """The longest wait that is sat out in the process."""
        self._throttle_queues: dict[str, ThrottleQueue] = {}
        self.app = App(code, deps)
        self.pricer = pricer(prices)
        self.clock = clock or SystemClock()
        self.heartbeat = Heartbeat(backend, lease_s)
        self.states = RecentStates(backend)
        self.families = Families(backend.journal)
        self.spawn_tree = lru_cache(_TREES_KEPT)(partial(SpawnTree, backend.journal, self.pricer))
        """What the run with this id and the runs below it have spent."""
        self.trace_dir = None if trace_dir is None else Path(trace_dir).absolute()
        self.trace_prefix = trace_prefix
        self.latches: dict[RunWriter, Latch] = {}
        """Of the runs that are executing."""
        self.pass_threads: dict[RunWriter, threading.Thread] = {}
        """Where each of those is executing."""

    def now_ms(self) -> int:
        """The time for deadlines, on which all hosts agree. It may ask the database."""
        backend = self.backend
        return backend.now_ms() if isinstance(backend, SqlBackend) else self.clock.now_ms()

    def built_in(self, what: str) -> SqlBackend:
        """The backend, for something that the `Backend` protocol has no means for."""
        if not isinstance(self.backend, SqlBackend):
            raise InvalidInput(
                f"{what} needs a built-in store or a Log, and {self.backend.location} is a "
                "Backend of your own."
            )
        return self.backend

    def throttle_queue(self, name: str) -> ThrottleQueue:
        queues = self._throttle_queues
        return queues.get(name) or queues.setdefault(name, ThrottleQueue())

    def writer(
        self, run_id: str, listener: Listener | None = None, *, best_effort: bool = False
    ) -> RunWriter:
        """A writer for a run that is yet to be created, or to be taken over."""
        listeners = [listener] if listener else []
        if path := self.trace_path(run_id):
            from kortecx.runtime._write.trace_log import TraceLog

            listeners.append(TraceLog(self.backend, run_id, path))
        return RunWriter(
            self.backend, run_id, self.lease_s, self.clock, listeners, best_effort=best_effort
        )

    def take_over(self, writer: RunWriter, lease: Lease | None = None) -> list[Entry]:
        """Make `writer` the owner of its run, and return the run's facts.

        Without a `lease` in hand it asks for one, and may raise `RunHeld`. Unless this raises, the
        caller must `let_go` of the writer.
        """
        try:
            writer.lease = lease or self.backend.leases.acquire(writer.run_id, self.lease_s)
            self.heartbeat.add(writer)
            entries = self.backend.journal.read(run_id=writer.run_id)
            writer.continue_after(entries)
        except BaseException:
            self.let_go(writer)
            raise
        return entries

    def let_go(self, writer: RunWriter) -> None:
        """Give up a run. Doing so twice is harmless."""
        self.latches.pop(writer, None)
        self.pass_threads.pop(writer, None)
        self.heartbeat.remove(writer)
        writer.close()

    def wind_down(self) -> None:
        """Start no more steps, and give effects that are firing the time to commit."""
        latches = list(self.latches.values())
        deadline = time.monotonic() + _WIND_DOWN_S
        for latch in latches:
            latch.close(Stop("interrupt"))
        while any(latch.firing for latch in latches) and time.monotonic() < deadline:
            time.sleep(0.01)

    def trace_path(self, run_id: str) -> Path | None:
        if self.trace_dir is None:
            return None
        prefix = self.trace_prefix.removesuffix("-")
        return self.trace_dir / (f"{prefix}-{run_id}.jsonl" if prefix else f"{run_id}.jsonl")

    def register(self, batch: Batch, run_id: str, registered: RunRegistered) -> Batch:
        """`batch` with the facts that open a run."""
        batch.add(registered)
        # The trace of a queued run is written by whichever worker takes it.
        return batch if registered.queued else self.note_trace(batch, run_id)

    def note_trace(self, batch: Batch, run_id: str, entries: Iterable[Entry] = ()) -> Batch:
        """Say where this process writes the trace, unless `entries` do. Erasure follows these."""
        if path := self.trace_path(run_id):
            from kortecx.runtime._write.trace_log import can_write

            blob = values.encode(str(path))
            if not any(isinstance(e.fact, Noted) and e.fact.ref == blob.pointer for e in entries):
                batch.blobs.append(blob)
                note = Noted(kind=notes.TRACE_PATH, ref=blob.pointer, at_ms=self.clock.now_ms())
                batch.add(note)
                if not can_write(path):  # It is noted even so, in case a later write succeeds.
                    batch.add(replace(note, kind=notes.TRACE_UNWRITTEN))
        return batch
