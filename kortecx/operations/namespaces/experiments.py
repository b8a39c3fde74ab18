"""Trying a change on many runs, and reading what was found."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from kortecx.errors import Conflict, NotFound
from kortecx.experiments import ExperimentProgress, ExperimentReport, ExperimentStatus
from kortecx.experiments.records import RECORD_NAME, ExperimentHeld, read_report, report_of
from kortecx.operations._paging import page, walk
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import PAGE_DEFAULT, Limit, Name, RunRef, Seconds, Seq, Values
from kortecx.storage.protocols import Backend, RunQuery, RunRow

Concurrency: TypeAlias = Annotated[
    int, Meta(ge=1, le=256, description="a whole number from 1 to 256")
]
Dollars: TypeAlias = Annotated[float, Meta(ge=0, le=1e9, description="an amount of dollars")]


class ExperimentSummary(Struct, frozen=True):
    """An experiment as it appears in a list."""

    experiment_id: str
    name: str
    status: ExperimentStatus
    total: int
    done: int
    changed: int
    failed: int
    spent_usd: float | None
    registered_seq: int
    registered_unix_ms: int


class ExperimentPage(Struct, frozen=True):
    """A page of experiments, newest first."""

    experiments: list[ExperimentSummary]
    has_more: bool


class Experiments(Namespace[Mode]):
    _name = "experiments"

    @operation("POST", "/experiments", slow=True)
    def run(
        self,
        run_ids: Sequence[RunRef],
        changes: Values | None = None,
        *,
        scorers: Sequence[Name] = (),
        redo: Sequence[Name] = (),
        name: Name | None = None,
        key: Name | None = None,
        concurrency: Concurrency = 4,
        max_cost_usd: Dollars | None = None,
        timeout_s: Seconds | None = None,
    ) -> ExperimentReport:
        """Re-run these runs with `changes` and today's code, firing no effect, and compare each.

        `scorers` are names in the app's `scorers`. The same request carries on with an experiment
        that has stopped, and joins one that is under way by giving its report so far. After
        `timeout_s` the answer is the report so far too, and the experiment goes on for as long as
        its process does.
        """
        from kortecx.operations._driving import in_a_thread

        site = self._site
        sources = [site.run_id(ref) for ref in run_ids]
        if site.served:
            _refuse_if_outdated()
        begun: Future[str] = Future()

        def note(progress: ExperimentProgress) -> None:
            if not begun.done():
                begun.set_result(progress.experiment_id)

        def carry_out() -> ExperimentReport:
            try:
                return site.store.experiment(
                    sources,
                    changes,
                    scorers=scorers,
                    redo=redo,
                    name=name,
                    key=key,
                    concurrency=concurrency,
                    max_cost_usd=max_cost_usd,
                    progress=note,
                )
            except ExperimentHeld as held:
                return read_report(site.store.backend, held.experiment_id)

        if timeout_s is None:
            return carry_out()
        running = in_a_thread(site, carry_out)
        wait([running], min(timeout_s, threading.TIMEOUT_MAX))
        either: list[Future[Any]] = [running, begun]
        wait(either, return_when="FIRST_COMPLETED")
        if running.done():
            return running.result()
        return read_report(site.store.backend, begun.result())

    @operation("GET", "/experiments")
    def list(self, *, limit: Limit = PAGE_DEFAULT, before_seq: Seq | None = None) -> ExperimentPage:
        """Experiments, newest first. Page with the lowest `registered_seq` as `before_seq`."""
        backend = self._site.store.backend
        records = walk(
            lambda seq, size: backend.journal.runs(
                RunQuery(name=RECORD_NAME, before_seq=seq), size
            ),
            lambda row: row.registered_seq,
            before_seq,
            limit + 1,
        )
        summaries = (_summary(backend, row) for row in records)
        return ExperimentPage(*page(filter(None, summaries), limit))

    @operation("GET", "/experiments/{experiment_id}")
    def get(self, experiment_id: RunRef) -> ExperimentReport:
        """An experiment's report as it stands. Of a row's error it has the kind, and no message."""
        return read_report(self._site.store.backend, experiment_id)


def _summary(backend: Backend, row: RunRow) -> ExperimentSummary | None:
    with contextlib.suppress(NotFound):  # It has been erased.
        report = report_of(backend, row)
        return ExperimentSummary(
            experiment_id=report.experiment_id,
            name=report.name,
            status=report.status,
            total=report.total,
            done=report.done,
            changed=report.changed,
            failed=report.failed,
            spent_usd=report.spent_usd,
            registered_seq=row.registered_seq,
            registered_unix_ms=row.registered_ms,
        )
    return None


def _refuse_if_outdated() -> None:
    """Whoever has edited a prompt must not be given a report on the code from before the edit."""
    from kortecx.runtime.extending import outdated_files

    if files := outdated_files():
        raise Conflict(
            f"The gateway's loaded code is older than {', '.join(files[:5])} on disk. "
            "Restart the gateway, or run the experiment on the store itself."
        )
