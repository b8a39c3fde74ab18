"""A run as a tree of spans. It reads no content, so its size depends only on the step count."""

from collections.abc import Iterable

from msgspec import Struct

from kortecx import facts
from kortecx.facts import Entry, notes
from kortecx.views import tables
from kortecx.views._history import Attempt, History, between
from kortecx.views._status import DisplayState, DisplayStatus, step_state
from kortecx.views._usage import UsageTotals, run_totals, totals


class Span(Struct, frozen=True, omit_defaults=True):
    """A step with all its attempts. Fields at their default are left out of the JSON."""

    mote_id: str
    name: str
    kind: str
    state: DisplayState
    depth: int
    parent_id: str | None = None
    agent: str | None = None
    started_unix_ms: int | None = None
    duration_ms: int | None = None
    model: str | None = None
    usage: UsageTotals | None = None
    """Of its own model calls, not those of the spans beneath it."""
    attempts: int = 1
    reused: bool = False
    has_output: bool = False
    tool_calls: int = 0
    events: int = 0
    errors: int = 0
    guardrails: int = 0
    edited: bool = False
    """It did not execute: a fork was given its result."""


class Trace(Struct, frozen=True):
    """A run's steps as a tree of timed spans, listed depth first."""

    instance_id: str
    name: str
    status: DisplayStatus
    current_seq: int
    started_unix_ms: int | None
    duration_ms: int | None
    """None until the run has ended."""
    usage: UsageTotals
    spans: list[Span]
    """Depth first: a span's descendants are the deeper spans that follow it."""

    def rows(self) -> list[tables.Row]:
        """One flat dict for each step, as `pandas.DataFrame` takes them."""
        return [
            {
                "run_id": self.instance_id,
                "step_id": span.mote_id,
                "parent_id": span.parent_id,
                "name": span.name,
                "kind": span.kind,
                "state": span.state,
                "reused": span.reused,
                "edited": span.edited,
                "attempts": span.attempts,
                "started": tables.moment(span.started_unix_ms),
                "duration_ms": span.duration_ms,
                "model": span.model,
                **tables.usage_columns(span.usage),
            }
            for span in self.spans
        ]


def trace(entries: Iterable[Entry], *, live: bool | None = None) -> Trace:
    """The run's span tree, flattened."""
    history = History(entries, live=live)
    return Trace(
        instance_id=history.run_id,
        name=history.state.name,
        status=history.status,
        current_seq=history.state.seq,
        started_unix_ms=history.started_ms,
        duration_ms=history.duration_ms,
        usage=run_totals(history),
        spans=[span_of(history, *place) for place in history.places()],
    )


def span_of(history: History, step: str, parent: str | None, depth: int) -> Span:
    tried, state = history.by_step[step], history.state.steps[step]
    start, began = tried[-1].start, tried[0].start.at_ms or None
    remarks = [entry.fact for attempt in tried for entry in attempt.remarks]
    calls = [fact for fact in remarks if isinstance(fact, facts.ModelUsed)]
    noted = [fact.kind for fact in remarks if isinstance(fact, facts.Noted)]
    return Span(
        mote_id=step,
        name=start.name,
        kind=start.kind,
        state=step_state(state, history.status, history.state.paused),
        depth=depth,
        parent_id=parent,
        agent=start.agent,
        started_unix_ms=began,
        duration_ms=between(began, state.ended_ms),
        model=calls[-1].model if calls else None,
        usage=totals(calls) if calls else None,
        attempts=len(tried),
        reused=state.reused_from is not None,
        edited=state.edit is not None,
        has_output=state.result is not None,
        tool_calls=len(tool_calls_of(tried)) if remarks else 0,
        events=sum(map(is_event, noted)) + sum(isinstance(fact, facts.Own) for fact in remarks),
        errors=sum(isinstance(attempt.end, facts.Failed) for attempt in tried),
        guardrails=noted.count(notes.GUARDRAIL),
    )


def tool_calls_of(tried: list[Attempt]) -> list[tuple[Attempt, facts.ToolUsed]]:
    return [
        (attempt, entry.fact)
        for attempt in tried
        for entry in attempt.remarks
        if isinstance(entry.fact, facts.ToolUsed)
    ]


def is_event(note_kind: str) -> bool:
    """Whether a note belongs in a span's Events, having no better place."""
    return note_kind not in (notes.GUARDRAIL, notes.TRACE, notes.VERDICT, *notes.UNSHOWN)
