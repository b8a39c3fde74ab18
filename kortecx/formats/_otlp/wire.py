"""OTLP's encodings of ids, values and whole messages, in the spellings that producers use."""

import base64
import math
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from kortecx.errors import InvalidInput, MissingExtra, TooLarge
from kortecx.formats._otlp import bounds
from kortecx.formats._reading.fields import objects_in
from kortecx.formats._reading.scan import OTLP_RESOURCES, OTLP_SCOPES
from kortecx.formats._traces.record import TRACE_ID_BYTES, required_id

if TYPE_CHECKING:
    from types import ModuleType


_SCOPE = ("scope", "instrumentationLibrary", "instrumentation_library")


_Scopes: TypeAlias = Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]


def resources_in(document: Mapping[str, Any]) -> Iterator[tuple[Any, _Scopes]]:
    """Each resource with its scopes, and each of those with its spans, all as they came."""
    for resource in objects_in(document, *OTLP_RESOURCES):
        yield resource.get("resource"), _scopes_in(resource)


def _scopes_in(resource: Mapping[str, Any]) -> _Scopes:
    for scope in objects_in(resource, *OTLP_SCOPES):
        about = {
            "scope": next((scope[key] for key in _SCOPE if key in scope), None),
            "schemaUrl": scope.get("schemaUrl") or resource.get("schemaUrl"),
        }
        yield about, objects_in(scope, "spans")


def spans_in(document: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each span beside its resource and scope."""
    for resource, scopes in resources_in(document):
        for about, spans in scopes:
            yield from ({"span": span, "resource": resource, **about} for span in spans)


def trace_id_of(span: Mapping[str, Any]) -> str:
    return required_id(span, TRACE_ID_BYTES, "traceId", "trace_id")


def read_attributes(given: object) -> dict[str, Any]:
    if isinstance(given, dict):  # some tools flatten the list into an object
        return given
    return {
        pair["key"]: _read_value(pair.get("value"))
        for pair in (given if isinstance(given, list) else ())
        if isinstance(pair, dict) and isinstance(pair.get("key"), str)
    }


def _read_value(given: object) -> Any:
    if not isinstance(given, dict):
        return given
    for key, value in given.items():
        match key.replace("_v", "V"), value:
            case "intValue", str() if re.fullmatch("-?[0-9]{1,20}", value):
                return int(value)
            case "arrayValue", dict():
                items = value.get("values")
                return [_read_value(item) for item in items] if isinstance(items, list) else []
            case "kvlistValue", dict():
                return read_attributes(value.get("values"))
            case _, _ if value is not None:
                return value
    return None


def write_attributes(attributes: Mapping[str, object]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": _write_value(value)}
        for key, value in attributes.items()
        if value is not None
    ]


def _write_value(value: object) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float() if math.isfinite(value):
            return {"doubleValue": value}
        case _:
            return {"stringValue": str(value).encode(errors="backslashreplace").decode()}


def trace_service(needed_for: str) -> "ModuleType":
    """The generated module of the export request and its response."""
    try:
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
    except ImportError as error:
        raise MissingExtra.named("otel", needed_for) from error
    return trace_service_pb2


def from_protobuf(body: bytes) -> dict[str, Any]:
    request = trace_service("Reading OTLP as protobuf").ExportTraceServiceRequest()
    from google.protobuf import json_format, message

    bounds.check_protobuf(body, request.DESCRIPTOR)
    try:
        request.ParseFromString(body)
        bounds.check_spans(
            1 + len(span.events)
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        )
        document = json_format.MessageToDict(request, use_integers_for_enums=True)
    except TooLarge:
        raise
    except (message.Error, json_format.Error, ValueError) as error:
        raise InvalidInput(f"The body is not an OTLP trace request in protobuf: {error}") from None
    for holder, key in _ids_in(document):
        holder[key] = base64.b64decode(holder[key]).hex()
    return document


def to_protobuf(document: dict[str, Any]) -> bytes:
    """Takes `document` over: protobuf's own JSON form spells ids in base64, not in hex."""
    request = trace_service("Sending OTLP").ExportTraceServiceRequest()
    from google.protobuf import json_format

    try:
        for holder, key in _ids_in(document):
            holder[key] = base64.b64encode(bytes.fromhex(holder[key])).decode()
        json_format.ParseDict(document, request)
    except (json_format.Error, ValueError, TypeError) as error:
        raise InvalidInput(f"The document is not OTLP/JSON: {error!s:.200}") from None
    data: bytes = request.SerializeToString()
    return data


def _ids_in(document: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for item in spans_in(document):
        for holder in (item["span"], *objects_in(item["span"], "links")):
            yield from ((holder, k) for k in ("traceId", "spanId", "parentSpanId") if k in holder)
