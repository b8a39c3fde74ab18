"""What a re-run may take from the run that it re-runs."""

from typing import NamedTuple

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS, CallKey
from kortecx.runtime._recorded.family import staged_since
from kortecx.runtime._recorded.record import RunRecord
from kortecx.storage.protocols import Journal


class Offer(NamedTuple):
    """What the source has for one call."""

    twin: StepState | None
    """The source's step for the same call."""
    objection: str | None
    """Why the call cannot take what its twin left, in words that follow "because"."""


class SourceRun:
    """The run that is being re-run."""

    def __init__(self, journal: Journal, record: RunRecord, rerun: facts.RunRegistered) -> None:
        self.record = record
        self._redo = rerun.redo
        self._proposes_all = rerun.effects == "propose"
        steps = record.state.steps.values()
        self._by_call = {(step.proposed.call, step.proposed.occurrence): step for step in steps}
        self._names = {step.name for step in steps}
        has_reads = any(step.nd_class == "read" for step in steps)
        self.world_changed = has_reads and staged_since(
            journal, record.state.family or "", record.state.seq
        )
        """An effect has been staged since the source ended, so what it read may be out of date."""

    def match(self, key: CallKey) -> StepState | None:
        """The twin of a call."""
        if key.kind == BUILTIN:  # These calls are all alike, so only their place says which.
            return self.record.find(key.id)
        return self._by_call.get((key.identity, key.occurrence))

    def objection(self, key: CallKey, twin: StepState | None) -> str | None:
        """Why the call cannot take what `twin` left, as far as the records alone can say."""
        if key.name in self._redo:
            return "it was named in redo"
        if twin is None:
            return "its input changed" if key.name in self._names else "it is new"
        if key.kind in WORKFLOW_KINDS or not self.record.is_leaf(twin):
            return "it calls other steps"
        if self.record.is_proposal(twin):
            return None if key.proposes or self._proposes_all else "it was only proposed"
        if is_settled_effect(twin):
            return None
        if twin.nd_class != key.nd_class:
            return "its code changed"
        if key.nd_class == "read" and self.world_changed:
            return "an effect has fired since it was read"
        return None


def is_settled_effect(twin: StepState) -> bool:
    """An effect that committed is served whatever has changed: it must not fire twice."""
    return twin.nd_class == "effect" and twin.state == "committed"
