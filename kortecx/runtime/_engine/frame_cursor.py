"""How far one piece of workflow code has come: the run's own, or one attempt at a parent step."""

from functools import cached_property

from kortecx.fold import StepState
from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.numbering import Numbering, RecordedCalls
from kortecx.runtime._engine.order import Order
from kortecx.runtime._engine.rest import Lookout, mark
from kortecx.runtime._engine.timekeeper import Timekeeper
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.timeline import Event


class FrameCursor:
    """Is made when a frame first calls a step, so a leaf pays nothing for it."""

    def __init__(
        self, execution: Execution, branches: Branches, parent: str | None, failed_seq: int
    ) -> None:
        record = execution.record
        source = execution.source
        self._execution = execution
        self._parent = parent
        self._failed_seq = failed_seq
        self._branches = branches
        self.latest_seen_seq = 0
        """The latest recorded result that the code has been given; -1 once it has had a new one."""
        self.kept: frozenset[str] = frozenset()
        """The steps whose failure or timeout in an earlier attempt stands."""
        self.unclaimed: dict[str, StepState] = {}
        """The effects and decisions of earlier attempts that this one has not asked for."""
        self._retry_events: list[Event] | None = None
        recorded = RecordedCalls(record.find, record.calls_of(parent))
        if failed_seq:
            cursor = execution.cursor
            history = cursor.history(parent, failed_seq=failed_seq, with_added=execution.is_live)
            self._retry_events = history.events
            self.kept = history.kept
            if execution.is_live:
                recorded = RecordedCalls(execution.log.state().steps.find, cursor.calls_of(parent))
                self.unclaimed = cursor.bound_inside(parent)
        in_source = None
        if source:
            in_source = RecordedCalls(source.record.find, source.record.calls_of(parent))
        self.numbering = Numbering(recorded, in_source)
        self.lookout = Lookout(branches, self._recorded_paths)
        self.order = Order(self._events, self._is_new, branches, self.lookout, execution.latch)
        has_record = (
            bool(recorded) or (parent is None and execution.resumed) or not execution.is_live
        )
        branches.timers.hand_to(
            Timekeeper(execution, parent, branches, self.order, self.lookout, has_record)
        )

    def _events(self) -> list[Event]:
        if self._retry_events is not None:
            return self._retry_events
        if not self.numbering.recorded:
            return []
        cursor = self._execution.cursor
        return cursor.history(self._parent, failed_seq=0, with_added=False).events

    def _is_new(self, step_id: str) -> bool:
        return self._execution.record.find(step_id) is None

    def _recorded_paths(self) -> set[str] | None:
        is_marked = self._execution.registered.rules >= 2
        return self.numbering.recorded.paths if is_marked else None

    def may_be_claimed(self, rivals: list[StepState], own: Branch) -> bool:
        """Whether the branches that made these recorded calls may still come for them."""
        others = [branch for branch in self._branches.snapshot() if branch is not own]
        if own.path and any(step.proposed.branch is None for step in rivals):
            return True
        # If the record knows no branch by its present name, an edit has renamed them.
        paths = self.numbering.recorded.paths
        return bool(others) and any(mark(b.path) in paths for b in (own, *others) if b.path)

    def note_seen(self, seq: int | None) -> None:
        """The code is given a result that was committed at `seq`, or with None in this pass."""
        if self.latest_seen_seq >= 0:
            self.latest_seen_seq = -1 if seq is None else max(seq, self.latest_seen_seq)

    def is_from_earlier_attempt(self, seq: int) -> bool:
        return seq <= self._failed_seq

    def stands(self, step: StepState, seq: int) -> bool:
        """Whether a failure or timeout that `step` had at `seq` holds for this attempt too."""
        return seq > self._failed_seq or step.id in self.kept

    def unasked_work(self) -> dict[str, StepState]:
        """The results that this code has in the record and has not asked for, oldest first."""
        work = self._work
        while work and (first := next(iter(work))) in self.order.called:
            work.pop(first, None)
        return work

    @cached_property
    def _work(self) -> dict[str, StepState]:
        steps = self._execution.record.calls_of(self._parent)
        done = [s for s in steps if s.committed_seq and s.proposed.kind != BUILTIN]
        return {step.id: step for step in sorted(done, key=lambda step: step.committed_seq or 0)}
