"""The bytes of a file's JSON: without the gzip around it, or a program's prints between spans."""

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from kortecx.errors import InvalidInput, TooLarge
from kortecx.formats._reading.source import Source

GROWTH_MAX = 300
"""How many times its size a gzipped file may be once unpacked. Real traces stay far below."""
_ALWAYS_UNPACKED_BYTES = 64 * 2**20
_GZIP_MARK = b"\x1f\x8b"

_SPAN_HEAD = rb'\{\r?\n    "name": "[^\n]*\n    "context": \{'
_CONSOLE_OUTPUT = re.compile(rb"^(?:\xef\xbb\xbf)?" + _SPAN_HEAD, re.MULTILINE)
_SPAN_START = re.compile(_SPAN_HEAD)
_SPAN_END = b"\n}"
_SPAN_BYTES_MAX = 512 * 2**20
_HEAD_BYTES_MAX = 4096


def json_chunks(
    stream: BinaryIO, chunk_bytes: int, source: Source, on_read: Callable[[int], None]
) -> Iterator[bytes]:
    """`on_read` is told how much of the stream itself has been read."""
    raw = _Counted(stream, on_read)
    if raw.peek(len(_GZIP_MARK)) == _GZIP_MARK:
        chunks = _gunzipped(raw, chunk_bytes, source)
    else:
        chunks = iter(lambda: raw.read(chunk_bytes), b"")
    first = next(chunks, b"")
    chunks = itertools.chain([first] if first else [], chunks)
    # A list of spans, which some exporters indent in the same way, is plain JSON.
    is_list = re.match(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{", first)
    is_console = not is_list and _CONSOLE_OUTPUT.search(first)
    yield from _spans_alone(chunks, source) if is_console else chunks


class _Counted(io.RawIOBase):
    """Can look ahead in a stream that cannot seek, such as a pipe."""

    def __init__(self, stream: BinaryIO, on_read: Callable[[int], None]) -> None:
        self.count = 0
        self._stream = stream
        self._on_read = on_read
        self._ahead = b""

    def peek(self, size: int) -> bytes:
        self._ahead = self._stream.read(size)
        return self._ahead

    def read(self, size: int = -1) -> bytes:
        data = self._ahead + self._stream.read(size - len(self._ahead))
        self._ahead = b""
        self.count += len(data)
        self._on_read(self.count)
        return data


def _gunzipped(raw: _Counted, chunk_bytes: int, source: Source) -> Iterator[bytes]:
    unpacked_bytes = 0
    try:
        with gzip.GzipFile(fileobj=raw, mode="rb") as unpacked:
            while chunk := unpacked.read(chunk_bytes):
                unpacked_bytes += len(chunk)
                if unpacked_bytes > max(_ALWAYS_UNPACKED_BYTES, GROWTH_MAX * raw.count):
                    raise TooLarge(
                        f"{source.name} unpacks to over {GROWTH_MAX} times its size. "
                        "If that is right, unpack it yourself first."
                    )
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(
            f"{source.name} is a gzip file that is damaged or cut short ({error}). Copy it again."
        ) from None


def _spans_alone(chunks: Iterator[bytes], source: Source) -> Iterator[bytes]:
    """A program's output with only its spans left in it, each on the line where it was.

    `ConsoleSpanExporter` indents all of a span but its first and last brace, so its end is plain.
    """
    unread = bytearray()
    searched = 0
    for chunk in chunks:
        unread += chunk
        if len(unread) > _SPAN_BYTES_MAX:
            raise TooLarge(f"{source.name} has a span of over {_SPAN_BYTES_MAX // 2**20} MiB.")
        while True:
            start = _SPAN_START.search(unread)
            # With no span in sight, the beginning of one may still be at the very end.
            skipped = start.start() if start else max(len(unread) - _HEAD_BYTES_MAX, 0)
            if lines := _left_out(unread[:skipped], source):
                yield lines
            del unread[:skipped]
            end = unread.find(_SPAN_END, searched) if start else -1
            if end < 0:
                searched = max(len(unread) - 1, 0) if start else 0
                break
            yield bytes(unread[: end + len(_SPAN_END)])
            del unread[: end + len(_SPAN_END)]
            searched = 0
    if _SPAN_START.match(unread):
        source.warn("the last span is cut short, and was left out.")
    else:
        _left_out(unread, source)


def _left_out(printed: bytearray, source: Source) -> bytes:
    """Only the line ends of what was printed."""
    if printed.strip(b" \t\r\n\xef\xbb\xbf"):
        source.warn("what the program printed between its spans was left out.")
    return b"\n" * printed.count(b"\n")
