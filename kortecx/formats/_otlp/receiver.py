"""Taking OTLP requests one at a time, as a gateway or an in-process exporter does."""

import json
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

import msgspec

from kortecx.errors import Conflict, InvalidInput, StorageError
from kortecx.facts import Blob, Pointer
from kortecx.formats._otlp import bounds, wire
from kortecx.formats._otlp.read import Otlp
from kortecx.formats._planning.edits import Edit
from kortecx.formats._planning.plan import RACES_MAX, Context, report_of, write
from kortecx.formats._planning.prices import Pricer
from kortecx.formats._planning.reports import ImportedRun
from kortecx.formats._planning.spans import SpanRun
from kortecx.formats._reading.scan import OTLP_RESOURCES
from kortecx.formats._reading.source import Source
from kortecx.formats._traces.steps import TraceSpan
from kortecx.storage.protocols import Backend

_REMEMBERED_TRACES = 1000
_REMEMBERED_SPANS = 100_000


class Received(msgspec.Struct, frozen=True):
    """What became of the spans of one OTLP request."""

    runs: list[ImportedRun]
    rejected_spans: int
    warnings: list[str]

    def reply(self, *, protobuf: bool) -> bytes:
        """The body of the OTLP response."""
        message = " ".join(self.warnings)
        if not protobuf:
            partial = {"rejectedSpans": str(self.rejected_spans), "errorMessage": message}
            return msgspec.json.encode({"partialSuccess": partial} if message else {})
        response = wire.trace_service("Answering in protobuf").ExportTraceServiceResponse()
        if message:
            response.partial_success.rejected_spans = self.rejected_spans
            response.partial_success.error_message = message
        data: bytes = response.SerializeToString()
        return data


class _Blobs(dict[str, bytes]):
    def keep(self, blob: Blob) -> None:
        self[blob.pointer.ref] = blob.data

    def keep_edit(self, ref: str, edit: Edit, data: bytes) -> None:
        self[ref] = data

    def has(self, ref: str) -> bool:
        return ref in self

    def data(self, ref: str) -> bytes:
        return self[ref]


class _Trace(NamedTuple):
    """One trace's part of a request."""

    spans: list[TraceSpan]
    shared: dict[Pointer, None]
    """The large resources and scopes of those spans, in order."""


class OtlpReceiver:
    """Stores spans that come in any order, over any number of requests and processes.

    Keep one and share it between threads: it remembers the shape of recent traces, so that a
    request costs only what it brings. `prices` is as for `import_runs`.
    """

    def __init__(self, backend: Backend, *, prices: Pricer | None = None) -> None:
        self._backend = backend
        self._journal = backend.journal
        self._pricer = prices
        self._lock = threading.Lock()
        self._recent: OrderedDict[str, tuple[int, SpanRun]] = OrderedDict()
        self._recent_spans = 0

    def receive(self, body: bytes, *, protobuf: bool) -> Received:
        """Store one export request. Sending it again, after an error or not, adds nothing twice."""
        document = wire.from_protobuf(body) if protobuf else _from_json(body)
        blobs = _Blobs()
        source = Source("The request")
        reader = Otlp(Context(lambda: self._backend, source, blobs, self._pricer))
        traces: dict[str, _Trace] = {}
        rejected = 0
        with source.at(None):
            for share in reader.shares(document, {}):
                try:
                    span = reader.span(share)
                except InvalidInput as error:
                    rejected += 1
                    source.warn(str(error))
                else:
                    trace = traces.setdefault(wire.trace_id_of(share["span"]), _Trace([], {}))
                    trace.spans.append(span)
                    trace.shared.update(dict.fromkeys(reader.shared_by(share)))
        bounds.check_shared(len(blobs[at.ref]) for one in traces.values() for at in one.shared)
        runs = []
        for run_id, trace in traces.items():
            with self._lock:
                run, taken = self._store(reader, run_id, trace)
            runs.append(run)
            rejected += 0 if taken else len(trace.spans)
        return Received(runs, rejected, source.warnings)

    def _store(self, reader: Otlp, run_id: str, trace: _Trace) -> tuple[ImportedRun, bool]:
        for _ in range(RACES_MAX):
            row = self._journal.run(run_id)
            # Planning changes it, so it is remembered again only once the plan is stored.
            run = self._forget(run_id, row.registered_seq if row else None)
            plan = reader.plan_spans(run_id, row, run, trace.spans, trace.shared)
            content = [Blob(at, reader.context.blobs.data(at.ref)) for at in plan.pointers]
            try:
                run.seq = write(self._journal, plan, content, flush=True) or 0
            except Conflict:
                continue
            taken = reader.belongs(run, trace.spans) and not (row and row.erased)
            if row and taken:
                self._remember(run_id, row.registered_seq, run)
            return report_of(plan), taken
        raise StorageError(f"Too many writers are adding to trace {run_id}. Send the spans again.")

    def _forget(self, run_id: str, registered_seq: int | None) -> SpanRun:
        known_seq, run = self._recent.pop(run_id, (None, SpanRun()))
        self._recent_spans -= len(run)
        return run if known_seq == registered_seq else SpanRun()  # else it was pruned since

    def _remember(self, run_id: str, registered_seq: int, run: SpanRun) -> None:
        while len(self._recent) >= _REMEMBERED_TRACES or self._recent_spans > _REMEMBERED_SPANS:
            self._forget(next(iter(self._recent)), None)
        self._recent[run_id] = (registered_seq, run)
        self._recent_spans += len(run)


def _from_json(body: bytes) -> dict[str, Any]:
    bounds.check_json(body)
    try:
        document = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The body is not readable JSON: {error!s:.200}.") from None
    if not isinstance(document, dict) or (document and document.keys().isdisjoint(OTLP_RESOURCES)):
        raise InvalidInput("The body is not an OTLP trace request: it has no `resourceSpans`.")
    events = (item["span"].get("events") for item in wire.spans_in(document))
    bounds.check_spans(1 + (len(each) if isinstance(each, list) else 0) for each in events)
    return document
