"""The events in a streamed reply, whichever way they are framed and wherever the chunks are cut."""

import base64
import contextlib
import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol


class Event(NamedTuple):
    name: str
    """What the framing calls it, or else its own `type`. It is empty if neither says."""
    data: dict[str, Any]
    """Empty unless it is a JSON object."""


class Framing(Protocol):
    def feed(self, chunk: bytes) -> Iterator[Event]:
        """The events that this chunk completes."""

    def finish(self) -> Iterator[Event]:
        """A last event that nothing closed."""


def framing_of(media_type: str, *, asked_for_events: bool) -> Framing | None:
    """None for a body that is one piece."""
    if "amazon.eventstream" in media_type:
        return _AmazonFrames()
    if asked_for_events and "ndjson" in media_type:
        return _JsonLines()
    # The SDKs read what they asked for, and some servers label their events wrongly.
    is_unlabelled = not media_type or media_type.startswith("text/plain")
    if "event-stream" in media_type or (asked_for_events and is_unlabelled):
        return _ServerSentEvents()
    return None


def object_in(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def at(value: Any, *path: str | int) -> Any:
    """What is at `path` in a provider's JSON, or None wherever it has another shape."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _event(name: str, payload: bytes) -> Event:
    data = object_in(payload)
    own = data.get("type")
    return Event(own if isinstance(own, str) and name != "error" else name, data)


class _Lines:
    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk:
            return
        skipped = self._after_return and chunk.startswith(b"\n")  # the second half of a CRLF
        self._after_return = chunk.endswith(b"\r")
        for piece in chunk[skipped:].splitlines(keepends=True):
            self._unended.append(piece)
            if piece.endswith((b"\r", b"\n")):
                yield b"".join(self._unended).rstrip(b"\r\n")
                self._unended.clear()


class _ServerSentEvents:
    def __init__(self) -> None:
        self._lines = _Lines()
        self._name = ""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[Event]:
        for line in self._lines.feed(chunk):
            field, _, value = line.partition(b":")
            if field == b"event":
                self._name = value.strip().decode(errors="replace")
            elif field == b"data":
                self._data.append(value.strip())
            elif not line:
                if self._data:
                    payload = b"\n".join(self._data)
                    yield _event("[DONE]" if payload == b"[DONE]" else self._name, payload)
                self._name = ""
                self._data = []

    def finish(self) -> Iterator[Event]:
        # An event that is cut in the middle of its data did not arrive.
        return (event for event in self.feed(b"\r\r") if event.data or event.name == "[DONE]")


class _JsonLines:
    def __init__(self) -> None:
        self._lines = _Lines()

    def feed(self, chunk: bytes) -> Iterator[Event]:
        return (_event("", line) for line in self._lines.feed(chunk) if line)

    def finish(self) -> Iterator[Event]:
        return self.feed(b"\r")


class _AmazonFrames:
    """Bedrock's binary frames: two lengths and a checksum, headers, a payload and a checksum."""

    _PRELUDE = struct.Struct(">III")
    _CHECKSUM_BYTES = 4
    _FIXED_VALUE_BYTES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)
    """By a header's type. Bytes and text state their own length."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._is_damaged = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        self._unread += chunk
        while not self._is_damaged and len(self._unread) >= self._PRELUDE.size:
            frame_bytes, header_bytes, _ = self._PRELUDE.unpack_from(self._unread)
            payload_start = self._PRELUDE.size + header_bytes
            payload_end = frame_bytes - self._CHECKSUM_BYTES
            self._is_damaged = payload_end < payload_start
            if self._is_damaged or len(self._unread) < frame_bytes:
                return
            frame = bytes(self._unread[:frame_bytes])
            del self._unread[:frame_bytes]
            try:
                headers = self._headers(frame[self._PRELUDE.size : payload_start])
                yield self._event(headers, frame[payload_start:payload_end])
            except (IndexError, ValueError):
                self._is_damaged = True

    def finish(self) -> Iterator[Event]:
        return iter(())

    def _headers(self, data: bytes) -> dict[bytes, bytes]:
        headers = {}
        position = 0
        while position < len(data):
            name_end = position + 1 + data[position]
            start = name_end + 1
            length = self._FIXED_VALUE_BYTES[data[name_end]]
            if length is None:
                length = int.from_bytes(data[start : start + 2])
                start += 2
            headers[data[position + 1 : name_end]] = data[start : start + length]
            position = start + length
        return headers

    def _event(self, headers: dict[bytes, bytes], payload: bytes) -> Event:
        if headers.get(b":message-type", b"event") != b"event":
            return Event("error", object_in(payload))
        name = headers.get(b":event-type", b"").decode()
        if name == "chunk":  # the model's own event, wrapped
            return _event("", base64.b64decode(str(object_in(payload).get("bytes", ""))))
        return _event(name, payload)
