"""Which recorded step a call is, when several have the same name and arguments.

Identical calls are numbered, and the number is part of a step's id. In sequential code the order of
the calls gives the number. In concurrent code that order may be another on a resume, so each such
call is recorded with marks of the branch that made it, and is found again by those.

That gives a call's position. Where its subject is another than the one recorded there, the subject
goes first. If no recorded step has it, the object has probably changed, and the position holds.
"""

import threading
from collections import deque
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from kortecx.fold import StepState
from kortecx.runtime._engine.subjects import Subject, marks_in
from kortecx.runtime._engine.whereabouts import Whereabouts
from kortecx.runtime._recorded.accepted import Accepted


class Numbered(NamedTuple):
    id: str
    marks: str | None


class MixUp(NamedTuple):
    """A call has come for a recorded step that an identical one has taken."""

    steps: list[StepState]
    """All the identical ones."""
    topic: Literal["subject", "position"]
    """Which of the two can still be trusted."""
    looseness: int = 0
    """Which of its subject's `Marks` the call was known by."""


class _Doubtful(NamedTuple):
    """A step that was taken by a call whose position and subject did not agree."""

    taker: Subject
    by: Literal["subject", "position"]


class RecordedCalls:
    """The calls that one piece of workflow code has in a record."""

    def __init__(self, find: Callable[[str], StepState | None], steps: list[StepState]) -> None:
        self.find = find
        self._steps = steps

    def __bool__(self) -> bool:
        return bool(self._steps)

    def matching(self, call: Whereabouts, taken: Container[str]) -> StepState | None:
        """The step that the same branch made at the same point."""
        candidates: list[StepState] = []
        if not call.path:
            plain = self.find(call.id_for(call.nth_in_branch))
            if (
                plain
                and plain.proposed.branch is None
                and plain.id not in taken
                and call.owns(plain)
            ):
                return plain
        by_path, _, by_origin = call.marks().rpartition(".")
        for key in (by_origin, by_path):
            candidates += self._by_mark.get((call.identity, key), ())
        return next((s for s in candidates if s.id not in taken and call.owns(s)), None)

    def identical(self, identity: str) -> dict[str, StepState]:
        return self._by_identity.get(identity, {})

    def all_identical(self, identity: str) -> list[StepState]:
        return [step for step in self._steps if step.proposed.call == identity]

    def has(self, identity: str, mark: str) -> bool:
        """`mark` is any of a subject's."""
        return (identity, mark) in self._by_subject

    def of_subject(self, identity: str, mark: str) -> deque[StepState]:
        return self._by_subject[identity, mark]

    def count_subjects(self, identity: str, mark: str) -> int:
        """How many different ones have this mark."""
        return len(self._subjects_by_mark[identity, mark])

    @cached_property
    def _by_subject(self) -> dict[tuple[str | None, str], deque[StepState]]:
        found: dict[tuple[str | None, str], deque[StepState]] = {}
        for step in self._steps:
            for mark in filter(None, marks_in(step.proposed.subject or "")):
                found.setdefault((step.proposed.call, mark), deque()).append(step)
        return found

    @cached_property
    def _subjects_by_mark(self) -> dict[tuple[str | None, str], set[str | None]]:
        found: dict[tuple[str | None, str], set[str | None]] = {}
        for step in self._steps:
            for mark in marks_in(step.proposed.subject or ""):
                found.setdefault((step.proposed.call, mark), set()).add(step.proposed.subject)
        return found

    @cached_property
    def paths(self) -> set[str]:
        """The marks of the branches that made these calls."""
        marks = (step.proposed.branch for step in self._steps)
        return {each.partition(".")[0] for each in marks if each}

    @cached_property
    def _by_identity(self) -> dict[str | None, dict[str, StepState]]:
        found: dict[str | None, dict[str, StepState]] = {}
        for step in self._steps:
            found.setdefault(step.proposed.call, {})[step.id] = step
        return found

    @cached_property
    def _by_mark(self) -> dict[tuple[str | None, str], list[StepState]]:
        found: dict[tuple[str | None, str], list[StepState]] = {}
        for step in self._steps:
            if step.proposed.branch:
                by_path, _, by_origin = step.proposed.branch.rpartition(".")
                for key in (by_origin, by_path):
                    found.setdefault((step.proposed.call, key), []).append(step)
        return found


class Numbering:
    """Gives the calls of one frame their ids."""

    def __init__(
        self, recorded: RecordedCalls, source: RecordedCalls | None, accepted: Accepted
    ) -> None:
        self.recorded = recorded
        self._source = source
        self._lock = threading.Lock()
        self._taken: set[str] = set()
        self._next: dict[str, int] = {}
        self._known_by = accepted.known_by
        self._looseness_max = accepted.looseness_max
        self._doubtful: dict[tuple[str, str | None], _Doubtful] = {}
        """By the identity and a mark that are recorded."""
        self._reordered: set[str] = set()
        """The identities whose calls have shown that their positions say nothing."""
        self._changed: set[tuple[str, str | None]] = set()
        """The names that have turned out to stand for recorded ones, each with those."""
        self._closest: dict[str, int] = {}
        """By identity, the closest of the `Marks` by which any call has been known."""

    def by_order(self, call: Whereabouts) -> Numbered:
        """The rule of a run that release 0.1 began: the order of the calls alone."""
        with self._lock:
            number = self._next.get(call.identity, 0)
            self._next[call.identity] = number + 1
        return Numbered(call.id_for(number), None)

    def certain(self, call: Whereabouts) -> Numbered | None:
        """None if the record has a step that may be this call, and may be another branch's."""
        with self._lock:
            if not self.recorded:
                return self._new(call)
            if self._mix_up(call):
                return None
            placed = self.recorded.matching(call, self._taken)
            if placed and self._agrees(call, placed):
                return self._take_for(call, placed, placed)
            rival = next(iter(self._rivals(call, placed)), None)
            if rival is None:
                return self._new(call)
            # A raced call's own step may be missing, and the owner of this one on its way.
            if placed and (rival is not placed or not call.is_raced):
                return self._take_for(call, rival, placed)
            return None

    def rivals(self, call: Whereabouts) -> list[StepState]:
        """Up to two recorded steps that may be the call, and that no call has taken."""
        with self._lock:
            placed = self.recorded.matching(call, self._taken)
            return list(islice(self._rivals(call, placed), 2))

    def mix_up(self, call: Whereabouts) -> MixUp | None:
        with self._lock:
            return self._mix_up(call)

    def settle(self, call: Whereabouts, *, take_rival: bool) -> Numbered:
        """End the doubt that `certain` left."""
        with self._lock:
            placed = self.recorded.matching(call, self._taken)
            step = next(iter(self._rivals(call, placed)), None) if take_rival else None
            return self._take_for(call, step, placed) if step else self._new(call)

    def _known_as(self, call: Whereabouts) -> str | None:
        """The closest of the subject's marks that any identical step is recorded with."""
        marks = call.subject.marks if call.subject else ()
        return next((each for each in marks if self.recorded.has(call.identity, each)), None)

    def _agrees(self, call: Whereabouts, step: StepState) -> bool:
        if call.subject is None or step.proposed.subject is None:
            return True
        ours, recorded = call.subject.marks, marks_in(step.proposed.subject)
        if ours.whole == recorded.whole:
            return True
        if known_by := self._known_by.get(step.id):
            return known_by == "position"
        mark = self._known_as(call)
        if mark == ours.whole:
            return False
        if mark in recorded or ours.names == recorded.names:
            return call.identity not in self._reordered
        return (ours.names, recorded.names) in self._changed

    def _rivals(self, call: Whereabouts, placed: StepState | None) -> Iterable[StepState]:
        """`placed` is the step at the call's position."""
        if mark := self._known_as(call):
            same = self._untaken_of(call, mark)
            if same and not self._is_too_loose(call, mark, same[0]):
                return same
        if call.subject and call.identity in self._reordered:
            return ()
        others = [placed] if placed else self._untaken(call)
        return (step for step in others if self._known_by.get(step.id) != "subject")

    def _is_too_loose(self, call: Whereabouts, mark: str, step: StepState) -> bool:
        """The steps with this mark differ in a closer one, and the call is none of them."""
        looseness = _looseness(call, mark)
        if step.id in self._looseness_max:
            return looseness > self._looseness_max[step.id]
        closer_ones_hold = self._closest.get(call.identity, looseness) < looseness
        return closer_ones_hold and self.recorded.count_subjects(call.identity, mark) > 1

    def _untaken_of(self, call: Whereabouts, mark: str) -> list[StepState]:
        """Up to two."""
        same = self.recorded.of_subject(call.identity, mark)
        while same and same[0].id in self._taken:
            same.popleft()
        return list(islice((s for s in same if s.id not in self._taken and call.owns(s)), 2))

    def _take_for(self, call: Whereabouts, step: StepState, placed: StepState | None) -> Numbered:
        subject = call.subject
        if subject is None or step.proposed.subject is None:
            return self._take(step)
        ours, recorded = subject.marks, marks_in(step.proposed.subject)
        doubts = {each: _Doubtful(subject, "position") for each in recorded if each not in ours}
        if ours.names != recorded.names:
            self._changed.add((ours.names, recorded.names))
        if (mark := self._known_as(call)) and mark in recorded:
            looseness = _looseness(call, mark)
            self._closest[call.identity] = min(
                looseness, self._closest.get(call.identity, looseness)
            )
            if placed and step is not placed:
                self._reordered.add(call.identity)
                doubts[mark] = _Doubtful(subject, "subject")
        if step.id not in self._known_by:
            self._doubtful |= {(call.identity, mark): each for mark, each in doubts.items()}
        return self._take(step)

    def _mix_up(self, call: Whereabouts) -> MixUp | None:
        mark = self._known_as(call) if self._doubtful else None
        doubtful = self._doubtful.get((call.identity, mark))
        if doubtful is None or mark is None or call.subject is None:
            return None
        if doubtful.by == "position":
            return MixUp(
                self.recorded.all_identical(call.identity), "subject", _looseness(call, mark)
            )
        # Two objects look alike now. That is amiss only if the record has nothing left for this.
        is_the_same = bool(call.subject.objects) and doubtful.taker.objects == call.subject.objects
        if is_the_same or self._untaken_of(call, mark) or not any(self._untaken(call)):
            return None
        return MixUp(self.recorded.all_identical(call.identity), "position")

    def _untaken(self, call: Whereabouts) -> Iterable[StepState]:
        identical = self.recorded.identical(call.identity)
        while identical and (first := next(iter(identical))) in self._taken:
            del identical[first]
        return (s for s in identical.values() if s.id not in self._taken and call.owns(s))

    def _is_anothers(self, step_id: str, call: Whereabouts) -> bool:
        twin = self._source.find(step_id) if self._source else None
        return bool(self.recorded.find(step_id) or (twin and not call.owns(twin)))

    def _take(self, step: StepState) -> Numbered:
        self._taken.add(step.id)
        return Numbered(step.id, step.proposed.branch)

    def _new(self, call: Whereabouts) -> Numbered:
        # In a re-run the id finds the twin, so a call takes the one that it had in the source.
        twin = self._source.matching(call, self._taken) if self._source else None
        if twin and not self.recorded.find(twin.id):
            return self._take(twin)
        number = self._next.get(call.identity, 0)
        while (step_id := call.id_for(number)) in self._taken or self._is_anothers(step_id, call):
            number += 1
        self._next[call.identity] = number + 1
        self._taken.add(step_id)
        is_plain = not call.path and number == call.nth_in_branch
        return Numbered(step_id, None if is_plain else call.marks())


def _looseness(call: Whereabouts, mark: str) -> int:
    return call.subject.marks.index(mark) if call.subject else 0
