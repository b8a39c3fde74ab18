"""Jaeger's JSON, the Python SDK's spans and console output, and gzip."""

import gzip
import io
import json

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from kortecx import facts
from kortecx.errors import InvalidInput, TooLarge
from kortecx.formats import OtlpReceiver, import_runs
from kortecx.formats._reading import scan, unpack
from tests.support.traces import (
    T0_MS,
    TRACE,
    Read,
    chat,
    import_bytes,
    imported,
    jsonl,
    request,
    span,
    tool,
)


@pytest.fixture(scope="module")
def traced():
    """A real SDK's spans, and what a program that prints beside them writes."""
    console = io.StringIO()
    memory = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=console)))
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer = provider.get_tracer("app")
    console.write('[INFO] starting\n{"level": "debug"}\n')
    with tracer.start_as_current_span("main"):
        console.write("a streamed answer with no line end")
        tracer.start_span("chat", attributes=chat(9, 4) | {"output.value": "Yes {\n}"}).end()
        with pytest.raises(KeyError), tracer.start_as_current_span("look", attributes=tool()):
            raise KeyError("no such order")
    console.write("done\n")
    return memory.get_finished_spans(), console.getvalue()


def outline(run):
    steps = [
        (step.id, step.name, step.state, step.proposed.parent, step.failure and step.failure.error)
        for step in run.state.steps.values()
    ]
    return run.id, run.state.name, run.state.status, run.totals, sorted(steps)


SAVED_AS = {
    "console output": lambda spans, console: console,
    "on Windows": lambda spans, console: "\ufeff" + console.replace("\n", "\r\n"),
    "one after another": lambda spans, _: "".join(one.to_json() + "\n" for one in spans),
    "lines": lambda spans, _: "\n".join(one.to_json(indent=None) for one in spans),
    "a list": lambda spans, _: "[\n" + ",\n".join(one.to_json() for one in spans) + "]",
    "a batch": lambda spans, _: json.dumps({"batch": [json.loads(s.to_json()) for s in spans]}),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_sdks_json_gives_the_run_that_its_otlp_gives(backend, other, traced, saved_as):
    body = encode_spans(traced[0]).SerializeToString()
    (sent,) = OtlpReceiver(other).receive(body, protobuf=True).runs
    (read,) = import_bytes(backend, SAVED_AS[saved_as](*traced).encode()).runs
    run = Read(backend, read.instance_id)
    assert outline(run) == outline(Read(other, sent.instance_id))
    assert (run.totals["input_tokens"], run.receipt.answer.value) == (9, "Yes {\n}")


@pytest.mark.parametrize("chunk_bytes", [200, 333, 5000])
def test_console_output_may_be_cut_short_and_read_in_any_pieces(
    backend, monkeypatch, traced, chunk_bytes
):
    monkeypatch.setattr(scan, "_READ_BYTES", chunk_bytes)
    text = traced[1].removeprefix('[INFO] starting\n{"level": "debug"}\n').partition("end")[2]
    report = import_bytes(backend, text[:-200].encode())
    assert report.warnings == ["trace.jsonl: the last span is cut short, and was left out."]
    run_id = report.runs[0].instance_id
    assert len(Read(backend, run_id).state.steps) == 2
    assert "printed between its spans" in import_bytes(backend, text.encode()).warnings[0]
    assert Read(backend, run_id).state.status == "finished"


def tags(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def jaeger_span(number, references=(), attributes=None, **more):
    return {
        "traceID": TRACE,
        "spanID": f"{number:x}",
        "operationName": f"span {number}",
        "references": [
            {"refType": kind, "traceID": trace, "spanID": f"{parent:016x}"}
            for kind, trace, parent in references
        ],
        "startTime": (T0_MS + number) * 1000,
        "duration": (100_000 - 2 * number) * 1000,
        "tags": tags(**attributes or {}),
        "processID": "p1",
        **more,
    }


THROWN = {"event": "exception", "exception.type": "KeyError", "exception.message": "no"}
JAEGER_TRACE = {
    "traceID": TRACE,
    "spans": [
        jaeger_span(1, [("FOLLOWS_FROM", "cd" * 16, 7)]),
        jaeger_span(2, [("FOLLOWS_FROM", TRACE, 3), ("CHILD_OF", TRACE, 1)], chat("9", 4)),
        jaeger_span(
            3,
            [("FOLLOWS_FROM", TRACE, 1)],
            tool() | {"error": True},
            logs=[{"timestamp": T0_MS * 1000, "fields": tags(**THROWN)}],
        ),
    ],
    "processes": {"p1": {"serviceName": "shop", "tags": tags(**{"session.id": "s1"})}},
}


@pytest.mark.parametrize(
    "records",
    [[{"data": [JAEGER_TRACE], "total": 0, "errors": None}], [JAEGER_TRACE], [[JAEGER_TRACE]]],
)
def test_jaeger_trace_has_its_tree_times_errors_and_usage(backend, records):
    run = imported(backend, *records)
    root = run.step("span 1")
    assert (run.id, run.state.status, run.state.registered.session) == (TRACE, "finished", "s1")
    assert (root.proposed.at_ms, root.ended_ms) == (T0_MS + 1, T0_MS + 99_999)
    assert run.step("span 2").proposed.parent == run.step("lookup").proposed.parent == root.id
    assert run.step("lookup").failure.error_type == "KeyError"
    assert (run.totals["input_tokens"], run.totals["tool_calls"]) == (9, 1)
    run.open_every_view()


def test_trace_that_came_as_otlp_gains_nothing_from_jaegers_copy(backend):
    imported(backend, request(span(1), span(2, 1, chat(9, 4)), span(3, 1, tool())))
    assert import_bytes(backend, jsonl(JAEGER_TRACE)).runs[0].facts_added == 0


def test_jaeger_search_that_found_nothing_has_no_runs(backend):
    report = import_bytes(backend, jsonl({"data": [], "total": 0, "errors": None}))
    assert (report.runs, report.warnings) == ([], ["trace.jsonl: there are no runs in it."])


def test_jaeger_span_without_an_id_refuses_the_file(backend):
    with pytest.raises(InvalidInput, match="line 1: a span has no `spanID`"):
        imported(backend, JAEGER_TRACE | {"spans": [{"operationName": "x"}]})


def test_gzipped_file_is_read_whatever_its_name_and_found_in_a_folder(backend, other, tmp_path):
    lines = [jsonl(request(span(1))), jsonl(request(span(2, 1, chat(9, 4))))]
    (tmp_path / "spans.jsonl.gz").write_bytes(b"".join(map(gzip.compress, lines)))
    import_runs(backend, tmp_path)
    import_bytes(other, gzip.compress(b"".join(lines)))
    assert Read(backend, TRACE).totals["input_tokens"] == 9
    assert backend.journal.run(TRACE).head == other.journal.run(TRACE).head


def test_gzip_that_unpacks_past_all_measure_is_refused(backend, monkeypatch):
    monkeypatch.setattr(unpack, "_ALWAYS_UNPACKED_BYTES", 2**20)
    with pytest.raises(TooLarge, match="over 300 times its size"):
        import_bytes(backend, gzip.compress(b" " * 2**23))


@pytest.mark.parametrize("in_pieces", [False, True])
def test_large_resource_is_stored_once_and_still_names_the_run(backend, monkeypatch, in_pieces):
    if in_pieces:
        monkeypatch.setattr(scan, "_READ_BYTES", 1000)
    document = request(*(span(number, 1) for number in range(2, 60)))
    resource = document["resourceSpans"][0]["resource"]
    resource["attributes"].append({"key": "k", "value": {"stringValue": "x" * 50_000}})
    run = imported(backend, document)
    raws = run.notes("raw")
    assert (run.state.name, len(run.facts(facts.Proposed))) == ("shop", 58)
    assert raws.count(resource) == 1
    assert len(json.dumps(raws)) < 2 * len(json.dumps(document))
