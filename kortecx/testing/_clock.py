"""A clock that a test moves by hand."""

import threading
from datetime import UTC, datetime, timedelta

from kortecx.errors import InvalidInput
from kortecx.runtime.extending import as_datetime, deadline_ms


class ManualClock:
    """Stands still until it is moved. Pass it as `kortecx.open(clock=..., hold_s=0)`.

    Timers, timeouts, expiry, schedules, throttles and leases then all go by it.
    """

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self._lock = threading.Lock()
        self._now_ms = deadline_ms(start, 0, "A clock")

    def now_ms(self) -> int:
        """Milliseconds since 1970 began, in UTC."""
        return self._now_ms

    def now(self) -> datetime:
        """The same, as a datetime in UTC."""
        return as_datetime(self._now_ms)

    def advance(self, by: float | timedelta | datetime) -> None:
        """Move on by seconds or a timedelta, or to an aware datetime."""
        with self._lock:
            later_ms = deadline_ms(by, self._now_ms, "A clock")
            if later_ms < self._now_ms:
                raise InvalidInput(f"The clock is at {self.now()}, and cannot go back to {by}.")
            self._now_ms = later_ms
