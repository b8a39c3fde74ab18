"""What spans mean, in each convention and spelling."""

import base64
import json

import pytest

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import notes
from tests.support.traces import (
    T0_MS,
    TRACE,
    Read,
    agent,
    chat,
    import_bytes,
    imported,
    jsonl,
    key_values,
    request,
    span,
    tool,
    usage,
)

FRESH, READ, WRITTEN, ALL_IN = 5, 128_955, 1_253, 130_213
CACHED_CALLS = {
    "OpenTelemetry": chat(ALL_IN, 9)
    | {
        "gen_ai.usage.cache_read.input_tokens": READ,
        "gen_ai.usage.cache_creation.input_tokens": WRITTEN,
    },
    "Anthropic": chat(FRESH, 9)
    | {
        "gen_ai.usage.cache_read_input_tokens": READ,
        "gen_ai.usage.cache_creation_input_tokens": WRITTEN,
    },
    "OpenInference": {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": ALL_IN,
        "llm.token_count.completion": 9,
        "llm.token_count.prompt_details.cache_read": READ,
        "llm.token_count.prompt_details.cache_write": WRITTEN,
    },
    "Vercel": {
        "ai.operationId": "ai.streamText.doStream",
        "ai.usage.inputTokens": FRESH,
        "ai.usage.outputTokens": 9,
        "ai.usage.cachedInputTokens": READ,
        "ai.usage.inputTokenDetails.cacheWriteTokens": WRITTEN,
    },
}


@pytest.mark.parametrize("wrappers", [0, 2])
@pytest.mark.parametrize("convention", CACHED_CALLS)
def test_cached_tokens_are_counted_once(backend, convention, wrappers):
    nested = [span(n + 2, n + 1, CACHED_CALLS[convention]) for n in range(wrappers + 1)]
    run = imported(backend, request(span(1, None, agent(ALL_IN, 9)), *nested))
    usage = run.state.usage
    assert (usage.calls, usage.input_tokens, usage.cached_tokens) == (1, ALL_IN, READ)


def test_a_total_shows_that_the_input_left_the_cache_out(backend):
    more = {"gen_ai.usage.cache_read_input_tokens": 40, "gen_ai.usage.total_tokens": 150}
    assert (
        imported(backend, request(span(1, None, chat(100, 10) | more))).totals["input_tokens"]
        == 100 + 40
    )


@pytest.mark.parametrize(
    ("spans", "calls", "tokens_in"),
    [
        pytest.param([(1, None, agent(30)), (2, 1, chat(10)), (3, 1, chat(20))], 2, 30, id="sum"),
        pytest.param([(1, None, agent(30)), (2, 1, {})], 1, 30, id="only the agent knows"),
        pytest.param([(1, None, chat(30)), (2, 1, chat())], 1, 30, id="only the wrapper knows"),
        pytest.param([(1, None, chat(7)), (2, 1, {}), (3, 2, chat(7))], 1, 7, id="past plumbing"),
        pytest.param([(1, None, chat(7)), (2, 1, tool()), (3, 2, chat(4))], 2, 11, id="in a tool"),
        pytest.param([(1, None, tool() | usage(4)), (2, 1, chat(4))], 1, 4, id="a tool's sum"),
        pytest.param([(1, None, {"gen_ai.request.model": "m"})], 1, 0, id="only a model name"),
    ],
)
def test_a_request_counts_once_however_many_spans_tell_of_it(backend, spans, calls, tokens_in):
    totals = imported(backend, request(*(span(*one) for one in spans))).totals
    assert (totals["model_calls"], totals["input_tokens"]) == (calls, tokens_in)


def respelled(document, **words):
    text = json.dumps(document)
    for old, new in words.items():
        text = text.replace(old, new)
    return json.loads(text)


PLAIN = request(span(1, None, agent()), span(171, 1, chat(3, 4), status={"code": 2}))
IDS = [TRACE, f"{1:016x}", f"{171:016x}"]
SPELLINGS = {
    "an array": [PLAIN],
    "base64 ids": respelled(PLAIN, **{i: base64.b64encode(bytes.fromhex(i)).decode() for i in IDS}),
    "upper case": respelled(PLAIN, **{i: i.upper() for i in IDS}),
    "leading zeros cut": respelled(PLAIN, **{i: i.lstrip("0") for i in IDS}),
    "enum names": respelled(PLAIN, **{'"code": 2': '"code": "STATUS_CODE_ERROR"'}),
    "old names": respelled(
        PLAIN, resourceSpans="batches", scopeSpans="instrumentationLibrarySpans"
    ),
    "snake case": respelled(
        PLAIN,
        Spans="_spans",
        SpanId="_span_id",
        Id="_id",
        TimeUnixNano="_time_unix_nano",
        Value="_value",
    ),
    "Tempo's answer": {"trace": PLAIN, "status": "PARTIAL"},
    "Jaeger's answer": {"result": PLAIN},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_run(backend, other, spelling):
    run, plain = imported(backend, SPELLINGS[spelling]), imported(other, PLAIN)
    assert (run.id, run.totals["input_tokens"]) == (TRACE, 3)
    assert dict(run.state.steps) == dict(plain.state.steps)
    assert [step.state for step in run.state.steps.values()] == ["committed", "failed"]


def test_a_span_is_kept_as_it_came_with_its_resource(backend):
    one = span(1, None, {"odd": {"bytesValue": "AP8="}}, links=[{"traceId": "cd" * 16}], x=[1])
    document = request(one)
    (raw,) = imported(backend, {"data": document, "project": "p"}).notes(notes.RAW)
    resource = document["resourceSpans"][0]["resource"]
    assert raw == {"span": one, "resource": resource, "wrapper": {"data": None, "project": "p"}}


def test_the_root_gives_the_run_its_name_times_session_and_answer(backend):
    about = {"input.value": "why?", "output.value": "because", "gen_ai.conversation.id": "s1"}
    run = imported(backend, request(span(2, 1, chat())), request(span(1, None, agent() | about)))
    first, end = run.state.registered, run.state.ended
    assert (first.name, first.session, first.at_ms) == ("clerk", "s1", T0_MS + 1)
    assert (run.load(first.args), run.load(end.result)) == ("why?", "because")
    assert (end.status, end.at_ms) == ("finished", T0_MS + 99_999)


def test_a_trace_has_no_end_until_its_root_comes(backend):
    child = request(span(2, 1, chat(3, 4)))
    assert imported(backend, child).state.ended is None
    assert imported(backend, child, request(span(1))).state.status == "finished"


def test_a_failed_root_fails_the_run_with_its_exception(backend):
    thrown = key_values({"exception.type": "KeyError", "exception.message": "no such order"})
    root = span(1, status={"code": 2}, events=[{"name": "exception", "attributes": thrown}])
    run = imported(backend, request(root))
    end = run.state.ended
    assert (end.status, end.error_type) == ("failed", "KeyError")
    assert run.load(end.error) == "no such order"


QUESTION = [{"role": "user", "content": "hi"}]
CALL = {"id": "c1", "name": "lookup", "arguments": {"n": 1}}
MESSAGES = {
    "GenAI": {
        "gen_ai.input.messages": '[{"role":"user","parts":[{"type":"text","content":"hi"}]}]',
        "gen_ai.output.messages": json.dumps(
            [{"role": "assistant", "parts": [{"type": "tool_call", **CALL}]}]
        ),
    },
    "OpenLLMetry": {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "hi",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "lookup",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"n": 1}',
    },
    "OpenInference": {
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.content": "hi",
        "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "lookup",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"n": 1}',
    },
    "Vercel": {
        "ai.prompt.messages": '[{"role":"user","content":[{"type":"text","text":"hi"}]}]',
        "ai.response.toolCalls": '[{"toolCallId":"c1","toolName":"lookup","input":{"n":1}}]',
    },
}
CHOICE = json.dumps([{"toolUse": {"toolUseId": "c1", "name": "lookup", "input": {"n": 1}}}])
EVENTS = [
    {"name": "gen_ai.user.message", "attributes": key_values({"content": '[{"text": "hi"}]'})},
    {"name": "gen_ai.choice", "attributes": key_values({"message": CHOICE})},
]


@pytest.mark.parametrize("convention", [*MESSAGES, "span events"])
def test_messages_have_one_shape_whatever_the_convention(backend, convention):
    events = [] if convention in MESSAGES else EVENTS
    one = span(1, None, chat() | MESSAGES.get(convention, {}), events=events)
    run = imported(backend, request(one))
    step = run.step("span 1")
    assert run.load(step.proposed.input) == QUESTION
    assert run.load(step.result) == [{"role": "assistant", "content": "", "tool_calls": [CALL]}]


def test_logs_between_the_traces_are_left_out_with_a_warning(backend):
    report = import_bytes(backend, jsonl({"resourceLogs": []}, request(span(1))))
    assert len(report.runs) == 1
    assert "line 1: logs and metrics are not runs" in report.warnings[0]


def test_spans_that_are_each_others_parents_still_show(backend):
    report = import_bytes(backend, jsonl(request(span(1, 2), span(2, 1), span(3, 3))))
    assert "its own ancestor" in report.warnings[0]
    run = Read(backend, TRACE)
    assert len(run.facts(facts.Committed)) == 3
    run.open_every_view()


def test_spans_may_nest_thousands_deep(backend):
    run = imported(backend, request(*(span(n + 1, n, chat(1, 1)) for n in range(3000))))
    assert (len(run.state.steps), run.totals["input_tokens"]) == (3000, 1)


@pytest.mark.parametrize("key", ["traceId", "spanId"])
def test_a_span_without_an_id_refuses_the_file(backend, key):
    with pytest.raises(InvalidInput, match=f"line 2: a span has no `{key}`"):
        import_bytes(backend, jsonl(request(span(1)), request(span(2) | {key: ""})))
    assert backend.journal.head() == 0
