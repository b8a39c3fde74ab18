"""The index of failed steps: which runs had one, by the step's name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from kortecx.facts import Entry, Failed, Proposed
from kortecx.storage.engine.database import Reader, Transaction, bounded, escape, unescape
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.sidecars._derived import Change, Derived, place_rows

_MIGRATIONS: Migrations = (
    (
        place_rows("failures"),
        """CREATE TABLE failures_steps (
            name {text} NOT NULL, run {int} NOT NULL, run_id {text} NOT NULL,
            PRIMARY KEY (name, run)) {clustered}""",
        "CREATE INDEX failures_by_run ON failures_steps (run_id)",
    ),
)


class Failures(Derived):
    """Steps that gave up, or were left in doubt. An attempt that is tried again does not count."""

    name = "failures"
    tables = ("failures_steps",)
    kinds = ("failed",)

    def runs_with(
        self, choose: Callable[[Iterable[str]], list[str]], before_seq: int | None
    ) -> list[int]:
        """The `registered_seq` of each run where a step of a chosen name failed, newest first."""

        def ask(tx: Reader) -> list[int]:
            rows = tx.query("SELECT DISTINCT name FROM failures_steps")
            names = [escape(name) for name in choose(unescape(name) for (name,) in rows)]
            sql = "SELECT run FROM failures_steps WHERE run < ? AND name IN (*)"
            runs = {run for (run,) in tx.query_in(sql, names, (bounded(before_seq),))}
            return sorted(runs, reverse=True)

        return self._answer(ask)[0]

    def _migrations(self) -> Migrations:
        return _MIGRATIONS

    def _adding(self, entries: list[Entry]) -> Change:
        failed: dict[str, set[str]] = defaultdict(set)
        for entry in entries:
            fact = entry.fact
            if (
                isinstance(fact, Failed)
                and not fact.will_retry
                and fact.reason_class != "cancelled"
            ):
                failed[entry.run_id].add(fact.step)
        rows = set()
        for run_id, steps in failed.items():
            # Only the fact that starts a step has its name.
            starts = self._journal.read(run_id=run_id, kinds=["run_registered", "proposed"])
            rows |= {
                (escape(start.fact.name), starts[0].seq, run_id)
                for start in starts
                if isinstance(start.fact, Proposed) and start.fact.step in steps
            }
        sql = "INSERT INTO failures_steps VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        return lambda tx: tx.many(sql, sorted(rows))

    def _drop_runs(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        tx.query_in("DELETE FROM failures_steps WHERE run_id IN (*) RETURNING 1", run_ids)
