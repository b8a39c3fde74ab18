"""The order in which a run's code made its calls and saw their outcomes.

Each piece of workflow code, the run's own or a parent step's, has a timeline of its own. It
follows from the order of the facts, with one correction: an outcome is stored a moment before its
caller sees it, and a call that was made in that moment says so (`Proposed.before`).
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from attrs import Factory, define, evolve

from kortecx import facts
from kortecx.facts import Entry
from kortecx.runtime._recorded.call_key import DIVERGENCE

EventKind: TypeAlias = Literal["call", "outcome", "abandoned", "timer", "cancel"]

EARLIER_ATTEMPT = 0
"""The `pass_number` of an event that a retry takes over from the attempt before it."""


@define(eq=False)
class Event:
    """Something that the code did or was told."""

    kind: EventKind
    """`abandoned`: the code stopped waiting for the step, as at a timeout. `cancel`: the code
    was itself cancelled, by the code around it."""
    step: str
    """For a timer or a cancellation, its mark."""
    seq: int
    pass_number: int
    """How often the run had been resumed by then."""
    called_in_pass: int
    elapsed_s: float = 0.0
    """Since that pass began."""
    is_failure: bool = False
    cut_off: bool = False
    """The step was stopped from outside: by its caller, or by its own `timeout_s`."""
    superseded: bool = False
    """The step has had a later attempt or outcome."""
    preceded_by: list[Event] = Factory(list)
    """What happened after this outcome was stored, and before it was seen."""
    was_seen: bool = False
    """The code is known to have gone on from it."""
    is_early: bool = False
    """As in `Proposed`."""
    had_its_turn: bool = False
    """As `was_seen`, but an early call is no proof: it may have come from another branch."""

    @property
    def needs_a_cancellation(self) -> bool:
        return self.kind in ("abandoned", "cancel")


class History(NamedTuple):
    """What one attempt at some workflow code must go through again."""

    events: list[Event]
    kept: frozenset[str]
    """The steps whose failure or timeout in an earlier attempt stands."""
    overtaken: frozenset[str] = frozenset()
    """The marks of the work in its threads that an outcome did not wait for."""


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
        self._overtaken: dict[str | None, set[str]] = {}

    def feed(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.seq = entry.seq
            match fact := entry.fact:
                case facts.Proposed() if fact.kind != DIVERGENCE:
                    self._parent[fact.step] = fact.parent
                    self._first_pass.setdefault(fact.step, self.pass_number)
                    self._supersede(fact.step)
                    call = self._event("call", fact.step, fact.at_ms)
                    call.is_early = fact.is_early
                    self._add(call, fact.before)
                    if fact.nd_class == "effect":
                        self._note_binding(fact.step)
                case facts.Committed() | facts.Reused() | facts.EffectSettled(happened=True):
                    self._end(self._event("outcome", fact.step, fact.at_ms))
                case facts.Failed():
                    self._causes.setdefault(fact.step, []).append((entry.seq, fact.cause))
                    if not (fact.will_retry or fact.in_doubt):
                        failure = self._event("outcome", fact.step, fact.at_ms, is_failure=True)
                        failure.cut_off = fact.reason_class == "timeout"
                        self._end(failure)
                case facts.Abandoned():
                    abandoned = self._event("abandoned", fact.step, fact.at_ms, is_failure=True)
                    abandoned.cut_off = True
                    self._end(abandoned, fact.before)
                case facts.Served():
                    self._serve_again(fact)
                case facts.TimerFired():
                    self._place(
                        self._event("timer", fact.timer, fact.at_ms), fact.step, fact.before
                    )
                case facts.Overtaken():
                    self._overtaken.setdefault(fact.step, set()).add(fact.work)
                case facts.CancelReceived():
                    cancel = self._event("cancel", cancel_mark(fact.nth), fact.at_ms)
                    self._place(cancel, fact.step, fact.before)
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
        kind: EventKind,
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
        if event.step in self._parent:  # or it is a divergence, which no code called
            self._place(event, self._parent[event.step], before)

    def _place(self, event: Event, parent: str | None, before: str | None) -> None:
        unseen = self._ending.get(before) if before else None
        if unseen and unseen.pass_number == event.pass_number:
            unseen.preceded_by.append(event)
        else:
            self._events.setdefault(parent, []).append(event)

    def _end(self, event: Event, before: str | None = None) -> None:
        self._supersede(event.step)
        self._add(event, before)
        self._ending[event.step] = event

    def _serve_again(self, fact: facts.Served) -> None:
        earlier = self._ending.get(fact.step)
        is_failure = earlier is not None and earlier.kind == "outcome" and earlier.is_failure
        served = self._event("outcome", fact.step, fact.at_ms, is_failure=is_failure)
        served.cut_off = is_failure and earlier is not None and earlier.cut_off
        self._end(served, fact.before)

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
        events = _flattened(self._events.get(parent, ()))
        return dict.fromkeys(event.step for event in events if event.kind == "call")

    def binding_inside(self, parent: str | None) -> Iterable[str]:
        """The effects and requests to a person that some code has made, at any depth."""
        return self._binding.get(parent, ())

    def history(self, parent: str | None, *, failed_seq: int, until_seq: int) -> History:
        """The events of `parent`'s code up to `until_seq`, for its attempt after `failed_seq`.

        First comes what that attempt has been through itself, and then what is left of those
        before it.
        """
        events = [
            event
            for event in _flattened(self._events.get(parent, ()))
            if event.seq <= until_seq and not event.superseded
        ]
        own = [event for event in events if event.seq > failed_seq]
        _mark_seen(own, was_seen=self._has_ended)
        binding = self._binding_events(parent, events, failed_seq) if failed_seq else []
        kept = frozenset(event.step for event in binding + own if event.is_failure)
        again = {event.step for event in own}
        left = [
            evolve(event, pass_number=EARLIER_ATTEMPT, was_seen=True, had_its_turn=True)
            for event in binding
            if event.step not in again
        ]
        return History(own + left, kept, frozenset(self._overtaken.get(parent, ())))

    def _binding_events(
        self, parent: str | None, events: list[Event], failed_seq: int
    ) -> list[Event]:
        """What the attempts up to `failed_seq` bind the next one to.

        Each counts as far as its last effect or request to a person. What led up to that is history
        and must happen again, or the retry would take another way and fire other effects. Only what
        came after it, and the failure that ended the attempt, is tried anew.
        """
        binds = {self._child_of(parent, step) for step in self.binding_inside(parent)}
        causes = {seq: step for seq, step in self._causes.get(parent, ()) if seq <= failed_seq}
        binding: list[Event] = []
        began_seq = 0
        for ended_seq in sorted({*causes, failed_seq}):
            attempt = [event for event in events if began_seq < event.seq <= ended_seq]
            reached = {event.step for event in attempt}
            not_reached = [event for event in binding if event.step not in reached]
            failures = sum(event.is_failure for event in attempt)
            if not any(event.step in binds for event in not_reached):
                attempt = self._up_to_last(attempt, binds)
            cause = self._child_of(parent, causes.get(ended_seq))
            if cause is None and failures == sum(event.is_failure for event in attempt):
                # The code raised an error of its own, and with every failure kept it would again.
                attempt = [e for e in attempt if not e.is_failure and e.kind in ("call", "outcome")]
            binding = [e for e in attempt + not_reached if e.kind == "call" or e.step != cause]
            began_seq = ended_seq
        return binding

    def _up_to_last(self, events: list[Event], steps: set[str | None]) -> list[Event]:
        """As far as the point at which the code first came to the last of `steps`.

        A parent among them that was cut off may have undone its work, so there it is that point.
        """
        binds_at: dict[str, int] = {}
        for at, event in enumerate(events):
            is_undone = event.cut_off and event.step in self._binding
            if event.step in steps and (is_undone or event.step not in binds_at):
                binds_at[event.step] = at
        return events[: max(binds_at.values(), default=-1) + 1]

    def _child_of(self, parent: str | None, step: str | None) -> str | None:
        """The step that `parent` called and that `step` is, or is inside."""
        while step is not None and self._parent.get(step) != parent:
            step = self._parent.get(step)
        return step


def cancel_mark(nth: int) -> str:
    return f"cancel {nth}"


def _mark_seen(events: list[Event], *, was_seen: bool) -> None:
    """Any call, timeout or timer after an outcome shows that the code had got that outcome."""
    had_its_turn = was_seen
    for event in reversed(events):
        was_seen |= event.kind != "outcome"
        had_its_turn |= event.kind != "outcome" and not event.is_early
        event.was_seen = was_seen
        event.had_its_turn = had_its_turn


def _flattened(events: Iterable[Event]) -> Iterable[Event]:
    for event in events:
        if event.preceded_by:
            yield from _flattened(event.preceded_by)
        yield event
