"""The real SDKs over the transports."""

import contextlib
import gzip
import threading

import anthropic
import anyio
import httpx2
import openai
import pytest

import kortecx
from kortecx.errors import ReplayDiverged
from kortecx.integrations.http import AsyncKortecxTransport, KortecxTransport
from kortecx.runtime import Delta
from tests.integrations.apps.provider import chunks, completion, sse
from tests.integrations.apps.world import KEY
from tests.support.written import files_with

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 9}
HELLO = {"content": "héllo"}
ANTHROPIC_USAGE = {
    "input_tokens": 5,
    "cache_read_input_tokens": 128_955,
    "cache_creation_input_tokens": 1253,
    "output_tokens": 7,
}
MESSAGE = {"model": "m", "content": [{"type": "text", "text": "héllo"}], "usage": ANTHROPIC_USAGE}
MESSAGE_EVENTS = sse(
    {
        "type": "message_start",
        "message": {**MESSAGE, "content": [], "usage": {**ANTHROPIC_USAGE, "output_tokens": 1}},
    },
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "héllo"}},
    {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 7, "input_tokens": None}},
    {"type": "message_stop"},
)
RESPONSE = {
    "model": "m",
    "usage": {
        "input_tokens": 130_213,
        "output_tokens": 7,
        "input_tokens_details": {"cached_tokens": 128_955},
    },
}
ONE_CALL = (1, 130_213, 128_955, 7)


class Api:
    """Gives each of its replies once, so a request too many is an error."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def __call__(self, request):
        self.requests.append(request)
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply

    def http(self, **options):
        return httpx2.Client(transport=KortecxTransport(httpx2.MockTransport(self)), **options)

    def client(self, sdk, store=None, **options):
        inner = httpx2.MockTransport(self)
        if sdk.__name__.startswith("Async"):
            http = httpx2.AsyncClient(transport=AsyncKortecxTransport(inner, store=store))
        else:
            http = httpx2.Client(transport=KortecxTransport(inner, store=store))
        return sdk(api_key=KEY, base_url="http://model.test", http_client=http, **options)


class Pieces(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, pieces):
        self.pieces = pieces

    def __iter__(self):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    async def __aiter__(self):
        for piece in self:
            await anyio.lowlevel.checkpoint()
            yield piece


def events(pieces):
    return httpx2.Response(
        200, headers={"content-type": "text/event-stream"}, stream=Pieces(pieces)
    )


def whole(body, status=200, **headers):
    return httpx2.Response(status, json=body, headers={"retry-after-ms": "1", **headers})


def bytewise(pieces):
    return [bytes([byte]) for byte in b"".join(pieces).replace(b"\n", b"\r\n")]


def totals(run):
    usage = run.state.usage
    return usage.calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens


def states(run):
    return [step.state for step in run.state.steps.values()]


def recorded_and_replayed(store, fn):
    run = store.run(kortecx.workflow(fn, name="ask"))
    assert store.replay(run.id).result() == run.result()
    return run


def streamed_text(client):
    stream = client.chat.completions.create(**ASK, stream=True)
    return (choice.delta.content or "" for chunk in stream for choice in chunk.choices)


def test_anthropics_cached_tokens_are_added_to_its_input(disk):
    client = Api(whole(MESSAGE)).client(anthropic.Anthropic)
    run = recorded_and_replayed(disk, lambda: client.messages.create(**ASK).content[0].text)
    assert (run.result(), totals(run)) == ("héllo", ONE_CALL)
    assert [disk.load(step.result)["text"] for step in run.state.steps.values()] == ["héllo"]


def test_stream_cut_into_single_bytes_is_counted_once(disk):
    client = Api(events(bytewise(MESSAGE_EVENTS))).client(anthropic.Anthropic)

    def ask():
        with client.messages.stream(**ASK) as stream:
            return stream.get_final_text()

    run = recorded_and_replayed(disk, ask)
    assert (run.result(), totals(run), states(run)) == ("héllo", ONE_CALL, ["committed"])


def test_responses_api_reports_usage_but_not_when_fetched_again(disk):
    done = sse({"type": "response.completed", "response": RESPONSE})
    client = Api(events(done), whole(RESPONSE)).client(openai.OpenAI)

    def ask():
        seen = [e.type for e in client.responses.create(model="m", input="hi", stream=True)]
        return [*seen, client.responses.retrieve("r1").model]

    run = recorded_and_replayed(disk, ask)
    assert (run.result(), totals(run)) == (["response.completed", "m"], ONE_CALL)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.anyio
async def test_async_clients_record_and_replay(disk, anyio_backend):
    claude = Api(events(MESSAGE_EVENTS), whole(MESSAGE)).client(anthropic.AsyncAnthropic)
    gpt = Api(events(chunks(HELLO))).client(openai.AsyncOpenAI)

    @kortecx.workflow
    async def ask():
        async with claude.messages.stream(**ASK) as stream:
            texts = [await stream.get_final_text()]
        texts.append((await claude.messages.create(**ASK)).content[0].text)
        stream = await gpt.chat.completions.create(**ASK, stream=True)
        return [*texts, "".join([c.delta.content or "" async for e in stream for c in e.choices])]

    run = await disk.arun(ask)
    assert run.result() == (await disk.areplay(run.id)).result() == ["héllo"] * 3
    assert totals(run) == tuple(3 * n for n in ONE_CALL)


def test_stream_reaches_its_reader_and_listeners_before_it_ends(disk):
    first_was_read, heard = threading.Event(), []

    def slowly():
        first, *rest = chunks(HELLO)
        yield first
        assert first_was_read.wait(60)
        yield from rest

    client = Api(events(slowly())).client(openai.OpenAI)

    @kortecx.workflow
    def ask():
        return "".join(first_was_read.set() or text for text in streamed_text(client))

    assert disk.run(ask, listener=lambda _, item: heard.append(item)).result() == "héllo"
    assert [item.text for item in heard if isinstance(item, Delta)] == list("héllo")


def test_stream_that_is_closed_early_is_still_kept_whole(disk):
    client = Api(events(chunks(HELLO))).client(openai.OpenAI)

    def ask():
        with client.chat.completions.create(**ASK, stream=True) as stream:
            return next(stream).choices[0].delta.content

    run = recorded_and_replayed(disk, ask)
    assert (run.result(), totals(run)) == ("h", ONE_CALL)
    assert [disk.load(step.result)["text"] for step in run.state.steps.values()] == ["héllo"]


@pytest.mark.parametrize(
    ("end", "seen"),
    [
        ([], "hé"),
        ([httpx2.ReadError("reset")], "hé APIConnectionError"),
        (sse({"error": {"message": "overloaded"}}, "[DONE]"), "hé APIError"),
    ],
)
def test_broken_stream_is_a_failed_step_that_replays_as_it_broke(disk, end, seen):
    client = Api(events([*chunks(HELLO)[:2], *end])).client(openai.OpenAI)

    def ask():
        text = ""
        try:
            for piece in streamed_text(client):
                text += piece
        except openai.APIError as error:
            text += f" {type(error).__name__}"
        return text

    run = recorded_and_replayed(disk, ask)
    assert (run.result(), states(run)) == (seen, ["failed"])


@pytest.mark.anyio
async def test_cancelled_stream_is_asked_for_again_and_both_attempts_count(disk):
    class Hanging(httpx2.AsyncByteStream):
        async def __aiter__(self):
            yield b"".join(MESSAGE_EVENTS[:3])
            await anyio.sleep_forever()

    hangs = httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=Hanging())
    client = Api(hangs, events(MESSAGE_EVENTS)).client(anthropic.AsyncAnthropic)

    @kortecx.workflow
    async def ask():
        async with client.messages.stream(**ASK) as stream:
            return [shutdown.cancel() or text async for text in stream.text_stream]

    with anyio.CancelScope() as shutdown:
        await disk.arun(ask, key="k")
    assert shutdown.cancelled_caught
    run = await disk.arun(ask, key="k")
    assert run.result() == ["héllo"]
    assert totals(run) == (2, 2 * 130_213, 2 * 128_955, 1 + 7)


def test_sdks_own_retries_are_recorded_and_replayed(disk):
    api = Api(httpx2.ConnectError("refused"), whole({}, 429), whole(MESSAGE))
    client = api.client(anthropic.Anthropic)
    run = recorded_and_replayed(disk, lambda: client.messages.create(**ASK).content[0].text)
    assert (states(run), totals(run)) == (["failed", "failed", "committed"], ONE_CALL)


def test_rerun_asks_again_after_an_error_status(disk):
    client = Api(whole({}, 500), whole(MESSAGE)).client(anthropic.Anthropic, max_retries=0)
    run = disk.run(kortecx.workflow(lambda: client.messages.create(**ASK).model, name="ask"))
    assert run.state.ended.error_type == "InternalServerError"
    assert disk.rerun(run.id).result() == "m"


@pytest.mark.parametrize("stream", [False, True])
def test_replay_miss_latches_whatever_retries_or_catches_it(disk, stream):
    api, request = Api(whole(MESSAGE)), dict(ASK)
    client = api.client(anthropic.Anthropic)

    @kortecx.workflow
    def ask():
        with contextlib.suppress(BaseException):
            client.messages.create(**request)

    run = disk.run(ask)
    request.update(max_tokens=10, stream=stream)
    with pytest.raises(ReplayDiverged, match="max_tokens"):
        disk.replay(run.id)
    assert len(api.requests) == 1


def test_no_credential_is_stored_or_needed_to_replay(disk, tmp_path):
    refusal = whole(
        {"error": {"message": f"Bad key {KEY}"}}, 401, **{"set-cookie": "session=cookie-secret"}
    )
    api = Api(refusal, whole(RESPONSE, **{"set-cookie": "session=cookie-secret"}))
    client, token = api.client(openai.OpenAI), ["token-secret"]

    @kortecx.workflow
    def ask():
        tool = {"type": "mcp", "authorization": token[0], "headers": {"x": token[0]}}
        request = {"model": "m", "input": "hi", "tools": [tool], "extra_query": {"key": token[0]}}
        with pytest.raises(openai.AuthenticationError, match="Bad key"):
            client.responses.create(**request)
        return client.responses.create(**request).model

    run = disk.run(ask)
    assert run.result() == "m"
    assert b"token-secret" in api.requests[1].content
    assert files_with("Bad key", tmp_path / "store")
    for secret in (KEY, "token-secret", "cookie-secret"):
        assert not files_with(secret, tmp_path / "store")
    client.api_key = token[0] = "rotated"
    assert disk.replay(run.id).result() == "m"


def test_upload_and_compressed_binary_reply_replay(disk):
    sound = bytes(range(256))
    zipped = httpx2.Response(
        200, content=gzip.compress(sound), headers={"content-encoding": "gzip"}
    )
    client = Api(whole({"id": "f1"}), zipped).client(openai.OpenAI)

    def ask():
        return client.files.content(client.files.create(file=b"\xff", purpose="batch").id).content

    run = recorded_and_replayed(disk, ask)
    assert (run.result(), run.state.usage.calls) == (sound, 0)


def test_request_inside_an_effect_is_part_of_that_effect(disk):
    client = Api(events(chunks(HELLO))).client(openai.OpenAI)
    post = kortecx.step(lambda: "".join(streamed_text(client)), name="post", effect=True)
    run = recorded_and_replayed(disk, lambda: post())
    assert (run.result(), states(run), totals(run)) == ("héllo", ["committed"], ONE_CALL)


def test_outside_a_workflow_only_a_given_store_records(disk):
    api = Api(whole(completion(HELLO)), events(chunks(HELLO)))
    assert api.client(openai.OpenAI).chat.completions.create(**ASK).model == "gpt-4o"
    assert disk.journal.head() == 0
    assert "".join(streamed_text(api.client(openai.OpenAI, store=disk))) == "héllo"
    run = disk.get(disk.journal.read()[0].run_id)
    assert (run.status, run.state.name, totals(run)) == (
        "finished",
        "POST /chat/completions",
        ONE_CALL,
    )


@pytest.mark.parametrize("usage", [None, "many", {"prompt_tokens": -1, "completion_tokens": "7"}])
def test_unusable_usage_is_a_call_without_tokens(disk, usage):
    client = Api(whole({**completion(HELLO), "usage": usage})).client(openai.OpenAI)
    run = recorded_and_replayed(disk, lambda: client.chat.completions.create(**ASK).model)
    assert run.state.usage.calls_without_tokens == 1
