"""The telemetry tables, and how any reader brings them up to the journal's head.

A reader takes a page of the journal without a lock, and adds it only if nobody has changed the
index meanwhile. So each call is counted once, however many processes read.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from kortecx.facts import Entry, ModelUsed, ToolUsed
from kortecx.storage.engine.database import Database, Reader, Transaction, escape
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.protocols import Journal
from kortecx.storage.sidecars._tally import Tally
from kortecx.storage.sidecars.files import Damaged

T = TypeVar("T")

MIGRATIONS: Migrations = (
    (
        "INSERT INTO telemetry_meta VALUES ('cursor', 0), ('anchor', 0), ('turn', 0)",
        """CREATE TABLE telemetry_calls (
            seq {int} PRIMARY KEY, run_id {text} NOT NULL, step {text}, is_model {int} NOT NULL,
            usage_key {text}, fact {blob} NOT NULL)""",
        "CREATE INDEX telemetry_by_run ON telemetry_calls (run_id, seq)",
        "CREATE INDEX telemetry_by_step ON telemetry_calls (step, seq)",
        "CREATE INDEX telemetry_of_models ON telemetry_calls (is_model, seq) WHERE is_model = 1",
        """CREATE INDEX telemetry_by_key ON telemetry_calls (usage_key)
            WHERE usage_key IS NOT NULL""",
        "CREATE TABLE telemetry_totals (model {text} PRIMARY KEY, tally {blob} NOT NULL)",
    ),
)
TABLES = ("telemetry_calls", "telemetry_totals")

_PAGE = 2000
_encode = msgspec.json.Encoder().encode
_CALL = msgspec.json.Decoder(ModelUsed | ToolUsed)
_MODEL_CALL = msgspec.json.Decoder(ModelUsed)
_TALLY = msgspec.json.Decoder(Tally)


class Place(Struct, frozen=True):
    origin: int
    """Calls at or below this seq are missing."""
    cursor: int
    anchor: int
    """Part of the chain hash at `cursor`, which shows whether the journal is still the same."""
    turn: int
    """Raised by every write."""

    @property
    def reached(self) -> int:
        return max(self.origin, self.cursor)


def place(db: Reader) -> Place:
    try:
        return msgspec.convert(dict(db.query("SELECT name, value FROM telemetry_meta")), Place)
    except msgspec.ValidationError as error:
        raise _damaged() from error


def _damaged() -> Damaged:
    return Damaged("The telemetry index is damaged; run kx telemetry rebuild.")


def _decoded(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise _damaged() from error


def call_in(data: bytes) -> ModelUsed | ToolUsed:
    call: ModelUsed | ToolUsed = _decoded(_CALL, data)
    return call


def model_call_in(data: bytes) -> ModelUsed:
    return _decoded(_MODEL_CALL, data)


def tally_in(data: bytes) -> Tally:
    return _decoded(_TALLY, data)


def catch_up(db: Database, journal: Journal, head: int) -> None:
    while True:
        start = place(db)
        if not _follows(journal, start):
            _change(db, start, _clear)
        elif start.reached < head:
            _add_page(db, journal, start, head)
        else:
            return


def clear(db: Database) -> None:
    """Start again from the journal's beginning."""
    _change(db, None, _clear)


def drop_runs(db: Database, run_ids: Sequence[str]) -> None:
    def drop(tx: Transaction) -> None:
        sql = "DELETE FROM telemetry_calls WHERE run_id IN (*) RETURNING is_model, fact"
        gone = [model_call_in(fact) for is_model, fact in tx.query_in(sql, run_ids) if is_model]
        _retally(tx, [], gone)

    _change(db, None, drop)


def _anchor(journal: Journal, seq: int) -> int:
    """0 when there is no such fact."""
    for fact in journal.stored(since=seq - 1, limit=1):
        if fact.seq == seq and isinstance(fact.head, bytes):
            return int.from_bytes(fact.head[:7], "big")
    return 0


def _follows(journal: Journal, start: Place) -> bool:
    """False after a power cut took back indexed facts, or the journal's file was replaced."""
    if start.reached > journal.head():
        return False
    if not start.anchor:
        return True
    found = _anchor(journal, start.cursor)
    return found == start.anchor or (not found and start.cursor <= journal.pruned_through())


def _change(db: Database, unless_moved: Place | None, work: Callable[[Transaction], None]) -> None:
    def locked(tx: Transaction) -> None:
        # On PostgreSQL this row is the lock, so readers never hold up the journal's writers.
        tx.execute("UPDATE telemetry_meta SET value = value WHERE name = 'turn'")
        if unless_moved is None or place(tx) == unless_moved:
            tx.execute("UPDATE telemetry_meta SET value = value + 1 WHERE name = 'turn'")
            work(tx)

    db.write(locked, flush=False, exclusive=False)


def _clear(tx: Transaction) -> None:
    for table in TABLES:
        tx.execute(f"DELETE FROM {table}")
    tx.execute("UPDATE telemetry_meta SET value = 0 WHERE name IN ('origin', 'cursor', 'anchor')")


def _add_page(db: Database, journal: Journal, start: Place, head: int) -> None:
    kinds = ("model_used", "tool_used")
    entries = journal.read(since=start.reached, until=head, kinds=kinds, limit=_PAGE)
    cursor = entries[-1].seq if len(entries) == _PAGE else head
    moved = [(cursor, "cursor"), (_anchor(journal, cursor), "anchor")]

    def add(tx: Transaction) -> None:
        _add(tx, entries)
        tx.many("UPDATE telemetry_meta SET value = ? WHERE name = ?", moved)

    _change(db, start, add)


def _add(tx: Transaction, entries: Iterable[Entry]) -> None:
    latest: dict[str | int, tuple[Entry, ModelUsed | ToolUsed]] = {}
    for entry in entries:
        fact = entry.fact
        if isinstance(fact, ModelUsed) and fact.key is not None:
            latest[entry.run_id + escape(fact.key)] = (entry, fact)
        elif isinstance(fact, ModelUsed | ToolUsed):
            latest[entry.seq] = (entry, fact)
    superseded = tx.query_in(
        "DELETE FROM telemetry_calls WHERE usage_key IN (*) RETURNING fact",
        [key for key in latest if isinstance(key, str)],
    )
    rows, added = [], []
    for key, (entry, call) in latest.items():
        if isinstance(call, ModelUsed):
            if call.withdrawn:
                continue
            added.append(call)
        step, is_model = call.step and escape(call.step), int(isinstance(call, ModelUsed))
        usage_key = key if isinstance(key, str) else None
        rows.append((entry.seq, entry.run_id, step, is_model, usage_key, _encode(call)))
    tx.many("INSERT INTO telemetry_calls VALUES (?, ?, ?, ?, ?, ?)", rows)
    _retally(tx, added, [model_call_in(fact) for (fact,) in superseded])


def _retally(tx: Transaction, added: Sequence[ModelUsed], removed: Sequence[ModelUsed]) -> None:
    # As JSON, a model that is unknown has a key of its own too.
    keys = {model: _encode(model).decode() for model in {c.model for c in (*added, *removed)}}
    tallies = {model: Tally(model) for model in keys}
    sql = "DELETE FROM telemetry_totals WHERE model IN (*) RETURNING tally"
    for (data,) in tx.query_in(sql, list(keys.values())):
        found = tally_in(data)
        tallies[found.model] = found
    for calls, sign in ((added, 1), (removed, -1)):
        for call in calls:
            tallies[call.model].add(call, sign)
    tx.many(
        "INSERT INTO telemetry_totals VALUES (?, ?)",
        [(keys[model], _encode(tallies[model])) for model in keys if tallies[model].count],
    )
