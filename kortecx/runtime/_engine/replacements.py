"""Noticing that a call has been given the record of a call that was about another object.

`Account("z").pay(5)` is identical to `Account("a").pay(5)` if `self` is ignored, so it takes that
step. If the old object turns up later, the numbering notices. If it never does, only their labels
show that z has not been paid. But a label may also differ from one process to the next, so that
counts only where the code was edited, or where other such objects have kept theirs.

Objects may also have one label, and differ in what looks like a setting, as servers do in their
hosts. After an edit, one of them counts as replaced if another is still as it was recorded.
Where nothing surely names the object of an effect or an approval, any of its strings and integers
may be what does. So after an edit, a change in one of them is enough.
"""

import threading
from collections.abc import Container
from typing import NamedTuple

from kortecx.fold import StepState
from kortecx.runtime._engine.subjects import Marks, Subject, marks_in
from kortecx.runtime._recorded.record import has_outcome


class _Relabelled(NamedTuple):
    step: StepState
    label: str
    """The one that its caller has now."""
    was_edited: bool


class _Altered(NamedTuple):
    """It has its label still, and after an edit it has other names."""

    step: StepState
    marks: Marks
    may_be_another: bool
    """Even if it is alone: it has no sure label, and a mistake could not be undone."""


class Replacements:
    """Those of one pass."""

    def __init__(self, accepted: Container[str]) -> None:
        self._accepted = accepted
        self._lock = threading.Lock()
        self._relabelled: dict[str, _Relabelled] = {}
        self._kept: dict[str | None, set[str]] = {}
        """By the identity of a call, the labels that are as they were recorded."""
        self._altered: dict[str, _Altered] = {}
        self._kept_names: dict[tuple[str | None, str], set[str]] = {}
        """By an identity and a label, the names that are as they were recorded."""

    def note(self, step: StepState, subject: Subject, calling_code: str | None) -> None:
        """A call about this subject has taken the recorded step."""
        marks = subject.marks
        recorded = marks_in(step.proposed.subject or "")
        has_begun = has_outcome(step) or step.staged
        if step.request and not has_begun:
            # An approval is about to be used, so another amount matters as much as another payee.
            then, now = recorded.possible, marks.possible
        else:
            then, now = recorded.label, marks.label
        is_at_stake = (has_begun or step.request) and step.id not in self._accepted
        # A call whose objects held nothing yet was recorded with no mark of the code.
        was_edited = step.proposed.calling_code not in (None, calling_code)
        identity = step.proposed.call
        with self._lock:
            if then != now:
                if then and now and is_at_stake:
                    self._relabelled[step.id] = _Relabelled(step, marks.label, was_edited)
                return
            if now:
                self._kept.setdefault(identity, set()).add(marks.label)
            if recorded.names == marks.names:
                self._kept_names.setdefault((identity, marks.label), set()).add(marks.names)
            elif is_at_stake and was_edited:
                acts = step.nd_class == "effect" or step.request is not None
                self._altered[step.id] = _Altered(step, marks, acts and not subject.is_named)

    def found(self) -> list[StepState]:
        """The steps that were recorded for one object and have been taken for another."""
        with self._lock:
            relabelled = filter(self._is_another, self._relabelled.values())
            altered = [
                each
                for each in self._altered.values()
                if each.may_be_another or self._is_unlike_the_rest(each)
            ]
            return [*(each.step for each in relabelled), *(each.step for each in altered)]

    def _is_unlike_the_rest(self, altered: _Altered) -> bool:
        kept = self._kept_names.get((altered.step.proposed.call, altered.marks.label))
        return bool(kept and altered.marks.names not in kept)

    def _is_another(self, relabelled: _Relabelled) -> bool:
        # One object whose label changes as it works has had several, and matches some of them.
        kept = self._kept.get(relabelled.step.proposed.call)
        return relabelled.was_edited or bool(kept and relabelled.label not in kept)
