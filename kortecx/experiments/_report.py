"""What an experiment found."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from kortecx.experiments._statistics import ScoreSummary
from kortecx.views import tables
from kortecx.views.words import cost_words, plural

ExperimentStatus: TypeAlias = Literal["running", "finished", "stopped"]
"""One that has stopped has rows left."""


class ExperimentRow(Struct, frozen=True, kw_only=True):
    """One source run, and what the change made of it."""

    source_id: str
    run_id: str | None
    """The re-run. It is the source itself if the change reached nothing."""
    status: Literal["finished", "failed", "refused", "paused", "pending"]
    """failed: the re-run or a scorer raised. refused: the source cannot be re-run so."""
    changed: bool | None
    """Whether the answer, or the error in its place, is another. None until the re-run ends."""
    before: dict[str, bool | float | None]
    """The source's scores. One that could not be had is None."""
    after: dict[str, bool | float | None]
    cost_before_usd: float | None
    """What the source would cost if every step executed. None if no call of it has a price."""
    cost_after_usd: float | None
    spent_usd: float | None
    """What this experiment paid for the row."""
    calls_without_cost: int
    """Model calls of either run that have no price. Above 0, the costs are lower bounds."""
    executed: int
    """The steps that this experiment executed for the row."""
    reused: int
    proposed: int
    """The effects that the re-run would have fired and the source did not."""
    error: str | None


class ExperimentReport(Struct, frozen=True, kw_only=True):
    """An experiment's totals and rows."""

    experiment_id: str
    name: str
    status: ExperimentStatus
    stopped_because: str | None
    changes: dict[str, Any]
    """In the stored JSON form."""
    redo: list[str]
    total: int
    done: int
    """The rows that are neither pending nor paused."""
    changed: int
    failed: int
    """The rows that failed or were refused."""
    cost_before_usd: float | None
    """Like `cost_after_usd`, over the rows in which both costs are known."""
    cost_after_usd: float | None
    spent_usd: float | None
    saved_usd: float | None
    """What running those rows afresh would have cost more than was spent on them."""
    calls_without_cost: int
    scores: list[ScoreSummary]
    results: list[ExperimentRow]

    def rows(self) -> list[tables.Row]:
        """One flat dict for each source run, as `pandas.DataFrame` takes them."""
        return [self._flat(row) for row in self.results]

    def _flat(self, row: ExperimentRow) -> tables.Row:
        flat: tables.Row = {"source_id": row.source_id, "run_id": row.run_id}
        flat["changed"] = row.changed
        for score in self.scores:
            flat[f"{score.name}_before"] = row.before.get(score.name)
            flat[f"{score.name}_after"] = row.after.get(score.name)
        return flat | {
            "cost_before_usd": row.cost_before_usd,
            "cost_after_usd": row.cost_after_usd,
            "spent_usd": row.spent_usd,
            "executed": row.executed,
            "reused": row.reused,
            "proposed": row.proposed,
            "status": row.status,
            "error": row.error,
        }

    def notable(self) -> list[ExperimentRow]:
        """The rows that someone would look into: failures first, then those that changed."""
        troubled = [row for row in self.results if row.error]
        return troubled + [row for row in self.results if row.changed and not row.error]

    def summary(self) -> list[str]:
        """The totals in words, a line each."""
        failed = f", {self.failed:,} failed" if self.failed else ""
        lines = [f"{self.done:,} of {plural(self.total, 'run')}: {self.changed:,} changed{failed}"]
        lines += map(_score_words, self.scores)
        costs = (self.cost_before_usd, self.cost_after_usd, self.spent_usd, self.saved_usd)
        lines.append("cost: {} -> {}; spent {}, saved {}".format(*map(cost_words, costs)))
        if self.calls_without_cost:
            lines[-1] += f" (not counting {plural(self.calls_without_cost, 'call')} with no price)"
        if self.stopped_because:
            lines.append(f"Stopped. {self.stopped_because}")
        return lines

    def __repr__(self) -> str:
        return "\n".join([self._title(), *self.summary()])

    def _repr_html_(self) -> str:
        rows = [self._flat(row) for row in self.notable()]
        for row in rows:
            row["source_id"] = row["source_id"][:8]
            row["run_id"] = row["run_id"] and row["run_id"][:8]
        heading = tables.html_text(self._title(), "h4")
        return (
            heading + tables.html_text("\n".join(self.summary()), "pre") + tables.html_table(rows)
        )

    def _title(self) -> str:
        return f"Experiment {self.experiment_id[:8]} ({self.name}): {self.status}"


def _score_words(score: ScoreSummary) -> str:
    if not score.pairs:
        return f"{score.name}: no run was scored both before and after"
    interval = "" if score.low is None else f", 95% interval {score.low:+.3g} to {score.high:+.3g}"
    return (
        f"{score.name}: {score.before:.4g} -> {score.after:.4g} ({score.difference:+.3g}{interval})"
        f"; {score.better:,} better and {score.worse:,} worse of {score.pairs:,}"
    )


def pending(source_id: str, spent_usd: float | None = 0.0) -> ExperimentRow:
    """The row of a run that the experiment has not come to."""
    return ExperimentRow(
        source_id=source_id,
        run_id=None,
        status="pending",
        changed=None,
        before={},
        after={},
        cost_before_usd=None,
        cost_after_usd=None,
        spent_usd=spent_usd,
        calls_without_cost=0,
        executed=0,
        reused=0,
        proposed=0,
        error=None,
    )
