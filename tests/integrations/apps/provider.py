"""A stand-in for the chat completions API, with a scripted model.

Asked to "Refund N", it looks up two orders at once, refunds N, and repeats the last result.
"""

import json

import httpx2
from openai import AsyncOpenAI

from tests.integrations.apps.world import KEY, happen

USAGE = {
    "prompt_tokens": 130_213,
    "completion_tokens": 7,
    "total_tokens": 130_220,
    "prompt_tokens_details": {"cached_tokens": 128_955},
}
ABOUT = {"id": "c1", "created": 1, "model": "gpt-4o"}


def sse(*events):
    return [
        (
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {event if event == '[DONE]' else json.dumps(event, ensure_ascii=False)}\n\n"
        ).encode()
        for event in events
    ]


def call(its_id, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": its_id, "type": "function", "function": function}


def completion(message):
    reason = "tool_calls" if "tool_calls" in message else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {**ABOUT, "object": "chat.completion", "choices": [choice], "usage": USAGE}


def chunks(message):
    deltas = [{"content": letter} for letter in message.get("content", "")]
    deltas += [
        {"tool_calls": [{"index": n, **c}]} for n, c in enumerate(message.get("tool_calls", ()))
    ]
    reason = completion(message)["choices"][0]["finish_reason"]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": reason}]
    about = {**ABOUT, "object": "chat.completion.chunk"}
    events = [{**about, "choices": [{"index": 0, **choice}]} for choice in choices]
    return sse(*events, {**about, "choices": [], "usage": USAGE}, "[DONE]")


def respond(message, *, stream):
    if stream:
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=b"".join(chunks(message)))
    return httpx2.Response(200, json=completion(message))


def clerk(request):
    body = json.loads(request.content)
    messages = body["messages"]
    turn = sum(message["role"] == "assistant" for message in messages)
    amount = int(next(m["content"] for m in messages if m["role"] == "user").split()[-1])
    happen(f"model {turn}")
    script = [
        {"tool_calls": [call("a", "look_up", order="A"), call("b", "look_up", order="B")]},
        {"tool_calls": [call("c", "refund", amount=amount)]},
        {"content": f"Done: {messages[-1]['content']}"},
    ]
    return respond(script[turn], stream=body.get("stream"))


def client(transport=None):
    http = httpx2.AsyncClient(transport=transport or httpx2.MockTransport(clerk))
    return AsyncOpenAI(
        api_key=KEY, base_url="http://model.test/v1", http_client=http, max_retries=0
    )
