"""A moment in time, in the forms in which people have one to hand."""

from datetime import UTC, date, datetime, time, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS_MAX = 1e11
"""As seconds this is the year 5138, and as milliseconds 1973. Above it, a number is the latter."""


def moment(given: object) -> datetime:
    """`given` in UTC. Without a zone it is in this process's own, and a timedelta is that long ago.

    Raises `ValueError`, `OverflowError` or `OSError` for what is no moment.
    """
    if isinstance(given, str):
        is_number = given.replace(".", "", 1).isdecimal() and len(given) != len("YYYYMMDD")
        given = float(given) if is_number else datetime.fromisoformat(given)
    if isinstance(given, datetime):
        return given.astimezone(UTC)
    if isinstance(given, date):
        return datetime.combine(given, time()).astimezone(UTC)
    if isinstance(given, timedelta):
        return datetime.now(UTC) - abs(given)
    if isinstance(given, int | float) and not isinstance(given, bool):
        unit = timedelta(seconds=1) if given < _SECONDS_MAX else timedelta(milliseconds=1)
        return _EPOCH + given * unit
    raise ValueError("it is no moment")


def unix_ms(given: object) -> int | None:
    """The millisecond in which a moment lies, as a run's start is stored. None stays None."""
    return None if given is None else (moment(given) - _EPOCH) // timedelta(milliseconds=1)
