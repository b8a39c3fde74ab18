"""OpenAI's chat completions and responses APIs, with scripted models that make up fresh ids."""

import json
import uuid

import httpx2
from openai import AsyncOpenAI

from tests.integrations.apps import provider as chat


def calls(*asked):
    """A turn that calls tools, each given as its name and its arguments."""
    return list(asked)


def client(world, **scripts):
    """A model for each keyword, which takes the turns of its script in order.

    A turn is `calls(...)`, a function of the request that gives a turn or an HTTP response, or
    text in which `{last}` stands for what the model was told last.
    """

    def serve(request):
        body = json.loads(request.content)
        world.request(body)
        answer = _complete if request.url.path.endswith("completions") else _respond
        return answer(body, scripts[body["model"]])

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(serve))
    return AsyncOpenAI(
        api_key="none", base_url="http://model.test/v1", http_client=http, max_retries=0
    )


def _fresh_id():
    return f"call_{uuid.uuid4().hex[:12]}"


def _complete(body, script):
    messages = body["messages"]
    turn = script[sum(message["role"] == "assistant" for message in messages)]
    turn = turn(body) if callable(turn) else turn
    if isinstance(turn, httpx2.Response):
        return turn
    if isinstance(turn, str):
        message = {"content": turn.replace("{last}", str(messages[-1]["content"]))}
    else:
        message = {"tool_calls": [chat.call(_fresh_id(), name, **args) for name, args in turn]}
    return chat.respond(message, stream=body.get("stream"))


def _respond(body, script):
    """Here a turn is text or one output item, and each turn but the last is answered."""
    turn = script[sum(item.get("type", "").endswith("_output") for item in body["input"])]
    if isinstance(turn, str):
        text = turn.replace("{last}", str(body["input"][-1].get("output")))
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {**turn, "call_id": _fresh_id()}
    output = [{"id": "item", "status": "completed", **item}]
    usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    return httpx2.Response(
        200, json={"id": "r", "status": "completed", "output": output, "usage": usage}
    )
