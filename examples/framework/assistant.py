"""A small agent framework on kortecx: its own facts, a memory, and a journal in JSON Lines.

    python examples/framework/assistant.py "remember tide is at noon"
    python examples/framework/assistant.py "what is tide"
    kx projection --name memory --app examples/framework/assistant.py \\
        --store examples/framework/assistant.py:journal

Each turn is a durable run. What the agent knows is no table that it updates: it is a fold of the
facts that its tools have appended, so it can be read as it stood at any moment, and erasing a turn
takes what that turn taught with it. The journal is in $ASSISTANT_HOME, or else ./.assistant.
"""

import os
import sys
from dataclasses import dataclass

from jsonl_log import JsonLinesLog

import kortecx
from kortecx.facts import Entry


def add_source(fields: dict, version: int) -> dict:
    """Version 1 had no `source`. All of its notes came from the user."""
    return fields | {"source": "user"}


@kortecx.fact("memory.saved", version=2, upgrade=add_source)
@dataclass(frozen=True)
class Saved:
    key: str
    text: str
    source: str


@kortecx.fact("memory.forgotten")
@dataclass(frozen=True)
class Forgotten:
    key: str


@kortecx.projection(initial=dict, kinds=[Saved, Forgotten])
def memory(state: dict[str, str], entry: Entry) -> dict[str, str]:
    """What the assistant knows, by key."""
    match entry.fact:
        case Saved(key, text):
            return state | {key: text}
        case Forgotten(key):
            return {other: text for other, text in state.items() if other != key}
    return state


@dataclass(frozen=True)
class Move:
    """What the model wants done next."""

    tool: str
    key: str = ""
    text: str = ""


@kortecx.step(kind="model")
def think(message: str) -> Move:
    """Stands in for a model. Put a call to yours here."""
    match message.split(maxsplit=3):
        case ["remember", key, "is", text]:
            return Move("remember", key, text)
        case ["forget", key]:
            return Move("forget", key)
        case ["what", "is", key]:
            return Move("recall", key)
    return Move("help")


@kortecx.step(kind="tool")
def remember(key: str, text: str) -> str:
    kortecx.current().append(Saved(key, text, source="user"))
    return f"I will remember {key}."


@kortecx.step(kind="tool", approval=True)
def forget(key: str) -> str:
    kortecx.current().append(Forgotten(key))
    return f"I have forgotten {key}."


# Memory changes between runs, so reading it is a step of its own. A resume then sees what the
# first execution saw, and with `read` a re-run looks again.
@kortecx.step(kind="tool", nd_class="read")
def recall(key: str) -> str:
    known = kortecx.current().deps.project(memory)
    return f"{key} is {known[key]}." if key in known else f"I know nothing of {key}."


@kortecx.workflow
def turn(message: str) -> str:
    move = think(message)
    match move.tool:
        case "remember":
            return remember(move.key, move.text)
        case "forget":
            return forget(move.key)
        case "recall":
            return recall(move.key)
    return "Say: remember KEY is TEXT, what is KEY, or forget KEY."


def journal() -> JsonLinesLog:
    return JsonLinesLog(os.environ.get("ASSISTANT_HOME", ".assistant"))


class Assistant:
    """What the framework's users see."""

    def __init__(self, log: JsonLinesLog) -> None:
        self.store = kortecx.open(log, app=[turn, memory], deps=lambda: self.store)

    def say(self, message: str, *, confirm=lambda: True) -> str:
        run = self.store.run(turn, {"message": message})
        if run.status == "paused":
            [waiting] = self.store.journal.pending("approval", run_id=run.id)
            if not confirm():
                self.store.cancel(run.id)
                return "Nothing has changed."
            self.store.approve(waiting.approval_id)
            run = self.store.resume(run.id)
        return run.result()

    def knows(self, at_seq: int | None = None) -> dict[str, str]:
        return self.store.project(memory, at_seq=at_seq)

    def news(self) -> list[str]:
        """The keys that have been saved since this was last asked, by any process."""
        with self.store.subscribe("news", kinds=[Saved]) as feed:
            return [entry.fact.key for entry in feed.poll()]


if __name__ == "__main__":
    assistant = Assistant(journal())
    with assistant.store:
        print(assistant.say(" ".join(sys.argv[1:]), confirm=lambda: input("Sure? ") == "yes"))
