"""The time of day, as something that is passed in."""

import time
from typing import Protocol


class Clock(Protocol):
    """Where a store's runs get the time of day. Pass one as `kortecx.open(clock=...)`."""

    def now_ms(self) -> int:
        """Milliseconds since 1970 began, in UTC."""


def now_ms() -> int:
    """The time on this machine's own clock."""
    return time.time_ns() // 1_000_000


class SystemClock:
    """The `Clock` of a store that was given none."""

    now_ms = staticmethod(now_ms)
