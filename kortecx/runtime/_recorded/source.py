"""What a re-run may take from the run that it re-runs."""

from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kortecx import facts
from kortecx.fold import StepState, standing
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS, CallKey
from kortecx.runtime._recorded.family import staged_since
from kortecx.runtime._recorded.record import RunRecord
from kortecx.storage.protocols import Journal

_SAVED_CALLS_MAX = 200
"""More would not fit into one fact. A view then looks them up in the source."""


class Offer(NamedTuple):
    """What the source has for one call."""

    twin: StepState | None
    """The source's step for the same call."""
    objection: str | None
    """Why the call cannot take what its twin left, in words that follow "because"."""
    sibling: "SourceRun | None" = None
    """The run that has the twin, if that is not the source."""


class SourceRun:
    """The run that is being re-run."""

    def __init__(self, journal: Journal, record: RunRecord, rerun: facts.RunRegistered) -> None:
        self.record = record
        self._journal = journal
        self._rerun = rerun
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

    @cached_property
    def siblings(self) -> list["SourceRun"]:
        """The other re-runs that steps may be taken from. The first use blocks on the store."""
        found = []
        for run_id in self._rerun.siblings:
            record = RunRecord(self.record.content, self._journal.read(run_id=run_id))
            state = record.state
            if state.registered and not (state.erased or state.erased_quotes):
                found.append(SourceRun(self._journal, record, self._rerun))
        return found

    def may_ask_siblings(self, key: CallKey) -> bool:
        """Effects, times and ids are the source's own, and `redo` asks for a fresh result."""
        is_own = key.nd_class == "effect" or key.kind == BUILTIN or key.name in self._redo
        return bool(self._rerun.siblings) and not is_own

    def shares(self, key: CallKey) -> bool:
        """As a sibling, whether it lends this step.

        Re-runs of different runs share only pure steps. If they shared a model's sample, an
        experiment's rows would no longer be independent.
        """
        registered = self.record.state.registered
        has_same_source = registered is not None and registered.source_run == self._rerun.source_run
        return has_same_source or key.nd_class == "pure"

    def match(self, key: CallKey) -> StepState | None:
        """The twin of a call."""
        if key.kind == BUILTIN:  # These calls are all alike, so only their place says which.
            return self.record.find(key.id)
        return self._by_call.get((key.identity, key.occurrence))

    def saved_by(self, twin: StepState) -> tuple[facts.ModelUsed, ...] | None:
        """The model calls that `twin` made, or that reusing it had saved. None if unknown."""
        calls = self._model_calls.get(twin.id, [])
        return None if calls is None or len(calls) > _SAVED_CALLS_MAX else tuple(calls)

    def saved_within(self, twin: StepState) -> tuple[facts.ModelUsed, ...] | None:
        """The same for `twin` and the steps inside it."""
        steps = (twin, *self.record.below(twin.id))
        calls = [call for step in steps for call in self._model_calls.get(step.id) or ()]
        return tuple(calls) if len(calls) <= _SAVED_CALLS_MAX else None

    @cached_property
    def _model_calls(self) -> dict[str | None, list[facts.ModelUsed] | None]:
        found: dict[str | None, list[facts.ModelUsed]] = {}
        inherited: dict[str | None, list[facts.ModelUsed] | None] = {}
        for entry in standing(self.record.entries):
            fact = entry.fact
            if isinstance(fact, facts.ModelUsed):
                call = replace(fact, step=None, key=None, wall_ms=None, at_ms=0)
                found.setdefault(fact.step, []).append(call)
            elif isinstance(fact, facts.Reused) or (
                isinstance(fact, facts.Committed) and fact.edit
            ):
                inherited[fact.step] = None if fact.saved is None else list(fact.saved)
        return {**found, **inherited}

    def objection(self, key: CallKey, twin: StepState | None) -> str | None:
        """Why the call cannot take what `twin` left, as far as the records alone can say."""
        if key.name in self._redo:
            return "it was named in redo"
        if twin is None:
            return "its input changed" if key.name in self._names else "it is new"
        if twin.edit:
            return "its recorded result was an edit"
        if key.kind in WORKFLOW_KINDS or not self.record.is_leaf(twin):
            return "it calls other steps"
        if self.record.is_proposal(twin):
            return None if key.proposes or self._proposes_all else "it was only proposed"
        if is_settled_effect(twin):
            return None
        if twin.cut_short:
            return "its caller had cut it short"
        if twin.nd_class != key.nd_class:
            return "its code changed"
        if key.nd_class == "read" and self.world_changed:
            return "an effect has fired since it was read"
        return None


def is_settled_effect(twin: StepState) -> bool:
    """An effect that committed is served whatever has changed: it must not fire twice."""
    return twin.nd_class == "effect" and twin.state == "committed"
