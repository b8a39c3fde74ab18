"""A run as one OTLP/JSON document, with the GenAI attributes.

Usage is put only on spans that have no children, so that a tool which adds up every span and one
which looks for the innermost agree. Ids follow from the run's, so exporting again repeats them.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from kortecx import facts, values
from kortecx.facts import Entry, Pointer, derive_id, notes
from kortecx.fold import RunState, StepState, fold
from kortecx.formats._otlp import wire
from kortecx.formats._planning.plan import entries_of
from kortecx.formats._portable import existing_run
from kortecx.formats._reading.fields import as_text
from kortecx.formats._traces import messages
from kortecx.formats._traces.conventions import COST_ESTIMATED, RUN_ID, RUN_STATUS, STEP_STATE
from kortecx.formats._traces.record import run_span_id
from kortecx.storage.protocols import Backend

VALUE_BYTES_MAX = 256 * 1024
_EVENTS_MAX = 128
_INTERNAL, _CLIENT = 1, 3
_OPERATIONS = {"agent": "invoke_agent", "workflow": "invoke_workflow"}

_Json = dict[str, Any]
_Call = facts.ModelUsed | facts.ToolUsed


def export_otlp(backend: Backend, run_id: str) -> Iterator[bytes]:
    """The pieces of a document in which the trace id is the run's id."""
    entries = list(entries_of(backend.journal, existing_run(backend, run_id)))
    return _document(_Exporter(backend, entries, fold(entries)))


def _document(exporter: "_Exporter") -> Iterator[bytes]:
    about = {"service.name": exporter.state.name or "kortecx", RUN_ID: exporter.run_id}
    resource = msgspec.json.encode({"attributes": wire.write_attributes(about)})
    yield b'{"resourceSpans":[{"resource":%b,' % resource
    yield b'"scopeSpans":[{"scope":{"name":"kortecx"},"spans":['
    for index, span in enumerate(exporter.spans()):
        yield b"," * bool(index) + msgspec.json.encode(span)
    yield b"]}]}]}\n"


class _Exporter:
    def __init__(self, backend: Backend, entries: list[Entry], state: RunState) -> None:
        self.state = state
        self.run_id = state.run_id or ""
        self._content = backend.content
        self._last_ms = max((entry.fact.at_ms for entry in entries), default=0)
        self._parents = {step.parent for step in state.steps.values()}
        self._started_ms: dict[str, int] = {}
        self._calls: dict[str | None, dict[str, _Call]] = {}
        self._remarks: dict[str | None, list[facts.Fact]] = {}
        for index, entry in enumerate(entries):
            self._file(index, entry.fact)

    def _file(self, index: int, fact: facts.Fact) -> None:
        step = getattr(fact, "step", None)
        step = step if step in self.state.steps else None
        match fact:
            case facts.Proposed():
                self._started_ms.setdefault(fact.step, fact.at_ms)
            case facts.ModelUsed(key=str(key)) if self.state.keyed_usage[key] is not fact:
                pass
            case facts.ModelUsed(withdrawn=False) | facts.ToolUsed():
                # A corrected figure keeps the span of the one it replaces.
                named = getattr(fact, "key", None)
                span_id = derive_id("otlp call", self.run_id, named, None if named else index)[:16]
                self._calls.setdefault(step, {})[span_id] = fact
            case facts.Noted() if fact.kind not in notes.UNSHOWN:
                self._remarks.setdefault(step, []).append(fact)
            case facts.Own():
                self._remarks.setdefault(step, []).append(fact)
            case facts.Failed(will_retry=True) | facts.KickedBack() | facts.WriteProposed():
                self._remarks.setdefault(step, []).append(fact)
            case facts.RunPaused() | facts.RunResumed() | facts.ApprovalDecided():
                self._remarks.setdefault(step, []).append(fact)

    def spans(self) -> Iterator[_Json]:
        yield self._run_span()
        yield from self._call_spans(None, run_span_id(self.run_id))
        for step in self.state.steps.values():
            calls = list(self._calls.get(step.id, {}).values())
            # A step that is one finished call is that call's span; otherwise calls are children.
            settled = step.state == "committed" or (self.state.ended and step.ended_ms is not None)
            alone = len(calls) == 1 and settled and step.id not in self._parents
            is_call = alone and step.proposed.kind == _kind_of(calls[0])
            yield self._step_span(step, calls[0] if is_call else None)
            if not is_call:
                yield from self._call_spans(step, step.id[:16])

    def _run_span(self) -> _Json:
        first, end = self.state.registered, self.state.ended
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": self.state.name,
            RUN_STATUS: self.state.status,
            **self._plain("input", first.args if first else None),
            **self._plain("output", end.result if end else None),
        }
        times = (first.at_ms if first else 0, end.at_ms if end else self._last_ms)
        span = self._span(run_span_id(self.run_id), None, self.state.name, times, attributes)
        return self._with_outcome(span, None, end if end and end.status == "failed" else None)

    def _step_span(self, step: StepState, call: _Call | None) -> _Json:
        begun, title = step.proposed, step.name
        attributes: _Json = {
            "kortecx.name": step.name,
            "kortecx.step.id": step.id,
            STEP_STATE: "running" if step.failure and self._may_retry(step.failure) else step.state,
            "kortecx.step.attempt": begun.attempt,
            "kortecx.step.reused_from": step.reused_from,
            "kortecx.step.edit": step.edit,
            "gen_ai.agent.name": begun.agent,
            "gen_ai.operation.name": _OPERATIONS.get(begun.kind),
        }
        if call:
            title, about = self._about(call)
            attributes |= about
        attributes |= self._content_of(step, call)
        parent = step.parent[:16] if step.parent else run_span_id(self.run_id)
        ended_ms = self._last_ms if step.ended_ms is None else step.ended_ms
        times = (self._started_ms.get(step.id) or ended_ms, ended_ms)
        span = self._span(step.id[:16], parent, title, times, attributes)
        return self._with_outcome(span, step.id, step.failure)

    def _may_retry(self, failure: facts.Failed) -> bool:
        return failure.will_retry and not self.state.ended

    def _call_spans(self, step: StepState | None, parent: str) -> Iterator[_Json]:
        for span_id, call in self._calls.get(step.id if step else None, {}).items():
            title, attributes = self._about(call)
            attributes["gen_ai.agent.name"] = step.proposed.agent if step else None
            times = (max(call.at_ms - (call.wall_ms or 0), 0), call.at_ms)
            span = self._span(span_id, parent, title, times, attributes)
            if isinstance(call, facts.ToolUsed) and call.failed:
                span["status"] = {"code": 2}
            yield span

    def _about(self, call: _Call) -> tuple[str, _Json]:
        if isinstance(call, facts.ToolUsed):
            return f"execute_tool {call.tool}", {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.tool,
                "kortecx.tool.target": self._text(call.target),
            }
        return f"chat {call.model or ''}".strip(), {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": call.provider,
            "gen_ai.request.model": call.model,
            "gen_ai.response.model": call.model,
            "gen_ai.usage.input_tokens": call.input_tokens,
            "gen_ai.usage.output_tokens": call.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": call.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": call.cache_write_tokens,
            "gen_ai.usage.cost": call.cost_usd,
            COST_ESTIMATED: call.cost_estimated or None,
            "kortecx.role": call.role,
        }

    def _content_of(self, step: StepState, call: _Call | None) -> _Json:
        given, result = step.proposed.input, step.result
        if isinstance(call, facts.ToolUsed):
            return {
                "gen_ai.tool.call.arguments": self._text(given),
                "gen_ai.tool.call.result": self._text(result),
            }
        if call is None:
            return self._plain("input", given) | self._plain("output", result)
        return self._chat("input", "user", given) | self._chat("output", "assistant", result)

    def _chat(self, side: str, role: str, pointer: Pointer | None) -> _Json:
        if parts := messages.with_parts(self._load(pointer), role):
            return {f"gen_ai.{side}.messages": as_text(parts)}
        return self._plain(side, pointer)

    def _plain(self, side: str, pointer: Pointer | None) -> _Json:
        if (value := self._load(pointer)) is None:
            return {}
        mime_type = "text/plain" if isinstance(value, str) else "application/json"
        return {f"{side}.value": as_text(value), f"{side}.mime_type": mime_type}

    def _span(
        self, span_id: str, parent: str | None, name: str, times: tuple[int, int], attributes: _Json
    ) -> _Json:
        session = self.state.registered.session if self.state.registered else None
        return {
            "traceId": self.run_id,
            "spanId": span_id,
            **({"parentSpanId": parent} if parent else {}),
            "name": name or "step",
            "kind": _CLIENT if attributes.get("gen_ai.operation.name") == "chat" else _INTERNAL,
            "startTimeUnixNano": _nanoseconds(times[0]),
            "endTimeUnixNano": _nanoseconds(max(times)),
            "attributes": wire.write_attributes(attributes | {"gen_ai.conversation.id": session}),
        }

    def _with_outcome(
        self, span: _Json, step: str | None, failure: facts.Failed | facts.RunEnded | None
    ) -> _Json:
        remarks = [fact for fact in self._remarks.get(step, ()) if fact is not failure]
        if len(remarks) > _EVENTS_MAX:
            span["droppedEventsCount"] = len(remarks) - _EVENTS_MAX
        remarks = remarks[:_EVENTS_MAX]
        if failure:
            remarks.append(failure)
            message = (self._text(failure.error) or "").encode(errors="backslashreplace").decode()
            span["status"] = {"code": 2, "message": message}
            span["attributes"] += wire.write_attributes({"error.type": failure.error_type})
        if remarks:
            span["events"] = [self._event(fact) for fact in remarks]
        return span

    def _event(self, fact: facts.Fact) -> _Json:
        attributes: _Json
        if isinstance(fact, facts.Failed | facts.RunEnded):
            name = "exception"
            attributes = {"type": fact.error_type, "message": self._text(fact.error)}
            attributes = {f"exception.{key}": value for key, value in attributes.items()}
        elif isinstance(fact, facts.Own):
            name = fact.kind
            attributes = {"fields": self._text(fact.fields), "version": fact.version}
        elif isinstance(fact, facts.Noted):
            name, attributes = f"kortecx.{fact.kind}", {"value": self._text(fact.ref)}
        else:
            name, fields = f"kortecx.{facts.kind_of(fact)}", msgspec.structs.asdict(fact)
            attributes = {
                key: self._text(value) if isinstance(value, Pointer) else value
                for key, value in fields.items()
                if key not in ("at_ms", "step", "limits")
            }
        return {
            "timeUnixNano": _nanoseconds(fact.at_ms),
            "name": name,
            "attributes": wire.write_attributes(attributes),
        }

    def _text(self, pointer: Pointer | None) -> str | None:
        return None if (value := self._load(pointer)) is None else as_text(value)

    def _load(self, pointer: Pointer | None) -> Any:
        if pointer is None or self.state.erased:
            return None
        data = self._content.get(pointer.ref)
        if len(data) > VALUE_BYTES_MAX:
            return f"[{len(data):,} bytes left out; kx content get {pointer.ref}]"
        return values.to_json(values.decode(data, pointer.encoding))


def _kind_of(call: _Call) -> str:
    return "model" if isinstance(call, facts.ModelUsed) else "tool"


def _nanoseconds(unix_ms: int) -> str:
    return str(min(unix_ms * 10**6, 2**64 - 1))
