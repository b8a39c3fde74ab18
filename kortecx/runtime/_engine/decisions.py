"""The decisions that a pass has yet to act on, and whatever became ready after them.

A worker may come long after both a person's decision and a rival timer, message or answer. The
race must still go as it would have if a worker had come for each at once.
"""

import math
import time
from functools import cached_property

from attrs import define

from kortecx import facts
from kortecx.runtime._recorded.record import RunRecord


@define
class Decided:
    """A call whose request has been decided."""

    at_ms: int
    seq: float
    is_a_step: bool
    """It has been approved, and so has code to execute. An answer or a refusal takes no time."""
    began_s: float | None = None

    def holds_back(self, ready_ms: int, seq: float) -> bool:
        """A step gets the start that it had on its rival."""
        if (self.at_ms, self.seq) >= (ready_ms, seq):
            return False
        if self.began_s is None or not self.is_a_step:
            return True
        return time.monotonic() - self.began_s < (ready_ms - self.at_ms) / 1000


class Decisions:
    """Those of one pass."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._open: dict[str, Decided] = {}

    def add(self, request: facts.ApprovalRequested, decision: facts.ApprovalDecided) -> Decided:
        at_ms = (decision.expired and request.expires_ms) or decision.at_ms
        seq = self._seqs.get(decision.approval_id, math.inf)
        decided = Decided(at_ms, seq, is_a_step=decision.approved and not request.question)
        self._open[decision.step] = decided
        return decided

    def remove(self, step: str) -> Decided | None:
        return self._open.pop(step, None)

    def hold_back(self, ready_ms: int, seq: float = math.inf, *, steps_too: bool = True) -> bool:
        """Whether what became ready at that time must wait for one that came before it."""
        return any(
            decided.holds_back(ready_ms, seq)
            for decided in list(self._open.values())
            if steps_too or not decided.is_a_step
        )

    @cached_property
    def _seqs(self) -> dict[str, int]:
        return {
            entry.fact.approval_id: entry.seq
            for entry in self._record.entries
            if isinstance(entry.fact, facts.ApprovalDecided)
        }
