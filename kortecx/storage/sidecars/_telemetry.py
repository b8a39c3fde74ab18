"""Reads of the telemetry index. Each first adds what the journal has gained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kortecx.facts import Entry, ModelUsed, ToolUsed
from kortecx.storage.engine import Database
from kortecx.storage.engine.database import Reader, Transaction, bounded, escape
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.sidecars import _calls
from kortecx.storage.sidecars._derived import Change, Derived, Place
from kortecx.storage.sidecars._paging import check_limit
from kortecx.storage.sidecars._rows import (
    Rebuilt,
    TelemetryPage,
    TelemetryRow,
    TelemetrySummary,
    Window,
)
from kortecx.storage.sidecars._tally import tally, window_of

WINDOW_CALLS = 1000
_PAGE = 2000


class Telemetry(Derived):
    """Model and tool calls, as their facts reported them. Safe in any thread or process."""

    name = "telemetry"
    tables = _calls.TABLES
    kinds = ("model_used", "tool_used")
    refills_itself = False  # Deleting it is how an operator starts the figures afresh.

    def _migrations(self) -> Migrations:
        return _calls.MIGRATIONS

    def _adding(self, entries: list[Entry]) -> Change:
        return lambda tx: _calls.add(tx, entries)

    def _drop_runs(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        _calls.drop_runs(tx, run_ids)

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
                _row(seq, run, _calls.call_in(fact)) for seq, run, fact in tx.query(sql, params)
            ]

        rows, at = self._answer(page)
        return TelemetryPage(rows[:limit], len(rows) > limit, self._complete(at, run_id))

    def summary(self, *, run_id: str | None = None) -> TelemetrySummary:
        """Exact totals for each model, over all rows."""
        if run_id is None:
            sql = "SELECT tally FROM telemetry_totals"
            tallies, at = self._answer(lambda tx: [_calls.tally_in(t) for (t,) in tx.query(sql)])
        else:
            tallies, at = self._answer(lambda tx: tally(_model_calls(tx, run_id)))
        tallies.sort(key=lambda each: (-each.count, each.model is None, each.model))
        return TelemetrySummary([each.totals() for each in tallies], self._complete(at, run_id))

    def window(self) -> Window | None:
        """The last 1,000 model calls, or None when there has been none."""
        sql = "SELECT fact FROM telemetry_calls WHERE is_model = 1 ORDER BY seq DESC LIMIT ?"
        calls, _ = self._answer(
            lambda tx: [_calls.model_call_in(fact) for (fact,) in tx.query(sql, (WINDOW_CALLS,))]
        )
        return window_of(calls) if calls else None

    def rebuild(self) -> Rebuilt:
        """Fill the index again from the whole journal."""

        def refill(db: Database) -> Rebuilt:
            self._change(db, self._clear)
            rows, at = self._ask(db, lambda tx: tx.query("SELECT count(*) FROM telemetry_calls"))
            return Rebuilt(rows[0][0], at.reached)

        return self._stored(refill)

    def after_copy(self) -> None:
        """Fill the index now, since it would not fill itself."""
        self.rebuild()

    def _complete(self, at: Place, run_id: str | None) -> bool:
        if not at.origin or run_id is None:
            return not at.origin
        run = self._journal.run(run_id)
        return run is None or run.registered_seq > at.origin


def _model_calls(tx: Reader, run_id: str) -> Iterator[ModelUsed]:
    sql = """SELECT seq, is_model, fact FROM telemetry_calls WHERE run_id = ? AND seq > ?
        ORDER BY seq LIMIT ?"""
    since = 0
    while rows := tx.query(sql, (escape(run_id), since, _PAGE)):
        yield from (_calls.model_call_in(fact) for _, is_model, fact in rows if is_model)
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
