"""How far the code has come through its run's record."""

import math
import threading
from collections.abc import Iterable
from functools import cached_property

from kortecx.fold import StepState
from kortecx.runtime._engine.log import RunLog
from kortecx.runtime._recorded.call_key import DIVERGENCE
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._recorded.timeline import History, Timelines


class RecordCursor:
    """Knows which recorded steps the code has called again, and numbers the new ones."""

    def __init__(self, record: RunRecord, source: SourceRun | None, log: RunLog) -> None:
        self.asked: set[str] = set()
        """The steps that the code has come to in this pass."""
        self.is_given_up_on = False
        """The code has once come to rest with part of the record unclaimed."""
        self.stalls = 0
        """Goes up while a parent cannot claim more until its caller has cancelled it."""
        self._record = record
        self._source = source
        self._log = log
        self._lock = threading.Lock()
        self._occurrence_of: dict[str, int] = {}
        self._next_occurrence: dict[str, int] = {}
        self._unclaimed: dict[str, StepState] = {}
        self._requests: dict[str, dict[str, StepState]] = {}
        self._timelines = Timelines()
        self._find_what_binds(record.state.steps.values())

    def _find_what_binds(self, steps: Iterable[StepState]) -> None:
        binding = [step for step in steps if step.request or step.nd_class == "effect"]
        replaced = {step.request.replaces for step in binding if step.request}
        for step in binding:
            if step.proposed.kind == DIVERGENCE:
                continue
            if self._record.has_fired(step) or (step.decision and step.id not in replaced):
                self._unclaimed[step.id] = step
            if step.request and not step.staged and step.id not in replaced:
                self._requests.setdefault(step.name, {})[step.id] = step

    def ask(self, step_id: str) -> None:
        """The code has made the call that is this step."""
        self.asked.add(step_id)
        if self._unclaimed:
            with self._lock:
                self._unclaimed.pop(step_id, None)

    def ask_inside(self, step_id: str) -> None:
        """The step's own code will not run, so what it called counts as called again."""
        for inner in self._record.below(step_id):
            self.ask(inner.id)

    def has_unclaimed(self, before_seq: float = math.inf) -> bool:
        """Whether any is left of the effects and decisions that began before that point."""
        with self._lock:
            oldest = next(iter(self._unclaimed.values()), None)
        return oldest is not None and oldest.proposed_seq < before_seq

    def unclaimed(self) -> list[StepState]:
        """The effects that fired and the decisions that were made, and are not yet asked for."""
        return list(self._unclaimed.copy().values())

    def unasked_request(self, name: str) -> StepState | None:
        """The first request for a step of this name that the code has not come to again."""
        with self._lock:
            requests = self._requests.get(name, {})
            while requests and (first := next(iter(requests))) in self.asked:
                del requests[first]
            return next(iter(requests.values()), None)

    def has_unasked_request(self) -> bool:
        return any(map(self.unasked_request, list(self._requests)))

    def replace_request(self, step: StepState) -> None:
        """A person is being asked anew, in place of this request."""
        with self._lock:
            self._requests[step.name].pop(step.id, None)

    def history(self, parent: str | None, *, failed_seq: int, with_added: bool) -> History:
        """What `parent`'s code has to go through again. `with_added` counts this pass's facts."""
        with self._lock:
            timelines = self._timelines
            if not timelines.seq:
                timelines.feed(self._record.entries)
            if with_added:
                timelines.feed(self._log.added_since(timelines.seq))
            until_seq = timelines.seq if with_added else self._record.state.seq
            history = timelines.history(parent, failed_seq=failed_seq, until_seq=until_seq)
        if from_seq := self._record.accepted.order_from_seq:
            history = history._replace(events=[e for e in history.events if e.seq > from_seq])
        return history

    def calls_of(self, parent: str | None) -> list[StepState]:
        """What `parent`'s code has called so far, in this pass too. Call `history` first."""
        steps = self._log.state().steps
        with self._lock:
            return [steps[step_id] for step_id in self._timelines.calls_of(parent)]

    def binding_inside(self, parent: str | None) -> list[str]:
        with self._lock:
            return list(self._timelines.binding_inside(parent))

    def bound_inside(self, parent: str | None) -> dict[str, StepState]:
        """The effects and decisions of `parent`'s earlier attempts. Call `history` first."""
        steps = self._log.state().steps
        inside = [steps[step_id] for step_id in self.binding_inside(parent)]
        replaced = {step.request.replaces for step in inside if step.request}
        return {
            step.id: step
            for step in inside
            if self._record.has_fired(step) or (step.decision and step.id not in replaced)
            if step.proposed.kind != DIVERGENCE
        }

    def occurrence(self, step_id: str, identity: str) -> int:
        """A step's number among the run's identical calls. It keeps the source's if it can."""
        if recorded := self._record.find(step_id):
            return recorded.proposed.occurrence
        with self._lock:
            if step_id not in self._occurrence_of:
                twin = self._source and self._source.record.find(step_id)
                number = twin.proposed.occurrence if twin else None
                while number is None or (identity, number) in self._occurrences:
                    number = self._next_occurrence.get(identity, 0)
                    self._next_occurrence[identity] = number + 1
                self._occurrences.add((identity, number))
                self._occurrence_of[step_id] = number
            return self._occurrence_of[step_id]

    @cached_property
    def _occurrences(self) -> set[tuple[str | None, int]]:
        steps = self._record.state.steps.values()
        return {(step.proposed.call, step.proposed.occurrence) for step in steps}
