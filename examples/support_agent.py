"""A support agent that looks things up in parallel, and refunds only once a person approves.

    python examples/support_agent.py        # the whole story, in a temporary store

Or step by step, each in a process of its own:

    kx run support --app examples/support_agent.py --set message="Order 1042 arrived broken"
    kx approvals list
    kx approvals approve APPROVAL_ID
    kx runs resume latest --app examples/support_agent.py

The shop is two dicts and the "model" is a rule, so that it runs offline.
"""

import asyncio
import re
import tempfile
from dataclasses import dataclass

import kortecx

ORDERS = {1042: ("kettle", 64.0), 1043: ("mug", 9.5)}
DELIVERIES = {1042: "delivered", 1043: "delivered"}


@dataclass
class Order:
    number: int
    item: str
    price: float


@kortecx.step(nd_class="read", kind="tool", raises=KeyError)
async def find_order(number: int) -> Order:
    return Order(number, *ORDERS[number])


@kortecx.step(nd_class="read", kind="tool", retries=2)
async def find_delivery(number: int) -> str:
    return DELIVERIES.get(number, "unknown")


@kortecx.step(kind="model")
async def deserves_refund(message: str, order: Order, delivery: str) -> bool:
    kortecx.current().usage(model="rule (stand-in)", input_tokens=len(message.split()))
    return delivery == "delivered" and "broken" in message.lower()


@kortecx.step(effect=True, idempotent=True, retries=3, approval=lambda amount: amount > 20)
async def refund(number: int, amount: float) -> str:
    # Send this key to the payment provider: then a retry, or a crash just here, cannot pay twice.
    key = kortecx.current().idempotency_key
    print(f"Paying ${amount:.2f} for order {number}.")
    return f"refund-{key[:8]}"


@kortecx.agent
async def support(message: str) -> str:
    """Answer a customer, and refund an order that arrived broken."""
    if not (found := re.search(r"\d{1,9}", message)):
        return "Which order is this about?"
    number = int(found[0])
    try:
        order, delivery = await asyncio.gather(find_order(number), find_delivery(number))
    except KeyError:
        return f"I cannot find order {number}."
    if not await deserves_refund(message, order, delivery):
        return f"Your {order.item} is {delivery}."
    try:
        receipt = await refund(order.number, order.price)
    except kortecx.Rejected as rejection:
        return f"I cannot refund this. {rejection.comment}"
    return f"Sorry about the {order.item}. ${order.price:.2f} is on its way ({receipt})."


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, kortecx.open(folder) as store:
        run = store.run(support, {"message": "Order 1042 arrived broken"})
        print(f"The run is {run.status}.")
        for approval in kortecx.KxClient(store).approvals.list().approvals:
            store.approve(approval.approval_id, comment="The photo shows the crack.")
        print(store.resume(run.id).result())
