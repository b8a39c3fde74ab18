"""Astromesh: a trace, a list of them, or a run's response with its chain and proposed writes."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import InvalidInput
from kortecx.facts import Fact, derive_id, notes
from kortecx.formats._planning.plan import Context, Format, Item, Plan, Shares, entries_of, plan_of
from kortecx.formats._planning.spans import Span, SpanRun
from kortecx.formats._reading.fields import Fields, as_text, input_with_cache, objects_in, shown

_KINDS = {
    "llm.complete": "model",
    "tool.call": "tool",
    "agent.run": "agent",
    "workflow.run": "workflow",
}
_RESPONSE_KEYS = ("steps", "trace", "usage", "chain", "propuestas", "blocked")
_CACHED_KEYS = ("cached_tokens", "tokens_cached", "cache_read_input_tokens", "cache_read_tokens")
_SKIP_REASONS = {"upstream_stopped": "cut_before"}
_CALLS_MAX = 1000


class Astromesh(Format):
    name = "astromesh"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        if "spans" in record:
            return "trace_id" in record
        if "traces" in record:
            return isinstance(record["traces"], list)
        return "answer" in record and any(key in record for key in _RESPONSE_KEYS)

    def split(self, record: dict[str, Any], text: str) -> Shares:
        if "spans" in record or "traces" in record:
            traces = [record] if "spans" in record else objects_in(record, "traces")
            return [(_run_id(trace), {"trace": trace}) for trace in traces]
        trace = record.get("trace") or {}
        if not isinstance(trace, dict):
            raise InvalidInput(f"a response's `trace` must be an object, not {shown(trace)}.")
        response = {key: value for key, value in record.items() if key != "trace"}
        run_id = _run_id(trace) if trace.get("trace_id") else _id_of(record)
        return [(run_id, {"trace": trace, "response": response})]

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        context, run = self.context, SpanRun()
        row = context.journal.run(run_id)
        run.catch_up(entries_of(context.journal, row) if row else ())
        new: list[Fact] = []
        for item in items:
            with context.source.at(item.line):
                new += _facts(context, run_id, run, context.fields(item.data))
        return plan_of(context, self.name, run_id, row, new)


def _run_id(trace: dict[str, Any]) -> str:
    """A sub-run may share its parent's trace id, so the first span is part of the identity."""
    spans = objects_in(trace, "spans")
    if not trace.get("trace_id"):
        if "spans" not in trace:
            raise InvalidInput("a trace has neither `trace_id` nor `spans`.")
        return _id_of(trace)
    root = next((span for span in spans if not span.get("parent_span_id")), {})
    first = root or (spans[0] if spans else {})
    return _id_of([trace["trace_id"], trace.get("agent"), first.get("span_id")])


def _id_of(identity: object) -> str:
    return derive_id("astromesh", values.encode(identity, what="record").pointer.ref)[:32]


def _facts(context: Context, run_id: str, run: SpanRun, item: Fields) -> Iterator[Fact]:
    trace, response = item.child("trace"), item.child("response")
    spans = [
        _span(context, run_id, index, context.fields(span))
        for index, span in enumerate(objects_in(trace.data, "spans"))
    ]
    steps = {span.begun.step for span in spans}
    root = next((span for span in spans if span.begun.parent not in steps), None)
    if root and not root.begun.agent:
        root.begun = replace(root.begun, agent=trace.name("agent"))
    if run.registered is None:
        run.registered = _registered(trace, root)
        yield run.registered
    answer = context.value(response.get("answer"))
    if root and answer and isinstance(root.ending, facts.Committed):
        root.ending = replace(root.ending, result=answer)
    yield from run.add(spans, context.source)

    ending = root.run_ending() if root else None
    at_ms = ending.at_ms if ending else 0
    envelope = {key: value for key, value in trace.data.items() if key != "spans"}
    yield from _raw_once(context, run, envelope, at_ms)
    if raw := _raw_once(context, run, response.data, at_ms):
        if not spans:
            yield from _steps(context, run_id, response)
        if not run.measured:
            yield from _usage_rows(response.child("usage"), at_ms)
        yield from _chain(context, response.child("chain"), at_ms)
        yield from _extras(context, response, at_ms)
        yield from raw
        if run.ended and run.ended.status == "finished" and run.ended.result != answer:
            run.ended = None  # only the response has the answer
        if not ending or ending.status == "finished":
            ending = facts.RunEnded("finished", answer, at_ms=at_ms)
    yield from run.end([ending])


def _raw_once(context: Context, run: SpanRun, record: object, at_ms: int) -> list[Fact]:
    raw = context.note(notes.RAW, None, record or None, at_ms)
    if raw.ref is None or raw.ref in run.raw_refs:
        return []
    run.raw_refs.add(raw.ref)
    return [raw]


def _registered(trace: Fields, root: Span | None) -> facts.RunRegistered:
    return facts.RunRegistered(
        trace.name("agent") or (root and (root.begun.agent or root.begun.name)) or "astromesh",
        root.begun.input if root else None,
        "imported",
        session=trace.name("session_id"),
        origin="astromesh",
        origin_id=trace.name("trace_id"),
        at_ms=root.begun.at_ms if root else 0,
    )


def _span(context: Context, run_id: str, index: int, span: Fields) -> Span:
    name, given = span.name("name") or "span", span.child("attributes")
    step = derive_id("astromesh", run_id, span.name("span_id") or f"#{index}")
    parent = span.name("parent_span_id")
    kind = _KINDS.get(name, "step")
    start_ms = span.time_ms("start_time", unit_ms=1000) or 0
    end_ms, wall_ms = span.time_ms("end_time", unit_ms=1000), span.duration_ms("duration_ms")
    status = (span.name("status") or "unset").lower()
    ended = status != "unset" or end_ms is not None or wall_ms is not None
    at_ms = end_ms or start_ms
    begun = facts.Proposed(
        step,
        (given.name("tool") if kind == "tool" else None) or name,
        context.value(_input(kind, given)),
        kind=kind,
        agent=given.name("agent"),
        parent=derive_id("astromesh", run_id, parent) if parent else None,
        at_ms=start_ms,
    )
    made = Span(begun, start_ms * 10**6, at_ms * 10**6, usage=_usage(kind, given, wall_ms, at_ms))
    made.remarks += _events(context, step, span, at_ms)
    made.remarks.append(context.note(notes.RAW, step, span.data, at_ms))
    if kind == "tool":
        made.tool = facts.ToolUsed(step, begun.name, None, wall_ms, status == "error", at_ms=at_ms)
    if status == "error":
        error = context.value(as_text(given.get("error_message")))
        made.ending = facts.Failed(step, error=error, at_ms=at_ms)
    elif ended:
        made.ending = facts.Committed(step, context.value(_output(kind, given)), at_ms=at_ms)
    return made


def _input(kind: str, given: Fields) -> object:
    if kind == "model":
        said = [("system", given.get("prompt")), ("user", given.get("input_messages"))]
        return [{"role": role, "content": as_text(text)} for role, text in said if text] or None
    return given.get("tool_args") if kind == "tool" else given.pick("query") or None


def _output(kind: str, given: Fields) -> object:
    if kind == "model" and (calls := given.items("tool_calls")):
        content = as_text(given.get("response"))
        return [{"role": "assistant", "content": content, "tool_calls": calls}]
    return given.get("response", "tool_result")


def _usage(kind: str, given: Fields, wall_ms: int | None, at_ms: int) -> facts.ModelUsed | None:
    metadata = given.get("metadata")
    metadata = Fields(metadata if isinstance(metadata, dict) else {}, given.warn)
    older = metadata.child("usage")
    if kind != "model" and not older.data:
        return None
    tokens = Fields({**older.data, **given.data}, given.warn)
    cached = tokens.count(*_CACHED_KEYS)
    latency_ms = given.duration_ms("latency_ms")
    return facts.ModelUsed(
        None,
        given.name("model") or metadata.name("model"),
        given.name("provider"),
        given.name("resolved_role", "role") or "default",
        input_with_cache(tokens.count("input_tokens", "prompt_tokens"), cached or 0),
        tokens.count("output_tokens", "completion_tokens"),
        cached,
        cost_usd=given.usd("cost"),
        wall_ms=wall_ms if latency_ms is None else latency_ms,
        at_ms=at_ms,
    )


def _events(context: Context, step: str, span: Fields, end_ms: int) -> Iterator[Fact]:
    for index, event in enumerate(span.children("events")):
        name, given = event.name("name") or "event", event.child("attributes")
        at_ms = event.time_ms("timestamp", unit_ms=1000) or end_ms
        yield context.note(notes.EVENT, step, {"name": name, "attributes": given.data}, at_ms)
        if name == "orch_step":
            tool = given.name("action")
            branch: facts.Branch = "tool" if tool else "answer"
            yield facts.TurnTaken(step, step, index, branch, (tool,) if tool else (), at_ms=at_ms)


def _steps(context: Context, run_id: str, response: Fields) -> Iterator[Fact]:
    """A response with no trace still says what the agent thought and did."""
    for index, turn in enumerate(response.children("steps")):
        step, tool = derive_id("astromesh", run_id, "step", index), turn.name("action")
        given = context.value(turn.get("action_input"))
        yield facts.Proposed(step, tool or "answer", given, kind="tool" if tool else "step")
        yield context.note(notes.EVENT, step, {"name": "orch_step", "attributes": turn.data}, 0)
        if tool:
            yield facts.ToolUsed(step, tool)
        yield facts.Committed(step, context.value(turn.get("observation", "result")))


def _usage_rows(usage: Fields, at_ms: int) -> Iterator[Fact]:
    """Only sums are known, so a row's first call carries them and its other calls add nothing."""
    for row in list(usage.children("by_model")) or ([usage] if usage.data else []):
        first = facts.ModelUsed(
            None,
            row.name("model"),
            row.name("provider"),
            row.name("role"),
            row.count("tokens_in"),
            row.count("tokens_out"),
            row.count(*_CACHED_KEYS),
            cost_usd=row.usd("cost"),
            at_ms=at_ms,
        )
        yield first
        numbers = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")
        rest = replace(first, **{key: 0 for key in numbers if getattr(first, key) is not None})
        yield from [rest] * (min(row.count("calls") or 1, _CALLS_MAX) - 1)


def _chain(context: Context, chain: Fields, at_ms: int) -> Iterator[Fact]:
    for link in chain.children("links"):
        note = {
            "agent": link.name("agent") or "",
            "depth": link.count("depth") or 1,
            "via": link.name("via"),
            "status": link.name("status") or "skipped",
            **link.pick("answer", "data"),
        }
        if error := as_text(link.get("error")):
            note["error"] = error
        if reason := link.name("reason"):
            note["reason"] = _SKIP_REASONS.get(reason, reason)
        if (duration_ms := link.duration_ms("duration_ms")) is not None:
            note["duration_ms"] = duration_ms
        yield context.note(notes.CHAIN_LINK, None, note, at_ms)


def _extras(context: Context, response: Fields, at_ms: int) -> Iterator[Fact]:
    for proposal in response.children("propuestas"):
        yield facts.WriteProposed(
            None,
            proposal.name("operacion", "tool") or "write",
            context.value(proposal.get("argumentos")),
            proposal.name("tipo") or "effect",
            via=proposal.name("via", "agente", "agent"),
            addressed_to=context.value(proposal.name("destino")),
            at_ms=at_ms,
        )
    guardrail, blocked = response.child("guardrail"), bool(response.get("blocked"))
    if guardrail.data or blocked:
        note = {"rule": guardrail.name("rule") or "", "blocked": blocked}
        said = {key: as_text(text) for key, text in guardrail.pick("direction", "reason").items()}
        yield context.note(notes.GUARDRAIL, None, note | said, at_ms)
