"""Workflows that a golden store holds unended, each stopped in another way.

Every body adds a line to the file that `$LEDGER` names, so that a test can tell what executed.
The step ids in those stores rest on these names and arguments.
"""

import asyncio
import os
import signal
from dataclasses import dataclass

import kortecx


def executes(what):
    """The process that makes the stores dies at the line that `$DIE_AT` names."""
    with open(os.environ["LEDGER"], "a") as ledger:
        print(what, file=ledger)
    if what == os.environ.get("DIE_AT"):
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class Order:
    item: str
    count: int


@kortecx.step(name="reply", kind="model")
def reply(history: list) -> dict:
    executes(f"reply {len(history)}")
    lines = [f"{len(history)}.{n} of the answer" for n in range(150)]
    return {"role": "assistant", "content": " ".join(lines)}


@kortecx.step(name="price")
def price(order: Order) -> int:
    executes(f"price {order.item}")
    return 10 * order.count


@kortecx.step(name="quote")
def quote(orders: list[Order]) -> int:
    return sum(price(order) for order in orders)


@kortecx.step(name="charge", effect=True)
def charge(who: str, amount: int) -> str:
    executes(f"charge {who}")
    return f"{who} paid {amount}"


@kortecx.step(name="notify", effect=True, idempotent=True)
def notify(who: str) -> str:
    executes(f"notify {who} with {kortecx.current().idempotency_key}")
    executes(f"notified {who}")
    return who


@kortecx.step(name="ship", effect=True, approval=True)
def ship(who: str) -> str:
    executes(f"ship {who}")
    return f"shipped to {who}"


@kortecx.step(name="look")
async def look(place: int) -> int:
    await asyncio.sleep(0.01 * (3 - place))
    executes(f"look {place}")
    return place * place


@kortecx.workflow
def chat(turns: int) -> int:
    history = []
    for _ in range(turns):
        history.append(reply(history))
    return len(history)


@kortecx.workflow
def sale(who: str) -> list:
    total = quote([Order(f"{who}'s pen", 2), Order(f"{who}'s ink", 3)])
    return [charge(who, total), charge(who, total), notify(who)]


@kortecx.workflow
def delivery(who: str) -> list:
    receipt = charge(who, 5)
    parcel = f"{who} {kortecx.uuid()} {kortecx.now():%Y}"
    return [receipt, ship(parcel).startswith(f"shipped to {who}")]


@kortecx.workflow
async def survey() -> list:
    squares = await asyncio.gather(*(look(place) for place in (0, 1, 2, 2)))
    return [sum(squares), await kortecx.aask("Is that all?")]
