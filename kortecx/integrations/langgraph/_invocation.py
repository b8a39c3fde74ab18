"""One call of a graph, and the task of it that the current code is in."""

import collections
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from attrs import Factory, define, frozen

from kortecx.facts import derive_id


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
    _ids_made: collections.Counter[str] = Factory(collections.Counter)

    def next_id(self, place: str) -> uuid.UUID:
        """LangGraph gives messages random ids, and a node that is served may refer to one."""
        self._ids_made[place] += 1
        return uuid.UUID(derive_id("message", self.seed, place, self._ids_made[place])[:32])


@frozen
class Task:
    invocation: Invocation
    name: str
    place: str
    records_tools: bool
    """Its node is a `ToolNode`, whose tool calls are steps in its stead."""


invocation: ContextVar[Invocation | None] = ContextVar("kortecx_invocation", default=None)
task: ContextVar[Task | None] = ContextVar("kortecx_graph_task", default=None)


def give_ids_to_input(
    original: Callable[..., None], channels: Any, writes: Any, **more: Any
) -> None:
    """Goes around the function with which LangGraph gives ids to the messages in any writes."""
    running = invocation.get()
    is_input = "input_run_id" in more
    if running and running.place is not None and is_input and more["input_run_id"] is None:
        more["input_run_id"] = running.next_id("input")
    original(channels, writes, **more)
