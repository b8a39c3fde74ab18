"""A workflow of ten steps, of which the argument `model` reaches one."""

import asyncio
import os

import kortecx

executed = []
sent = []
PRICES_USD = {"large": 0.01, "small": 0.002, "unpriced": None}


@kortecx.step(kind="model")
def prepare(ticket: int, stage: int) -> int:
    executed.append(("prepare", ticket))
    kortecx.current().usage(model="helper", input_tokens=10, cost_usd=0.001)
    return ticket


@kortecx.step(kind="model")
def answer(ticket: int, model: str) -> str:
    executed.append(("answer", ticket))
    kortecx.current().usage(model=model, input_tokens=100, cost_usd=PRICES_USD[model])
    if ticket < 0 and model == "small":
        raise ValueError(f"no answer to {ticket}")
    greeting = os.environ.get("DESK_GREETING", "")
    return greeting + ("No." if model == "small" and ticket % 7 == 0 else f"About ticket {ticket}.")


@kortecx.step(effect=True)
def send(text: str) -> None:
    sent.append(text)


@kortecx.workflow
def reply(ticket: int, model: str = "large") -> str:
    for stage in range(8):
        prepare(ticket, stage)
    text = answer(ticket, model)
    send(text)
    return text


@kortecx.step
def sign(text: str, name: str) -> str:
    executed.append(("sign", text))
    return f"{text} {name}"


@kortecx.step(nd_class="pure")
def letterhead(name: str) -> str:
    executed.append(("letterhead", name))
    return name.upper()


@kortecx.workflow
def letter(ticket: int, model: str = "large", name: str = "Desk") -> str:
    return sign(answer(ticket, model), letterhead(name))


@kortecx.workflow
def checked(ticket: int, model: str = "large") -> str:
    return str(kortecx.ask(f"Send {answer(ticket, model)}?"))


@kortecx.step(vouched=True)
async def where(ticket: int, model: str) -> int:
    await asyncio.sleep(0)
    return id(asyncio.get_running_loop())


@kortecx.workflow
async def on_a_loop(ticket: int, model: str = "large") -> int:
    return await where(ticket, model)


def short(run):
    return len(run.result()) < 10


def length(run):
    return len(run.result())


def fussy(run):
    if run.args["ticket"] == 2:
        raise KeyError(run.result())
    return 1


scorers = {"short": short, "length": length, "fussy": fussy}
