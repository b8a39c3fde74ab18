"""Langfuse: a downloaded trace or session, a page of its API, or the rows of a table's export.

An observation is a span. One that came in through OpenTelemetry still has that span's attributes
in its metadata. The API and the page spell names in camel case, and the scheduled exports and the
Python client in snake case.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kortecx.formats._planning.plan import Item, Plan, Shares
from kortecx.formats._reading.fields import Fields, as_text, from_json_text, objects_in
from kortecx.formats._traces import conventions, dialogue
from kortecx.formats._traces.record import (
    NS_PER_MS,
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    SpanRecord,
    read_id,
    required_id,
    run_span_id,
)
from kortecx.formats._traces.run import SpanFormat

_KINDS = {"GENERATION": "model", "EMBEDDING": "model", "TOOL": "tool", "AGENT": "agent"}
_TRACE_ID = ("traceId", "trace_id")
_START = ("startTime", "start_time")
_END = ("endTime", "end_time")
_SESSION = ("sessionId", "session_id")
_TRACE_MARKS = (
    "observations",
    "htmlPath",
    "html_path",
    "bookmarked",
    "public",
    "projectId",
    "project_id",
)
_LISTS = ("data", "traces", "observations")
_CHAT_KEYS = ("messages", "contents", "new_message", "choices", "candidates", "role", "content")
_ENCODINGS_MAX = 3


class Langfuse(SpanFormat):
    name = "langfuse"
    origin = "langfuse"

    _latest_ns = 0
    """When the last observation of the trace that is being planned ended."""

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        firsts = [it[0] for key in _LISTS if isinstance(it := record.get(key), list) and it]
        rows = (record, record.get("trace"), *firsts)
        is_empty_page = record.get("data") == [] and "meta" in record
        return is_empty_page or any(_is_trace(row) or _is_observation(row) for row in rows)

    def split(self, record: dict[str, Any], text: str) -> Shares:
        if _is_observation(record) or _is_trace(record):
            rows = [record]
        else:
            rows = [row for key in _LISTS for row in objects_in(record, key)]
        for row in rows:
            if _is_trace(row):
                yield from self._trace_shares(row, with_observations=True)
            else:
                yield required_id(row, TRACE_ID_BYTES, *_TRACE_ID), {"observation": row}
        if isinstance(trace := record.get("trace"), dict) and "id" in trace:
            # A download has the observations twice, and inside the trace without their content.
            yield from self._trace_shares(trace, with_observations=not rows)

    def _trace_shares(self, trace: dict[str, Any], *, with_observations: bool) -> Shares:
        run_id = required_id(trace, TRACE_ID_BYTES, "id")
        # In a list of traces the observations are only ids, which `children` passes over.
        for row in self.context.fields(trace).children("observations") if with_observations else ():
            yield run_id, {"observation": {"traceId": trace["id"], **row.data}}
        yield run_id, {"trace": {key: trace[key] for key in trace if key != "observations"}}

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        self._latest_ns = 0
        return super().plan(run_id, _traces_last(items))

    def record(self, share: dict[str, Any]) -> SpanRecord:
        if "trace" in share:
            return self._trace(self.context.fields(share["trace"]))
        record = self._observation(self.context.fields(share["observation"]))
        self._latest_ns = max(self._latest_ns, record.start_ns, record.end_ns)
        return record

    def _trace(self, trace: Fields) -> SpanRecord:
        trace_id = required_id(trace.data, TRACE_ID_BYTES, "id")
        start_ns = trace.time_ns("timestamp", unit_ns=NS_PER_MS)
        given = _decoded(trace.get("input"))
        output = _decoded(trace.get("output"))
        return SpanRecord(
            trace_id=trace_id,
            span_id=run_span_id(trace_id),
            parent_id=None,
            name=trace.name("name") or "langfuse",
            start_ns=start_ns,
            end_ns=max(start_ns, self._latest_ns),
            attributes={
                conventions.RUN_STATUS: "finished",
                conventions.TAGS: from_json_text(trace.get("tags")),
                "session.id": trace.get(*_SESSION),
                **_content("input", _in_words(given, dialogue.question_in)),
                **_content("output", _in_words(output, dialogue.answer_in)),
            },
        )

    def _observation(self, row: Fields) -> SpanRecord:
        decoded = _decoded(row.get("metadata"))
        metadata = Fields(decoded if isinstance(decoded, dict) else {}, lambda _: None)
        attributes = _object(metadata, "attributes") | _usage(row)
        attributes |= _content("input", _decoded(row.get("input")))
        attributes |= _content("output", _decoded(row.get("output")))
        model = row.name("model", "providedModelName", "provided_model_name")
        attributes |= {"gen_ai.response.model": model} if model else {}
        attributes |= {"session.id": session} if (session := row.name(*_SESSION)) else {}
        label = as_text(row.get("type")).upper()
        failed = as_text(row.get("level")).upper().endswith("ERROR")
        if not (row.get(*_END) or row.get("output") or failed or label == "EVENT"):
            attributes[conventions.STEP_STATE] = "running"
        return SpanRecord(
            trace_id=required_id(row.data, TRACE_ID_BYTES, *_TRACE_ID),
            span_id=required_id(row.data, SPAN_ID_BYTES, "id"),
            parent_id=read_id(
                row.data, SPAN_ID_BYTES, "parentObservationId", "parent_observation_id"
            ),
            name=row.name("name") or label.lower() or None,
            start_ns=row.time_ns(*_START, unit_ns=NS_PER_MS),
            end_ns=row.time_ns(*_END, unit_ns=NS_PER_MS),
            attributes=attributes,
            resource=_object(metadata, "resourceAttributes"),
            instrumentation=Fields(_object(metadata, "scope"), row.warn).name("name"),
            error=as_text(row.get("statusMessage", "status_message")) if failed else None,
            kind=_KINDS.get(label),
        )


def _is_trace(value: object) -> bool:
    if not isinstance(value, dict) or not {"id", "timestamp"} <= value.keys():
        return False
    is_score = not value.keys().isdisjoint(_TRACE_ID)
    return not is_score and not value.keys().isdisjoint(_TRACE_MARKS)


def _is_observation(value: object) -> bool:
    if not isinstance(value, dict) or not {"id", "type"} <= value.keys():
        return False
    return not (value.keys().isdisjoint(_TRACE_ID) or value.keys().isdisjoint(_START))


def _traces_last(items: Iterable[Item]) -> Iterator[Item]:
    """A trace has no end of its own: it lasts as long as its observations."""
    traces = []
    for item in items:
        if "trace" in item.data:
            traces.append(item)
        else:
            yield item
    yield from traces


def _decoded(value: Any) -> Any:
    """Content is exported as JSON in a string, and that sometimes in a string again."""
    for _ in range(_ENCODINGS_MAX):
        if isinstance(value, str) and value.startswith('"'):
            with contextlib.suppress(ValueError):
                value = json.loads(value)
    return None if value in ("", "null") else from_json_text(value)


def _object(holder: Fields, *keys: str) -> dict[str, Any]:
    found = from_json_text(holder.get(*keys))
    return found if isinstance(found, dict) else {}


def _content(side: str, value: object) -> dict[str, Any]:
    return {} if value is None else {f"{side}.value": value}


def _in_words(value: object, said_in: Callable[[object], str | None]) -> object:
    """A trace's input or output is often a provider's whole request or reply, or the whole chat."""
    items = value if isinstance(value, list) else [value]
    is_chat = all(isinstance(it, dict) and not it.keys().isdisjoint(_CHAT_KEYS) for it in items)
    return (is_chat and said_in(value)) or value


def _usage(row: Fields) -> dict[str, Any]:
    """As attributes. Where Langfuse has no counts it shows zeros, which are left out here."""
    details = _object(row, "usageDetails", "usage_details")
    older = _object(row, "usage")
    if not any(details.values()) and older.get("unit") in (None, "TOKENS"):
        usage = Fields(older, row.warn)
        details = {
            "input": usage.count("input", "promptTokens")
            or row.count("promptTokens", "prompt_tokens", "inputUsage"),
            "output": usage.count("output", "completionTokens")
            or row.count("completionTokens", "completion_tokens", "outputUsage"),
        }
    attributes = conventions.bucketed_usage(Fields(details, row.warn))
    stated = Fields(_object(row, "providedCostDetails", "provided_cost_details"), row.warn)
    worked_out = Fields(_object(row, "costDetails", "cost_details"), row.warn)
    cost_usd = worked_out.usd("total") or row.usd("calculatedTotalCost", "totalCost", "total_cost")
    if cost_usd or stated.data:
        attributes["gen_ai.usage.cost"] = (
            stated.usd("total") if "total" in stated.data else cost_usd
        )
        # Otherwise it comes from Langfuse's own table of prices.
        attributes[conventions.COST_ESTIMATED] = not stated.data
    return attributes
