"""Reading OTLP's spans, from a file or from a request."""

from collections.abc import Iterator
from typing import Any

from kortecx.formats._otlp import wire
from kortecx.formats._planning.plan import Shares
from kortecx.formats._reading.fields import Fields, as_text
from kortecx.formats._reading.scan import OTLP_RESOURCES
from kortecx.formats._traces.record import SPAN_ID_BYTES, Event, SpanRecord, read_id, required_id
from kortecx.formats._traces.run import SpanFormat

_OTHER_SIGNALS = (
    "resourceLogs",
    "resource_logs",
    "resourceMetrics",
    "resource_metrics",
    "resourceProfiles",
    "resource_profiles",
)
_WRAPPERS = ("trace", "result", "data")
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error", "error")
_PARENT_IS_REMOTE = 0x200


class Otlp(SpanFormat):
    name = "otlp"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return _is_document(record) or any(_is_document(record.get(key)) for key in _WRAPPERS)

    def split(self, record: dict[str, Any], text: str) -> Shares:
        document = record
        around = {}
        if not _is_document(record):  # as a trace store's query API answers
            key = next(key for key in _WRAPPERS if _is_document(record.get(key)))
            document = record[key]
            around = {"wrapper": record | {key: None}}
        if any(key in document for key in _OTHER_SIGNALS):
            self.context.source.warn("logs and metrics are not runs, and were left out.")
        return ((wire.trace_id_of(share["span"]), share) for share in self.shares(document, around))

    def shares(self, document: dict[str, Any], around: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Each span as it came, beside its resource, its scope and what was `around` them."""
        around = self.beside_each(around)
        for resource, scopes in wire.resources_in(document):
            about = self.context.fields({"resource": resource}).child("resource")
            attributes = wire.read_attributes(about.get("attributes"))
            of_resource = self.beside_each({"resource": resource}, attributes)
            for scope, spans in scopes:
                beside = of_resource | self.beside_each(scope) | around
                yield from ({"span": span, **beside} for span in spans)

    def record(self, share: dict[str, Any]) -> SpanRecord:
        around = self.context.fields(share)
        span = around.child("span")
        status = span.child("status")
        return SpanRecord(
            trace_id=wire.trace_id_of(span.data),
            span_id=required_id(span.data, SPAN_ID_BYTES, "spanId", "span_id"),
            parent_id=read_id(span.data, SPAN_ID_BYTES, "parentSpanId", "parent_span_id"),
            name=span.name("name"),
            start_ns=span.time_ns("startTimeUnixNano", "start_time_unix_nano"),
            end_ns=span.time_ns("endTimeUnixNano", "end_time_unix_nano"),
            attributes=wire.read_attributes(span.get("attributes")),
            resource=wire.read_attributes(around.child("resource").get("attributes")),
            events=[_event(event) for event in span.children("events")],
            instrumentation=around.child("scope").name("name"),
            error=as_text(status.get("message")) if status.get("code") in _ERROR_CODES else None,
            parent_is_remote=bool((span.count("flags") or 0) & _PARENT_IS_REMOTE),
        )


def _event(event: Fields) -> Event:
    return Event(
        name=event.name("name") or "event",
        attributes=wire.read_attributes(event.get("attributes")),
        at_ns=event.time_ns("timeUnixNano", "time_unix_nano"),
    )


def _is_document(value: object) -> bool:
    keys = OTLP_RESOURCES + _OTHER_SIGNALS
    return isinstance(value, dict) and not value.keys().isdisjoint(keys)
