"""What an MCP server is asked, as steps, so that a replay has no need to connect to it."""

import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from agents.mcp import MCPServer, MCPUtil

from kortecx.integrations import _steps
from kortecx.integrations._keeping import objects, outcomes, plain
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.openai_agents._agent_run import current_run, is_recorded
from kortecx.runtime import current
from kortecx.runtime.extending import Placed, is_offline

_QUESTIONS = (
    *("list_tools", "call_tool", "list_prompts", "get_prompt"),
    *("list_resources", "list_resource_templates", "read_resource"),
)
"""What a workflow's own code may ask of a server."""

_unconnected: weakref.WeakSet[MCPServer] = weakref.WeakSet()


def install() -> None:
    wrap(MCPUtil, "_list_tools_with_span", _list_tools)
    waiting: list[Any] = [MCPServer]
    for cls in waiting:
        waiting += [subclass for subclass in cls.__subclasses__() if subclass not in waiting]
        _wrap_server_class(cls)
    MCPServer.__init_subclass__ = classmethod(_wrap_server_class)  # type: ignore[assignment,method-assign]


def _wrap_server_class(cls: type, /) -> None:
    wrappers = {"connect": _connect, "cleanup": _cleanup}
    wrappers |= {name: functools.partial(_ask_directly, name) for name in _QUESTIONS}
    for name, wrapper in wrappers.items():
        if inspect.iscoroutinefunction(vars(cls).get(name)):
            wrap(cls, name, wrapper)


async def _connect(original: Callable[..., Awaitable[None]], server: MCPServer) -> None:
    if is_offline() and is_recorded():
        _unconnected.add(server)
    else:
        await original(server)


async def _cleanup(original: Callable[..., Awaitable[None]], server: MCPServer) -> None:
    if server in _unconnected:
        _unconnected.discard(server)
    else:
        await original(server)


async def _list_tools(
    original: Callable[..., Awaitable[Any]], server: MCPServer, run_context: Any, agent: Any
) -> Any:
    if not (is_recorded() and _steps.is_durable()):
        return await original(server, run_context, agent)
    tool_filter = getattr(server, "tool_filter", None)
    return await _ask(
        f"{agent.name}.mcp.list_tools",
        server,
        {},
        {"the filter": (tool_filter, run_context.context if callable(tool_filter) else None)},
        lambda: original(server, run_context, agent),
    )


async def _ask_directly(
    question: str,
    original: Callable[..., Awaitable[Any]],
    server: MCPServer,
    *args: Any,
    **kwargs: Any,
) -> Any:
    # Inside a step, that step's result stands for the answer.
    if current().step_id or not (is_recorded() and _steps.is_durable()):
        return await original(server, *args, **kwargs)
    asked = {} if question == "list_tools" else {"arguments": plain.plain([args, kwargs])}
    return await _ask(
        f"mcp.{question}", server, asked, {}, lambda: original(server, *args, **kwargs)
    )


async def _ask(
    name: str,
    server: MCPServer,
    asked: dict[str, Any],
    depends_on: dict[str, object],
    ask: Callable[[], Awaitable[Any]],
) -> Any:
    async def work(reporter: Reporter) -> Any:
        return objects.pack(await ask(), "the server's answer")

    address = (type(server), getattr(server, "params", None))
    operation = Operation(
        name,
        "step",
        plain.storable({}, {"server": server.name, **asked}, server),
        secrets=server,
        depends_on={"the MCP server": address, **depends_on},
        placed=Placed(place=current_run().place),
    )
    return objects.unpack(await outcomes.arun(operation, work))
