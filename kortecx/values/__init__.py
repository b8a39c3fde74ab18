"""Users' values to bytes and back. No I/O, and stored bytes never choose what is imported."""

from kortecx.values._codec import convert, decode, encode, encode_result, from_json, to_json
from kortecx.values._form import DEPTH_MAX, RESERVED_KEY, VALUE_BYTES_MAX

__all__ = [
    "DEPTH_MAX",
    "RESERVED_KEY",
    "VALUE_BYTES_MAX",
    "convert",
    "decode",
    "encode",
    "encode_result",
    "from_json",
    "to_json",
]
