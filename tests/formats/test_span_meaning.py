"""What a trace adds up to: its calls, its cost, its question and its answer."""

import itertools
import json

import pytest

import kortecx
from kortecx import views
from kortecx.errors import TooLarge
from kortecx.formats import OtlpReceiver, export_otlp, import_runs
from kortecx.formats._otlp import bounds
from kortecx.formats._planning import prices
from kortecx.storage import open_backend
from kortecx.views.words import usage_words
from tests.support.traces import (
    T0_MS,
    TRACE,
    Read,
    agent,
    as_protobuf,
    chat,
    import_bytes,
    imported,
    jsonl,
    key_values,
    konkyo,
    request,
    span,
    tool,
)


def seen_by(library, one):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": library}, "spans": [one]}]}]}


def in_every_order(*documents):
    """The run that these requests make, each sent to a receiver that remembers nothing."""
    for order in itertools.permutations(documents):
        with open_backend(":memory:") as backend:
            for document in order:
                OtlpReceiver(backend).receive(json.dumps(document).encode(), protobuf=False)
            yield Read(backend, TRACE)


def call(number, library, response=None, tokens=(9, 4), later=False):
    about = chat(*tokens) | ({"gen_ai.response.id": response} if response else {})
    times = {"startTimeUnixNano": str((T0_MS + 200_000) * 10**6)} if later else {}
    times |= {"endTimeUnixNano": str((T0_MS + 200_050) * 10**6)} if later else {}
    return seen_by(library, span(number, 1, about, **times))


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([call(2, "a", "r1"), call(3, "a", "r1")], 1),
        ([call(2, "a", "r1", ()), call(3, "b", "r1")], 1),
        ([call(2, "a", "r1"), call(3, "b")], 1),
        ([call(2, "a"), call(3, "b"), call(4, "a"), call(5, "b")], 2),
        ([call(2, "a", "r1"), call(3, "b", "r2")], 2),
        ([call(2, "a"), call(3, "a")], 2),
        ([call(2, "a"), call(3, "b", later=True)], 2),
        ([call(2, "a", "r1"), call(3, "a", "r1", (9, 5))], 2),
    ],
)
def test_one_call_in_spans_side_by_side_counts_once(calls, expected):
    for run in in_every_order(*calls):
        assert (run.totals["model_calls"], run.totals["input_tokens"]) == (expected, 9 * expected)


def event(name, **attributes):
    return {"name": name, "attributes": key_values(attributes)}


LLM = {"openinference.span.kind": "LLM"}
SAID = {"llm.input_messages.0.message.role": "user"}
COUNTED = event("metadata", prompt_tokens=9, completion_tokens=4)
THOUGHT = {"gen_ai.usage.reasoning_tokens": 30, "gen_ai.usage.total_tokens": 43}


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (span(1, None, LLM, name="OpenAI._prepare_chat_with_tools"), {}),
        (
            span(1, None, LLM | SAID, name="Own._chat"),
            {"model_calls": 1, "model_calls_without_usage": 1},
        ),
        (span(1, None, {"gen_ai.tool.name": "lookup"}), {"tool_calls": 1}),
        (span(1, None, tool("(merged tools)")), {}),
        (span(1, None, {"span.type": "agentic.tool.invocation"}), {"tool_calls": 1}),
        (span(1, events=[COUNTED]), {"model_calls": 1, "input_tokens": 9, "output_tokens": 4}),
        (span(1, None, chat(20), events=[COUNTED]), {"model_calls": 1, "input_tokens": 20}),
        (
            span(1, None, chat(9, 4) | THOUGHT),
            {"model_calls": 1, "input_tokens": 9, "output_tokens": 34},
        ),
    ],
)
def test_span_counts_as_what_it_was(backend, one, expected):
    assert +imported(backend, request(one)).totals == expected


def test_tool_call_that_is_also_a_part_of_its_message_is_listed_once(backend):
    said = "llm.output_messages.0.message."
    about = LLM | {f"{said}contents.0.message_content.type": "tool_use"}
    for place in ("tool_calls.0.", "contents.0."):
        about |= {f"{said}{place}tool_call.id": "t1", f"{said}{place}tool_call.function.name": "w"}
    run = imported(backend, request(span(1, None, about)))
    assert [one["name"] for one in run.load(run.step("span 1").result)[0]["tool_calls"]] == ["w"]


PRICED = request(span(1, None, chat(1000, 100, model="gpt-4o")))


def test_call_is_priced_as_an_estimate_that_stays_one_through_an_export(backend, other):
    usage = imported(backend, PRICED).receipt.usage
    assert usage_words(usage).endswith("cost $0.0035 (estimated)")
    import_bytes(other, b"".join(export_otlp(backend, TRACE)))
    assert Read(other, TRACE).receipt.usage == usage


def test_spans_own_cost_and_the_stores_prices_come_before_the_table(backend):
    stated = span(1, None, chat(1000, 100, model="gpt-4o") | {"gen_ai.usage.cost": 0.5})
    usage = imported(backend, request(stated)).receipt.usage
    assert (usage.cost_usd, usage.cost_estimated) == (0.5, False)
    with kortecx.open(":memory:", prices={"gpt-4o": {"input": 1000, "output": 0}}) as store:
        OtlpReceiver(store.backend, prices=store.pricer).receive(jsonl(PRICED), protobuf=False)
        assert store.state(TRACE).usage.cost_usd == 1


def test_without_the_table_a_call_has_no_cost(backend, monkeypatch):
    monkeypatch.setattr(prices, "_table_is_installed", lambda: False)
    assert imported(backend, PRICED).state.usage.cost_usd is None


def turn(question, answer):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    return chat(9, 4) | {
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": answer}]),
    }


def test_answer_is_the_last_models_in_whatever_order_the_spans_come():
    # A lower number ends later, so the save is last of all and the tool is after the first turn.
    spans = [
        span(1),
        span(2, 1, {"output.value": "saved"}),
        span(3, 1, turn("Rain?", "Yes.")),
        span(4, 1, turn("Rain?", "Let me look.")),
    ]
    for run in in_every_order(*map(request, spans)):
        assert run.load(run.state.ended.result) == "Yes."


def test_agent_shows_its_question_and_the_tools_deep_beneath_it(backend):
    spans = [
        span(1, None, agent()),
        span(2, 1, turn("Rain?", "Yes.")),
        span(3, 2),
        span(4, 3, tool()),
    ]
    run = imported(backend, request(*spans))
    detail = views.span_detail(run.entries, run.step("span 1").id, run.load)
    assert (run.load(run.state.registered.args), run.receipt.answer.value) == ("Rain?", "Yes.")
    assert [used.tool for used in detail.tool_calls] == ["lookup"]


def test_trace_without_its_root_shows_what_its_outermost_span_gave(backend):
    spans = [span(2, 1, {"output.value": "Yes."}), span(3, 2, turn("Rain?", "Hm."))]
    run = imported(backend, request(*spans))
    assert (run.state.ended, run.receipt.answer.value) == (None, "Yes.")


@pytest.mark.parametrize("fails", [False, True])
def test_own_trace_file_reads_back_with_its_name_and_its_end(backend, tmp_path, fails):
    @kortecx.step(kind="model", retries=1, backoff_s=0)
    def draft():
        if kortecx.current().attempt == 1:
            raise TimeoutError("slow")
        kortecx.current().usage(input_tokens=9)

    @kortecx.workflow
    def essay():
        draft()
        if fails:
            raise KeyError("no title")

    with kortecx.open(":memory:", trace_dir=tmp_path) as store:
        original = store.run(essay).state
    (read,) = import_runs(backend, tmp_path).runs
    run = Read(backend, read.instance_id)
    assert (run.state.name, run.state.status) == ("essay", original.status)
    assert run.state.ended.error_type == original.ended.error_type
    assert [step.state for step in run.state.steps.values()] == ["failed", "committed"]
    assert run.totals["input_tokens"] == 9


def test_line_without_a_latency_gains_none(backend):
    run = imported(backend, konkyo("a", "did"), konkyo("b", "did", latencyMs=0))
    assert [line.latency_ms for line in views.trace_lines(run.entries, run.load)] == [None, 0]


def as_body(document, protobuf):
    return as_protobuf(document).SerializeToString() if protobuf else jsonl(document)


@pytest.mark.parametrize("protobuf", [False, True])
@pytest.mark.parametrize(
    ("limit", "cause"),
    [("PARTS_MAX", "objects and values"), ("SPANS_MAX", "spans and"), ("SHARED_BYTES_MAX", "MiB")],
)
def test_request_past_a_limit_is_refused_whole(backend, monkeypatch, protobuf, limit, cause):
    spans = [span(1, trace=f"{number:032x}", events=[{}] * 9) for number in range(1, 7)]
    body = as_body(request(*spans, service="x" * 3000), protobuf)
    monkeypatch.setattr(bounds, limit, 10_000 if limit == "SHARED_BYTES_MAX" else 50)
    with pytest.raises(TooLarge, match=cause):
        OtlpReceiver(backend).receive(body, protobuf=protobuf)
    assert backend.journal.head() == 0


@pytest.mark.parametrize("protobuf", [False, True])
def test_text_that_looks_like_structure_counts_against_no_limit(backend, monkeypatch, protobuf):
    monkeypatch.setattr(bounds, "PARTS_MAX", 50)
    body = as_body(request(span(1, None, {"input.value": '{"a": [1,\n\0' * 500})), protobuf)
    assert OtlpReceiver(backend).receive(body, protobuf=protobuf).runs[0].created


def tool_span(number, parent, library, call_id=None, arguments=None, name="lookup", later=False):
    about = tool(name) | ({"gen_ai.tool.call.id": call_id} if call_id else {})
    about |= {"gen_ai.tool.call.arguments": arguments} if arguments else {}
    times = {"startTimeUnixNano": str((T0_MS + 200_000) * 10**6)} if later else {}
    times |= {"endTimeUnixNano": str((T0_MS + 200_050) * 10**6)} if later else {}
    return seen_by(library, span(number, parent, about, **times))


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([tool_span(2, 1, "a", arguments="x"), tool_span(3, 2, "b", arguments="[x]")], 1),
        ([tool_span(2, 1, "a"), tool_span(3, 2, "a"), tool_span(4, 3, "b")], 1),
        ([tool_span(2, 1, "a", "c1"), tool_span(3, 1, "a", "c1")], 1),
        ([tool_span(2, 1, "a"), tool_span(3, 1, "b")], 1),
        ([tool_span(2, 1, "a"), tool_span(3, 1, "a")], 2),
        ([tool_span(2, 1, "a", "c1"), tool_span(3, 1, "b", "c2")], 2),
        ([tool_span(2, 1, "a", "c1"), tool_span(3, 1, "a", "c1", later=True)], 2),
        ([tool_span(2, 1, "a", "c1", "x"), tool_span(3, 1, "a", "c1", "y")], 2),
        ([tool_span(2, 1, "a", arguments="x"), tool_span(3, 2, "a", arguments="y")], 2),
        ([tool_span(2, 1, "a"), tool_span(3, 2, "b", name="fetch")], 2),
    ],
)
def test_one_tool_call_in_several_spans_counts_once(spans, expected):
    for run in in_every_order(*spans):
        assert run.totals["tool_calls"] == expected


@pytest.mark.parametrize(("between", "expected"), [({}, 1), (agent("helper"), 2)])
def test_a_tool_is_called_again_only_by_an_agent_beneath_it(between, expected):
    spans = [span(2, 1, tool()), span(3, 2, between), span(4, 3, tool())]
    with open_backend(":memory:") as backend:
        import_bytes(backend, json.dumps(request(*spans)).encode())
        assert Read(backend, TRACE).totals["tool_calls"] == expected
