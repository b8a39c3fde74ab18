"""An experiment's record: a run whose arguments say what is tried, and whose notes are its rows."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import Gone, InvalidInput, NotFound, RunHeld
from kortecx.experiments._report import ExperimentReport, ExperimentRow, ExperimentStatus, pending
from kortecx.experiments._statistics import summarize
from kortecx.facts import notes
from kortecx.storage.protocols import Backend, RunQuery, RunRow

T = TypeVar("T")

RECORD_NAME = notes.EXPERIMENT
"""The name of every run that is an experiment's record."""

PASS_BEGAN = "experiment_pass"
ROW = "experiment_row"
STOPPED = "experiment_stopped"


class ExperimentHeld(RunHeld):
    """Another caller is carrying the experiment out."""

    def __init__(self, experiment_id: str) -> None:
        super().__init__(
            f"Experiment {experiment_id[:8]} is under way already. "
            f"`kx experiments show {experiment_id[:8]}` says how far it has come."
        )
        self.experiment_id = experiment_id


class Request(Struct, frozen=True):
    """What is tried. Two experiments that agree in this are the same one."""

    name: str
    source_ids: list[str]
    changes: dict[str, Any]
    """In the stored JSON form."""
    redo: list[str]


class NotedRow(Struct, frozen=True):
    row: ExperimentRow
    scored_by: str
    """A hash of the scorers' code. A later pass scores the row again only if that has changed."""


class Record(Struct):
    """All that the record says so far."""

    request: Request
    scorers: list[str] = []
    rows: dict[str, NotedRow] = {}
    """By source, the latest of any pass."""
    current: set[str] = set()
    """The sources that the latest pass has come to. Other rows may be of older code."""
    stopped_because: str | None = None


def as_blob(note: object) -> facts.Blob:
    """A note or request as it is stored."""
    return facts.blob(msgspec.json.encode(note), "bytes")


def read_record(backend: Backend, row: RunRow) -> Record:
    """Raises `Gone` if the record has been erased."""
    if row.erased:
        raise Gone(f"Experiment {row.run_id[:8]} has been erased.")
    entries = backend.journal.read(run_id=row.run_id, kinds=["run_registered", "noted"])
    stored = backend.content.get_many({p.ref for e in entries for p in facts.pointers(e.fact)})

    def read(pointer: facts.Pointer | None, as_type: type[T]) -> T:
        try:
            return msgspec.json.decode(stored[pointer.ref if pointer else ""], type=as_type)
        except (KeyError, msgspec.MsgspecError):
            raise NotFound(f"Run {row.run_id[:8]} is not an experiment's record.") from None

    record = Record(read(getattr(entries[0].fact, "args", None) if entries else None, Request))
    for note in (entry.fact for entry in entries if isinstance(entry.fact, facts.Noted)):
        if note.kind == PASS_BEGAN:
            record.scorers = read(note.ref, list[str])
            record.current = set()
            record.stopped_because = None
        elif note.kind == ROW:
            noted = read(note.ref, NotedRow)
            record.rows[noted.row.source_id] = noted
            record.current.add(noted.row.source_id)
        elif note.kind == STOPPED:
            record.stopped_because = read(note.ref, str)
    return record


def read_report(backend: Backend, experiment_id: str) -> ExperimentReport:
    """The report of the experiment with this id, or the start of it, or of the `latest`."""
    prefix = None if experiment_id == "latest" else experiment_id.lower()
    found = backend.journal.runs(RunQuery(name=RECORD_NAME, id_prefix=prefix), 2)
    if not found:
        raise NotFound(f"There is no experiment {experiment_id}. `kx experiments list` shows them.")
    if prefix is not None and len(found) > 1:
        raise InvalidInput(f"More than one experiment starts with {prefix}. Give more digits.")
    return report_of(backend, found[0])


def report_of(
    backend: Backend, row: RunRow, errors: Mapping[str, str] | None = None
) -> ExperimentReport:
    """The report of the experiment whose record `row` is.

    errors: by source, the whole text of a row's error, of which the record keeps only the kind.
    """
    record = read_record(backend, row)
    request = record.request
    rows = [_row(record, source_id, errors or {}) for source_id in request.source_ids]
    status: ExperimentStatus = "running" if row.held and not row.ended_seq else "stopped"
    if row.status == "finished":
        status = "finished"
    why = "It was cancelled." if row.ended_seq else record.stopped_because or "It was interrupted."
    costs = [
        (row.cost_before_usd, row.cost_after_usd, row.spent_usd or 0)
        for row in rows
        if row.cost_before_usd is not None and row.cost_after_usd is not None
    ]
    return ExperimentReport(
        experiment_id=row.run_id,
        name=request.name,
        status=status,
        stopped_because=why if status == "stopped" else None,
        changes=request.changes,
        redo=request.redo,
        total=len(rows),
        done=sum(row.status not in ("pending", "paused") for row in rows),
        changed=sum(bool(row.changed) for row in rows),
        failed=sum(row.status in ("failed", "refused") for row in rows),
        cost_before_usd=_sum(before for before, _, _ in costs),
        cost_after_usd=_sum(after for _, after, _ in costs),
        spent_usd=_spent(rows),
        saved_usd=_sum(max(after - spent, 0) for _, after, spent in costs),
        calls_without_cost=sum(row.calls_without_cost for row in rows),
        scores=[summarize(name, _pairs(rows, name)) for name in record.scorers],
        results=rows,
    )


def request_for(
    name: str | None, source_ids: list[str], changes: Mapping[str, Any], redo: Iterable[str]
) -> Request:
    """Raises `InvalidInput` for a name or a change that could not be stored."""
    stored = values.to_json(dict(sorted(changes.items())), what="changes")
    label = name or facts.clean_name(", ".join(sorted(changes))) or "today's code"
    return Request(
        name=facts.check_name(label, "An experiment's name"),
        source_ids=source_ids,
        changes=stored,
        redo=sorted(set(redo)),
    )


def _row(record: Record, source_id: str, errors: Mapping[str, str]) -> ExperimentRow:
    noted = record.rows.get(source_id)
    if noted is None:
        return pending(source_id)
    if source_id not in record.current:
        return pending(source_id, noted.row.spent_usd)
    return replace(noted.row, error=errors.get(source_id, noted.row.error))


def _pairs(rows: list[ExperimentRow], scorer: str) -> list[tuple[float, float]]:
    scored = ((row.before.get(scorer), row.after.get(scorer)) for row in rows)
    return [(before, after) for before, after in scored if before is not None and after is not None]


def _spent(rows: list[ExperimentRow]) -> float | None:
    known = _sum(row.spent_usd for row in rows if row.spent_usd is not None)
    is_unknown = not known and any(row.spent_usd is None for row in rows)
    return None if is_unknown else known


def _sum(amounts_usd: Iterable[float]) -> float | None:
    amounts = list(amounts_usd)
    return round(math.fsum(amounts), 9) if amounts else None
