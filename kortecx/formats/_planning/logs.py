"""Formats in which a run is a log that only grows. Its stored raw records say how far it got."""

from collections.abc import Iterable
from typing import Protocol

from kortecx.errors import Conflict
from kortecx.facts import Fact, Noted, RunRegistered, notes
from kortecx.formats._planning.plan import Context, Item, Plan, entries_of, plan_of
from kortecx.formats._reading.fields import Fields


class LogReader(Protocol):
    def read(self, record: Fields) -> tuple[list[Fact], Noted]:
        """The facts that the next record stands for, and the note that keeps it as it came."""

    def registered(self) -> RunRegistered:
        """Asked for after the last record."""


def plan_log(
    context: Context, format: str, run_id: str, items: Iterable[Item], reader: LogReader
) -> Plan:
    row = context.journal.run(run_id)
    known = [
        entry.fact.ref
        for entry in (entries_of(context.journal, row) if row else ())
        if isinstance(entry.fact, Noted) and entry.fact.kind == notes.RAW
    ]
    new: list[Fact] = []
    for index, item in enumerate(items):
        with context.source.at(item.line):
            meaning, raw = reader.read(context.fields(item.data))
        if index >= len(known):
            new += (*meaning, raw)
        elif raw.ref != known[index]:
            raise Conflict(
                f"{context.source.place(item.line)}: this differs from what was imported before as "
                f"run {run_id}, and a run can only grow. Import the file into another store."
            )
    return plan_of(context, format, run_id, row, new if row else [reader.registered(), *new])
