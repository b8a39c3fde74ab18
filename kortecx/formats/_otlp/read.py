"""OTLP spans as the facts of a run. A trace is a run, and keeps its id."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from attrs import define
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Fact, derive_id, notes
from kortecx.formats._otlp import genai, wire
from kortecx.formats._otlp.genai import RUN_ID
from kortecx.formats._otlp.messages import Events
from kortecx.formats._planning.plan import Context, Format, Item, Plan, Shares, entries_of, plan_of
from kortecx.formats._planning.spans import Span, SpanRun
from kortecx.formats._reading.fields import UNIX_MS_MAX, Fields, as_number, as_text
from kortecx.formats._reading.scan import OTLP_RESOURCES
from kortecx.storage.protocols import RunRow

RUN_STATUS = "kortecx.run.status"
"""Marks the span that stands for an exported run itself rather than for a step."""
STEP_STATE = "kortecx.step.state"

_OTHER_SIGNALS = (
    "resourceLogs",
    "resource_logs",
    "resourceMetrics",
    "resource_metrics",
    "resourceProfiles",
    "resource_profiles",
)
_WRAPPERS = ("trace", "result", "data")
_ABOUT_THE_RUN = (RUN_STATUS, RUN_ID, "service.name", *genai.SESSION)
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error", "error")
_UNENDED_STATES = ("running", "waiting", "in_doubt")
_PARENT_IS_REMOTE = 0x200
_NS_PER_MS = 10**6


@define
class OtlpSpan:
    span: Span
    given: Fields
    """The few attributes that say something about the whole run."""
    is_root: bool
    """Nothing that this process traced is above it."""

    @property
    def is_run(self) -> bool:
        return RUN_STATUS in self.given.data


def read_span(context: Context, item: dict[str, Any]) -> OtlpSpan:
    raw = context.value(item)  # first, as it refuses what is nested too deeply to walk
    span = context.fields(item["span"])
    trace_id = wire.trace_id_of(span.data)
    step = _step_id(trace_id, wire.required_id(span.data, wire.SPAN_ID_BYTES, "spanId", "span_id"))
    parent = wire.read_id(span.data, wire.SPAN_ID_BYTES, "parentSpanId", "parent_span_id")
    resource = wire.read_attributes(context.fields(item).child("resource").get("attributes"))
    inherited = context.fields(resource).pick("service.name", "session.id", RUN_ID)
    given = context.fields(inherited | wire.read_attributes(span.get("attributes")))
    if parent == run_span_id(trace_id):
        parent, is_root = None, False
    else:
        is_root = parent is None or bool((span.count("flags") or 0) & _PARENT_IS_REMOTE)

    start_ns = _time_ns(span, "startTimeUnixNano", "start_time_unix_nano")
    end_ns = _time_ns(span, "endTimeUnixNano", "end_time_unix_nano")
    wall_ms = (end_ns - start_ns) // _NS_PER_MS if 0 < start_ns <= end_ns else None
    at_ms = max(start_ns, end_ns) // _NS_PER_MS
    events, remarks = _events(context, span, step, at_ms)
    kind = genai.kind_of(given)
    tool = genai.tool_of(given) if kind == "tool" else None
    begun = facts.Proposed(
        step,
        given.name("kortecx.name") or tool or span.name("name") or "span",
        context.value(genai.input_of(given, kind, events)),
        kind=kind,
        agent=genai.agent_of(given),
        parent=_step_id(trace_id, parent) if parent else None,
        at_ms=start_ns // _NS_PER_MS,
    )
    if sources := genai.sources_of(given):
        remarks.append(context.note(notes.SOURCES, step, sources, at_ms))
    remarks.append(facts.Noted(notes.RAW, step, raw, at_ms=at_ms))
    ending = _ending(context, span, given, events, begun, at_ms)
    made = Span(
        begun, start_ns, end_ns, remarks, ending, genai.usage_of(given, kind, wall_ms, at_ms)
    )
    if kind == "tool":
        target = context.value(given.get("kortecx.tool.target"))
        failed = isinstance(ending, facts.Failed)
        made.tool = facts.ToolUsed(step, tool or begun.name, target, wall_ms, failed, at_ms=at_ms)
    return OtlpSpan(made, context.fields(given.pick(*_ABOUT_THE_RUN)), is_root)


def run_span_id(run_id: str) -> str:
    return derive_id("otlp run", run_id)[:16]


def _step_id(trace_id: str, span_id: str) -> str:
    """It starts with the span's id, which therefore finds the step."""
    return span_id + derive_id("otlp", trace_id, span_id)[16:]


def _time_ns(holder: Fields, *keys: str) -> int:
    def parse(value: object) -> int | None:
        if (rough := as_number(value, UNIX_MS_MAX * _NS_PER_MS - 10**9)) is None:
            return None
        return int(str(value)) if re.fullmatch("[0-9]{1,30}", str(value)) else int(rough)

    return holder.read(keys, parse, "a time") or 0


def _events(context: Context, span: Fields, step: str, end_ms: int) -> tuple[Events, list[Fact]]:
    events: Events = []
    remarks: list[Fact] = []
    for event in span.children("events"):
        name = event.name("name") or "event"
        attributes = wire.read_attributes(event.get("attributes"))
        at_ms = _time_ns(event, "timeUnixNano", "time_unix_nano") // _NS_PER_MS or end_ms
        events.append((name, attributes))
        note = {"name": name, "attributes": attributes}
        remarks.append(context.note(notes.EVENT, step, note, at_ms))
    return events, remarks


def _ending(
    context: Context, span: Fields, given: Fields, events: Events, begun: facts.Proposed, at_ms: int
) -> facts.Committed | facts.Failed | facts.Skipped | None:
    state, status = given.get(STEP_STATE), span.child("status")
    if state == "skipped":
        return facts.Skipped(begun.step, at_ms=at_ms)
    if state in _UNENDED_STATES:
        return None
    if status.get("code") in _ERROR_CODES:
        thrown = next((about for name, about in reversed(events) if name == "exception"), {})
        error = context.fields(thrown)
        message = as_text(error.get("exception.message") or status.get("message"))
        error_type = error.name("exception.type") or given.name("error.type") or "Error"
        return facts.Failed(begun.step, error_type, context.value(message), at_ms=at_ms)
    result = context.value(genai.output_of(given, begun.kind, events))
    return facts.Committed(begun.step, result, at_ms=at_ms)


def plan_spans(
    context: Context, run_id: str, row: RunRow | None, run: SpanRun, spans: Sequence[OtlpSpan]
) -> Plan:
    """Brings `run` up to date with the journal, and then with the plan."""
    run.catch_up(entries_of(context.journal, row, run.seq) if row else ())
    new: list[Fact] = []
    if run.registered is None:
        run.registered = _registered(run_id, spans)
        new.append(run.registered)
    if not belongs(run, spans):
        context.source.warn(f"run {run_id} is here already from another source; nothing is added.")
        return plan_of(context, "otlp", run_id, row, [])
    endings = [_run_ending(one) for one in spans if one.is_root and run.is_news(one.span)]
    new += run.add([one.span for one in spans if not one.is_run], context.source)
    for raw in (one.span.remarks[-1] for one in spans if one.is_run):
        if isinstance(raw, facts.Noted) and raw.ref not in run.raw_refs:
            run.raw_refs.add(raw.ref)
            new.append(replace(raw, step=None))
    return plan_of(context, "otlp", run_id, row, new + run.end(endings))


def belongs(run: SpanRun, spans: Sequence[OtlpSpan]) -> bool:
    """Spans never add to a run that was made another way, such as the one they were made from."""
    first = run.registered
    return first is not None and (first.mode, first.origin) == ("imported", _origin(spans))


def _origin(spans: Sequence[OtlpSpan]) -> str:
    return "kortecx-otlp" if RUN_ID in spans[0].given.data else "otlp"


def _run_ending(root: OtlpSpan) -> facts.RunEnded | None:
    ending = root.span.run_ending()
    if ending is None or not root.is_run:
        return ending
    status = root.given.get(RUN_STATUS)
    if status not in ("finished", "failed", "cancelled"):
        return None
    return replace(ending, status=status, step=None)


def _registered(run_id: str, spans: Sequence[OtlpSpan]) -> facts.RunRegistered:
    steps = {one.span.begun.step for one in spans}
    top = min(
        spans,
        key=lambda one: (not one.is_root, one.span.begun.parent in steps, one.span.start_ns),
    )
    begun = top.span.begun
    service = top.given.name("service.name") or ""
    if top.is_root or service.startswith("unknown_service"):
        service = ""
    sessions = (one.given.name(*genai.SESSION) for one in (top, *spans))
    return facts.RunRegistered(
        begun.name if top.is_run else begun.agent or service or begun.name,
        begun.input if top.is_root else None,
        "imported",
        session=next(filter(None, sessions), None),
        origin=_origin(spans),
        origin_id=run_id,
        at_ms=min((one.span.begun.at_ms for one in spans if one.span.start_ns), default=0),
    )


def _is_document(value: object) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(OTLP_RESOURCES + _OTHER_SIGNALS)


class Otlp(Format):
    name = "otlp"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return _is_document(record) or any(_is_document(record.get(key)) for key in _WRAPPERS)

    def split(self, record: dict[str, Any], text: str) -> Shares:
        document, around = record, {}
        if not _is_document(record):  # as a trace store's query API answers
            key = next(key for key in _WRAPPERS if _is_document(record.get(key)))
            document, around = record[key], {"wrapper": record | {key: None}}
        if any(key in document for key in _OTHER_SIGNALS):
            self.context.source.warn("logs and metrics are not runs, and were left out.")
        return ((wire.trace_id_of(item["span"]), item | around) for item in wire.spans_in(document))

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        spans = []
        for item in items:
            with self.context.source.at(item.line):
                spans.append(read_span(self.context, item.data))
        return plan_spans(self.context, run_id, self.context.journal.run(run_id), SpanRun(), spans)
