"""OTLP over HTTP: spans from any OpenTelemetry exporter become imported runs."""

import zlib

from starlette.requests import Request
from starlette.responses import Response

from kortecx.errors import InvalidInput, KortecxError, TooLarge
from kortecx.formats import OtlpReceiver
from kortecx_server import _bodies
from kortecx_server._bodies import JSON
from kortecx_server._shared import Shared

PROTOBUF = "application/x-protobuf"

_MESSAGE_FIELD = b"\x12"
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


class Traces:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._receiver = OtlpReceiver(shared.store.backend, prices=shared.store.pricer)

    async def answer(self, request: Request) -> Response:
        """OTLP asks for an answer in the request's own encoding, also when that is a refusal."""
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            return await self._receive(request, media_type)
        except KortecxError as error:
            return _refusal(error, media_type)

    async def _receive(self, request: Request, media_type: str) -> Response:
        shared = self._shared
        limits = shared.limits
        await shared.admit(request, writes=True)
        coding = request.headers.get("content-encoding", "identity").strip().lower()
        if media_type not in (PROTOBUF, JSON) or coding not in ("identity", *_WINDOW_BITS):
            problem = f"Send traces as {PROTOBUF} or {JSON}, plain or with gzip or deflate."
            return _refusal(InvalidInput(problem), media_type, 415)
        data = await _bodies.body(request, limits.traces_bytes, limits.stall_s)

        def receive() -> bytes:
            plain = data if coding == "identity" else _inflate(data, coding, limits.traces_bytes)
            protobuf = media_type == PROTOBUF
            return self._receiver.receive(plain, protobuf=protobuf).reply(protobuf=protobuf)

        return Response(await shared.off_loop(receive), media_type=media_type)


def _refusal(error: KortecxError, media_type: str, status: int | None = None) -> Response:
    as_json = _bodies.refusal(error, status)
    if media_type != PROTOBUF:
        return as_json
    headers = {name: value for name, value in as_json.headers.items() if "content-" not in name}
    return Response(_status_message(str(error)), as_json.status_code, headers, PROTOBUF)


def _status_message(text: str) -> bytes:
    """A `google.rpc.Status` with only its message. The protobuf library may not be installed."""
    data = text.encode(errors="replace")
    encoded = bytearray(_MESSAGE_FIELD)
    length = len(data)
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length]) + data


def _inflate(data: bytes, coding: str, bytes_max: int) -> bytes:
    inflater = zlib.decompressobj(_WINDOW_BITS[coding])
    try:
        plain = inflater.decompress(data, bytes_max + 1)
    except zlib.error as error:
        raise InvalidInput(f"The body is marked as {coding}, but is not: {error}.") from None
    if len(plain) > bytes_max:
        raise TooLarge(f"Traces may take {bytes_max:,} bytes once inflated. Send smaller batches.")
    if inflater.unused_data or not inflater.eof:
        raise InvalidInput(f"The body is not one whole {coding} stream.")
    return plain
