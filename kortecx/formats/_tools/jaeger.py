"""Jaeger's JSON, as its query API answers and its page downloads it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kortecx.formats._planning.plan import Shares
from kortecx.formats._reading.fields import Fields, as_number, as_text, objects_in
from kortecx.formats._traces.record import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    Event,
    SpanRecord,
    read_id,
    required_id,
)
from kortecx.formats._traces.run import SpanFormat

_NS_PER_US = 1000
_DURATION_US_MAX = 10**15


class Jaeger(SpanFormat):
    name = "jaeger"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        traces = record.get("data")
        if isinstance(traces, list):
            return _is_trace(traces[0]) if traces else {"total", "errors"} <= record.keys()
        return _is_trace(record) or {"traceID", "spanID", "operationName"} <= record.keys()

    def split(self, record: dict[str, Any], text: str) -> Shares:
        if "spanID" in record:  # a span alone, as Jaeger's storage has it
            yield _trace_id(record), {"span": record}
            return
        for trace in objects_in(record, "data") if "data" in record else [record]:
            processes = dict(self._processes(self.context.fields(trace).child("processes")))
            for span in objects_in(trace, "spans"):
                if not span.get("traceID"):
                    span = span | {"traceID": trace.get("traceID")}
                process = processes.get(as_text(span.get("processID")), {})
                yield _trace_id(span), {"span": span, **process}

    def _processes(self, processes: Fields) -> Iterator[tuple[str, dict[str, Any]]]:
        for key in processes.data:
            process = processes.child(key)
            yield key, self.beside_each({"process": process.data}, _resource(process))

    def record(self, share: dict[str, Any]) -> SpanRecord:
        span = self.context.fields(share["span"])
        tags = _values(span.children("tags"))
        about = self.context.fields(tags)
        start_ns = span.time_ns("startTime", unit_ns=_NS_PER_US)
        duration_us = span.read(("duration",), _as_duration_us, "a duration") or 0
        failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
        return SpanRecord(
            trace_id=_trace_id(span.data),
            span_id=required_id(span.data, SPAN_ID_BYTES, "spanID"),
            parent_id=_parent_id(span),
            name=span.name("operationName"),
            start_ns=start_ns,
            end_ns=start_ns and start_ns + round(duration_us * _NS_PER_US),
            attributes=tags,
            resource=_resource(self.context.fields(share["span"] | share).child("process")),
            events=[_event(log) for log in span.children("logs")],
            instrumentation=about.name("otel.scope.name", "otel.library.name"),
            error=as_text(tags.get("otel.status_description")) if failed else None,
        )


def _is_trace(value: object) -> bool:
    if not isinstance(value, dict) or "spans" not in value:
        return False
    return "traceID" in value or "processes" in value


def _trace_id(span: Mapping[str, Any]) -> str:
    return required_id(span, TRACE_ID_BYTES, "traceID")


def _as_duration_us(value: object) -> float | None:
    return as_number(value, _DURATION_US_MAX)


def _values(pairs: Iterable[Fields]) -> dict[str, Any]:
    return {key: pair.get("value") for pair in pairs if isinstance(key := pair.get("key"), str)}


def _resource(process: Fields) -> dict[str, Any]:
    if "storedOnce" in process.data:
        return dict(process.child("attributes").data)
    return _values(process.children("tags")) | {"service.name": process.get("serviceName")}


def _parent_id(span: Fields) -> str | None:
    """A reference to another trace is a link, and a span that only follows one is still in it."""
    own_trace = _trace_id(span.data)
    references = [
        reference
        for reference in span.children("references")
        if read_id(reference.data, TRACE_ID_BYTES, "traceID") in (None, own_trace)
    ]
    references.sort(key=lambda reference: reference.get("refType") != "CHILD_OF")
    if references:
        return read_id(references[0].data, SPAN_ID_BYTES, "spanID")
    return read_id(span.data, SPAN_ID_BYTES, "parentSpanID")


def _event(log: Fields) -> Event:
    attributes = _values(log.children("fields"))
    return Event(
        name=Fields(attributes, log.warn).name("event", "message") or "event",
        attributes={key: value for key, value in attributes.items() if key != "event"},
        at_ns=log.time_ns("timestamp", unit_ns=_NS_PER_US),
    )
