"""One span as the facts of a step."""

from typing import Any

from attrs import define
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Fact, Pointer, derive_id, notes
from kortecx.formats._planning.plan import Context
from kortecx.formats._planning.spans import Span
from kortecx.formats._reading.fields import Fields, as_text
from kortecx.formats._traces import conventions
from kortecx.formats._traces.conventions import RUN_ID, RUN_STATUS, STEP_STATE, TAGS
from kortecx.formats._traces.record import NS_PER_MS, Event, SpanRecord, run_span_id

INHERITED = ("service.name", "session.id", RUN_ID)
"""The attributes of a resource that count as each of its spans' own."""

_ABOUT_THE_RUN = (RUN_STATUS, RUN_ID, TAGS, "service.name", *conventions.SESSION)
_UNENDED_STATES = ("running", "waiting", "in_doubt")


@define
class TraceSpan:
    span: Span
    given: Fields
    """The few attributes that say something about the whole run."""
    is_root: bool
    """Nothing that this process traced is above it."""

    @property
    def is_run(self) -> bool:
        """It stands for the run itself, and is no step."""
        return RUN_STATUS in self.given.data


def step_from(context: Context, record: SpanRecord, raw: Pointer | None) -> TraceSpan:
    """`raw` is the span as it came."""
    step = _step_id(record.trace_id, record.span_id)
    inherited = context.fields(record.resource).pick(*INHERITED)
    given = context.fields(inherited | conventions.attributes_of(record))
    parent_id = record.parent_id
    is_root = parent_id is None or record.parent_is_remote
    if parent_id == run_span_id(record.trace_id):
        parent_id = None
        is_root = False

    has_duration = 0 < record.start_ns <= record.end_ns
    wall_ms = (record.end_ns - record.start_ns) // NS_PER_MS if has_duration else None
    at_ms = max(record.start_ns, record.end_ns) // NS_PER_MS
    kind = conventions.kind_of(given, record)
    tool = conventions.tool_of(given) if kind == "tool" else None
    begun = facts.Proposed(
        step=step,
        name=given.name("kortecx.name") or tool or record.name or "span",
        input=context.value(conventions.input_of(given, kind, record.events)),
        kind=kind,
        agent=conventions.agent_of(given),
        parent=_step_id(record.trace_id, parent_id) if parent_id else None,
        at_ms=record.start_ns // NS_PER_MS,
    )
    remarks = [_event_note(context, event, step, at_ms) for event in record.events]
    if sources := conventions.sources_of(given):
        remarks.append(context.note(notes.SOURCES, step, sources, at_ms))
    remarks.append(facts.Noted(kind=notes.RAW, step=step, ref=raw, at_ms=at_ms))
    span = Span(begun, record.start_ns, record.end_ns, remarks)
    span.ending = _ending(context, record, given, begun, at_ms)
    if usage := conventions.usage_of(given, kind):
        span.usage = replace(usage, wall_ms=wall_ms, seen_by=record.instrumentation, at_ms=at_ms)
    if kind == "tool":
        span.tool = facts.ToolUsed(
            step=step,
            tool=tool or begun.name,
            target=context.value(given.get("kortecx.tool.target")),
            wall_ms=wall_ms,
            failed=isinstance(span.ending, facts.Failed),
            call_id=conventions.tool_call_id_of(given),
            seen_by=record.instrumentation,
            at_ms=at_ms,
        )
    return TraceSpan(span, context.fields(given.pick(*_ABOUT_THE_RUN)), is_root)


def _step_id(trace_id: str, span_id: str) -> str:
    """It starts with the span's id, which therefore finds the step."""
    return span_id + derive_id("otlp", trace_id, span_id)[16:]


def _event_note(context: Context, event: Event, step: str, end_ms: int) -> Fact:
    note = {"name": event.name, "attributes": event.attributes}
    return context.note(notes.EVENT, step, note, event.at_ns // NS_PER_MS or end_ms)


def _ending(
    context: Context, record: SpanRecord, given: Fields, begun: facts.Proposed, at_ms: int
) -> facts.Committed | facts.Failed | facts.Skipped | None:
    state = given.get(STEP_STATE)
    if state == "skipped":
        return facts.Skipped(step=begun.step, at_ms=at_ms)
    if state in _UNENDED_STATES:
        return None
    if record.error is None:
        result = context.value(conventions.output_of(given, begun.kind, record.events))
        return facts.Committed(step=begun.step, result=result, at_ms=at_ms)
    thrown: dict[str, Any] = {}
    for event in record.events:
        thrown = event.attributes if event.name == "exception" else thrown
    error = context.fields(thrown)
    return facts.Failed(
        step=begun.step,
        error_type=error.name("exception.type") or given.name("error.type") or "Error",
        error=context.value(as_text(error.get("exception.message") or record.error)),
        at_ms=at_ms,
    )
