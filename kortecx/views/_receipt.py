"""A run as it is shown under its answer."""

from collections.abc import Iterable

from msgspec import Struct

from kortecx.facts import Entry, Pointer, notes
from kortecx.views._history import History, notes_in
from kortecx.views._remarks import (
    ChainLink,
    Check,
    Guardrail,
    Kickback,
    ProposedWrite,
    Source,
    checks_of,
    guardrails_of,
    kickbacks_of,
    links_of,
    sources_of,
    writes_of,
)
from kortecx.views._status import DisplayStatus
from kortecx.views._usage import ModelUsage, UsageTotals, by_model, run_totals
from kortecx.views.content import Load, Preview


class Receipt(Struct, frozen=True):
    """A run's answer, what it rests on, how it was checked and what it cost."""

    instance_id: str
    message_id: str
    """What feedback on this answer is filed under."""
    name: str
    status: DisplayStatus
    answer: Preview | None
    error_type: str | None
    error: str | None
    pause_reason: str | None
    pause_detail: str | None
    sources: list[Source]
    sent_back: list[Kickback]
    checks: list[Check]
    guardrails: list[Guardrail]
    models: list[ModelUsage]
    usage: UsageTotals
    proposed_writes: list[ProposedWrite]
    chain_links: list[ChainLink]
    step_count: int
    duration_ms: int | None
    trace_path: str | None
    edited: list[str] = []
    """In a fork, the steps whose results were given and are not the code's own."""
    edits_unreached: list[str] = []
    """The steps that an ended fork was given results for, and never came to."""


def receipt(
    entries: Iterable[Entry], load: Load | None = None, *, live: bool | None = None
) -> Receipt:
    """The answer, what it rests on, how it was checked and what it cost."""
    history = History(entries, load, live)
    content, end, pause = history.content, history.state.ended, history.state.paused
    unwritten = {note.ref for _, note in notes_in(history.entries, notes.TRACE_UNWRITTEN)}
    noted = [note.ref for _, note in notes_in(history.entries, notes.TRACE_PATH)]
    paths = [path for path in noted if path not in unwritten]
    asked = history.state.registered.edits if history.state.registered and end else ()
    edited = [step.edit for step in history.state.steps.values() if step.edit]
    return Receipt(
        instance_id=history.run_id,
        message_id=history.run_id,
        name=history.state.name,
        status=history.status,
        answer=content.preview(end.result if end else _last_word(history)),
        error_type=end.error_type if end else None,
        error=content.text(end.error) if end else None,
        pause_reason=pause.reason if pause else None,
        pause_detail=content.text(pause.detail) if pause else None,
        sources=sources_of(history),
        sent_back=kickbacks_of(history),
        checks=checks_of(history, history.entries),
        guardrails=guardrails_of(history, history.entries),
        models=by_model(history.calls),
        usage=run_totals(history),
        proposed_writes=writes_of(history),
        chain_links=links_of(history),
        step_count=len(history.by_step),
        duration_ms=history.duration_ms,
        trace_path=content.text(paths[-1]) if paths else None,
        edited=edited,
        edits_unreached=[label for label in asked if label not in edited],
    )


def _last_word(history: History) -> Pointer | None:
    """For a trace whose root span is missing, what the last of its outermost spans gave.

    With a root, the import has put the answer in the run's end.
    """
    first = history.state.registered
    if first is None or first.mode != "imported" or first.origin not in ("otlp", "langfuse"):
        return None
    steps = history.state.steps
    outermost = [
        step
        for step in steps.values()
        if step.result and step.proposed.kind != "tool" and step.proposed.parent not in steps
    ]
    return max(outermost, key=lambda step: step.ended_ms or 0).result if outermost else None
