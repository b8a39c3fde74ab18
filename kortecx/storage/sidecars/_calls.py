"""The telemetry tables: a row for each call that counts, and running totals by model."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec

from kortecx.facts import Entry, ModelUsed, ToolUsed
from kortecx.storage.engine.database import Transaction, escape
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.sidecars._derived import place_rows
from kortecx.storage.sidecars._tally import Tally
from kortecx.storage.sidecars.files import Damaged

T = TypeVar("T")

MIGRATIONS: Migrations = (
    (
        place_rows("telemetry"),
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

_encode = msgspec.json.Encoder().encode
_CALL = msgspec.json.Decoder(ModelUsed | ToolUsed)
_MODEL_CALL = msgspec.json.Decoder(ModelUsed)
_TALLY = msgspec.json.Decoder(Tally)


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


def drop_runs(tx: Transaction, run_ids: Sequence[str]) -> None:
    sql = "DELETE FROM telemetry_calls WHERE run_id IN (*) RETURNING is_model, fact"
    gone = [model_call_in(fact) for is_model, fact in tx.query_in(sql, run_ids) if is_model]
    _retally(tx, [], gone)


def add(tx: Transaction, entries: Iterable[Entry]) -> None:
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
