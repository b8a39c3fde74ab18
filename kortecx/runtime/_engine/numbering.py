"""Which recorded step a call is, when several have the same name and arguments.

Identical calls are numbered, and the number is part of a step's id. In sequential code the order of
the calls gives the number. In concurrent code that order may be another on a resume, so each such
call is recorded with marks of the branch that made it, and is found again by those.
"""

import threading
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from typing import NamedTuple

from kortecx.fold import StepState
from kortecx.runtime._define.call_sites import CallSite
from kortecx.runtime._define.namesakes import Definition
from kortecx.runtime._engine.rest import mark


class Whereabouts(NamedTuple):
    """A call, and the branch that made it."""

    identity: str
    path: str
    origin: str
    nth_in_branch: int
    nth_since_origin: int
    id_for: Callable[[int], str]
    """The id that it would have under a number."""
    owns: Callable[[StepState], bool]
    """Whether a recorded step is of the same definition, and not of a namesake."""

    def marks(self) -> str:
        """For `Proposed.branch`."""
        by_origin = mark(self.origin, self.nth_since_origin)
        return f"{mark(self.path)}.{self.nth_in_branch}.{by_origin}"


def is_same_step(definition: Definition, workflow_name: str, recorded: StepState) -> bool:
    """Whether a recorded step is of this definition, and not of a namesake."""
    return definition.owns(recorded.proposed.defined, workflow_name)


def is_same_call(site: CallSite | None, after: str | None, recorded: StepState) -> bool:
    """For a built-in step: its lines are unchanged, or were edited and it follows the same step."""
    mark = recorded.proposed.defined
    if site is None or mark is None or mark == site.mark:
        return True
    return recorded.proposed.after == after and not site.has_neighbour(mark)


class Numbered(NamedTuple):
    id: str
    marks: str | None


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

    def __init__(self, recorded: RecordedCalls, source: RecordedCalls | None) -> None:
        self.recorded = recorded
        self._source = source
        self._lock = threading.Lock()
        self._taken: set[str] = set()
        self._next: dict[str, int] = {}

    def by_order(self, call: Whereabouts) -> Numbered:
        """The rule of a run that release 0.1 began: the order of the calls alone."""
        with self._lock:
            number = self._next.get(call.identity, 0)
            self._next[call.identity] = number + 1
        return Numbered(call.id_for(number), None)

    def certain(self, call: Whereabouts) -> Numbered | None:
        """None if the record has a step that may be this call, and may be another branch's."""
        with self._lock:
            if self.recorded:
                if step := self.recorded.matching(call, self._taken):
                    return self._take(step)
                if any(self._untaken(call)):
                    return None
            return self._new(call)

    def rivals(self, call: Whereabouts) -> list[StepState]:
        """Up to two recorded steps that are identical to the call, and that no call has taken."""
        with self._lock:
            return [step for step, _ in zip(self._untaken(call), range(2), strict=False)]

    def settle(self, call: Whereabouts, *, take_rival: bool) -> Numbered:
        """End the doubt that `certain` left."""
        with self._lock:
            step = next(iter(self._untaken(call)), None) if take_rival else None
            return self._take(step) if step else self._new(call)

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
