"""Small trace files in each foreign format, and ways to read back what they became."""

import base64
import io
import json
import re
from collections import Counter

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from kortecx import facts, values, views
from kortecx.fold import fold
from kortecx.formats import import_runs

T0_MS = 1_800_000_000_000
TRACE = "ab" * 16


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def import_bytes(backend, data, **options):
    return import_runs(backend, io.BytesIO(data), name="trace.jsonl", **options)


def imported(backend, *records):
    """The one run that these records make."""
    (run,) = import_bytes(backend, jsonl(*records)).runs
    return Read(backend, run.instance_id)


class Read:
    def __init__(self, backend, run_id):
        self.backend = backend
        self.id = run_id
        self.entries = backend.journal.read(run_id=run_id)
        self.state = fold(self.entries)

    def load(self, pointer):
        return values.decode(self.backend.content.get(pointer.ref), pointer.encoding)

    def facts(self, kind):
        return [entry.fact for entry in self.entries if isinstance(entry.fact, kind)]

    def notes(self, kind):
        return [self.load(note.ref) for note in self.facts(facts.Noted) if note.kind == kind]

    def step(self, name):
        (found,) = (step for step in self.state.steps.values() if step.name == name)
        return found

    @property
    def record(self):
        return views.summarize_record(self.entries, self.load)

    @property
    def receipt(self):
        return views.receipt(self.entries, self.load)

    @property
    def totals(self):
        usage = self.state.usage
        return Counter(
            model_calls=usage.calls,
            model_calls_without_usage=usage.calls_without_tokens,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            tool_calls=len(self.facts(facts.ToolUsed)),
        )

    def open_every_view(self):
        views.render_record(self.entries, self.load)
        views.receipt(self.entries, self.load)
        views.trace_lines(self.entries, self.load)
        views.projection(self.entries)
        views.score(self.entries)
        for span in views.trace(self.entries).spans:
            views.span_detail(self.entries, span.mote_id, self.load)


def konkyo(step, action, *, run="r1", agent="writer", second=0, **more):
    ts = f"2027-01-15T08:00:{second:02}.000Z"
    return {"ts": ts, "runId": run, "agent": agent, "step": step, "action": action, **more}


def obversa(kind, *path, ms=0, **more):
    return {"kind": kind, "ts": T0_MS + ms, "path": list(path), **more}


def span(number, parent=None, attributes=None, *, name=None, trace=TRACE, **more):
    """Span `number` starts that many milliseconds in, and outlasts those with higher numbers."""
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        **({"parentSpanId": f"{parent:016x}"} if parent else {}),
        "name": name or f"span {number}",
        "startTimeUnixNano": str((T0_MS + number) * 10**6),
        "endTimeUnixNano": str((T0_MS + 100_000 - number) * 10**6),
        "attributes": key_values(attributes or {}),
        **more,
    }


def key_values(attributes):
    def any_value(value):
        if isinstance(value, dict):
            return value
        kind = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
        return {kind[type(value)]: str(value) if type(value) is int else value}

    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def request(*spans, service="shop"):
    resource = {"attributes": key_values({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def as_protobuf(document):
    """Parsed by opentelemetry-proto, which refuses unknown fields and wants ids in base64."""
    text = re.sub(
        r'("(?:traceId|spanId|parentSpanId)": ")(\w*)',
        lambda found: found[1] + base64.b64encode(bytes.fromhex(found[2])).decode(),
        json.dumps(document),
    )
    return json_format.Parse(text, ExportTraceServiceRequest())


def usage(tokens_in=None, tokens_out=None):
    given = {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}
    return {key: count for key, count in given.items() if count is not None}


def chat(tokens_in=None, tokens_out=None, model="m"):
    about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    return about | usage(tokens_in, tokens_out)


def agent(tokens_in=None, tokens_out=None, name="clerk"):
    about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return about | usage(tokens_in, tokens_out)


def tool(name="lookup"):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
