"""Reading foreign records. An optional field that makes no sense is unknown, with a warning."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from kortecx.errors import InvalidInput
from kortecx.facts import clean_name

T = TypeVar("T")

COUNT_MAX = 10**12  # far past any real count, and sums of them still fit a database's integer
UNIX_MS_MAX = 253_402_300_799_999
_USD_MAX = 1e6
_NS_PER_MS = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Fields:
    """Each getter takes keys in order of preference and gives the first usable value, or None."""

    __slots__ = ("data", "warn")

    def __init__(self, data: Mapping[str, Any], warn: Callable[[str], None]) -> None:
        self.data = data
        self.warn = warn

    def get(self, *keys: str) -> Any:
        for key in keys:
            if (value := self.data.get(key)) is not None:
                return value
        return None

    def pick(self, *keys: str) -> dict[str, Any]:
        return {key: self.data[key] for key in keys if self.data.get(key) is not None}

    def read(self, keys: tuple[str, ...], parse: Callable[[Any], T | None], what: str) -> T | None:
        for key in keys:
            if (value := self.data.get(key)) is None or value == "":
                continue
            if (parsed := parse(value)) is not None:
                return parsed
            self.warn(f"`{key}` is {shown(value)}, which is not {what}; it counts as unknown.")
        return None

    def name(self, *keys: str) -> str | None:
        return self.read(keys, as_name, "a name")

    def count(self, *keys: str) -> int | None:
        return self.read(keys, as_count, "a count")

    def duration_ms(self, *keys: str) -> int | None:
        value = self.read(keys, lambda value: as_number(value, COUNT_MAX), "a duration")
        return None if value is None else round(value)

    def usd(self, *keys: str) -> float | None:
        return self.read(keys, lambda value: as_number(value, _USD_MAX), "a cost")

    def time_ms(self, *keys: str, unit_ms: int = 1) -> int | None:
        """An ISO 8601 time, or a number of `unit_ms` since 1970."""
        return self.read(keys, lambda value: _as_unix_ms(value, unit_ms), "a time")

    def time_ns(self, *keys: str, unit_ns: int = 1) -> int:
        """An ISO 8601 time, or a number of `unit_ns` since 1970. It is 0 when unknown."""
        return self.read(keys, lambda value: _as_unix_ns(value, unit_ns), "a time") or 0

    def items(self, *keys: str) -> list[Any]:
        return self.read(keys, lambda v: v if isinstance(v, list) else None, "a list") or []

    def child(self, *keys: str) -> "Fields":
        found = self.read(keys, lambda v: v if isinstance(v, dict) else None, "an object")
        return Fields(found or {}, self.warn)

    def children(self, *keys: str) -> Iterator["Fields"]:
        return (Fields(item, self.warn) for item in self.items(*keys) if isinstance(item, dict))


def objects_in(record: Mapping[str, Any], *keys: str) -> list[dict[str, Any]]:
    """A list that carries the file's structure, so anything else in its place is refused."""
    for key in keys:
        if (found := record.get(key)) is None:
            continue
        if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
            raise InvalidInput(f"`{key}` must be a list of objects, not {shown(found)}.")
        return found
    return []


def shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list of other things"
    text = json.dumps(value[:40] if isinstance(value, str) else value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def as_name(value: object) -> str | None:
    return clean_name(str(value)) if type(value) in (str, int) else None


def as_number(value: object, most: float) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number <= most else None


def as_count(value: object) -> int | None:
    number = as_number(value, COUNT_MAX)
    return int(number) if number is not None and number.is_integer() else None


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def from_json_text(value: Any) -> Any:
    """The object or list that a string spells, and anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            return value
        return value if _is_deep(parsed) else parsed
    return value


def _is_deep(value: object) -> bool:
    """Text is kept as text when what it spells might be too deep to store."""
    level = [value]
    for _ in range(40):
        level = [
            item
            for holder in level
            if isinstance(holder, dict | list)
            for item in (holder.values() if isinstance(holder, dict) else holder)
        ]
        if not level:
            return False
    return True


def _as_unix_ms(value: object, unit_ms: int) -> int | None:
    if (number := as_number(value, UNIX_MS_MAX // unit_ms)) is not None:
        return round(number * unit_ms)
    unix_ns = _iso_as_unix_ns(value)
    return None if unix_ns is None else unix_ns // _NS_PER_MS


def _as_unix_ns(value: object, unit_ns: int) -> int | None:
    rough = as_number(value, (UNIX_MS_MAX - 1000) * _NS_PER_MS // unit_ns)
    if rough is None:
        return _iso_as_unix_ns(value)
    # A float has too few digits for nanoseconds.
    is_whole = re.fullmatch("[0-9]{1,30}", str(value))
    return int(str(value)) * unit_ns if is_whole else int(rough * unit_ns)


def _iso_as_unix_ns(value: object) -> int | None:
    if not isinstance(value, str):
        return None
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None
    unix_us = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return unix_us * 1000 if 0 <= unix_us // 1000 <= UNIX_MS_MAX else None


def input_with_cache(
    given: int | None, cached: int, output: int | None = None, total: int | None = None
) -> int | None:
    """Input tokens with the cached ones included, whichever way the producer counted.

    Anthropic's own count leaves them out. That shows when it is less than the cached tokens, or
    when the reported total only adds up with them.
    """
    if given is None:
        return None
    left_out = given < cached or total == given + cached + (output or 0)
    return given + cached if left_out else given
