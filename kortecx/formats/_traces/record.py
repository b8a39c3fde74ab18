"""A span, apart from how its file spells it."""

import base64
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import Factory, define

from kortecx.errors import InvalidInput
from kortecx.facts import derive_id
from kortecx.formats._reading.fields import shown

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
NS_PER_MS = 10**6

_HEX = re.compile("[0-9a-fA-F]+")
_UUID = re.compile("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Event(NamedTuple):
    name: str
    attributes: dict[str, Any]
    at_ns: int = 0


@define(kw_only=True)
class SpanRecord:
    """Times count from 1970, and are 0 when unknown."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str | None
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    resource: dict[str, Any] = Factory(dict)
    """The attributes of the process that it came from."""
    events: list[Event] = Factory(list)
    instrumentation: str | None = None
    """The library that made it."""
    error: str | None = None
    """The message of its status if that is an error, which may be empty."""
    parent_is_remote: bool = False
    kind: str | None = None
    """What its tool took it for, which counts where the attributes say no more."""


def read_id(span: Mapping[str, Any], size: int, *keys: str) -> str | None:
    """Lower-case hex of `size` bytes, or None for an id that is absent or all zeros."""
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


def _hex_id(given: str, size: int) -> str:
    digits = given.replace("-", "") if _UUID.fullmatch(given) else given.removeprefix("0x")
    if len(digits) <= 2 * size and _HEX.fullmatch(digits):
        return digits.lower().zfill(2 * size)
    try:
        data = base64.b64decode(given + "=" * (-len(given) % 4), "-_", validate=True)
    except ValueError:
        data = b""
    return data.hex() if len(data) == size else derive_id("otlp", given)[: 2 * size]


def run_span_id(run_id: str) -> str:
    """The id of the span that stands for a run itself, and not for a step."""
    return derive_id("otlp run", run_id)[:16]
