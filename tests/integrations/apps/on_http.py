import json

import httpx2
from openai import OpenAI

import kortecx
from kortecx.integrations.http import KortecxTransport
from tests.integrations.apps import provider, world

INSTRUCTIONS = "Be brief."


@kortecx.workflow
def support(message: str, stream: bool = False) -> str:
    http = httpx2.Client(transport=KortecxTransport(httpx2.MockTransport(provider.clerk)))
    chat = OpenAI(api_key=world.KEY, base_url="http://model.test/v1", http_client=http).chat
    tools = {"look_up": kortecx.step(world.look_up, kind="tool"), "refund": world.refund}
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": message}]
    while True:
        if stream:
            with chat.completions.stream(model="gpt-4o", messages=messages) as events:
                reply = events.get_final_completion().choices[0].message
        else:
            reply = chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(
            {"role": "assistant", "tool_calls": [c.to_dict() for c in reply.tool_calls]}
        )
        for call in reply.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
