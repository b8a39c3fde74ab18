"""The scalars that JSON lacks, each as a tagged object, in both directions."""

import binascii
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from kortecx.values._form import tagged

Node = dict[str, Any]

_SURROGATE = re.compile("([\ud800-\udfff])")
_DECIMAL_BITS_MAX = 2000  # Below the smallest digit limit that an interpreter can be given.


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def _write_str(text: str) -> Node:
    parts = _SURROGATE.split(text)
    return tagged("str", [ord(part) if i % 2 else part for i, part in enumerate(parts) if part])


def _write_int(number: int) -> Node:
    return tagged("int", str(number) if number.bit_length() <= _DECIMAL_BITS_MAX else hex(number))


@cache
def _zone_keys() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones()


def _write_clock(value: datetime | time) -> Node:
    node = tagged(type(value).__name__, value.isoformat())
    if value.fold:
        node["fold"] = 1
    zone: Any = value.tzinfo
    if zone is None:
        return node
    if type(zone).__module__ == "zoneinfo" and zone.key in _zone_keys():
        node["zone"] = zone.key
    elif (offset := zone.utcoffset(None)) is None or offset.microseconds:
        raise ValueError(
            f"has a time zone ({type(zone).__name__}) that cannot be stored. "
            "Use zoneinfo.ZoneInfo or datetime.timezone"
        )
    elif type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
        node["name"] = zone.tzname(None)
    return node


def _read_clock(cls: type[datetime] | type[time], node: Node) -> datetime | time:
    value = cls.fromisoformat(node["v"]).replace(fold=node.get("fold", 0))
    # Only a listed key reaches ZoneInfo, which opens files and imports packages by that name.
    # Where this machine lacks the zone, the stored offset still gives the same instant.
    if "zone" in node and node["zone"] in _zone_keys():
        from zoneinfo import ZoneInfo

        return value.replace(tzinfo=ZoneInfo(node["zone"]))
    if "name" in node and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset, node["name"]))
    return value


WRITERS: dict[type, Callable[[Any], Node]] = {
    str: _write_str,
    int: _write_int,
    float: lambda v: tagged("float", repr(v)),
    bytes: lambda v: tagged("bytes", binascii.b2a_base64(v, newline=False).decode()),
    Decimal: lambda v: tagged("decimal", str(v)),
    UUID: lambda v: tagged("uuid", str(v)),
    date: lambda v: tagged("date", v.isoformat()),
    datetime: _write_clock,
    time: _write_clock,
    timedelta: lambda v: tagged("timedelta", [v.days, v.seconds, v.microseconds]),
}

READERS: dict[str, tuple[type, Callable[[Node], Any]]] = {
    "str": (list, lambda n: "".join([p if type(p) is str else chr(p) for p in n["v"]])),
    "int": (str, lambda n: int(n["v"], 0)),
    "float": (str, lambda n: float(n["v"])),
    "bytes": (str, lambda n: binascii.a2b_base64(n["v"], strict_mode=True)),
    "decimal": (str, lambda n: Decimal(n["v"])),
    "uuid": (str, lambda n: UUID(n["v"])),
    "date": (str, lambda n: date.fromisoformat(n["v"])),
    "datetime": (str, lambda n: _read_clock(datetime, n)),
    "time": (str, lambda n: _read_clock(time, n)),
    "timedelta": (list, lambda n: timedelta(*n["v"])),
}
"""By tag: the type of the payload, and what reads it."""
