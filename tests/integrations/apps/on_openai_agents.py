from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, Runner, function_tool

import kortecx
from kortecx.integrations.openai_agents import instrument
from tests.integrations.apps import provider, world

INSTRUCTIONS = "Be brief."


async def answer(message, stream=False, transport=None, store=None):
    instrument(store=store)
    agent = Agent(
        "clerk",
        instructions=INSTRUCTIONS,
        model=OpenAIChatCompletionsModel("gpt-4o", provider.client(transport)),
        model_settings=ModelSettings(extra_headers={"x-secret": world.KEY}),
        tools=[function_tool(world.look_up), function_tool(world.refund)],
    )
    if not stream:
        return (await Runner.run(agent, message)).final_output
    result = Runner.run_streamed(agent, message)
    raw = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
    return "".join(event.delta for event in raw if event.type == "response.output_text.delta")


@kortecx.workflow
async def support(message: str, stream: bool = False) -> str:
    return await answer(message, stream)
