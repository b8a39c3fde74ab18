"""Refusing a request that would take far more memory once decoded than its size suggests.

An empty message takes two bytes on the wire and a hundred in memory. So the parts of a request
are counted first, without building any, and the count stops at the limit.
"""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from kortecx.errors import TooLarge

PARTS_MAX = 1_000_000
"""Messages in protobuf; objects, lists and their members in JSON count half each."""
SPANS_MAX = 50_000
"""Spans and their events, each of which becomes facts."""
SHARED_BYTES_MAX = 64 * 2**20
"""Large resources and scopes, each counted once for every trace that has it."""

_ADVICE = "Send smaller batches."
_JSON_PART = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"?|[^"{\[,]++)*+(?:[{\[,]|\Z)', re.DOTALL)
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_VARINT_BYTES_MAX = 10


def check_spans(counts: Iterable[int]) -> None:
    """Each count is of one span and its events."""
    if any(total > SPANS_MAX for total in itertools.accumulate(counts)):
        raise TooLarge(f"A request may hold {SPANS_MAX:,} spans and events. {_ADVICE}")


def check_shared(sizes: Iterable[int]) -> None:
    if sum(sizes) > SHARED_BYTES_MAX:
        raise TooLarge(
            f"The resources of a request's traces may take {SHARED_BYTES_MAX // 2**20} MiB in "
            f"all, as each run keeps its own. {_ADVICE}"
        )


def _too_many_parts() -> TooLarge:
    return TooLarge(f"A request may hold about {PARTS_MAX:,} objects and values. {_ADVICE}")


def check_json(body: bytes) -> None:
    most = 2 * PARTS_MAX
    if sum(map(body.count, b"{[,")) <= most:  # Counting those inside strings too is far quicker.
        return
    if next(itertools.islice(_JSON_PART.finditer(body), most + 1, None), None):
        raise _too_many_parts()


def check_protobuf(body: bytes, descriptor: Any) -> None:
    """`descriptor` is the request's. A body that is malformed is left for the parser to refuse."""
    if len(body) <= 2 * PARTS_MAX:
        return
    waiting = [(0, len(body), descriptor)]
    parts = 0
    fields = 0
    while waiting:
        position, end, message = waiting.pop()
        while position < end:
            tag, position = _varint(body, position)
            fields += 1
            if tag & 7 == _LENGTH_DELIMITED:
                length, position = _varint(body, position)
                field = message.fields_by_number.get(tag >> 3)
                if field is not None and field.message_type is not None:
                    waiting.append((position, min(position + length, end), field.message_type))
                    parts += 1
                position += length
            elif tag & 7 == 0:
                _, position = _varint(body, position)
            else:
                position += _FIXED_BYTES.get(tag & 7, 0)
            if parts > PARTS_MAX or fields > 4 * PARTS_MAX:
                raise _too_many_parts()


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : position + _VARINT_BYTES_MAX]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    return 0, len(data)
