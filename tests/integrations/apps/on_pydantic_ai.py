from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import kortecx
from kortecx.integrations.pydantic_ai import KortecxDurability
from tests.integrations.apps import provider, world

INSTRUCTIONS = "Be brief."


async def answer(message, stream=False, transport=None, store=None):
    client = provider.client(transport)
    agent = Agent(
        OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)),
        name="clerk",
        instructions=INSTRUCTIONS,
        tools=[world.look_up, world.refund],
        model_settings={"extra_headers": {"x-secret": world.KEY}},
        capabilities=[KortecxDurability(store=store)],
    )
    if not stream:
        return (await agent.run(message)).output
    async with agent.run_stream(message) as result:
        return "".join([text async for text in result.stream_text(delta=True)])


@kortecx.workflow
async def support(message: str, stream: bool = False) -> str:
    return await answer(message, stream)
