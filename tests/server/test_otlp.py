import gzip
import json

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import kortecx
from kortecx import KxClient
from kortecx_server import GatewayLimits, Token
from tests.support.gateway import ask, serving

SECRET = "collector-0123456789"
JSON = {"Content-Type": "application/json"}
GZIP = {**JSON, "Content-Encoding": "gzip"}


@pytest.mark.parametrize("compression", list(Compression))
def test_sdk_exporter_feeds_the_gateway_a_span_at_a_time(store, compression, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(store, tokens=[Token("collector", SECRET)]) as url:
        headers = {"Authorization": f"Bearer {SECRET}"}
        exporter = OTLPSpanExporter(f"{url}/v1/traces", headers=headers, compression=compression)
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        tracer = provider.get_tracer("test")
        with tracer.start_as_current_span("answer"):  # so the root arrives last
            for tokens in (100, 200):
                attributes = {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.request.model": "small",
                    "gen_ai.usage.input_tokens": tokens,
                    "gen_ai.usage.output_tokens": 5,
                }
                tracer.start_span("chat small", attributes=attributes).end()
        provider.shutdown()

    trace = KxClient(store).runs.trace("latest")
    assert [(span.name, span.depth) for span in trace.spans] == [
        ("answer", 0),
        ("chat small", 1),
        ("chat small", 1),
    ]
    assert (trace.status, trace.usage.input_tokens) == ("finished", 300)


def test_json_is_taken_plain_or_gzipped_and_only_once(http, served):
    with kortecx.open(":memory:") as source:
        with source.record("answer") as run, run.step("ask", kind="model") as step:
            step.usage(model="small", input_tokens=7, output_tokens=3)
        document = KxClient(source).runs.export(run.id, format="otlp")

    assert http.post("/v1/traces", content=gzip.compress(document), headers=GZIP).json() == {}
    head = served.journal.head()
    assert http.post("/v1/traces", content=document, headers=JSON).json() == {}
    assert served.journal.head() == head
    assert KxClient(served).runs.get("latest").usage.input_tokens == 7


def test_bad_traces_are_refused_and_store_nothing(served):
    with serving(served, limits=GatewayLimits(traces_bytes=10_000)) as url:
        for body, headers, status in [
            (b"{}", {"Content-Type": "text/plain"}, 415),
            (b"{}", {**JSON, "Content-Encoding": "br"}, 415),
            (b"{}", GZIP, 400),
            (gzip.compress(b"{}")[:-4], GZIP, 400),
            (gzip.compress(b" " * 1_000_000), GZIP, 413),
            (b"\xff\xff", {"Content-Type": "application/x-protobuf"}, 400),
            (json.dumps({"resourceSpans": 1}), JSON, 400),
            (b"[" * 9_000, JSON, 400),
        ]:
            response = ask(url, "POST", "/v1/traces", content=body, headers=headers)
            assert response.status_code == status, response.text
    assert served.journal.head() == 0


def test_protobuf_is_refused_in_protobuf(http):
    headers = {"Content-Type": "application/x-protobuf"}
    response = http.post("/v1/traces", content=b"\xff\xff", headers=headers)
    assert (response.status_code, response.headers["content-type"]) == (400, *headers.values())
    assert "not an OTLP trace request" in Status.FromString(response.content).message
