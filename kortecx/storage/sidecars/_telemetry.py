"""Reads of the telemetry index. Each first adds what the journal has gained."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeVar

from kortecx.errors import StorageError
from kortecx.facts import ModelUsed, ToolUsed
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.database import Reader, Transaction, bounded, escape
from kortecx.storage.engine.schema import migrate, start_telemetry
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import _index
from kortecx.storage.sidecars._paging import check_limit, missing_runs
from kortecx.storage.sidecars._rows import (
    Rebuilt,
    TelemetryPage,
    TelemetryRow,
    TelemetrySummary,
    Window,
)
from kortecx.storage.sidecars._tally import tally, window_of
from kortecx.storage.sidecars.files import with_sidecar
from kortecx.storage.sqlite import SqliteDatabase

T = TypeVar("T")

WINDOW_CALLS = 1000
_PAGE = 2000


class Telemetry:
    """Model and tool calls, as their facts reported them. Safe in any thread or process."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._journal = backend.journal

    def list(
        self,
        *,
        run_id: str | None = None,
        step_id: str | None = None,
        before_seq: int | None = None,
        limit: int = 50,
    ) -> TelemetryPage:
        """Newest first."""
        terms: dict[str, object] = {"seq < ?": bounded(before_seq)}
        if run_id is not None:
            terms["run_id = ?"] = escape(run_id)
        if step_id is not None:
            # The same call has the same step id in every run, so the run's index is the narrower.
            terms["step = ?" if run_id is None else "step || '' = ?"] = escape(step_id)
        sql = f"""SELECT seq, run_id, fact FROM telemetry_calls WHERE {" AND ".join(terms)}
            ORDER BY seq DESC LIMIT ?"""
        params = (*terms.values(), bounded(check_limit(limit) + 1))

        def page(tx: Reader) -> list[TelemetryRow]:
            return [
                _row(seq, run, _index.call_in(fact)) for seq, run, fact in tx.query(sql, params)
            ]

        rows, at = self._answer(page)
        return TelemetryPage(rows[:limit], len(rows) > limit, self._complete(at, run_id))

    def summary(self, *, run_id: str | None = None) -> TelemetrySummary:
        """Exact totals for each model, over all rows."""
        if run_id is None:
            sql = "SELECT tally FROM telemetry_totals"
            tallies, at = self._answer(lambda tx: [_index.tally_in(t) for (t,) in tx.query(sql)])
        else:
            tallies, at = self._answer(lambda tx: tally(_model_calls(tx, run_id)))
        tallies.sort(key=lambda each: (-each.count, each.model is None, each.model))
        return TelemetrySummary([each.totals() for each in tallies], self._complete(at, run_id))

    def window(self) -> Window | None:
        """The last 1,000 model calls, or None when there has been none."""
        sql = "SELECT fact FROM telemetry_calls WHERE is_model = 1 ORDER BY seq DESC LIMIT ?"
        calls, _ = self._answer(
            lambda tx: [_index.model_call_in(fact) for (fact,) in tx.query(sql, (WINDOW_CALLS,))]
        )
        return window_of(calls) if calls else None

    def rebuild(self) -> Rebuilt:
        """Fill the index again from the whole journal."""

        def refill(db: Database) -> Rebuilt:
            _index.clear(db)
            rows, at = self._on(db, lambda tx: tx.query("SELECT count(*) FROM telemetry_calls"))
            return Rebuilt(rows[0][0], at.reached)

        return self._stored(refill)

    def forget_pruned(self) -> None:
        """Remove the calls of runs that the journal no longer has."""

        def forget(db: Database) -> None:
            _index.drop_runs(db, ())  # Turns back any page that was read before the prune.
            if isinstance(self._backend, SqlBackend):
                for run_ids in missing_runs(self._backend.db, db, "telemetry_calls"):
                    _index.drop_runs(db, run_ids)
                db.compact(_index.TABLES)

        self._stored(forget)

    def _complete(self, at: _index.Place, run_id: str | None) -> bool:
        if not at.origin or run_id is None:
            return not at.origin
        run = self._journal.run(run_id)
        return run is None or run.registered_seq > at.origin

    def _answer(self, question: Callable[[Reader], T]) -> tuple[T, _index.Place]:
        try:
            return self._stored(lambda db: self._on(db, question))
        except StorageError:
            # A read-only store or a full disk still gets its answer, from the journal alone.
            return self._in_memory(lambda db: self._on(db, question))

    def _on(self, db: Database, question: Callable[[Reader], T]) -> tuple[T, _index.Place]:
        def ask(tx: Transaction) -> tuple[T, _index.Place]:
            return question(tx), _index.place(tx)

        while True:
            head = self._journal.head()
            _index.catch_up(db, self._journal, head)
            answer, at = db.read(ask)
            if at.reached >= head:  # Else a rebuild began in between.
                return answer, at

    def _stored(self, work: Callable[[Database], T]) -> T:
        if not isinstance(self._backend, SqlBackend):
            return self._in_memory(work)
        return with_sidecar(self._backend, "telemetry", _index.MIGRATIONS, work, keep_damaged=False)

    def _in_memory(self, work: Callable[[Database], T]) -> T:
        with closing(SqliteDatabase(self._backend.location)) as db:
            db.write(lambda tx: start_telemetry(tx, db.words))
            migrate(db, "telemetry", _index.MIGRATIONS, lambda _: None)
            return work(db)


def _model_calls(tx: Reader, run_id: str) -> Iterator[ModelUsed]:
    sql = """SELECT seq, is_model, fact FROM telemetry_calls WHERE run_id = ? AND seq > ?
        ORDER BY seq LIMIT ?"""
    since = 0
    while rows := tx.query(sql, (escape(run_id), since, _PAGE)):
        yield from (_index.model_call_in(fact) for _, is_model, fact in rows if is_model)
        since = rows[-1][0]


def _row(seq: int, run_id: str, call: ModelUsed | ToolUsed) -> TelemetryRow:
    model = call if isinstance(call, ModelUsed) else ModelUsed()
    return TelemetryRow(
        seq=seq,
        instance_id=run_id,
        mote_id=call.step,
        at_ms=call.at_ms,
        model_id=model.model,
        tool_id=call.tool if isinstance(call, ToolUsed) else None,
        provider=model.provider,
        role=model.role,
        wall_clock_ms=call.wall_ms,
        input_tokens=model.input_tokens,
        output_tokens=model.output_tokens,
        cached_tokens=model.cached_tokens,
        cache_write_tokens=model.cache_write_tokens,
        cost_usd=model.cost_usd,
        failed=isinstance(call, ToolUsed) and call.failed,
    )
