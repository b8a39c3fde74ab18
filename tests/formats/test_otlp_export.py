"""A run as OTLP, in a file and at a collector."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as semconv

from kortecx import facts, values
from kortecx.errors import Denied, InvalidInput, Unreachable
from kortecx.formats import OtlpReceiver, export_otlp, send_otlp
from kortecx.storage import upkeep
from tests.support.traces import T0_MS, Read, as_protobuf, import_bytes

RUN = "c" * 32
PLAN, DRAFT, SEARCH = (facts.derive_id(name) for name in ("plan", "draft", "search"))


class Script:
    """Writes a run one fact at a time, so that a test can export it at any point."""

    def __init__(self, backend):
        self.backend, self.blobs = backend, []

    def value(self, value):
        self.blobs.append(values.encode(value))
        return self.blobs[-1].pointer

    def write(self, *history):
        for at_ms, fact in enumerate(history, T0_MS):
            journal = self.backend.journal
            add = journal.create if isinstance(fact, facts.RunRegistered) else journal.append
            add(RUN, [replace(fact, at_ms=at_ms)], blobs=self.blobs)
            yield


def history(backend):
    """A crash, a failed attempt, a retried tool and a corrected figure: 130,263 tokens in."""
    script = Script(backend)
    value = script.value
    question = value([{"role": "user", "content": "private \udc00"}])
    return script.write(
        facts.RunRegistered("article", value({"topic": "private"}), "durable", session="s1"),
        facts.Proposed(PLAN, "plan", question, kind="model", agent="planner"),
        facts.ModelUsed(PLAN, "big", "acme", None, 130_213, 9, 128_955, 1_253, 0.25),
        facts.Committed(PLAN, value("private plan")),
        facts.Proposed(DRAFT, "draft", kind="model"),
        facts.ModelUsed(DRAFT, "small", input_tokens=10, output_tokens=1),
        facts.RunResumed(),
        facts.Proposed(DRAFT, "draft", kind="model", attempt=2),
        facts.ModelUsed(DRAFT, "small", input_tokens=10, cached_tokens=30),
        facts.Failed(DRAFT, "Timeout", value("slow"), will_retry=True),
        facts.Proposed(DRAFT, "draft", kind="model", attempt=3),
        facts.ModelUsed(DRAFT, "small", input_tokens=30, output_tokens=3, wall_ms=1, key="k"),
        facts.ModelUsed(DRAFT, "small", input_tokens=30, output_tokens=3, wall_ms=2, key="k"),
        facts.Committed(DRAFT, value({"score": float("nan"), "raw": b"\xff"})),
        facts.Proposed(SEARCH, "search", value({"q": "private"}), kind="tool"),
        facts.ToolUsed(SEARCH, "search", failed=True),
        facts.Failed(SEARCH, "OSError", value("down"), will_retry=True),
        facts.Proposed(SEARCH, "search", kind="tool", attempt=2),
        facts.ToolUsed(SEARCH, "search"),
        facts.Committed(SEARCH, value("x" * 300_000)),
        facts.ModelUsed(None, "unmeasured"),
        facts.RunEnded("finished", value("private answer")),
    )


def exported(backend):
    return b"".join(export_otlp(backend, RUN))


@pytest.fixture
def document(backend):
    list(history(backend))
    return exported(backend)


def spans_of(message):
    return [s for r in message.resource_spans for scope in r.scope_spans for s in scope.spans]


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def test_it_parses_with_opentelemetry_proto_as_one_tree(document):
    spans = spans_of(as_protobuf(json.loads(document)))
    ids = {span.span_id for span in spans}
    assert len(ids) == len(spans)
    assert {(span.trace_id.hex(), len(span.span_id)) for span in spans} == {(RUN, 8)}
    assert [span.name for span in spans if span.parent_span_id not in ids] == ["article"]
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)


def test_a_model_step_has_the_genai_attributes(document):
    spans = spans_of(as_protobuf(json.loads(document)))
    (given,) = (attributes(span) for span in spans if span.name == "chat big")
    expected = {
        semconv.GEN_AI_OPERATION_NAME: "chat",
        semconv.GEN_AI_PROVIDER_NAME: "acme",
        semconv.GEN_AI_REQUEST_MODEL: "big",
        semconv.GEN_AI_AGENT_NAME: "planner",
        semconv.GEN_AI_CONVERSATION_ID: "s1",
        semconv.GEN_AI_USAGE_INPUT_TOKENS: 130_213,
        semconv.GEN_AI_USAGE_OUTPUT_TOKENS: 9,
        semconv.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 128_955,
        semconv.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: 1_253,
    }
    assert {key: given[key] for key in expected} == expected
    assert json.loads(given[semconv.GEN_AI_OUTPUT_MESSAGES]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "private plan"}]}
    ]


def test_adding_up_every_span_gives_the_usage_that_was_reported(document):
    spans = spans_of(as_protobuf(json.loads(document)))
    assert sum(attributes(s).get(semconv.GEN_AI_USAGE_INPUT_TOKENS, 0) for s in spans) == 130_263


def test_exported_twice_and_imported_twice_the_totals_are_the_same(backend, other, document):
    assert exported(backend) == document
    import_bytes(other, document)
    assert import_bytes(other, exported(backend)).runs[0].facts_added == 0
    run, copy = Read(backend, RUN), Read(other, RUN)
    assert (copy.state.usage, copy.totals) == (run.state.usage, run.totals)
    assert (copy.state.name, copy.load(copy.state.ended.result)) == ("article", "private answer")
    copy.open_every_view()


def test_exports_made_while_the_run_goes_on_add_up_to_the_same_totals(backend, other):
    for _ in history(backend):
        import_bytes(other, exported(backend))
        assert Read(other, RUN).totals == Read(backend, RUN).totals
    copy = Read(other, RUN)
    assert copy.state.status == "finished"
    ended = {step.name: step.state for step in copy.state.steps.values() if not step.parent}
    assert [ended[name] for name in ("plan", "draft", "search")] == ["committed"] * 3


def test_its_own_spans_add_nothing_to_the_run_they_came_from(backend, document):
    report = import_bytes(backend, document)
    assert report.runs[0].facts_added == 0
    assert "here already from another source" in report.warnings[0]


def test_a_large_value_is_replaced_by_its_ref(backend, document):
    ref = Read(backend, RUN).step("search").result_ref
    assert f"[300,000 bytes left out; kx content get {ref}]".encode() in document


def test_an_erased_run_keeps_its_usage_and_shows_no_text(backend, other, document):
    upkeep.erase(backend, run_id=RUN)
    assert b"private" in document
    assert b"private" not in exported(backend)
    import_bytes(other, exported(backend))
    assert Read(other, RUN).totals == Read(backend, RUN).totals


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.seen.append((self.path, self.headers, body))
            self.send_response(server.status)
            self.send_header("content-type", server.media_type)
            self.end_headers()
            self.wfile.write(server.reply)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.reply = [], 200, b""
        server.media_type = "application/x-protobuf"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["", "/", "/v1/traces"])
def test_a_collector_gets_the_same_spans_as_protobuf(document, collector, path):
    count = send_otlp(document, collector.url + path, headers={"x-key": "k"})
    ((path, headers, body),) = collector.seen
    assert (path, headers["x-key"]) == ("/v1/traces", "k")
    assert headers["content-type"] == "application/x-protobuf"
    spans = spans_of(service.ExportTraceServiceRequest.FromString(body))
    assert (spans, count) == (spans_of(as_protobuf(json.loads(document))), len(spans))


def test_a_large_run_goes_in_requests_that_a_collector_accepts(backend, other, collector):
    script = Script(backend)
    result = script.value("x" * 250_000)
    steps = [facts.derive_id(number) for number in range(20)]
    work = [f for step in steps for f in (facts.Proposed(step, "s"), facts.Committed(step, result))]
    list(script.write(facts.RunRegistered("big"), *work))
    send_otlp(exported(backend), collector.url)
    for _, _, body in collector.seen:
        assert len(body) < 4 * 2**20
        OtlpReceiver(other).receive(body, protobuf=True)
    assert len(Read(other, RUN).facts(facts.Committed)) == 20


PARTLY = {"partial_success": {"rejected_spans": 2, "error_message": "too old"}}


@pytest.mark.parametrize(
    ("status", "reply", "error", "cause"),
    [
        (401, b"", Denied, "answered 401"),
        (400, b"", InvalidInput, "refusing the spans"),
        (503, b"", Unreachable, "try again later"),
        (200, b"<html>", Unreachable, "not in OTLP"),
        (200, service.ExportTraceServiceResponse(**PARTLY), InvalidInput, "2 spans: too old"),
    ],
)
def test_a_refusal_is_named_without_the_password(document, collector, status, reply, error, cause):
    collector.status = status
    collector.reply = reply if isinstance(reply, bytes) else reply.SerializeToString()
    with pytest.raises(error, match=cause) as caught:
        send_otlp(document, collector.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(caught.value)


def test_a_collector_that_is_down_is_named(document):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="did not answer"):
            send_otlp(document, f"http://127.0.0.1:{ours.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "collector", "file:///traces", "http://["])
def test_an_address_that_is_not_http_is_refused(document, address):
    with pytest.raises(InvalidInput, match="must be like"):
        send_otlp(document, address)


def test_a_header_cannot_smuggle_another(document, collector):
    with pytest.raises(InvalidInput, match="not valid in HTTP"):
        send_otlp(document, collector.url, headers={"x-key": "k\r\nx-other: 1"})
    assert collector.seen == []


@pytest.mark.parametrize(
    ("media_type", "reply", "error"),
    [
        ("text/html", b"<p>Sign in</p>", Unreachable),
        ("text/html", b"", Unreachable),
        ("text/plain", b"Welcome to the proxy", Unreachable),
        ("application/json", b'{"partialSuccess": {"rejectedSpans": "2"}}', InvalidInput),
    ],
)
def test_a_200_that_took_nothing_is_not_counted_as_sent(
    document, collector, media_type, reply, error
):
    collector.media_type = media_type
    collector.reply = reply
    with pytest.raises(error):
        send_otlp(document, collector.url)


def test_a_collector_may_answer_in_json(document, collector):
    collector.media_type = "application/json"
    collector.reply = b'{"partialSuccess": {}}'
    assert send_otlp(document, collector.url) > 0
