"""Lists as parameters, in PostgreSQL's binary form for arrays.

psycopg can send a list by itself, but it works out the type of each one every time. For the
twenty lists of an append, that takes longer than the server needs to store them.
"""

import struct
from collections.abc import Collection

from psycopg.adapt import Dumper
from psycopg.postgres import types
from psycopg.pq import Format

# Dimensions, whether there are nulls, the elements' type, their number, and the first index.
_header = struct.Struct("!iiIii").pack
_length = struct.Struct("!i").pack
_bigint = struct.Struct("!iq").pack
_BIGINT = types["int8"].oid
_BYTEA = types["bytea"].oid
_TEXT = types["text"].oid


class Array(bytes):
    """An array that is ready to be sent."""


class ArrayDumper(Dumper):
    """Sends an `Array` with no type, so that it takes that of the procedure's parameter."""

    format = Format.BINARY

    def dump(self, obj: Array) -> bytes:
        return obj


def bigints(numbers: Collection[int]) -> Array:
    """A `bigint[]`."""
    elements = [_bigint(8, number) for number in numbers]
    return Array(_header(1, 0, _BIGINT, len(elements), 1) + b"".join(elements))


def byteas(items: Collection[bytes | memoryview]) -> Array:
    """A `bytea[]`."""
    return _of_strings(_BYTEA, items)


def texts(items: Collection[str]) -> Array:
    """A `text[]`."""
    return _of_strings(_TEXT, [item.encode() for item in items])


def _of_strings(element_type: int, items: Collection[bytes | memoryview]) -> Array:
    parts: list[bytes | memoryview] = [_header(1, 0, element_type, len(items), 1)]
    for item in items:
        parts.append(_length(len(item)))
        parts.append(item)
    return Array(b"".join(parts))
