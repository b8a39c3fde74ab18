"""Carrying an experiment out. This is the store's way into the package, and no public API."""

import contextlib
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import wait
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Conflict, InvalidInput, LeaseLost, NotFound, WorkflowError
from kortecx.experiments import _ledger, records, scoring
from kortecx.experiments._budget import Budget
from kortecx.experiments._compare import Troubles, compared, scores_of
from kortecx.experiments._loop import SharedLoop
from kortecx.experiments._progress import Bar, ExperimentProgress
from kortecx.experiments._report import ExperimentReport, ExperimentRow, pending
from kortecx.experiments._sources import Sources, ids_of
from kortecx.experiments.records import NotedRow
from kortecx.fold import Usage, fold
from kortecx.runtime import Run
from kortecx.runtime.extending import code_parts
from kortecx.runtime.runs import (
    StoreServices,
    Supplies,
    Variations,
    as_it_stands,
    in_thread,
    on_trio,
    result_of,
)
from kortecx.storage.protocols import RunQuery, RunRow
from kortecx.storage.reading import load
from kortecx.views.words import plural

CONCURRENCY_MAX = 256

_OF_ONE_ROW = (InvalidInput, NotFound, Conflict, WorkflowError)
"""These say that one run cannot be re-run. Any other error, such as the store's, stops them all."""
_INTERRUPTED = "The experiment was interrupted. Run it again to carry on."


class Experiment:
    """One pass over an experiment. `Store.experiment` describes the parameters."""

    def __init__(
        self,
        services: StoreServices,
        run_ids: Sources,
        changes: Mapping[str, Any] | None,
        *,
        scorers: scoring.Scorers | None,
        redo: Iterable[str],
        name: str | None,
        key: str | None,
        concurrency: int,
        max_cost_usd: float | None,
        progress: Callable[[ExperimentProgress], object] | bool,
        deps: Any,
        connections: Mapping[str, Any] | None,
    ) -> None:
        _check(changes, concurrency, max_cost_usd)
        self._services = services
        self._backend = services.backend
        self._changes = dict(changes or {})
        self._scorers = scoring.by_name(scorers, services.app.scorers)
        redone = [redo] if isinstance(redo, str) else redo
        self._request = records.request_for(name, ids_of(run_ids), self._changes, redone)
        self._key = key
        self._concurrency = concurrency
        self._budget = Budget(max_cost_usd)
        self._supplies = Supplies(
            deps=deps, connections=connections, shared_limit=self._budget.before_step
        )
        self._bar = Bar()
        self._progress = self._bar if progress is True else progress
        self._lock = threading.RLock()  # A progress function may cancel the experiment.
        self._left = deque(self._request.source_ids)
        self._statuses: Counter[str] = Counter()
        self._errors: dict[str, str] = {}
        self._lender: str | None = None
        """The first re-run that finished. Later ones take its pure steps."""

    def carry_out(self, loop: SharedLoop | None = None) -> ExperimentReport:
        """Go over every row, or as far as the cost limit allows."""
        earlier = _ledger.earlier(self._services, self._request, self._key)
        if earlier and earlier.ended_seq:
            return records.report_of(self._backend, earlier)
        with contextlib.ExitStack() as stack:
            self._loop = loop or SharedLoop(None, is_asyncio=True)
            stack.callback(self._loop.close)
            self._refuse_if_no_row_can_run()
            self._scored_by = _digest(self._scorers)
            self._ledger = _ledger.Ledger(self._services, self._request, self._key, earlier)
            stack.callback(self._ledger.close)
            self._ledger.on_cancel(self._interrupt)
            stack.callback(self._bar.close)
            self._variations = self._variations_under(f"experiment:{self._ledger.id}")
            self._count_earlier_spending()
            self._ledger.begin_pass(list(self._scorers))
            self._report_progress()
            self._work_in_threads()
            self._ledger.end(self._why_unfinished())
        row = self._backend.journal.run(self._ledger.id)
        assert row is not None
        return records.report_of(self._backend, row, self._errors)

    async def acarry_out(self) -> ExperimentReport:
        """The same, with async workflows and scorers on the caller's event loop."""
        async with BlockingPortal() as portal:
            loop = SharedLoop(portal, is_asyncio=not on_trio())
            work = in_thread(lambda: self.carry_out(loop))
            # Its error is raised below, where the portal does not wrap it in a group.
            ended = in_thread(work.exception)
            try:
                await result_of(ended)
            finally:
                self._interrupt()
                with anyio.CancelScope(shield=True):
                    await result_of(ended)
        return work.result()

    def _variations_under(self, tag: str) -> Variations:
        return Variations(
            services=self._services,
            changes=self._changes,
            redo=tuple(self._request.redo),
            tag=tag,
            supplies=self._supplies,
            play=self._loop.play,
            keeps_finished=self._key is not None,
        )

    def _refuse_if_no_row_can_run(self) -> None:
        """A mistyped id, argument or step is the caller's to hear of, and no result."""
        for source_id in self._request.source_ids:
            if self._backend.journal.run(source_id) is None:
                raise NotFound(f"There is no run {source_id:.80}. An experiment takes whole ids.")
        refusals = []
        for source_id in self._request.source_ids:
            try:
                self._variations_under("experiment").plan(source_id)
                return
            except _OF_ONE_ROW as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _count_earlier_spending(self) -> None:
        sources = set(self._request.source_ids)
        for row in self._backend.journal.runs(RunQuery(tag=self._variations.tag)):
            if row.source_run in sources:  # A re-run of one of these has the tag too.
                self._budget.note(row.run_id, self._usage(row))

    def _usage(self, row: RunRow) -> Usage:
        return fold(self._backend.journal.read(run_id=row.run_id, kinds=["model_used"])).usage

    def _work_in_threads(self) -> None:
        """At Ctrl-C the steps under way are waited for, so that what they cost is kept."""
        workers = []
        try:
            for _ in range(min(self._concurrency, len(self._left))):
                workers.append(in_thread(self._work))
            wait(workers)
        except BaseException:
            self._interrupt()
            wait(workers)
            raise
        for worker in workers:
            worker.result()

    def _interrupt(self) -> None:
        with self._lock:
            self._left.clear()
        self._budget.stop(_INTERRUPTED)

    def _work(self) -> None:
        try:
            while source_id := self._next():
                troubles = Troubles()
                row = self._row(source_id, troubles)
                row = replace(row, error=" ".join(troubles.kinds) or None)
                self._ledger.add(NotedRow(row, self._scored_by))
                with self._lock:
                    self._statuses[row.status] += 1
                    if troubles.messages:
                        self._errors[source_id] = "\n".join(troubles.messages)
                    self._report_progress()
        except BaseException:
            self._interrupt()
            raise

    def _next(self) -> str | None:
        with self._lock:
            return self._left.popleft() if self._left else None

    def _report_progress(self) -> None:
        if callable(self._progress):
            progress = ExperimentProgress(
                experiment_id=self._ledger.id,
                done=self._statuses.total() - self._statuses["pending"],
                total=len(self._request.source_ids),
                spent_usd=self._budget.spent_usd,
            )
            self._progress(progress)

    def _row(self, source_id: str, troubles: Troubles) -> ExperimentRow:
        run = None
        try:
            plan = self._variations.plan(source_id)
            run = self._variations.outcome(
                plan, lambda: self._budget.admit(source_id), self._lender
            )
        except LeaseLost:
            raise
        except _OF_ONE_ROW as refusal:
            troubles.add(f"It could not be re-run ({type(refusal).__name__})", str(refusal))
        finally:
            own = self._variations.made_from(source_id)
            row = pending(source_id, self._settle_account(source_id, own))
        if troubles.kinds:
            return replace(row, status="refused")
        if run is None:
            return row
        row = replace(row, run_id=run.id)
        if run.state.ended is None:
            return self._unended(row, run, troubles)
        assert plan.source is not None
        is_own = any(made.run_id == run.id for made in own)
        if is_own and run.status == "finished":
            self._lender = self._lender or run.id
        row = compared(self._backend, row, plan.source.state, run.state, is_own=is_own)
        return self._scored(row, as_it_stands(self._services, plan.source.state), run, troubles)

    def _settle_account(self, source_id: str, own: list[RunRow]) -> float | None:
        """What the row's re-runs have cost in all passes. None if no call of theirs has a price."""
        usages = {row.run_id: self._usage(row) for row in own}
        for run_id, usage in usages.items():
            self._budget.note(run_id, usage)
        cost_nano_usd = sum(usage.cost_nano_usd for usage in usages.values())
        self._budget.release(source_id, cost_nano_usd)
        is_unknown = not cost_nano_usd and any(usage.cost_usd is None for usage in usages.values())
        return None if is_unknown else cost_nano_usd / 1e9

    def _unended(self, row: ExperimentRow, run: Run[Any], troubles: Troubles) -> ExperimentRow:
        pause = run.state.paused
        if pause is None:  # Its store is closing.
            self._interrupt()
            return row
        detail = load(self._backend.content, pause.detail) or ""
        if detail == self._budget.stopped_because:
            return row
        troubles.add(f"The re-run is paused ({pause.reason})", detail)
        return replace(row, status="paused")

    def _scored(
        self, row: ExperimentRow, source: Run[Any], run: Run[Any], troubles: Troubles
    ) -> ExperimentRow:
        ended = run.state.ended
        if ended and ended.status != "finished":
            how = f"failed with {ended.error_type}" if ended.error_type else "was cancelled"
            troubles.add(f"The re-run {how}", load(self._backend.content, ended.error) or "")
        # A scorer may itself ask a model, so a row that an earlier pass scored is not scored again.
        noted = self._ledger.record.rows.get(row.source_id)
        was = noted.row if noted and noted.scored_by == self._scored_by else None
        if was and was.status == "finished" and was.run_id == run.id:
            return replace(row, status="finished", before=was.before, after=was.after)
        before = scores_of(source, self._scorers, "the source", troubles, self._loop.wait)
        after = before  # A judge that is asked twice about one run might make up a difference.
        if run.id != source.id:
            after = scores_of(run, self._scorers, "the re-run", troubles, self._loop.wait)
        status: Any = "failed" if troubles.kinds else "finished"
        return replace(row, status=status, before=before, after=after)

    def _why_unfinished(self) -> str | None:
        if self._statuses["pending"] or self._statuses.total() < len(self._request.source_ids):
            return self._budget.stopped_because or _INTERRUPTED
        if paused := self._statuses["paused"]:
            return f"It waits for {plural(paused, 'paused re-run')}. Run it again to carry on."
        return None


def _check(changes: object, concurrency: object, max_cost_usd: object) -> None:
    if changes is not None and not (
        isinstance(changes, Mapping) and all(isinstance(name, str) for name in changes)
    ):
        raise InvalidInput('changes maps arguments to values, as in {"model": "small"}.')
    if type(concurrency) is not int or not 1 <= concurrency <= CONCURRENCY_MAX:
        raise InvalidInput(
            f"concurrency is a whole number from 1 to {CONCURRENCY_MAX}, not {concurrency!r:.40}."
        )
    is_amount = isinstance(max_cost_usd, int | float) and 0 <= max_cost_usd < math.inf
    if not (is_amount or max_cost_usd is None):
        raise InvalidInput(f"max_cost_usd is an amount of dollars, not {max_cost_usd!r:.40}.")


def _digest(scorers: Mapping[str, scoring.Scorer]) -> str:
    parts = code_parts(*scorers.values()) if scorers else {}
    return facts.derive_id(*scorers, *(f"{name} {parts[name]}" for name in sorted(parts)))[:32]
