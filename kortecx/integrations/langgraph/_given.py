"""Checking what a fork gives as the result of a node or a router, against the graph."""

import operator
from typing import Any, Literal

from langchain_core.messages import convert_to_messages
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.graph import END, add_messages
from langgraph.graph._branch import BranchSpec
from langgraph.types import Command, Overwrite, Send

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.integrations._keeping import classes, given

_ROOT = "__root__"
"""The one channel of a state that has no fields."""


def update(graph: Any, result: Any, what: str) -> Any:
    """A node's result. LangGraph would pass over a key that it does not know."""
    if result is None or _ROOT in graph.channels:
        return result
    if isinstance(result, list | tuple) and any(isinstance(part, Command) for part in result):
        return [update(graph, part, what) for part in result]
    if isinstance(result, Command):
        if result.graph is not None or not isinstance(result.update, dict):
            return result
        changes = update(graph, result.update, what)
        return Command(update=changes, goto=result.goto, resume=result.resume)
    if classes.is_record(type(result)):  # type: ignore[arg-type]
        return given.typed(result, Any, what)
    if not isinstance(result, dict):
        raise InvalidInput(f"{what} must be a dict that updates the state, not {result!r:.60}.")
    channels = graph.builder.channels
    for key in result:
        if key not in channels:
            raise InvalidInput(
                f"{what}[{key!r:.60}] is not in the graph's state, which has {', '.join(channels)}."
            )
    return {key: _written(channels[key], part, f"{what}[{key!r}]") for key, part in result.items()}


def _written(channel: Any, value: Any, what: str) -> Any:
    """Any other reducer may take something else than the state holds."""
    reducer = channel.operator if isinstance(channel, BinaryOperatorAggregate) else None
    if isinstance(value, Overwrite):
        return value
    if reducer is add_messages:
        convert_to_messages(value if isinstance(value, list) else [value])
    elif isinstance(channel, LastValue) or reducer is operator.add:
        return given.typed(value, channel.ValueType, what)
    return value


def route(graph: Any, branch: BranchSpec, result: Any, what: str) -> Any:
    """A router's result. LangGraph would pass over a node that it does not know."""
    ways: Any = tuple(branch.ends or (*graph.builder.nodes, END))
    for way in result if isinstance(result, list | tuple) else [result]:
        if not isinstance(way, Send):
            values.convert(way, Literal[ways], what=what)
    return result
