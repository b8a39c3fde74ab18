"""Parameters in PostgreSQL's binary form.

psycopg can send lists by itself, but it works out the type of each one every time. For the twenty
lists of an append, that takes longer than the server needs to store them.
"""

import struct
from collections.abc import Collection

import msgspec
from psycopg.postgres import types

# Dimensions, whether there are nulls, the elements' type, their number, and the first index.
_array_header = struct.Struct("!iiIii").pack
_length = struct.Struct("!i").pack
_bigint = struct.Struct("!iq").pack
_BIGINT = types["int8"].oid
_BYTEA = types["bytea"].oid
_TEXT = types["text"].oid
_JSONB_VERSION = b"\1"

_to_json = msgspec.json.Encoder(enc_hook=str.__str__).encode  # the hook is for subclasses of str


def boolean(flag: bool) -> bytes:
    """A `boolean`."""
    return b"\1" if flag else b"\0"


def bigint(number: int) -> bytes:
    """A `bigint`."""
    return number.to_bytes(8, "big", signed=True)


def jsonb(value: object) -> bytes:
    """A `jsonb`, in which bytes are base64."""
    return _JSONB_VERSION + _to_json(value)


def bigints(numbers: Collection[int]) -> bytes:
    """A `bigint[]`."""
    array = _array_header(1, 0, _BIGINT, len(numbers), 1)
    return array + b"".join([_bigint(8, number) for number in numbers])


def byteas(items: Collection[bytes | memoryview], element_type: int = _BYTEA) -> bytes:
    """A `bytea[]`, or an array of another type whose elements are strings of bytes."""
    parts: list[bytes | memoryview] = [_array_header(1, 0, element_type, len(items), 1)]
    for item in items:
        parts += (_length(len(item)), item)
    return b"".join(parts)


def texts(items: Collection[str]) -> bytes:
    """A `text[]`."""
    return byteas([item.encode() for item in items], _TEXT)
