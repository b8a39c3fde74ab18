"""Workflows for the command's tests. Effects append to ledger.txt in the working folder."""

import math
import time
from pathlib import Path

import kortecx


def _book(line):
    with open("ledger.txt", "a") as ledger:
        ledger.write(line + "\n")


@kortecx.step(kind="model")
def describe(item: str) -> str:
    step = kortecx.current()
    step.usage(model="scripted", input_tokens=100, output_tokens=20, wall_ms=7)
    step.trace("described", summary=f"{len(item)} letters")
    return f"a fine {item}"


@kortecx.step(nd_class="pure")
def total(count: int) -> int:
    return 5 * count


@kortecx.workflow
def quote(item: str, count: int = 1) -> str:
    """Price an order."""
    return f"{describe(item)} for {total(count)}"


@kortecx.workflow
def catalogue(items: list[str]) -> list[str]:
    return [describe(item) for item in items]


@kortecx.step(effect=True, approval=True)
def pay_back(amount: int) -> str:
    _book(f"refund {amount}")
    return f"paid {amount}"


@kortecx.workflow
def refund(amount: int) -> str:
    try:
        return pay_back(amount)
    except kortecx.Rejected as refusal:
        return f"refused by {refusal.by}: {refusal.comment}"


@kortecx.step
def consult() -> str:
    kortecx.now()
    return describe(kortecx.ask("Which colour?"))


@kortecx.workflow
def paint() -> str:
    return consult()


@kortecx.step(effect=True)
def send(amount: int) -> str:
    _book(f"wire {amount}")
    if not Path("bank-is-up").exists():
        raise ConnectionError("the bank hung up")
    return "sent"


@kortecx.workflow
def wire(amount: int) -> str:
    return send(amount)


@kortecx.step(retries=1, backoff_s=0)
def explode(text: str) -> str:
    raise ValueError(text)


@kortecx.workflow
def broken(text: str = "out of stock") -> str:
    return explode(text)


@kortecx.step
def wait_for_gate() -> str:
    while not Path("gate").exists():
        time.sleep(0.02)
    return "through"


@kortecx.workflow
def slow() -> str:
    describe("wait")
    return f"{wait_for_gate()} for {total(1)}"


@kortecx.step
def echo(value):
    print("a step's own print")
    return value


@kortecx.workflow
def parrot(value):
    return echo(value)


AWKWARD = ["\x00", "\udc00", math.nan, math.inf, -0.0, 2**70, b"\xff"]


@kortecx.workflow
def awkward():
    return [echo(value) for value in AWKWARD]


@kortecx.workflow
def binary() -> bytes:
    return echo(bytes(range(256)))
