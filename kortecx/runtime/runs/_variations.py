"""One change, tried on one run after another. This is what an experiment asks of the runtime."""

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from attrs import evolve, frozen
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Conflict, ReplayDiverged, RunHeld
from kortecx.runtime._drive.script import Script
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.registration import Labels
from kortecx.runtime.runs._decisions import cancel
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._replay import probe
from kortecx.runtime.runs._rerun import may_be_the_same, plan_rerun
from kortecx.runtime.runs._resume import resume
from kortecx.runtime.runs._run import Run, as_it_stands
from kortecx.runtime.runs._start import Plan, execute_plan
from kortecx.storage.protocols import RunQuery, RunRow

T = TypeVar("T")

_SIBLINGS_MAX = 8
"""Each is read whole, once a step cannot be taken from the source."""
_HELD_POLL_S = 0.1


class Player(Protocol):
    """Plays a script, from a thread that has no event loop."""

    def __call__(self, script: Script[T], *, on_asyncio: bool) -> T: ...


@frozen(kw_only=True)
class Variations:
    """Threads may share one, as long as each works on another source."""

    services: StoreServices
    changes: Mapping[str, Any]
    redo: tuple[str, ...]
    tag: str
    """Marks the re-runs that this made, by which they are found again after an interruption."""
    supplies: Supplies
    play: Player
    keeps_finished: bool
    """A re-run with the tag that has finished stands, whatever has happened to the code since."""

    def plan(self, source_id: str) -> Plan:
        """Raises if the run cannot be re-run with the change. Nothing is written."""
        labels = Labels(tags=[self.tag])
        plan = plan_rerun(
            self.services, source_id, self.changes, self.redo, "propose", labels, self.supplies
        )
        assert plan.source is not None
        if plan.source.state.status not in ("finished", "failed"):
            raise Conflict(
                f"Run {source_id[:8]} is {plan.source.state.status}, so it has no outcome to "
                "compare with."
            )
        return plan

    def made_from(self, source_id: str) -> list[RunRow]:
        """The re-runs of a source that have the tag, newest first."""
        return self.services.backend.journal.runs(RunQuery(source_run=source_id, tag=self.tag))

    def outcome(
        self, plan: Plan, may_execute: Callable[[], bool], lender: str | None
    ) -> Run[Any] | None:
        """The run that shows what the change does to the plan's source, as far as it got.

        That is the source itself or an earlier re-run of it, if today's code would do just the
        same. Otherwise one is executed, or the answer is None if `may_execute` says no.

        lender: a re-run of another source, whose pure steps may be taken.
        """
        source = plan.source
        assert source is not None
        source_id = source.state.run_id or ""
        own = next(iter(self.made_from(source_id)), None)
        if own and not own.ended_seq:
            resumed = self._resumed(plan, own.run_id, may_execute)
            if resumed and resumed.state.paused and resumed.state.paused.reason == "diverged":
                cancel(self.services, own.run_id, None)  # The code has changed under it.
            elif resumed is None or resumed.status != "finished":
                return resumed
        if own:
            record = self._read(own.run_id)
            if self.keeps_finished and record.state.status == "finished":
                return as_it_stands(self.services, record.state)
            # Its steps have executed for this very change, so only an edit since then counts.
            as_done = evolve(plan, registered=replace(plan.registered, redo=()))
            if same := self._if_the_same(as_done, record, counts_writes=False):
                return same
        siblings = self._siblings(source_id)
        if same := self._if_the_same(plan, source) or self._same_sibling(plan, siblings):
            return same
        if not may_execute():
            return None
        lenders = (*siblings, lender) if lender else siblings
        plan = evolve(plan, registered=replace(plan.registered, siblings=lenders))
        return self._played(plan, execute_plan(self.services, lambda: plan, self.supplies))

    def _resumed(self, plan: Plan, run_id: str, may_execute: Callable[[], bool]) -> Run[Any] | None:
        while may_execute():
            # A worker takes any run that was interrupted, so it may have this one.
            with contextlib.suppress(RunHeld):
                return self._played(plan, resume(self.services, run_id, None, self.supplies))
            time.sleep(_HELD_POLL_S)
        return None

    def _siblings(self, source_id: str) -> tuple[str, ...]:
        rows = self.services.backend.journal.runs(RunQuery(source_run=source_id), _SIBLINGS_MAX)
        return tuple(row.run_id for row in rows if not row.erased)

    def _same_sibling(self, plan: Plan, siblings: tuple[str, ...]) -> Run[Any] | None:
        """Only the latest with these arguments is tried, since each try runs the workflow."""
        for run_id in siblings:
            opening = self.services.backend.journal.read(run_id=run_id, limit=1)
            was = opening[0].fact if opening else None
            if isinstance(was, facts.RunRegistered) and _asks_the_same(was, plan.registered):
                return self._if_the_same(plan, self._read(run_id))
        return None

    def _if_the_same(
        self, plan: Plan, record: RunRecord, *, counts_writes: bool = True
    ) -> Run[Any] | None:
        """The recorded run, if a re-run of it would execute nothing."""
        state = record.state
        if state.erased or state.erased_quotes or not may_be_the_same(plan, record):
            return None
        supplies = evolve(self.supplies, deps=self.supplies.deps_for(self.services, plan.workflow))
        script = probe(
            self.services, record, plan.registered, supplies, counts_writes=counts_writes
        )
        try:
            return self._played(plan, script)
        except ReplayDiverged:
            return None

    def _read(self, run_id: str) -> RunRecord:
        backend = self.services.backend
        return RunRecord(backend.content, backend.journal.read(run_id=run_id))

    def _played(self, plan: Plan, script: Script[T]) -> T:
        return self.play(script, on_asyncio=plan.workflow.is_async and not plan.registered.on_trio)


def _asks_the_same(was: facts.RunRegistered, now: facts.RunRegistered) -> bool:
    return was.args == now.args and was.effects == now.effects and was.results is None
