"""What an import will add to one run, worked out before anything is written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from kortecx import facts, values
from kortecx.errors import Gone
from kortecx.facts import Blob, Entry, Fact, Noted, Pointer
from kortecx.formats._planning.edits import Edit
from kortecx.formats._planning.prices import Pricer, estimated
from kortecx.formats._planning.reports import ImportedRun
from kortecx.formats._reading.fields import Fields
from kortecx.formats._reading.source import Source
from kortecx.storage.protocols import Backend, Journal, RunRow, Unless
from kortecx.storage.reading import load

RACES_MAX = 200
"""How often a plan is made again because another writer got in first."""

_PAGE = 5000


class Item(NamedTuple):
    """One run's share of a record."""

    line: int
    data: dict[str, Any]


class Plan(Struct, frozen=True):
    run_id: str
    name: str
    format: str
    after_seq: int | None
    """The last fact that the plan took into account; None when the run is new."""
    facts: list[bytes] = []
    pointers: list[Pointer] = []
    park: bool = False


class Blobs(Protocol):
    def keep(self, blob: Blob) -> None: ...

    def keep_edit(self, ref: str, edit: Edit, data: bytes) -> None:
        """Keep `data`, which `edit` makes from a value that is kept already."""

    def has(self, ref: str) -> bool: ...

    def data(self, ref: str) -> bytes:
        """The bytes of a value that it `has`."""


class Context:
    """What a translation from records to facts needs around it."""

    def __init__(
        self, backend: Callable[[], Backend], source: Source, blobs: Blobs, pricer: Pricer | None
    ) -> None:
        self._backend = backend
        self.source = source
        self.blobs = blobs
        self.pricer = pricer

    @cached_property
    def journal(self) -> Journal:
        """Planning needs it, and reading does not."""
        return self._backend().journal

    def load(self, pointer: Pointer | None) -> Any:
        """A value of this import or of an earlier one. None if it has been erased."""
        if pointer is None:
            return None
        if self.blobs.has(pointer.ref):
            return values.decode(self.blobs.data(pointer.ref), pointer.encoding)
        try:
            return load(self._backend().content, pointer)
        except Gone:
            return None

    def fields(self, data: dict[str, Any]) -> Fields:
        return Fields(data, self.source.warn)

    def value(self, value: object) -> Pointer | None:
        if value is None:
            return None
        blob = values.encode(value, what="record")
        self.blobs.keep(blob)
        return blob.pointer

    def note(self, kind: str, step: str | None, value: object, at_ms: int) -> Noted:
        return Noted(kind, step, self.value(value), at_ms=at_ms)


Shares: TypeAlias = Iterable[tuple[str, dict[str, Any]]]
"""Run ids, each with that run's share of a record."""


class Format(ABC):
    """Reads one file's records of one format."""

    name: ClassVar[str]

    def __init__(self, context: Context) -> None:
        self.context = context

    @staticmethod
    @abstractmethod
    def recognises(record: dict[str, Any]) -> bool: ...

    @abstractmethod
    def split(self, record: dict[str, Any], text: str) -> Shares:
        """Called for each record in turn, with its JSON as it was written."""

    def held_back(self) -> Shares:
        """Called at the end of the file."""
        return ()

    @abstractmethod
    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        """What the run's shares add to the store as it is now."""


def plan_of(
    context: Context,
    format: str,
    run_id: str,
    row: RunRow | None,
    new: Sequence[Fact],
    *,
    priced: bool = True,
) -> Plan:
    """With `priced`, a model call that has no cost is given an estimate."""
    if priced:
        new = [estimated(fact, context.pricer) for fact in new]
    if row is None:
        first = new[0]
        name, after_seq = first.name if isinstance(first, facts.RunRegistered) else "", None
    else:
        name, after_seq = row.name, row.last_seq
        if row.erased and new:
            context.source.warn(f"run {run_id} was erased here, so nothing is added to it.")
            new = ()
    return Plan(run_id, name, format, after_seq, [*map(facts.stored_form, new)], pointers_in(new))


def pointers_in(new: Iterable[Fact]) -> list[Pointer]:
    return list(dict.fromkeys(pointer for fact in new for pointer in facts.pointers(fact)))


def entries_of(journal: Journal, row: RunRow, since: int = 0) -> Iterator[Entry]:
    """The run's entries as far as `row` knows them."""
    while since < row.last_seq:
        page = journal.read(run_id=row.run_id, since=since, until=row.last_seq, limit=_PAGE)
        if not page:
            return
        yield from page
        since = page[-1].seq


def write(journal: Journal, plan: Plan, blobs: Sequence[Blob], *, flush: bool) -> int | None:
    """Returns the run's last `seq`. Raises `Conflict` if the run has changed since the plan."""
    if not plan.facts:
        return plan.after_seq
    run_id, new, park = plan.run_id, plan.facts, plan.park
    if plan.after_seq is None:
        return journal.create(run_id, new, blobs=blobs, flush=flush, park=park)[0].seq
    unless = Unless(plan.after_seq)
    return journal.append(run_id, new, blobs=blobs, unless=unless, flush=flush, park=park).seq


def is_stale(journal: Journal, plan: Plan) -> bool:
    row = journal.run(plan.run_id)
    return (row and row.last_seq) != plan.after_seq


def report_of(plan: Plan) -> ImportedRun:
    created = plan.after_seq is None
    return ImportedRun(plan.run_id, plan.name, plan.format, created, len(plan.facts))
