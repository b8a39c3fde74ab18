"""Sending an OTLP document to a collector over HTTP."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from kortecx.errors import Denied, InvalidInput, MissingExtra, Unreachable
from kortecx.facts import clean_name
from kortecx.formats._otlp import wire

if TYPE_CHECKING:
    import httpx2

_REQUEST_BYTES = 2 * 2**20  # collectors commonly refuse more than 4 MiB


def send_otlp(
    document: bytes,
    endpoint: str,
    *,
    headers: Mapping[str, str] | None = None,
    timeout_s: float = 30.0,
) -> int:
    """Post what `export_otlp` wrote, as protobuf, and return how many spans that was.

    `/v1/traces` is added to an endpoint whose path does not end with it.
    """
    try:
        import httpx2
    except ImportError as error:
        raise MissingExtra.named("otel", "Sending OTLP") from error
    url, shown = _url(endpoint)
    sent = 0
    try:
        sent_as = {**(headers or {}), "content-type": "application/x-protobuf"}
        with httpx2.Client(headers=sent_as, timeout=timeout_s) as client:
            for request, count in _requests(document):
                _check(client.post(url, content=wire.to_protobuf(request)), shown)
                sent += count
    except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError):
        raise InvalidInput(f"The address or a header for {shown} is not valid in HTTP.") from None
    except httpx2.HTTPError as error:
        raise Unreachable(
            f"The collector at {shown} did not answer: {error}. Check that it takes OTLP/HTTP."
        ) from error
    return sent


def _url(endpoint: str) -> tuple[str, str]:
    """The address, and the same without credentials for messages."""
    try:
        parts = urlsplit(endpoint)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InvalidInput("A collector's address must be like http://localhost:4318.")
    path = parts.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    return parts._replace(path=path).geturl(), shown


def _requests(document: bytes) -> Iterator[tuple[dict[str, Any], int]]:
    try:
        parsed = msgspec.json.decode(document, type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The document is not OTLP/JSON: {error}.") from None
    resources: list[dict[str, Any]] = []
    about, size, count = None, 0, 0
    for item in wire.spans_in(parsed):
        span_size = len(msgspec.json.encode(item["span"]))
        if count and size + span_size > _REQUEST_BYTES:
            yield {"resourceSpans": resources}, count
            resources, about, size, count = [], None, 0, 0
        if about != (item.get("resource"), item.get("scope")):
            about = (item.get("resource"), item.get("scope"))
            resources.append(
                {"resource": about[0], "scopeSpans": [{"scope": about[1], "spans": []}]}
            )
        resources[-1]["scopeSpans"][0]["spans"].append(item["span"])
        size, count = size + span_size, count + 1
    if count:
        yield {"resourceSpans": resources}, count


def _check(response: "httpx2.Response", shown: str) -> None:
    said = f"The collector at {shown} answered {response.status_code}"
    if response.status_code in (401, 403):
        raise Denied(f"{said}. Give it the header that holds your key or token.")
    if response.status_code in (400, 413):
        raise InvalidInput(f"{said}, refusing the spans. Its own log should say why.")
    if not response.is_success:
        raise Unreachable(f"{said}. Check the address, or try again later.")
    rejected, why = _rejected(response)
    if rejected is None:
        raise Unreachable(f"{said}, but not in OTLP. Check the address, and any login before it.")
    if rejected:
        raise InvalidInput(f"The collector at {shown} rejected {rejected} spans: {clean_name(why)}")


def _rejected(response: "httpx2.Response") -> tuple[int | None, str]:
    """How many spans were not taken, and why. None if the answer is not a collector's."""
    from google.protobuf import json_format, message

    media_type = response.headers.get("content-type", "").lower()
    reply = wire.trace_service("Sending OTLP").ExportTraceServiceResponse()
    if "html" in media_type:
        return None, ""
    try:
        # Some backends answer protobuf with JSON, or with a word.
        if "json" in media_type and response.content.lstrip().startswith(b"{"):
            json_format.Parse(response.content, reply, ignore_unknown_fields=True)
        elif response.content.strip().lower() != b"ok":
            reply.ParseFromString(response.content)
    except (message.DecodeError, json_format.ParseError, ValueError):
        return None, ""
    return reply.partial_success.rejected_spans, reply.partial_success.error_message
