"""Noticing that the database's clock has jumped ahead, as after NTP or a laptop's sleep.

Leases end by that clock, so a jump makes every one of them look expired at once. Their owners are
alive and will renew them at their next heartbeat. Until then nobody may take them over.
"""

import time

from kortecx.storage.engine.database import Database

_STEP_S_MIN = 0.5


class ClockSteps:
    """Compares the database's clock with this process's monotonic one, which never jumps."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._ahead_s_max: float | None = None
        """The most that the database's clock can have been ahead, at the last look."""
        self._stepped_at: float | None = None

    def start(self) -> None:
        """Take a first reading, unless there is one."""
        if self._ahead_s_max is None:
            self._look()

    def stepped_within(self, seconds: float) -> bool:
        """Whether a jump was first noticed in the last `seconds`, or is noticed now."""
        self._look()
        return self._stepped_at is not None and time.monotonic() - self._stepped_at < seconds

    def _look(self) -> None:
        # The reading was made somewhere between these two, however slow the query was.
        asked = time.monotonic()
        [(now_ms,)] = self._db.query("SELECT now_ms()")
        answered = time.monotonic()
        before = self._ahead_s_max
        if before is not None and now_ms / 1000 - answered > before + _STEP_S_MIN:
            self._stepped_at = answered
        self._ahead_s_max = now_ms / 1000 - asked
