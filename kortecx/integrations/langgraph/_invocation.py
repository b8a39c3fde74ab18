"""One call of a graph, and the task of it that the current code is in."""

import collections
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from attrs import Factory, define, frozen
from langchain_core.messages import BaseMessage

from kortecx.facts import derive_id
from kortecx.integrations._keeping import plain
from kortecx.integrations.langgraph._messages import readable


@define
class Invocation:
    graph: Any
    place: str | None
    """Tells its steps from like ones of a graph beside it. None if its nodes are not steps."""
    seed: str = ""
    """The same in every pass over a run, and another in any other run."""
    prefix: str = ""
    """What the names of a subgraph's steps begin with."""
    outermost: "Invocation | None" = None
    _messages_seen: collections.Counter[str] = Factory(collections.Counter)

    def with_id(self, message: BaseMessage, place: str) -> BaseMessage:
        """LangGraph would make up a random id, and a node that is served may refer to it."""
        if message.id is not None:
            return message
        content = plain.digest([place, readable(message)])
        self._messages_seen[content] += 1
        derived = derive_id("message", self.seed, content, self._messages_seen[content])
        return message.model_copy(update={"id": str(uuid.UUID(derived[:32]))})


@frozen
class Task:
    invocation: Invocation
    name: str
    place: str
    records_tools: bool
    """Its node is a `ToolNode`, whose tool calls are steps in its stead."""


invocation: ContextVar[Invocation | None] = ContextVar("kortecx_invocation", default=None)
task: ContextVar[Task | None] = ContextVar("kortecx_graph_task", default=None)


def convert_to_messages(original: Callable[[Any], list[BaseMessage]], given: Any) -> Any:
    """Goes around the first thing that `add_messages` does."""
    messages = original(given)
    running = invocation.get()
    if running is None or running.place is None:
        return messages
    # A router looks at the state from inside its task. That must use up none of the graph's ids.
    inside = task.get()
    place = inside.place if inside and inside.invocation is running else ""
    return [running.with_id(message, place) for message in messages]
