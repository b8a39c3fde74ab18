"""Obversa records: a run's events, one to a line, with nothing on them that names the run."""

from collections.abc import Iterable
from typing import Any

from kortecx import values
from kortecx.facts import derive_id
from kortecx.formats._planning.logs import plan_log
from kortecx.formats._planning.plan import Context, Format, Item, Plan, Shares
from kortecx.formats._tools.obversa_events import EventReader, path_of


class Obversa(Format):
    name = "obversa"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._run_id = ""
        self._start: dict[str, Any] | None = None
        self._monitors: list[dict[str, Any]] = []

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return isinstance(record.get("kind"), str) and "ts" in record

    def split(self, record: dict[str, Any], text: str) -> Shares:
        path_of(record)
        if record["kind"] == "monitor" and self._start:
            # It comes just before a start, which tells whether this is still the same run.
            self._monitors.append(record)
            return
        events, self._monitors = [*self._monitors, record], []
        if record["kind"] == "run:start":
            if self._start and _is_another_run(self._start, record):
                self._run_id = ""
            self._start = record
        if not self._run_id:
            # The first event is the one thing that stays the same however far the file grows.
            first = values.encode(events[0], what="record").pointer.ref
            self._run_id = derive_id("obversa", first)[:32]
        yield from ((self._run_id, event) for event in events)

    def held_back(self) -> Shares:
        return [(self._run_id, event) for event in self._monitors]

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        events = list(items)
        graphs = (path_of(data) for _, data in events if data["kind"] in ("dag:start", "dag:node"))
        reader = EventReader(self.context, run_id, next(graphs, None))
        return plan_log(self.context, self.name, run_id, events, reader)


def _is_another_run(start: dict[str, Any], then: dict[str, Any]) -> bool:
    """Files that were joined, as opposed to a run that was resumed."""
    if "session" in then:
        return bool(then["session"] == 1)
    for key in ("recordPath", "runId"):
        if key in start and key in then:
            return bool(start[key] != then[key])
    return False
