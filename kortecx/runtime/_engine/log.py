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
        self._folded = recorded
        self._unfolded: list[facts.Fact] = []

    def queue(self, batch: Batch, *, flush: bool = False, last: bool = False) -> None:
        """Give a batch its place in the record. It never blocks."""
        with self._lock:
            if self.sealed:
                raise Unwind
            self.sealed = last
            self._unfolded += batch.facts
            self.writer.add(batch, flush=flush)

    def store(self, batch: Batch, *, flush: bool = False) -> Script[None]:
        """Queue a batch, and wait until it is in the store."""
        self.queue(batch, flush=flush)
        yield Blocking(self.writer.drain)

    def state(self) -> RunState:
        """The record with what this pass has added. New facts get stand-in seqs."""
        with self._lock:
            numbered = enumerate(self._unfolded, self._folded.seq + 1)
            entries = [Entry(seq, self.writer.run_id, fact) for seq, fact in numbered]
            self._folded = fold(entries, onto=self._folded)
            self._unfolded = []
            return self._folded
