"""What a run may take from its source, and what its relatives have already done to the world."""

from collections.abc import Iterator
from typing import NamedTuple

from kortecx import facts
from kortecx.fold import StepState, fold
from kortecx.runtime._engine.call import Call
from kortecx.runtime._recorded.record import BUILTIN, WORKFLOW_KINDS, RunRecord
from kortecx.storage.protocols import Journal, RunQuery


class SourceRun:
    """The run that is being re-run."""

    def __init__(self, journal: Journal, past: RunRecord, rerun: facts.RunRegistered) -> None:
        self.past, self._rerun = past, rerun
        steps = past.state.steps.values()
        self._by_call = {(step.proposed.call, step.proposed.occurrence): step for step in steps}
        self._names = {step.name for step in steps}
        self.world_changed = any(step.nd_class == "read" for step in steps) and any(
            journal.read(run_id=run_id, since=past.state.seq, kinds=["effect_staged"], limit=1)
            for run_id in _members(journal, past.state.family or "")
        )

    def match(self, call: Call) -> StepState | None:
        if call.step.kind == BUILTIN:  # These calls are all alike, so only their place says which.
            return self.past.find(call.id)
        return self._by_call.get((call.identity, call.occurrence))

    def objection(self, call: Call, twin: StepState | None, fingerprint: str | None) -> str | None:
        """Why the step cannot take what `twin` left, or None if it can."""
        step = call.step
        if step.name in self._rerun.redo:
            return "it was named in redo"
        if twin is None:
            return "its input changed" if step.name in self._names else "it is new"
        if step.kind in WORKFLOW_KINDS or not self.past.is_leaf(twin):
            return "it calls other steps"
        if self.past.is_proposal(twin):
            still = step.propose or self._rerun.effects == "propose"
            return None if still else "it was only proposed"
        if twin.nd_class == "effect" and twin.state == "committed":
            return None
        if twin.proposed.fingerprint != fingerprint or twin.nd_class != step.nd_class:
            return "its code changed"
        if step.nd_class == "read" and self.world_changed:
            return "an effect has fired since it was read"
        return None


class Firings(NamedTuple):
    """How often other runs of the family have fired one effect."""

    staged: int
    committed: int
    run_id: str | None


def firings(call: Call) -> Firings:
    journal, family = call.execution.services.backend.journal, call.execution.family
    found = [
        (run_id, step)
        for run_id in _members(journal, family)
        if run_id != call.execution.run_id
        and journal.read(run_id=run_id, kinds=["effect_staged"], limit=1)
        for step in fold(journal.read(run_id=run_id)).steps.values()
        if step.staged
        and (step.proposed.call, step.proposed.occurrence) == (call.identity, call.occurrence)
    ]
    committed = sum(step.state == "committed" for _, step in found)
    return Firings(len(found), committed, found[0][0] if found else None)


def _members(journal: Journal, family: str) -> Iterator[str]:
    return (row.run_id for row in journal.runs(RunQuery(family=family)))
