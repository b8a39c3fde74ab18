"""Spans that come over many requests."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.formats import OtlpReceiver
from kortecx.storage import open_backend, upkeep
from tests.support.traces import TRACE, Read, agent, as_protobuf, chat, request, span, tool


def post(receiver, *spans, protobuf=False):
    document = request(*spans)
    body = as_protobuf(document).SerializeToString() if protobuf else json.dumps(document).encode()
    return receiver.receive(body, protobuf=protobuf)


@st.composite
def deliveries(draw, tool_name="tool {}"):
    """A tree of spans, and the same spans shuffled into requests, some of them sent twice."""
    spans = []
    for number in range(1, draw(st.integers(1, 9)) + 1):
        tokens = 2**number  # so that a sum says which spans were counted
        its_tool = tool(tool_name.format(number))
        about = draw(st.sampled_from([chat(tokens), chat(), agent(tokens), agent(), its_tool, {}]))
        spans.append(span(number, draw(st.integers(1, number - 1)) if number > 1 else None, about))
    sent = draw(st.permutations(spans + draw(st.lists(st.sampled_from(spans), max_size=3))))
    size = draw(st.integers(1, 3))
    return spans, [sent[at : at + size] for at in range(0, len(sent), size)]


@settings(max_examples=150)
@given(deliveries())
def test_any_order_over_any_requests_gives_the_run_of_one_request(delivery):
    spans, requests = delivery
    with open_backend(":memory:") as at_once, open_backend(":memory:") as in_pieces:
        post(OtlpReceiver(at_once), *spans)
        receivers = [OtlpReceiver(in_pieces), OtlpReceiver(in_pieces)]
        for index, some in enumerate(requests):
            post(receivers[index % 3 == 2], *some, protobuf=index % 2 == 1)
        whole, pieced = Read(at_once, TRACE), Read(in_pieces, TRACE)
        assert (pieced.totals, pieced.state.status) == (whole.totals, "finished")
        assert pieced.state.digest == whole.state.digest
        assert len(pieced.facts(facts.Proposed)) == len(spans)


@settings(max_examples=50)
@given(deliveries(tool_name="lookup"))
def test_nested_spans_of_one_tool_count_alike_at_once_and_sent_as_they_end(delivery):
    spans, _ = delivery
    with open_backend(":memory:") as at_once, open_backend(":memory:") as in_pieces:
        post(OtlpReceiver(at_once), *spans)
        for one in reversed(spans):
            post(OtlpReceiver(in_pieces), one)
        assert Read(in_pieces, TRACE).totals == Read(at_once, TRACE).totals


def test_a_wrapper_gives_way_to_the_call_that_arrives_after_it(backend):
    receiver = OtlpReceiver(backend)
    post(receiver, span(1, None, chat(30, model="outer")))
    assert Read(backend, TRACE).totals["input_tokens"] == 30
    post(receiver, span(2, 1, chat(10, model="inner")), span(3, 1, chat(20, model="inner")))
    models = Read(backend, TRACE).receipt.models
    assert [(row.model, row.calls, row.input_tokens) for row in models] == [("inner", 2, 30)]


def test_receivers_that_race_store_each_span_once(location):
    spans = [span(1, None, agent(20)), *(span(n, 1, chat(1)) for n in range(2, 22))]

    def send(start):
        with open_backend(location) as backend:
            receiver = OtlpReceiver(backend)
            for one in spans[start:] + spans[:start]:
                post(receiver, one)

    with open_backend(location) as backend, ThreadPoolExecutor(3) as pool:
        list(pool.map(send, [0, 1, 7]))
        run = Read(backend, TRACE)
        assert (len(run.facts(facts.Proposed)), run.totals["input_tokens"]) == (21, 20)
        assert upkeep.verify(backend).ok


@pytest.mark.parametrize("protobuf", [False, True])
def test_a_bad_span_is_rejected_in_the_reply_and_the_rest_are_kept(backend, protobuf):
    received = post(OtlpReceiver(backend), span(1), span(2) | {"spanId": ""}, protobuf=protobuf)
    reply = received.reply(protobuf=protobuf)
    if protobuf:
        assert ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans == 1
    else:
        assert json.loads(reply)["partialSuccess"]["rejectedSpans"] == "1"
    assert b"no `spanId`" in reply
    assert len(Read(backend, TRACE).state.steps) == 1


@pytest.mark.parametrize(("body", "protobuf", "reply"), [(b"{}", False, b"{}"), (b"", True, b"")])
def test_an_empty_request_is_a_success(backend, body, protobuf, reply):
    assert OtlpReceiver(backend).receive(body, protobuf=protobuf).reply(protobuf=protobuf) == reply


@pytest.mark.parametrize(
    ("body", "protobuf", "cause"),
    [
        (b"{", False, "not readable JSON"),
        (b"[" * 100_000, False, "not readable JSON"),
        (b'{"resourceLogs": []}', False, "no `resourceSpans`"),
        (b'{"resourceSpans": 3}', False, "must be a list"),
        (b'{"resourceSpans": []}', True, "not an OTLP trace request in protobuf"),
    ],
    ids=range(5),
)
def test_a_body_that_is_not_a_trace_request_is_refused(backend, body, protobuf, cause):
    with pytest.raises(InvalidInput, match=cause):
        OtlpReceiver(backend).receive(body, protobuf=protobuf)


def test_late_spans_bring_nothing_back_to_an_erased_run(backend):
    receiver = OtlpReceiver(backend)
    post(receiver, span(1))
    post(receiver, span(2, 1))
    upkeep.erase(backend, run_id=TRACE)
    head = backend.journal.head()
    received = post(receiver, span(3, 1, {"input.value": "private"}))
    assert (received.rejected_spans, backend.journal.head()) == (1, head)


def test_a_pruned_trace_starts_afresh(backend):
    receiver = OtlpReceiver(backend)
    post(receiver, span(1))
    post(receiver, span(2, 1))
    upkeep.prune(backend, older_than_s=0)
    post(receiver, span(2, 1))
    assert [step.name for step in Read(backend, TRACE).state.steps.values()] == ["span 2"]
