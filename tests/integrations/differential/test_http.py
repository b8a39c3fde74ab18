"""Programs on the openai and anthropic SDKs, with and without the transport."""

import asyncio
import json

import anthropic
import httpx2
import openai
import pytest
from pydantic import BaseModel

from kortecx.integrations.http import AsyncKortecxTransport, KortecxTransport
from tests.integrations.apps.provider import call, chunks, completion, sse
from tests.integrations.differential.harness import check, program, programs_in

KEY = "sk-differential-0123456789"
EVENTS = {"content-type": "text/event-stream"}


def client(world, sdk, answer, **options):
    """`answer` gives the reply to a request's JSON, and depends on nothing else."""

    def serve(request):
        is_json = request.headers.get("content-type") == "application/json"
        body = json.loads(request.content) if is_json else {}
        # An upload's length depends on nothing that is new each time, and its boundary does.
        sent = {"url": str(request.url), "body": body, "bytes": len(request.content)}
        world.request(sent | {"key": request.headers.get("authorization")})
        reply = answer(body, request)
        return reply if isinstance(reply, httpx2.Response) else httpx2.Response(200, json=reply)

    is_async = sdk.__name__.startswith("Async")
    transport = httpx2.MockTransport(serve)
    if world.durable:
        transport = (AsyncKortecxTransport if is_async else KortecxTransport)(transport)
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    return sdk(api_key=KEY, base_url="http://model.test/v1", http_client=http, **options)


def asking(text):
    return [{"role": "user", "content": text}]


def echo(body, _):
    message = {"content": f"About {body['messages'][-1]['content']}"}
    return streamed(chunks(message)) if body.get("stream") else completion(message)


def streamed(events):
    return httpx2.Response(200, headers=EVENTS, content=b"".join(events))


def claude_stream(block, delta, stop_reason):
    start = {"id": "m1", "role": "assistant", "model": "m", "content": []}
    return streamed(
        sse(
            {"type": "message_start", "message": start | {"usage": {"input_tokens": 9}}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": stop_reason},
                "usage": {"output_tokens": 4},
            },
            {"type": "message_stop"},
        )
    )


@program
def tool_loop_looks_up_an_order_and_refunds_it(world):
    @world.step()
    def look_up(order: str) -> int:
        world.work.append(order)
        return 40

    @world.step(effect=True, approval=True)
    def refund(amount: int) -> str:
        world.effects.append(amount)
        return "refunded"

    script = [
        {"tool_calls": [call("a", "look_up", order="A")]},
        {"tool_calls": [call("b", "refund", amount=40)]},
        {"content": "Done."},
    ]
    gpt = client(
        world, openai.OpenAI, lambda body, _: completion(script[len(body["messages"]) // 2])
    )
    messages = asking("Refund order A")
    while True:
        reply = gpt.chat.completions.create(model="m", messages=messages).choices[0].message
        if not reply.tool_calls:
            return reply.content
        (asked,) = reply.tool_calls
        tool = {"look_up": look_up, "refund": refund}[asked.function.name]
        result = tool(**json.loads(asked.function.arguments))
        answer = {"role": "tool", "tool_call_id": asked.id, "content": str(result)}
        messages = [*messages, reply.to_dict(), answer]


@program
def streamed_tool_use_goes_back_to_claude(world):
    def answer(body, _):
        if len(body["messages"]) > 1:
            text = {"type": "text_delta", "text": "Sent."}
            return claude_stream({"type": "text", "text": ""}, text, "end_turn")
        use = {"type": "tool_use", "id": "t1", "name": "mail", "input": {}}
        arguments = {"type": "input_json_delta", "partial_json": '{"to": "ann"}'}
        return claude_stream(use, arguments, "tool_use")

    @world.step(effect=True)
    def mail(to: str) -> str:
        world.effects.append(to)
        return "ok"

    claude = client(world, anthropic.Anthropic, answer)
    messages = asking("Write to Ann")
    with claude.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        (use,) = stream.get_final_message().content
    result = {"type": "tool_result", "tool_use_id": use.id, "content": mail(**use.input)}
    messages += [{"role": "assistant", "content": [use.to_dict()]}, *asking([result])]
    with claude.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        return stream.get_final_text()


class Invoice(BaseModel):
    total: float
    paid: bool


@program
def structured_output_is_parsed_and_then_explained(world):
    def answer(body, request):
        if "response_format" in body:
            return completion({"content": '{"total": 12.5, "paid": false}'})
        return echo(body, request)

    gpt = client(world, openai.OpenAI, answer).chat.completions
    parsed = gpt.parse(model="m", messages=asking("Read it"), response_format=Invoice)
    invoice = parsed.choices[0].message.parsed
    explained = gpt.create(model="m", messages=asking(f"{invoice.total} unpaid"))
    return [invoice.model_dump(), explained.choices[0].message.content]


@program
def sdk_retries_a_rate_limit_and_a_dropped_connection(world):
    def answer(body, request):
        match request.headers["x-stainless-retry-count"]:
            case "0":
                return httpx2.Response(429, json={}, headers={"retry-after-ms": "1"})
            case "1":
                raise httpx2.ConnectError("refused")
        return echo(body, request)

    gpt = client(world, openai.OpenAI, answer)
    gpt._calculate_retry_timeout = lambda *_, **__: 0
    return gpt.chat.completions.create(model="m", messages=asking("tides")).to_dict()


@program
def refusal_is_caught_and_another_model_is_asked(world):
    def answer(body, request):
        if body["model"] == "small":
            return echo(body, request)
        refusal = {"error": {"code": "model_not_found", "message": f"Not for {KEY}"}}
        return httpx2.Response(404, json=refusal, headers={"x-request-id": "q1"})

    gpt = client(world, openai.OpenAI, answer).chat.completions
    try:
        gpt.create(model="big", messages=asking("tides"))
    except openai.NotFoundError as error:
        seen = [error.code, error.request_id, KEY in error.message]
    return [*seen, gpt.create(model="small", messages=asking("tides")).choices[0].message.content]


@program
def broken_stream_is_carried_on_from_where_it_broke(world):
    def answer(body, request):
        if len(body["messages"]) > 1:
            return echo(body, request)
        return streamed([*chunks({"content": "Once upon"})[:4], *sse({"error": {"message": "x"}})])

    gpt = client(world, openai.OpenAI, answer).chat.completions
    text = ""
    try:
        for chunk in gpt.create(model="m", messages=asking("A tale"), stream=True):
            text += chunk.choices[0].delta.content
    except openai.APIError:
        rest = gpt.create(model="m", messages=asking("A tale") + asking(text))
    return [text, rest.choices[0].message.content]


@program
def stream_is_closed_once_it_has_said_enough(world):
    gpt = client(world, openai.OpenAI, echo).chat.completions
    with gpt.create(model="m", messages=asking("tides"), stream=True) as stream:
        first = next(stream).choices[0].delta.content
    return gpt.create(model="m", messages=asking(first)).choices[0].message.content


@program(at_once=3)
async def sections_are_summarised_at_once_and_then_joined(world):
    gpt = client(world, openai.AsyncOpenAI, echo).chat.completions

    async def about(text):
        stream = await gpt.create(model="m", messages=asking(text), stream=True)
        return "".join([one.delta.content or "" async for chunk in stream for one in chunk.choices])

    return await about(" ".join(await asyncio.gather(*map(about, "abc"))))


@program
def responses_are_chained_with_a_hosted_tool_that_has_a_key(world):
    def answer(body, _):
        said = {"type": "output_text", "text": f"After {body.get('previous_response_id')}"}
        output = [{"type": "message", "content": [said]}]
        return {"id": f"r-{body['input']}", "output": output, "tools": body["tools"]}

    gpt = client(world, openai.OpenAI, answer).responses
    url = "https://mcp.test/?api_key=hush-4711-hush"
    tools = [{"type": "mcp", "server_label": "shop", "server_url": url}]
    first = gpt.create(model="m", input="one", tools=tools)
    again = [tool.to_dict() for tool in first.tools]
    return gpt.create(
        model="m", input="two", tools=again, previous_response_id=first.id
    ).output_text


@program
def documents_are_embedded_and_the_nearest_is_quoted(world):
    def answer(body, request):
        if "input" not in body:
            return echo(body, request)
        return {"data": [{"embedding": [len(text) / 3]} for text in body["input"]]}

    gpt = client(world, openai.OpenAI, answer)

    @world.step()
    def embed(texts: list[str]) -> list[float]:
        return [row.embedding[0] for row in gpt.embeddings.create(model="e", input=texts).data]

    documents = ["moon", "the long tide"]
    (wanted,) = embed(["a low tide"])
    _, nearest = min(zip((abs(at - wanted) for at in embed(documents)), documents, strict=True))
    return gpt.chat.completions.create(model="m", messages=asking(nearest)).to_dict()


@program
def file_is_uploaded_and_the_pages_of_the_list_are_read(world):
    def answer(_, request):
        if request.method == "POST":
            world.effects.append("uploaded")
            return {"id": "f2"}
        if request.url.path.endswith("/content"):
            return httpx2.Response(200, content=bytes(range(256)))
        is_first_page = "after" not in request.url.params
        return {"data": [{"id": "f1" if is_first_page else "f2"}], "has_more": is_first_page}

    files = client(world, openai.OpenAI, answer).files

    @world.step(effect=True)
    def upload() -> str:
        return files.create(file=("a.jsonl", b"{}"), purpose="batch").id

    made = upload()
    return [[one.id for one in files.list()], files.content(made).content]


@program
async def tokens_are_counted_before_a_long_chat_is_sent(world):
    def answer(body, request):
        if request.url.path.endswith("count_tokens"):
            return {"input_tokens": 100 * len(body["messages"])}
        text = f"{len(body['messages'])} kept"
        return {"content": [{"type": "text", "text": text}], "usage": {"input_tokens": 9}}

    claude = client(world, anthropic.AsyncAnthropic, answer).messages
    messages = asking("a") + asking("b") + asking("c")
    while (await claude.count_tokens(model="m", messages=messages)).input_tokens > 200:
        messages = messages[1:]
    raw = await claude.with_raw_response.create(model="m", max_tokens=9, messages=messages)
    return [raw.headers["content-type"], json.loads(raw.http_response.content)]


@pytest.mark.parametrize("function", programs_in(globals()), ids=lambda function: function.__name__)
def test_program_is_unchanged(function, tmp_path):
    check(function, tmp_path)
