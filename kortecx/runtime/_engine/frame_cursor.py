"""How far one piece of workflow code has come: the run's own, or one attempt at a parent step."""

from collections.abc import Callable
from functools import cached_property

from kortecx.fold import StepState
from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.numbering import Numbering, RecordedCalls
from kortecx.runtime._engine.order import Order
from kortecx.runtime._engine.overtaking import Overtakings
from kortecx.runtime._engine.rest import Lookout, mark
from kortecx.runtime._engine.timekeeper import Timekeeper
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.timeline import History


class FrameCursor:
    """Is made when a frame first calls a step, so a leaf pays nothing for it."""

    def __init__(
        self,
        execution: Execution,
        branches: Branches,
        parent: str | None,
        failed_seq: int,
        outside_can_move: Callable[[float], bool] | None,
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
        self.keeps_threads_back = execution.registered.rules >= 2
        """A thread may not take an item from a queue that the record gives to another."""
        self._loaded: History | None = None
        recorded = RecordedCalls(record.find, record.calls_of(parent))
        if failed_seq:
            cursor = execution.cursor
            self.kept = self._history.kept
            if execution.is_live:
                recorded = RecordedCalls(execution.log.state().steps.find, cursor.calls_of(parent))
                self.unclaimed = cursor.bound_inside(parent)
        in_source = None
        if source:
            in_source = RecordedCalls(source.record.find, source.record.calls_of(parent))
        self.numbering = Numbering(recorded, in_source, record.accepted)
        if parent and (own := record.find(parent)) and own.cut_short:
            branches.timers.has_branches = True  # No outcome may overtake its cancellation.
        self.lookout = Lookout(branches, self._recorded_paths)
        self.order = Order(
            lambda: self._history.events,
            self._is_new,
            branches,
            self.lookout,
            execution.latch,
            outside_can_move,
            has_every_turn=execution.registered.rules >= 2,
        )
        self.overtakings = Overtakings(
            execution, parent, self.order, lambda: self._history.overtaken
        )
        branches.patience = self.overtakings
        self.has_record = (
            bool(recorded) or (parent is None and execution.resumed) or not execution.is_live
        )
        self.timekeeper = Timekeeper(
            execution, parent, branches, self.order, self.lookout, self.has_record
        )
        branches.timers.hand_to(self.timekeeper)
        for name in branches.unrecorded:
            self.timekeeper.note(name)

    @property
    def _history(self) -> History:
        """Sequential code that is not retried never asks for it."""
        if self._loaded is None:
            self._loaded = self._load_history()
        return self._loaded

    def _load_history(self) -> History:
        execution = self._execution
        if not (self._failed_seq or self.numbering.recorded):
            return History([], frozenset())
        with_added = bool(self._failed_seq) and execution.is_live
        return execution.cursor.history(
            self._parent, failed_seq=self._failed_seq, with_added=with_added
        )

    def _is_new(self, step_id: str) -> bool:
        return self._execution.record.find(step_id) is None

    def _recorded_paths(self) -> set[str] | None:
        is_marked = self._execution.registered.rules >= 2
        return self.numbering.recorded.paths if is_marked else None

    def has_calls_of(self, branch: Branch) -> bool:
        return mark(branch.path) in (self._recorded_paths() or ())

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
