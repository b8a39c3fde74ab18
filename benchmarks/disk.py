"""Disk after a chat in which every turn is given the whole history."""

import operator
import random
import string
from typing import Annotated, TypedDict

from dbos import DBOS
from langgraph.channels import DeltaChannel

import kortecx
from benchmarks import peers
from benchmarks.measure import bytes_in, new_folder, report

TURNS, MESSAGE_BYTES = 200, 1000


def message(n):
    letters = random.Random(n).choices(string.ascii_lowercase + " " * 6, k=MESSAGE_BYTES)
    return {"role": ("user", "assistant")[n % 2], "content": "".join(letters)}


def speak(n):
    return message(n)


def reply(history):
    return message(len(history))


def chat(speak, reply):
    history = []
    for _ in range(TURNS):
        history.append(speak(len(history)))
        history.append(reply(history))


dbos_speak, dbos_reply = DBOS.step()(speak), DBOS.step()(reply)


@DBOS.workflow()
def dbos_chat():
    chat(dbos_speak, dbos_reply)


def ours(folder):
    steps = kortecx.step(speak), kortecx.step(reply)
    with kortecx.open(folder) as store:
        store.run(kortecx.workflow(lambda: chat(*steps))).result()


def dbos(folder):
    with peers.dbos_on(folder):
        dbos_chat()


def langgraph(folder, channel):
    class Chat(TypedDict):
        messages: Annotated[list, channel]

    def node(state):
        return {"messages": [reply(state["messages"])]}

    with peers.langgraph_on(folder, Chat, node, lambda _: False) as invoke:
        for turn in range(TURNS):
            invoke({"messages": [message(2 * turn)]})


if __name__ == "__main__":
    delta = DeltaChannel(lambda state, writes: sum(writes, state or []))
    figures = {"the messages": 2 * TURNS * MESSAGE_BYTES}
    for name, work in {
        "kortecx, every input kept": ours,
        "DBOS, no step input kept": dbos,
        "LangGraph": lambda folder: langgraph(folder, operator.add),
        "LangGraph, DeltaChannel": lambda folder: langgraph(folder, delta),
    }.items():
        work(folder := new_folder())
        figures[name] = bytes_in(folder)
    report(f"Disk after a {TURNS}-turn chat", figures, "KB", against="the messages", scale=1e-3)
