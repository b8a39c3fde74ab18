"""Lengths of time and moments, as callers give them."""

import math
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from kortecx.errors import InvalidInput

Span: TypeAlias = float | timedelta
"""Seconds, or a timedelta."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPAN_S_MAX = 1000 * 365 * 86400
_LAST_MS = 253_402_300_799_999  # the end of the year 9999


def span_ms(span: Span, what: str) -> int:
    """Rounded up, so that nothing ends early. A span below zero is over already, and gives 0."""
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidInput(f"{what} takes seconds or a timedelta, not {span!r:.60}.")
    if not -_SPAN_S_MAX <= seconds <= _SPAN_S_MAX:
        raise InvalidInput(f"{what} must be a number, and at most 1,000 years; not {span!r:.60}.")
    return max(0, math.ceil(round(seconds * 1000, 3)))


def deadline_ms(when: Span | datetime, now_ms: int, what: str) -> int:
    """The moment `when`, or the one that long after `now_ms`."""
    if not isinstance(when, datetime):
        return now_ms + span_ms(when, what)
    if when.utcoffset() is None:
        raise InvalidInput(
            f"{what} got a naive datetime, {when.isoformat()}, which is a different moment in "
            "each time zone. Give it a tzinfo, such as datetime.UTC."
        )
    return min(max(0, -((_EPOCH - when) // timedelta(milliseconds=1))), _LAST_MS)


def as_datetime(unix_ms: int) -> datetime:
    """In UTC."""
    return _EPOCH + timedelta(milliseconds=unix_ms)


def in_words(unix_ms: int) -> str:
    """A moment for a message."""
    return f"{as_datetime(unix_ms):%Y-%m-%d %H:%M:%S} UTC"
