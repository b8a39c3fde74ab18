"""Facts as events: what the tail, its pages and a watched run deliver."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from typing import Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Entry
from kortecx.storage.protocols import Backend
from kortecx.storage.reading import load
from kortecx.views import Event, event
from kortecx.views.content import TEXT_CHARS_MAX, Content

__all__ = ["Delta", "Describer", "Event", "Listener", "gap_notice"]

_RUNS_REMEMBERED = 1024
_RUN_FACTS = frozenset(get_args(facts.RunFact))


class Delta(Struct, frozen=True):
    """Text that a running step emitted."""

    instance_id: str
    mote_id: str | None
    kind: Literal["token", "narration"]
    text: str
    attempt: int = 1
    offset: int = 0
    """How many characters of this kind come before it. At 0 it replaces the step's earlier text."""


Listener: TypeAlias = Callable[[Event | Delta], object]
"""Is given each event of a run, and each piece of text that it emits, as they happen."""


class _Names:
    def __init__(self) -> None:
        self.run: str | None = None
        self.steps: dict[str, str] = {}
        self.read_through = 0


class Describer:
    """Adds to an event what its fact does not hold: a name, and the fields of an own fact."""

    def __init__(self, backend: Backend) -> None:
        self._journal = backend.journal
        self._load = partial(load, backend.content)
        self._names = lru_cache(_RUNS_REMEMBERED)(lambda run_id: _Names())

    def events(self, entries: Iterable[Entry]) -> list[Event]:
        content_of = cache(self._content_of)
        events = []
        for entry in entries:
            described = replace(event(entry), name=self._name(entry))
            if isinstance(entry.fact, facts.Own):
                fields = content_of(entry.run_id).preview(entry.fact.fields, TEXT_CHARS_MAX)
                described.data["fields"] = fields.value if fields else None
            events.append(described)
        return events

    def _content_of(self, run_id: str) -> Content:
        row = self._journal.run(run_id)
        return Content(self._load, erased=row is None or row.erased)

    def _name(self, entry: Entry) -> str | None:
        fact, names = entry.fact, self._names(entry.run_id)
        if isinstance(fact, facts.Proposed):
            names.steps[fact.step] = fact.name
        elif isinstance(fact, facts.RunRegistered):
            names.run = fact.name
        if type(fact) in _RUN_FACTS:
            if names.run is None and (row := self._journal.run(entry.run_id)):
                names.run = row.name
            return names.run
        if (step := getattr(fact, "step", None)) is None:
            return None
        if step not in names.steps:
            for start in self._journal.read(
                run_id=entry.run_id, since=names.read_through, kinds=["proposed"]
            ):
                if isinstance(start.fact, facts.Proposed):
                    names.steps[start.fact.step] = start.fact.name
                names.read_through = start.seq
        return names.steps.get(step)


def gap_notice(since: int, pruned_through: int) -> Event:
    message = (
        f"Runs were pruned up to seq {pruned_through}, so some facts after seq {since} "
        "may be missing."
    )
    data = {"pruned_through": pruned_through, "message": message}
    return Event(since, "", "gap", None, None, None, data)
