"""One thread per store keeps its leases alive and brings cancel requests to their runs."""

import os
import threading
import time

from kortecx.errors import KortecxError
from kortecx.runtime._write.writer import RunWriter, log
from kortecx.storage.protocols import Backend

_TICK_S = 0.25


class Heartbeat:
    def __init__(self, backend: Backend, lease_s: float) -> None:
        self._backend = backend
        self._lease_s = lease_s
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._writers: dict[str, RunWriter] = {}
        self._beating = False

    def add(self, writer: RunWriter) -> None:
        if self._pid != os.getpid():  # a fork brings the parent's runs, but not its thread
            self._reset()
        with self._lock:
            self._writers[writer.run_id] = writer
            if not self._beating:
                self._beating = True
                threading.Thread(target=self._beat, name="kortecx-heartbeat", daemon=True).start()

    def remove(self, writer: RunWriter) -> None:
        with self._lock:
            if self._writers.get(writer.run_id) is writer:
                del self._writers[writer.run_id]

    def cancel(self, run_id: str) -> None:
        if writer := self._writers.get(run_id):
            writer.on_cancel()

    def _beat(self) -> None:
        renewed = time.monotonic()
        renewed_on_the_wall = time.time()
        cursor = 0
        while True:
            time.sleep(min(_TICK_S, self._lease_s / 4))
            with self._lock:
                if not (writers := list(self._writers.values())):
                    self._beating = False
                    return
            try:
                # Leases end by the wall clock, which can jump past the monotonic one.
                elapsed_s = max(time.monotonic() - renewed, time.time() - renewed_on_the_wall)
                if elapsed_s >= self._lease_s / 4:
                    leases = [lease for writer in writers if (lease := writer.lease)]
                    self._backend.leases.renew(leases, self._lease_s)
                    renewed = time.monotonic()
                    renewed_on_the_wall = time.time()
                # Each writer has itself seen to whatever came before its last append.
                seen = min((writer.seq for writer in writers if writer.seq), default=None)
                if seen is not None:
                    cursor = self._deliver_cancels(max(cursor, seen))
            except KortecxError as error:  # each run meets the same fault at its next append
                log.debug("A heartbeat failed: %s", error)

    def _deliver_cancels(self, cursor: int) -> int:
        journal = self._backend.journal
        if (head := journal.head()) > cursor:
            for entry in journal.read(since=cursor, until=head, kinds=["cancel_requested"]):
                self.cancel(entry.run_id)
        return head
