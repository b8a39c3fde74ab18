"""The order in which a run's code made its calls and saw their outcomes.

Each piece of workflow code, the run's own or a parent step's, has a timeline of its own. It
follows from the order of the facts, with one correction: an outcome is stored a moment before its
caller sees it, and a call that was made in that moment says so (`Proposed.before`).
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from attrs import Factory, define, evolve

from kortecx import facts
from kortecx.facts import Entry
from kortecx.runtime._recorded.call_key import DIVERGENCE


@define(eq=False)
class Event:
    """Something that the code did or was told."""

    kind: Literal["call", "outcome", "abandoned"]
    """`abandoned`: the code stopped waiting for the step, as at a timeout."""
    step: str
    seq: int
    pass_number: int
    """How often the run had been resumed by then."""
    called_in_pass: int
    elapsed_s: float = 0.0
    """Since that pass began."""
    is_failure: bool = False
    superseded: bool = False
    """The step has had a later attempt or outcome."""
    preceded_by: list[Event] = Factory(list)
    """What happened after this outcome was stored, and before it was seen."""
    was_seen: bool = False
    """The code is known to have gone on from it."""


class History(NamedTuple):
    """What one attempt at some workflow code must go through again."""

    events: list[Event]
    kept: frozenset[str]
    """The steps whose failure or timeout in an earlier attempt stands."""


class Timelines:
    """The timelines of one run. Feed it entries in order."""

    def __init__(self) -> None:
        self.seq = 0
        self.pass_number = 0
        self._began_ms = 0
        self._has_ended = False
        self._events: dict[str | None, list[Event]] = {}
        self._parent: dict[str, str | None] = {}
        self._first_pass: dict[str, int] = {}
        self._ending: dict[str, Event] = {}
        self._causes: dict[str | None, list[tuple[int, str | None]]] = {}
        """For each failure of some code: its seq, and the step in which it began."""
        self._binding: dict[str | None, dict[str, None]] = {}

    def feed(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.seq = entry.seq
            match fact := entry.fact:
                case facts.Proposed() if fact.kind != DIVERGENCE:
                    self._parent[fact.step] = fact.parent
                    self._first_pass.setdefault(fact.step, self.pass_number)
                    self._supersede(fact.step)
                    self._add(self._event("call", fact.step, fact.at_ms), fact.before)
                    if fact.nd_class == "effect":
                        self._note_binding(fact.step)
                case facts.Committed() | facts.Reused() | facts.EffectSettled(happened=True):
                    self._end(self._event("outcome", fact.step, fact.at_ms))
                case facts.Failed():
                    self._causes.setdefault(fact.step, []).append((entry.seq, fact.cause))
                    if not (fact.will_retry or fact.in_doubt):
                        self._end(self._event("outcome", fact.step, fact.at_ms, is_failure=True))
                case facts.Abandoned():
                    abandoned = self._event("abandoned", fact.step, fact.at_ms, is_failure=True)
                    self._end(abandoned, fact.before)
                case facts.ApprovalRequested() if fact.step in self._parent:
                    self._note_binding(fact.step)
                case facts.RunRegistered() | facts.RunResumed():
                    self.pass_number += 1
                    self._began_ms = fact.at_ms
                    self._has_ended = False
                case facts.RunEnded():
                    self._causes.setdefault(None, []).append((entry.seq, fact.step))
                    self._has_ended = True

    def _event(
        self,
        kind: Literal["call", "outcome", "abandoned"],
        step: str,
        at_ms: int,
        *,
        is_failure: bool = False,
    ) -> Event:
        return Event(
            kind=kind,
            step=step,
            seq=self.seq,
            pass_number=self.pass_number,
            called_in_pass=self._first_pass.get(step, self.pass_number),
            elapsed_s=max(at_ms - self._began_ms, 0) / 1000,
            is_failure=is_failure,
        )

    def _add(self, event: Event, before: str | None) -> None:
        if event.step not in self._parent:  # a divergence, which no code called
            return
        unseen = self._ending.get(before) if before else None
        if unseen and unseen.pass_number == event.pass_number:
            unseen.preceded_by.append(event)
        else:
            self._events.setdefault(self._parent.get(event.step), []).append(event)

    def _end(self, event: Event, before: str | None = None) -> None:
        self._supersede(event.step)
        self._add(event, before)
        self._ending[event.step] = event

    def _supersede(self, step: str) -> None:
        if earlier := self._ending.pop(step, None):
            earlier.superseded = True

    def _note_binding(self, step: str) -> None:
        parent: str | None = step
        while parent is not None:
            parent = self._parent.get(parent)
            self._binding.setdefault(parent, {})[step] = None

    def calls_of(self, parent: str | None) -> Iterable[str]:
        """The steps that some code has called, in any attempt."""
        return dict.fromkeys(event.step for event in _flattened(self._events.get(parent, ())))

    def binding_inside(self, parent: str | None) -> Iterable[str]:
        """The effects and requests to a person that some code has made, at any depth."""
        return self._binding.get(parent, ())

    def history(self, parent: str | None, *, failed_seq: int, until_seq: int) -> History:
        """The events of `parent`'s code up to `until_seq`, for its attempt after `failed_seq`.

        An earlier attempt counts as far as its last effect or request to a person. What led up to
        that is history and must happen again, or the retry would take another way and fire other
        effects. Only what came after it, and the failure that ended the attempt, is tried anew.
        """
        events = [
            event
            for event in _flattened(self._events.get(parent, ()))
            if event.seq <= until_seq and not event.superseded
        ]
        earlier = [event for event in events if event.seq <= failed_seq]
        latest = [event for event in events if event.seq > failed_seq]
        if earlier:
            # As a pass of their own, they can be overtaken by the step that is tried again.
            earlier = [
                evolve(event, pass_number=0)
                for event in self._up_to_last_binding(parent, earlier, failed_seq)
            ]
        events = earlier + latest
        was_seen = self._has_ended
        for event in reversed(events):
            was_seen |= event.kind != "outcome"
            event.was_seen = was_seen
        return History(events, frozenset(event.step for event in earlier if event.is_failure))

    def _up_to_last_binding(
        self, parent: str | None, events: list[Event], failed_seq: int
    ) -> list[Event]:
        binding = {self._child_of(parent, step) for step in self.binding_inside(parent)}
        called: set[str] = set()
        end = 0
        for at, event in enumerate(events):
            if event.kind == "call" and event.step in binding and event.step not in called:
                called.add(event.step)
                end = at + 1
        causes = [step for seq, step in self._causes.get(parent, ()) if seq <= failed_seq]
        cause = self._child_of(parent, causes[-1]) if causes else None
        return [event for event in events[:end] if event.kind == "call" or event.step != cause]

    def _child_of(self, parent: str | None, step: str | None) -> str | None:
        """The step that `parent` called and that `step` is, or is inside."""
        while step is not None and self._parent.get(step) != parent:
            step = self._parent.get(step)
        return step


def _flattened(events: Iterable[Event]) -> Iterable[Event]:
    for event in events:
        if event.preceded_by:
            yield from _flattened(event.preceded_by)
        yield event
