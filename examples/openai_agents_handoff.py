"""Two agents of the OpenAI Agents SDK: a handoff, an approval, a resume and an offline replay.

    pip install ".[openai-agents]"
    python examples/openai_agents_handoff.py [STORE]

The models are scripted stand-ins. Put a name such as "gpt-4o" in their place.
"""

import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import kortecx
from kortecx.integrations.openai_agents import instrument

set_tracing_disabled(True)  # The SDK sends traces to OpenAI unless it is told not to.
instrument()


@function_tool
@kortecx.step(effect=True, approval=True)
def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    print(f"Paying {amount} for {order}")
    return f"refunded {amount}"


billing = Agent(
    "billing",
    tools=[refund],
    model=ScriptedModel(
        [
            [function_call("refund", {"order": "A-17", "amount": 40}, call_id="2")],
            [assistant_message("All done: refunded 40.")],
        ]
    ),
)
triage = Agent(
    "triage",
    handoffs=[billing],
    model=ScriptedModel([[function_call("transfer_to_billing", {}, call_id="1")]]),
)


@kortecx.workflow
async def support(message: str) -> str:
    return (await Runner.run(triage, message)).final_output


if __name__ == "__main__":
    with kortecx.open(sys.argv[1] if len(sys.argv) > 1 else None) as store:
        run = store.run(support, {"message": "Order A-17 never came."})
        print(f"Run {run.id} is {run.status}")
        for waiting in store.journal.pending("approval", run_id=run.id):
            store.approve(waiting.approval_id, by="example")
        print("Resumed:", store.resume(run.id).result())
        print("Replayed:", store.replay(run.id).result())
