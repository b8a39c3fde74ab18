"""What a pass adds to its run's record."""

import threading

from kortecx import facts
from kortecx.facts import Entry
from kortecx.fold import RunState, fold
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._write.writer import Batch, RunWriter


class RunLog:
    """Hands facts to the writer, and knows the state that they add up to."""

    def __init__(self, writer: RunWriter, recorded: RunState) -> None:
        self.writer = writer
        self.now_ms = writer.clock.now_ms
        self.sealed = False
        """The pass has queued its last fact."""
        self._lock = threading.RLock()
        self._recorded_seq = recorded.seq
        self._folded = recorded
        self._added: list[facts.Fact] = []

    def queue(self, batch: Batch, *, flush: bool = False, last: bool = False) -> None:
        """Give a batch its place in the record. It never blocks."""
        with self._lock:
            if self.sealed:
                raise Unwind
            self.sealed = last
            self._added += batch.facts
            self.writer.add(batch, flush=flush)

    def store(self, batch: Batch, *, flush: bool = False) -> Script[None]:
        """Queue a batch, and wait until it is in the store."""
        self.queue(batch, flush=flush)
        yield Blocking(self.writer.drain)

    def added_since(self, seq: int) -> list[Entry]:
        """What this pass has queued, under stand-in seqs that follow the record's."""
        with self._lock:
            added = self._added[seq - self._recorded_seq :]
        return [Entry(at, self.writer.run_id, fact) for at, fact in enumerate(added, seq + 1)]

    def state(self) -> RunState:
        """The record with what this pass has added."""
        with self._lock:
            self._folded = fold(self.added_since(self._folded.seq), onto=self._folded)
            return self._folded
