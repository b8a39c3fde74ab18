"""Noticing that a call has been given the record of a call that was about another object.

`Account("z").pay(5)` is identical to `Account("a").pay(5)` if `self` is ignored, so it takes that
step. If the old object turns up later, the numbering notices. If it never does, only their labels
show that z has not been paid. But a label may also differ from one process to the next, so that
counts only where the code was edited, or where other such objects have kept theirs.
"""

import threading
from collections.abc import Container
from typing import NamedTuple

from kortecx.fold import StepState
from kortecx.runtime._engine.subjects import Marks, marks_in
from kortecx.runtime._recorded.record import has_outcome


class _Relabelled(NamedTuple):
    step: StepState
    label: str
    """The one that its caller has now."""
    was_edited: bool


class Replacements:
    """Those of one pass."""

    def __init__(self, accepted: Container[str]) -> None:
        self._accepted = accepted
        self._lock = threading.Lock()
        self._relabelled: dict[str, _Relabelled] = {}
        self._kept: dict[str | None, set[str]] = {}
        """By the identity of a call, the labels that are as they were recorded."""

    def note(self, step: StepState, marks: Marks, calling_code: str | None) -> None:
        """A call with these marks has taken the recorded step."""
        recorded = marks_in(step.proposed.subject or "")
        has_begun = has_outcome(step) or step.staged
        if step.request and not has_begun:
            # An approval is about to be used, so another amount matters as much as another payee.
            then, now = recorded.possible, marks.possible
        else:
            then, now = recorded.label, marks.label
        if not (then and now):
            return
        with self._lock:
            if then == now:
                self._kept.setdefault(step.proposed.call, set()).add(marks.label)
            elif (has_begun or step.request) and step.id not in self._accepted:
                was_edited = calling_code != step.proposed.calling_code
                self._relabelled[step.id] = _Relabelled(step, marks.label, was_edited)

    def found(self) -> list[StepState]:
        """The steps that were recorded for one object and have been taken for another."""
        with self._lock:
            return [each.step for each in self._relabelled.values() if self._is_another(each)]

    def _is_another(self, relabelled: _Relabelled) -> bool:
        # One object whose label changes as it works has had several, and matches some of them.
        kept = self._kept.get(relabelled.step.proposed.call)
        return relabelled.was_edited or bool(kept and relabelled.label not in kept)
