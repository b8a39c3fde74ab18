"""A streamed call through the anthropic SDK, recorded with its cost and replayed offline.

    pip install ".[anthropic,prices]"
    python examples/anthropic_stream.py [STORE]

The API is a scripted stand-in. For the real one, use `KortecxTransport()` and your own key.
"""

import json
import sys

import httpx2
from anthropic import Anthropic

import kortecx
from kortecx.integrations.http import KortecxTransport
from kortecx.integrations.prices import list_price

MODEL = "claude-sonnet-4-5"


def scripted(request: httpx2.Request) -> httpx2.Response:
    print("The API was called")
    usage = {"input_tokens": 12, "cache_read_input_tokens": 2000, "output_tokens": 1}
    events = {
        "message_start": {"message": {"model": MODEL, "content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": "The moon."}},
        "message_delta": {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
        "message_stop": {},
    }
    text = "".join(
        f"event: {k}\ndata: {json.dumps({'type': k, **v})}\n\n" for k, v in events.items()
    )
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


transport = KortecxTransport(httpx2.MockTransport(scripted))
client = Anthropic(api_key="none", http_client=httpx2.Client(transport=transport))


@kortecx.workflow
def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    with client.messages.stream(model=MODEL, max_tokens=100, messages=messages) as stream:
        return "".join(stream.text_stream)


if __name__ == "__main__":
    with kortecx.open(sys.argv[1] if len(sys.argv) > 1 else None, prices=list_price) as store:
        run = store.run(answer, {"question": "What makes the tides?"})
        usage = run.state.usage
        print(f"{usage.input_tokens} tokens in, {usage.output_tokens} out, ${usage.cost_usd:.6f}")
        print("Replayed:", store.replay(run.id).result())
