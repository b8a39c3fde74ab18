"""What the transport makes of each provider's replies: their outcome, their tokens, their cost."""

import base64
import itertools
import json
import struct
import threading
import zlib

import anthropic
import httpx2
import openai
import pytest

import kortecx
from kortecx.integrations._http import exchange
from kortecx.integrations.prices import list_price
from tests.integrations.apps.provider import chunks, completion, sse
from tests.integrations.test_http import (
    ASK,
    HELLO,
    MESSAGE,
    MESSAGE_EVENTS,
    ONE_CALL,
    Api,
    Pieces,
    bytewise,
    events,
    recorded_and_replayed,
    states,
    streamed_text,
    totals,
    whole,
)

CHAT = "http://model.test/v1/chat/completions"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude%3A0"


def posted(store, reply, url=CHAT, **body):
    http = Api(reply).http()
    return recorded_and_replayed(store, lambda: http.post(url, json=body).content)


def named(*kinds):
    return sse(*(kind if kind == "[DONE]" else {"type": kind} for kind in kinds))


def choice(index, reason=None):
    return {"choices": [{"index": index, "delta": {"content": "x"}, "finish_reason": reason}]}


WHOLE_REPLIES = {
    "an error object": ({"error": {"code": 502, "message": "upstream"}}, "failed"),
    "an error in words": ({"error": "model not loaded"}, "failed"),
    "Anthropic's error": ({"type": "error"}, "failed"),
    "a failed response": ({"object": "response", "status": "failed"}, "failed"),
    "a failed choice": ({"choices": [{"finish_reason": "error"}]}, "failed"),
    "errors and no data": ({"errors": [{"message": "no"}], "data": None}, "failed"),
    "a null error": ({"error": None, "output": []}, "committed"),
    "an empty error": ({"error": {"code": None, "message": None}}, "committed"),
    "a batch that failed": ({"object": "batch", "status": "failed"}, "committed"),
    "a list": ([[0.1, 0.2]], "committed"),
}


@pytest.mark.parametrize("name", WHOLE_REPLIES)
def test_error_inside_a_200_fails_the_step_and_still_reaches_the_caller(disk, name):
    body, state = WHOLE_REPLIES[name]
    run = posted(disk, whole(body), model="m")
    assert (states(run), json.loads(run.result())) == ([state], body)


def test_web_page_in_the_place_of_an_answer_is_asked_for_again_in_a_rerun(disk):
    http = Api(httpx2.Response(200, html="<p>Sign in</p>"), whole(MESSAGE)).http()
    run = recorded_and_replayed(disk, lambda note="": http.post(CHAT, json=ASK).text)
    assert states(run) == ["failed"]
    assert json.loads(disk.rerun(run.id, {"note": "again"}).result()) == MESSAGE


STREAMS = {
    "a response": (named("response.created", "response.completed"), "committed"),
    "a response out of tokens": (named("response.created", "response.incomplete"), "committed"),
    "only its summary": (named("response.reasoning_summary_text.done"), "failed"),
    "only its text": (named("response.created", "response.output_text.done"), "failed"),
    "a proxy's end mark": (named("message_start", "content_block_stop", "[DONE]"), "failed"),
    "an image": (
        named("image_generation.partial_image", "image_generation.completed"),
        "committed",
    ),
    "part of an image": (named("image_edit.partial_image"), "failed"),
    "a transcript": (named("transcript.text.delta", "transcript.text.done"), "committed"),
    "speech": (named("speech.audio.delta", "speech.audio.done"), "committed"),
    "one choice of two": (sse(choice(0), choice(1), choice(0, "stop")), "failed"),
    "both choices": (sse(choice(1, "length"), choice(0, "stop")), "committed"),
    "an API of its own": (named("content-delta", "message-end"), "committed"),
    "nothing": ([], "failed"),
    "an unclosed last event": ([b"".join(MESSAGE_EVENTS).rstrip()], "committed"),
    "half a last event": ([b"".join(MESSAGE_EVENTS)[:-8]], "failed"),
    "data over two lines": ([b'data: {"type":\ndata: "message_stop"}\n\n'], "committed"),
    "an error by its name": ([b"event: error\ndata: busy\n\ndata: [DONE]\n\n"], "failed"),
}


@pytest.mark.parametrize("name", STREAMS)
def test_stream_commits_only_if_it_is_whole(disk, name):
    pieces, state = STREAMS[name]
    run = posted(disk, events(bytewise(pieces)), model="m", stream=True)
    assert states(run) == [state]


def test_stream_that_goes_on_after_it_was_closed_is_cut_off(disk, monkeypatch):
    monkeypatch.setattr(exchange, "CLOSED_STREAM_GRACE_S", 0)
    endless = itertools.repeat(chunks(HELLO)[0])
    client = Api(events(endless)).client(openai.OpenAI)

    def ask():
        with client.chat.completions.create(**ASK, stream=True) as stream:
            return next(stream).choices[0].delta.content

    run = recorded_and_replayed(disk, ask)
    assert (run.result(), states(run), run.state.usage.calls) == ("h", ["failed"], 1)


def frame(payload, event="chunk", message="event"):
    if event == "chunk":
        payload = {"bytes": base64.b64encode(json.dumps(payload).encode()).decode()}
    texts = {b":message-type": message.encode(), b":event-type": event.encode()}
    headers = b"\x05:date\x08" + bytes(8)
    for name, text in texts.items():
        headers += bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(text)) + text
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    most = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return most + struct.pack(">I", zlib.crc32(most))


def frames(*parts):
    headers = {"content-type": "application/vnd.amazon.eventstream"}
    pieces = [bytes([byte]) for byte in b"".join(parts)]
    return httpx2.Response(200, headers=headers, stream=Pieces(pieces))


CLAUDE_FRAMES = [frame(json.loads(event.partition(b"data: ")[2])) for event in MESSAGE_EVENTS]
CONVERSE_USAGE = {
    "inputTokens": 5,
    "cacheReadInputTokens": 128_955,
    "cacheWriteInputTokens": 1253,
    "outputTokens": 7,
}
CONVERSE_FRAMES = [
    frame({}, "messageStart"),
    frame({"delta": {"text": "héllo"}}, "contentBlockDelta"),
    frame({}, "messageStop"),
    frame({"usage": CONVERSE_USAGE}, "metadata"),
]


@pytest.mark.parametrize(
    ("api", "parts"),
    [("invoke-with-response-stream", CLAUDE_FRAMES), ("converse-stream", CONVERSE_FRAMES)],
)
def test_bedrock_stream_is_counted_and_read(disk, api, parts):
    run = posted(disk, frames(*parts), f"{BEDROCK}/{api}", messages=[])
    (step,) = run.state.steps.values()
    assert (step.state, totals(run)) == ("committed", ONE_CALL)
    assert (disk.load(step.result)["text"], run.result()) == ("héllo", b"".join(parts))


@pytest.mark.parametrize(
    "end", [b"", CLAUDE_FRAMES[-1][:-9], frame({}, "throttled", "exception"), bytes(40)]
)
def test_bedrock_stream_that_breaks_off_fails(disk, end):
    url = f"{BEDROCK}/invoke-with-response-stream"
    run = posted(disk, frames(*CLAUDE_FRAMES[:-1], end), url, messages=[])
    assert (states(run), totals(run)) == (["failed"], ONE_CALL)


def test_speech_reaches_its_reader_before_it_ends(disk):
    first_was_read = threading.Event()

    def slowly():
        yield b"\xff1"
        assert first_was_read.wait(60)
        yield b"\xff2"

    sound = httpx2.Response(200, headers={"content-type": "audio/mpeg"}, stream=Pieces(slowly()))
    speech = Api(sound).client(openai.OpenAI).audio.speech.with_streaming_response

    def speak():
        with speech.create(model="tts-1", voice="alloy", input="hi") as reply:
            return b"".join(first_was_read.set() or piece for piece in reply.iter_bytes())

    run = recorded_and_replayed(disk, speak)
    assert (run.result(), run.state.usage.calls_without_tokens) == (b"\xff1\xff2", 1)


def counts(tokens_in, tokens_out, **more):
    return {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, **more}


def iteration(kind, tokens_in, tokens_out, **more):
    return {"type": kind, "input_tokens": tokens_in, "output_tokens": tokens_out, **more}


REASONING = {"completion_tokens_details": {"reasoning_tokens": 200}}
COMPACTED = [iteration("compaction", 900, 40), iteration("message", 30, 9)]
ADVISED = [iteration("message", 30, 9), iteration("advisor_message", 50, 5, model="big")]
GEMINI = {
    "promptTokenCount": 30,
    "cachedContentTokenCount": 20,
    "candidatesTokenCount": 9,
    "thoughtsTokenCount": 200,
    "totalTokenCount": 239,
}
BILLS = {
    "reasoning apart": ({"usage": counts(30, 9, total_tokens=239, **REASONING)}, (1, 30, 0, 209)),
    "reasoning in": (
        {"usage": counts(30, 209, total_tokens=239, **REASONING)},
        (1, 30, 0, 209),
    ),
    "thinking": ({"usageMetadata": GEMINI}, (1, 30, 20, 209)),
    "compaction": ({"usage": iteration("", 30, 9, iterations=COMPACTED)}, (1, 930, 0, 49)),
    "an advisor": ({"usage": iteration("", 30, 9, iterations=ADVISED)}, (2, 80, 0, 14)),
    "DeepSeek's cache": ({"usage": counts(30, 9, prompt_cache_hit_tokens=20)}, (1, 30, 20, 9)),
    "only a total": ({"usage": {"total_tokens": 30}}, (1, 30, 0, 0)),
    "Ollama": ({"prompt_eval_count": 30, "eval_count": 9}, (1, 30, 0, 9)),
}


@pytest.mark.parametrize("name", BILLS)
def test_every_billed_token_is_counted(disk, name):
    body, expected = BILLS[name]
    assert totals(posted(disk, whole(body), model="m")) == expected


BYOK = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}


@pytest.mark.parametrize(
    ("usage", "headers", "cost_usd"),
    [
        ({"cost": 0.35}, {}, 0.35),
        ({"cost": 0}, {}, 0),
        ({"cost": {"total_cost": 0.35}}, {}, 0.35),
        ({"cost_in_usd_ticks": 3_500_000_000}, {}, 0.35),
        (BYOK, {}, 0.21),
        ({}, {"x-litellm-response-cost": "0.35"}, 0.35),
        ({"cost": -1}, {"x-litellm-response-cost": "None"}, 2.5),
    ],
)
def test_providers_own_cost_comes_before_the_price_table(usage, headers, cost_usd):
    with kortecx.open(":memory:", prices=list_price) as store:
        reply = whole({"usage": counts(1_000_000, 0, **usage)}, **headers)
        assert posted(store, reply, model="gpt-4o").state.usage.cost_usd == pytest.approx(cost_usd)


def test_upload_names_its_model():
    client = Api(whole({"usage": {"input_tokens": 1000, "output_tokens": 45}})).client(
        openai.OpenAI
    )

    def transcribe():
        client.audio.transcriptions.create(model="gpt-4o-transcribe", file=("a.wav", b"RIFF"))

    with kortecx.open(":memory:", prices=list_price) as store:
        assert recorded_and_replayed(store, transcribe).state.usage.cost_usd > 0


def test_background_response_counts_once_however_often_it_is_fetched(disk):
    queued = {"id": "r1", "background": True, "status": "queued"}
    done = queued | {"status": "completed", "usage": {"input_tokens": 30, "output_tokens": 9}}
    client = Api(*map(whole, (queued, queued, done, done))).client(openai.OpenAI)

    def ask():
        client.responses.create(model="m", input="hi", background=True)
        return [client.responses.retrieve("r1").status for _ in range(3)]

    assert totals(recorded_and_replayed(disk, ask)) == (1, 30, 0, 9)


@pytest.mark.parametrize("effect", [False, True])
@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([(5, 7), (5, 7)], 2),
        ([(130_213, 7)], 2),
        ([(10, 14)], 2),
        ([(None, None)], 2),
        ([(5, 7), (5, 7), (5, 7)], 3),
        ([(40, 2)], 3),
    ],
)
def test_request_that_its_step_also_reports_counts_once(disk, effect, reports, expected):
    client = Api(whole(MESSAGE), whole(MESSAGE)).client(anthropic.Anthropic)

    @kortecx.step(kind="model", effect=effect)
    def think():
        client.messages.create(**ASK)
        client.messages.create(**ASK)
        for tokens_in, tokens_out in reports:
            kortecx.current().usage(model="m", input_tokens=tokens_in, output_tokens=tokens_out)

    usage = recorded_and_replayed(disk, lambda: think()).state.usage
    assert (usage.calls, usage.cached_tokens) == (expected, 2 * 128_955)


def test_steps_report_completes_a_request_that_had_no_usage_and_a_rerun_spends_nothing(disk):
    client = Api(events(chunks(HELLO)[:-2])).client(openai.OpenAI)

    @kortecx.step
    def think():
        text = "".join(streamed_text(client))
        kortecx.current().usage(role="writer", input_tokens=3, output_tokens=5, cost_usd=0.5)
        return text

    run = recorded_and_replayed(disk, lambda note="": think())
    assert (totals(run), run.state.usage.cost_usd) == ((1, 3, 0, 5), 0.5)
    assert disk.rerun(run.id, {"note": "again"}).state.usage.calls == 0


def test_every_header_of_a_reply_reaches_the_caller_also_in_a_replay(disk):
    headers = [(b"link", b'</next>; rel="next"'), (b"x-note", "café".encode())]
    http = Api(httpx2.Response(200, headers=headers, json=completion(HELLO))).http()

    def ask():
        reply = http.post(CHAT, json=ASK)
        return [reply.links["next"]["url"], reply.headers["x-note"]]

    assert recorded_and_replayed(disk, ask).result() == ["/next", "café"]


@pytest.mark.parametrize(("reported_after", "expected"), [(False, (1, 1)), (True, (1, 0))])
def test_model_step_with_no_usage_is_a_call_of_unknown_size(disk, reported_after, expected):
    think = kortecx.step(lambda: "hm", name="think", kind="model")

    def ask():
        think()
        if reported_after:
            kortecx.current().usage(input_tokens=3)

    usage = recorded_and_replayed(disk, ask).state.usage
    assert (usage.calls, usage.calls_without_tokens) == expected
