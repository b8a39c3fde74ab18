"""OTLP's encodings of ids, values and whole messages, in the spellings that producers use."""

import base64
import math
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from kortecx.errors import InvalidInput, MissingExtra
from kortecx.facts import derive_id
from kortecx.formats._reading.fields import objects_in, shown
from kortecx.formats._reading.scan import OTLP_RESOURCES, OTLP_SCOPES

if TYPE_CHECKING:
    from types import ModuleType

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8

_SCOPE = ("scope", "instrumentationLibrary", "instrumentation_library")
_HEX = re.compile("[0-9a-fA-F]+")


def spans_in(document: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each span as it came, beside its resource and scope."""
    for resource in objects_in(document, *OTLP_RESOURCES):
        for scope in objects_in(resource, *OTLP_SCOPES):
            about = {
                "resource": resource.get("resource"),
                "scope": next((scope[key] for key in _SCOPE if key in scope), None),
                "schemaUrl": scope.get("schemaUrl") or resource.get("schemaUrl"),
            }
            about = {key: value for key, value in about.items() if value}
            yield from ({"span": span, **about} for span in objects_in(scope, "spans"))


def read_id(span: Mapping[str, Any], size: int, *keys: str) -> str | None:
    """Lower-case hex, or None for an id that is absent or all zeros."""
    given = next((span[key] for key in keys if span.get(key) not in (None, "")), None)
    if given is None:
        return None
    if not isinstance(given, str):
        raise InvalidInput(f"a span's `{keys[0]}` must be text, not {shown(given)}.")
    found = _hex_id(given, size)
    return found if found.strip("0") else None


def required_id(span: Mapping[str, Any], size: int, *keys: str) -> str:
    if (found := read_id(span, size, *keys)) is None:
        raise InvalidInput(f"a span has no `{keys[0]}`, so it cannot be placed in a trace.")
    return found


def trace_id_of(span: Mapping[str, Any]) -> str:
    return required_id(span, TRACE_ID_BYTES, "traceId", "trace_id")


def _hex_id(given: str, size: int) -> str:
    if len(given) <= 2 * size and _HEX.fullmatch(given):
        return given.lower().zfill(2 * size)
    try:
        data = base64.b64decode(given + "=" * (-len(given) % 4), "-_", validate=True)
    except ValueError:
        data = b""
    return data.hex() if len(data) == size else derive_id("otlp", given)[: 2 * size]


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

    try:
        request.ParseFromString(body)
        document = json_format.MessageToDict(request, use_integers_for_enums=True)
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
