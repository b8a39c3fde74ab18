"""The `cron` and `zone` options of a workflow."""

from datetime import UTC, datetime, tzinfo

from kortecx.errors import InvalidInput
from kortecx.runtime._define.spans import as_datetime

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ANY_MOMENT_MS = 946_684_800_000


class Schedule:
    """The slots of a cron line in a time zone.

    When clocks change it does as Debian's cron does. A fixed hour fires once: at its first
    occurrence if it is repeated, and just after the gap if it is skipped.
    """

    def __init__(self, cron: str, zone: str | None, workflow: str) -> None:
        from cronsim import CronSimError

        self.cron = cron
        self.zone = "UTC" if zone is None else zone
        self._tzinfo = UTC if zone is None else _zone(zone, workflow)
        bad_line = f"Workflow {workflow} has a bad cron line, {cron!r:.80}"
        fields = 'Give minute, hour, day of month, month and day of week, as in "0 2 * * *".'
        if not isinstance(cron, str):
            raise InvalidInput(f"{bad_line}. {fields}")
        self._line = _SHORTHANDS.get(cron.strip().lower(), cron)
        try:
            first_ms = self.slot_after(_ANY_MOMENT_MS)
        except CronSimError as error:
            raise InvalidInput(f"{bad_line}: {str(error).lower()}. {fields}") from None
        if first_ms is None:
            raise InvalidInput(f"{bad_line}: that day never comes.")

    def slot_after(self, unix_ms: int) -> int | None:
        """The first slot that is later than this moment."""
        from cronsim import CronSim

        slots = CronSim(self._line, as_datetime(unix_ms).astimezone(self._tzinfo))
        # In a repeated hour, the library may begin with a slot of that hour's first occurrence.
        return next((at_ms for slot in slots if (at_ms := _unix_ms(slot)) > unix_ms), None)

    def latest_slot(self, after_ms: int, now_ms: int) -> int | None:
        """The last slot that is later than `after_ms`, and no later than `now_ms`."""
        latest_ms = self.slot_after(after_ms)
        if latest_ms is None or latest_ms > now_ms:
            return None
        # By halving, since years of slots may lie between. No slot lies in (beyond_ms, now_ms].
        beyond_ms = now_ms
        while latest_ms < beyond_ms:
            middle_ms = (latest_ms + beyond_ms) // 2
            slot_ms = self.slot_after(middle_ms)
            if slot_ms is None or slot_ms > now_ms:
                beyond_ms = middle_ms
            else:
                latest_ms = slot_ms
        return latest_ms


def _zone(name: str, workflow: str) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f"Workflow {workflow} has an unknown time zone, {name!r:.80}. "
            'Give an IANA name, such as "Europe/Berlin".'
        ) from None


def _unix_ms(slot: datetime) -> int:
    return round(slot.timestamp()) * 1000
