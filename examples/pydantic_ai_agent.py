"""A Pydantic AI agent that waits for approval, goes on, and is replayed offline.

    pip install ".[pydantic-ai]"
    python examples/pydantic_ai_agent.py [STORE]

The model is a scripted stand-in. Put a name such as "openai:gpt-4o" in its place.
"""

import sys

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import kortecx
from kortecx.integrations.pydantic_ai import KortecxDurability


def scripted(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("refund", {"order": "A-17", "amount": 40})])
    return ModelResponse([TextPart(f"All done: {messages[-1].parts[0].content}.")])


agent = Agent(FunctionModel(scripted), name="clerk", capabilities=[KortecxDurability()])


@agent.tool_plain
@kortecx.step(effect=True, approval=True)
def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    print(f"Paying {amount} for {order}")
    return f"refunded {amount}"


@kortecx.workflow
async def support(message: str) -> str:
    return (await agent.run(message)).output


if __name__ == "__main__":
    with kortecx.open(sys.argv[1] if len(sys.argv) > 1 else None) as store:
        run = store.run(support, {"message": "Order A-17 never came."})
        print(f"Run {run.id} is {run.status}")
        for waiting in store.journal.pending("approval", run_id=run.id):
            store.approve(waiting.approval_id, by="example")
        print("Resumed:", store.resume(run.id).result())
        print("Replayed:", store.replay(run.id).result())
