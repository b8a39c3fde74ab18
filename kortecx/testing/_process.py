"""A process that dies at a chosen write, without leaving this one."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from kortecx import facts
from kortecx.errors import StorageError
from kortecx.runtime.extending import Batch, Listener, RunWriter
from kortecx.storage.protocols import Backend
from kortecx.store import open

When: TypeAlias = Literal["before", "after"]
Fate: TypeAlias = Callable[[Sequence[facts.Fact]], When | None]


class Died(StorageError):
    """Raised by a call on a process's store, in place of never returning."""


class Process:
    """Shows each batch to `fate`, and stores nothing more once that has said when to die."""

    def __init__(self, backend: Backend, fate: Fate, **options: Any) -> None:
        self.store = open(backend, **options)
        self.fate = fate
        self.attempted = Batch()
        """All that it tried to store. An effect's outcome is here even if the record lost it."""
        self.run_ids: list[str] = []
        """The run of each of those facts."""
        self.lock = threading.Lock()
        self.store._services.writer = self._writer  # type: ignore[method-assign,assignment]

    def _writer(self, run_id: str, listener: Listener | None = None) -> RunWriter:
        return _MortalWriter(self, run_id)


class _MortalWriter(RunWriter):
    def __init__(self, process: Process, run_id: str) -> None:
        services = process.store._services
        super().__init__(services.backend, run_id, services.lease_s, services.clock)
        self._process = process

    def add(self, batch: Batch, *, flush: bool = False) -> None:
        with self._process.lock:
            self._process.attempted.add(*batch.facts).blobs.extend(batch.blobs)
            self._process.run_ids += [self.run_id] * len(batch.facts)
        super().add(batch, flush=flush)

    def _store(self, batch: Batch, flush: bool) -> None:
        when = self._process.fate(batch.facts)
        if when != "before":
            super()._store(batch, flush)
        if when:
            self.release()  # as the system would, for a process that had really died
            raise Died(f"The process of run {self.run_id[:8]} was made to crash.")
