"""What the runs of one open store share."""

import os
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.facts import Entry, Limits, Noted, RunRegistered, check_name, clean_name, notes
from kortecx.runtime._define.app import App, Code
from kortecx.runtime._drive.stop import Latch, Stop
from kortecx.runtime._write.heartbeat import Heartbeat
from kortecx.runtime._write.prices import Prices, pricer
from kortecx.runtime._write.writer import Batch, Listener, RunWriter, now_ms
from kortecx.storage.protocols import Backend

_WIND_DOWN_S = 10


class StoreServices:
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
    ) -> None:
        self.backend, self.lease_s = backend, lease_s
        self.app = App(code, deps)
        self.pricer = pricer(prices)
        self.heartbeat = Heartbeat(backend, lease_s)
        self.trace_dir = None if trace_dir is None else Path(trace_dir).absolute()
        self.trace_prefix = trace_prefix
        self.latches: dict[RunWriter, Latch] = {}
        """Of the runs that are executing."""

    def writer(
        self, run_id: str, listener: Listener | None = None, *, best_effort: bool = False
    ) -> RunWriter:
        listeners = [listener] if listener else []
        if path := self.trace_path(run_id):
            from kortecx.runtime._write.trace_log import TraceLog

            listeners.append(TraceLog(self.backend, run_id, path))
        return RunWriter(self.backend, run_id, self.lease_s, listeners, best_effort=best_effort)

    def trace_path(self, run_id: str) -> Path | None:
        if self.trace_dir is None:
            return None
        prefix = self.trace_prefix.removesuffix("-")
        return self.trace_dir / (f"{prefix}-{run_id}.jsonl" if prefix else f"{run_id}.jsonl")

    def register(self, batch: Batch, run_id: str, registered: RunRegistered) -> Batch:
        return self.note_trace(batch.add(registered), run_id)

    def note_trace(self, batch: Batch, run_id: str, entries: Iterable[Entry] = ()) -> Batch:
        """Say where this process writes the trace, unless `entries` do. Erasure follows these."""
        if path := self.trace_path(run_id):
            blob = values.encode(str(path))
            if not any(isinstance(e.fact, Noted) and e.fact.ref == blob.pointer for e in entries):
                batch.blobs.append(blob)
                batch.add(Noted(notes.TRACE_PATH, None, blob.pointer, at_ms=now_ms()))
        return batch

    def let_go(self, writer: RunWriter) -> None:
        self.latches.pop(writer, None)
        self.heartbeat.remove(writer)
        writer.close()

    def wind_down(self) -> None:
        """Start no more steps, and give effects that are firing the time to commit."""
        latches, end = list(self.latches.values()), time.monotonic() + _WIND_DOWN_S
        for latch in latches:
            latch.close(Stop("interrupt"))
        while any(latch.firing for latch in latches) and time.monotonic() < end:
            time.sleep(0.01)


def new_run_id() -> str:
    return secrets.token_hex(16)


def checked(limits: Limits | None) -> Limits | None:
    if not isinstance(limits, Limits | None):
        raise InvalidInput(f"limits takes a kortecx.Limits, not {limits!r:.80}.")
    return limits


def registration(
    name: str,
    *,
    key: str | None = None,
    session: str | None = None,
    tags: Iterable[str] = (),
    limits: Limits | None = None,
    origin: str | None = None,
) -> RunRegistered:
    if isinstance(tags, str):
        raise InvalidInput(f"Tags are a list of names. Pass [{tags!r}], not {tags!r}.")
    return RunRegistered(
        check_name(name, "A run's name"),
        key=None if key is None else check_name(key, "A run's key"),
        session=None if session is None else check_name(session, "A session id"),
        tags=tuple(dict.fromkeys(check_name(tag, "A tag") for tag in tags)),
        limits=checked(limits),
        origin=origin,
        at_ms=now_ms(),
    )


def loose_registration(name: str, *, tags: Iterable[str], **labels: str | None) -> RunRegistered:
    """Labels are often data from a request, so best-effort recording makes do with any."""

    def loose(label: object) -> str:
        return clean_name(str(label)) or "?"

    given: dict[str, Any] = {k: loose(v) for k, v in labels.items() if v is not None}
    several = isinstance(tags, Iterable) and not isinstance(tags, str)
    return registration(loose(name), tags=map(loose, tags if several else [tags]), **given)
