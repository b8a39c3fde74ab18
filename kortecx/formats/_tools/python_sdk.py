"""Spans as OpenTelemetry's Python SDK prints them: `span.to_json()` and `ConsoleSpanExporter`."""

from typing import Any

from kortecx.formats._planning.plan import Shares
from kortecx.formats._reading.fields import Fields, as_text, objects_in
from kortecx.formats._traces.record import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    Event,
    SpanRecord,
    read_id,
    required_id,
)
from kortecx.formats._traces.run import SpanFormat

_LISTS = ("batch", "spans")
"""Exporters of one's own put the spans under one of these."""


class PythonSdk(SpanFormat):
    name = "otel-python"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        lists = (record.get(key) for key in _LISTS)
        return _is_span(record) or any(type(it) is list and it and _is_span(it[0]) for it in lists)

    def split(self, record: dict[str, Any], text: str) -> Shares:
        for span in [record] if _is_span(record) else objects_in(record, *_LISTS):
            yield _trace_id(self.context.fields(span)), {"span": span}

    def record(self, share: dict[str, Any]) -> SpanRecord:
        span = self.context.fields(share["span"])
        status = span.child("status")
        resource = span.child("resource")
        failed = as_text(status.get("status_code")).upper().endswith("ERROR")
        # Some exporters print Python's own word for a missing parent.
        parent = {key: value for key, value in span.pick("parent_id").items() if value != "None"}
        return SpanRecord(
            trace_id=_trace_id(span),
            span_id=required_id(span.child("context").data, SPAN_ID_BYTES, "span_id"),
            parent_id=read_id(parent, SPAN_ID_BYTES, "parent_id"),
            name=span.name("name"),
            start_ns=span.time_ns("start_time"),
            end_ns=span.time_ns("end_time"),
            attributes=dict(span.child("attributes").data),
            # Older releases print the resource's attributes with nothing around them.
            resource=dict(resource.child("attributes").data or resource.data),
            events=[_event(event) for event in span.children("events")],
            instrumentation=span.child("instrumentation_scope").name("name"),
            error=as_text(status.get("description")) if failed else None,
        )


def _is_span(value: object) -> bool:
    if not isinstance(value, dict) or "start_time" not in value:
        return False
    return isinstance(value.get("context"), dict) and "span_id" in value["context"]


def _trace_id(span: Fields) -> str:
    return required_id(span.child("context").data, TRACE_ID_BYTES, "trace_id")


def _event(event: Fields) -> Event:
    return Event(
        name=event.name("name") or "event",
        attributes=dict(event.child("attributes").data),
        at_ns=event.time_ns("timestamp"),
    )
