"""Workflows and agents for the client's and the gateway's tests."""

import time
from pathlib import Path
from typing import Any

import kortecx


@kortecx.step(kind="tool", nd_class="read")
def look_up(term: str) -> str:
    if term == "nothing":
        raise LookupError("no such entry")
    return f"notes on {term}"


@kortecx.step(kind="model")
def draft(notes: str, count: int) -> str:
    step = kortecx.current()
    step.emit("Reading the notes.", kind="narration")
    for word in ("one ", "two"):
        step.emit(word)
    step.usage(model="small", input_tokens=100, output_tokens=10 * count, cost_usd=0.25)
    return f"{count} lines from {notes}"


@kortecx.workflow
def essay(topic: str, count: int = 2) -> str:
    """Write a few lines."""
    return draft(look_up(topic), count)


@kortecx.step
async def hum(note: str) -> str:
    kortecx.current().emit(note)
    return note


@kortecx.workflow
async def tune(note: str) -> str:
    return await hum(note)


@kortecx.workflow
def echo(value: Any) -> Any:
    return value


@kortecx.step(effect=True, approval=True)
def pay(amount: int) -> str:
    return f"paid {amount}"


@kortecx.workflow
def refund(amount: int) -> str:
    try:
        return pay(amount)
    except kortecx.Rejected as refusal:
        return f"refused: {refusal.comment}"


@kortecx.step(effect=True)
def transfer(amount: int) -> str:
    raise ConnectionError("the line dropped")


@kortecx.workflow
def wire(amount: int) -> str:
    return transfer(amount)


@kortecx.step(kind="tool")
def hold(gate: str) -> None:
    """Returns once the file `gate` exists."""
    deadline = time.monotonic() + 120
    while not Path(gate).exists() and time.monotonic() < deadline:
        time.sleep(0.01)


@kortecx.workflow
def gated(gate: str) -> str:
    hold(gate)
    return look_up("what came after")


@kortecx.step
def mark(log: str, label: str) -> str:
    with open(log, "a") as file:
        file.write(label + "\n")
    time.sleep(0.01)
    return label


@kortecx.workflow
def marks(log: str, name: str) -> list[str]:
    return [mark(log, f"{name}-{n}") for n in range(5)]


@kortecx.step(effect=True, propose=True)
def file_ticket(title: str) -> str:
    raise AssertionError("A proposed write is never made.")


@kortecx.agent
def proofreader(message: str) -> str:
    return "no slips"


@kortecx.agent
def escalation(message: str) -> str:
    return "escalated"


@kortecx.agent(then=[proofreader, (escalation, lambda answer: "urgent" in answer)])
def helper(message: str) -> str:
    answer = draft(look_up(message), 1)
    file_ticket(message)
    return answer


@kortecx.agent
def slow(message: str) -> str:
    hold(message)
    return look_up("what came after")


@kortecx.step(kind="tool")
def call_erp(request: str) -> int:
    token = kortecx.current().connections["erp"]["token"]
    if request == "fail":
        raise PermissionError(f"The ERP refused the token {token}.")
    return len(token)


@kortecx.agent
def clerk(message: str) -> int:
    return call_erp(message)


@kortecx.step
def flood(pieces: int) -> None:
    for _ in range(pieces):
        kortecx.current().emit("x" * 65_536)


@kortecx.agent
def chatterbox(message: str) -> str:
    flood(int(message))
    return "said it all"
