"""How far the code has come through its run's record."""

import threading
from collections import deque
from functools import cached_property

from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script, Sleep
from kortecx.runtime._drive.stop import Latch
from kortecx.runtime._recorded.record import RunRecord, has_outcome
from kortecx.runtime._recorded.source import SourceRun

_TURN_S = 2.0


class RecordCursor:
    """Knows which recorded steps the code has called again, and numbers the new ones."""

    def __init__(self, record: RunRecord, source: SourceRun | None) -> None:
        self.asked: set[str] = set()
        """The recorded steps that the code has come to again."""
        self._record = record
        self._source = source
        self._lock = threading.Lock()
        self._occurrence_of: dict[str, int] = {}
        self._next_occurrence: dict[str, int] = {}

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

    def unasked(self, name: str) -> list[StepState]:
        """Recorded effects and approval requests that the code has not come to again."""
        left = [step for step in self._weighty.get(name, ()) if step.id not in self.asked]
        self._weighty[name] = left
        return left

    @cached_property
    def _weighty(self) -> dict[str, list[StepState]]:
        record = self._record
        by_name: dict[str, list[StepState]] = {}
        for step in record.state.steps.values():
            if (record.has_fired(step) or step.request) and not record.is_stale(step):
                by_name.setdefault(step.name, []).append(step)
        return by_name

    def turn_of(self, failed: StepState, latch: Latch) -> Script[None]:
        """Hold back a recorded failure until the steps that settled before it have been served.

        Otherwise it would overtake them, and cut short branches that had really got further.
        """
        waited_s = 0.0
        ahead = self._outcomes
        while ahead and (first := ahead[0])[0] < failed.failed_seq:
            if first[1] in self.asked or waited_s > _TURN_S:
                waited_s *= first[1] not in self.asked
                with self._lock:
                    if ahead and ahead[0] is first:
                        ahead.popleft()
            else:
                yield Sleep(0.005)
                waited_s += 0.005
                latch.check()

    @cached_property
    def _outcomes(self) -> deque[tuple[int, str]]:
        record = self._record
        return deque(
            sorted(
                (step.committed_seq or step.failed_seq, step.id)
                for step in record.below(None)
                if record.is_leaf(step) and has_outcome(step) and not record.is_stale(step)
            )
        )
