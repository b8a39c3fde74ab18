"""One span in full, with bounded previews of its content."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from kortecx import facts
from kortecx.errors import NotFound
from kortecx.facts import Entry, notes
from kortecx.views._events import Event, event
from kortecx.views._history import Attempt, History, notes_in
from kortecx.views._remarks import Check, Guardrail, checks_of, guardrails_of
from kortecx.views._trace import Span, is_event, span_of, tool_calls_of
from kortecx.views._usage import ModelUsage, by_model
from kortecx.views.content import TEXT_CHARS_MAX, Load, Preview, as_text

_ROWS_MAX = 200


class ToolCall(Struct, frozen=True):
    mote_id: str
    tool: str
    target: str | None
    failed: bool
    wall_ms: int | None
    arguments: Preview | None
    """With `result`, known where the call was a step of its own."""
    result: Preview | None


class SpanEvent(Struct, frozen=True):
    name: str
    at_unix_ms: int | None
    attributes: Any
    seq: int


class SpanError(Struct, frozen=True):
    attempt: int
    error_type: str
    reason_class: str
    message: str | None


class SpanDetail(Struct, frozen=True):
    """One step of a trace with its content: input, output, model calls, tools and errors."""

    instance_id: str
    span: Span
    nd_class: facts.NdClass
    why: str | None
    reused_from: str | None
    models: list[ModelUsage]
    thought: str | None
    action: str | None
    observation: str | None
    summary: str | None
    checks: list[Check]
    errors: list[SpanError]
    input: Preview | None
    output: Preview | None
    tool_calls: list[ToolCall]
    """Its own, and those of the tool steps beneath it, however deep."""
    guardrails: list[Guardrail]
    events: list[SpanEvent]
    raw: list[Event]
    """The step's facts."""
    raw_records: list[Preview]
    """For an imported step, the records that it came from."""
    truncated: bool
    """A list was cut to its first 200 rows."""


def span_detail(
    entries: Iterable[Entry], mote_id: str, load: Load | None = None, *, live: bool | None = None
) -> SpanDetail:
    """The step whose id starts with `mote_id`. Raises `NotFound` unless there is just one."""
    history = History(entries, load, live)
    step, parent, depth = _find(history, mote_id)
    content, tried, state = history.content, history.by_step[step], history.state.steps[step]
    own = [entry for entry in history.entries if getattr(entry.fact, "step", None) == step]
    shown, tools = own[:_ROWS_MAX], _tools_under(history, step)
    events = [_event(history, entry) for entry in shown]
    said = _said(history, tried[-1], [each for each in events if each])
    raw = [content.preview(note.ref) for _, note in notes_in(shown, notes.RAW)]
    return SpanDetail(
        instance_id=history.run_id,
        span=span_of(history, step, parent, depth),
        nd_class=state.nd_class,
        why=state.proposed.why,
        reused_from=state.reused_from,
        models=by_model(call for attempt in tried for call in attempt.calls),
        thought=as_text(said.get("thought")),
        action=as_text(said.get("action")),
        observation=as_text(said.get("observation")),
        summary=as_text(said.get("summary")),
        checks=checks_of(history, shown),
        errors=[
            SpanError(number, end.error_type, end.reason_class, content.text(end.error))
            for number, attempt in enumerate(tried[:_ROWS_MAX], 1)
            if isinstance(end := attempt.end, facts.Failed)
        ],
        input=content.preview(state.proposed.input),
        output=content.preview(state.result),
        tool_calls=[_tool_call(history, *call) for call in tools[:_ROWS_MAX]],
        guardrails=guardrails_of(history, shown),
        events=[each for each in events if each],
        raw=[event(entry) for entry in shown],
        raw_records=[record for record in raw if record],
        truncated=max(len(own), len(tools)) > _ROWS_MAX,
    )


def _find(history: History, prefix: str) -> tuple[str, str | None, int]:
    found = [place for place in history.places() if place[0].startswith(prefix)]
    if len(found) != 1:
        count = f"{len(found)} steps" if found else "no step"
        raise NotFound(
            f"Run {history.run_id[:8]} has {count} whose id starts with {prefix!r:.70}. "
            f"List its steps with: kx projection --instance {history.run_id[:8]}"
        )
    return found[0]


def _tools_under(history: History, step: str) -> list[tuple[Attempt, facts.ToolUsed]]:
    inside: set[str] = set()
    for other, parent, _ in history.places():  # a parent comes before its children
        if parent == step or parent in inside:
            inside.add(other)
    beneath = [a for a in history.attempts if a.start.step in inside and a.start.kind == "tool"]
    return tool_calls_of(history.by_step[step] + beneath)


def _tool_call(history: History, attempt: Attempt, used: facts.ToolUsed) -> ToolCall:
    content, whole_step = history.content, attempt.start.kind == "tool"
    return ToolCall(
        mote_id=attempt.start.step,
        tool=used.tool,
        target=content.text(used.target),
        failed=used.failed,
        wall_ms=used.wall_ms,
        arguments=content.preview(attempt.start.input, TEXT_CHARS_MAX) if whole_step else None,
        result=content.preview(attempt.result, TEXT_CHARS_MAX) if whole_step else None,
    )


def _event(history: History, entry: Entry) -> SpanEvent | None:
    if isinstance(own := entry.fact, facts.Own):
        fields = history.content.preview(own.fields, TEXT_CHARS_MAX)
        return SpanEvent(own.kind, own.at_ms or None, fields.value if fields else None, entry.seq)
    if not isinstance(note := entry.fact, facts.Noted) or not is_event(note.kind):
        return None
    preview = history.content.preview(note.ref, TEXT_CHARS_MAX)
    name, attributes = note.kind, preview.value if preview else None
    if note.kind == notes.EVENT and isinstance(attributes, dict) and "name" in attributes:
        name, attributes = as_text(attributes["name"]) or name, attributes.get("attributes")
    return SpanEvent(name, note.at_ms or None, attributes, entry.seq)


def _said(history: History, attempt: Attempt, events: list[SpanEvent]) -> dict[str, Any]:
    """The latest thought, action and observation, wherever the host put them."""
    traced = [history.content.fields(note.ref) for note in attempt.notes(notes.TRACE)[:_ROWS_MAX]]
    said: dict[str, Any] = {}
    for fields in (*(e.attributes for e in events), *(t.get("detail") for t in traced), *traced):
        if isinstance(fields, dict):
            said |= fields
    return said
