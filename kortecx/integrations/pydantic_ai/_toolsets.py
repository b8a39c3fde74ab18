"""Toolsets whose calls are steps."""

import contextlib
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import AbstractToolset, RunContext, ToolDefinition, ToolsetTool, WrapperToolset
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.toolsets._dynamic import DynamicToolset

from kortecx.integrations import _steps
from kortecx.integrations._keeping import classes, objects, outcomes
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.pydantic_ai import _agent_run
from kortecx.integrations.pydantic_ai._arguments import NotingValidator
from kortecx.integrations.pydantic_ai._tool_call import Recording, ToolCall, function_of
from kortecx.runtime.extending import Placed, is_offline


def recorded(toolset: AbstractToolset[Any], recording: Recording) -> AbstractToolset[Any]:
    """`toolset`, with each of its leaves that executes tools recorded."""
    unnamed = itertools.count(1)

    def visit(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if isinstance(leaf, DynamicToolset):
            return _recorded_dynamic(leaf, recording)
        if any(base.__name__ == "MCPToolset" for base in type(leaf).__mro__):  # an optional module
            keep_mcp_offline()
            return _RecordedMcpToolset(leaf, recording, leaf._explicit_id or next(unnamed))
        return _RecordedToolset(leaf, recording) if leaf._executes_tools else leaf

    return toolset.visit_and_replace(visit)


class _RecordedFactory:
    """A dynamic toolset's function is workflow code. The toolset that it returns is recorded."""

    def __init__(self, make: Callable[[RunContext[Any]], Any], recording: Recording) -> None:
        self._make = make
        self._recording = recording
        self._made: AbstractToolset[Any] | None = None
        self._recorded: AbstractToolset[Any] | None = None

    async def __call__(self, ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
        made = self._make(ctx)
        if inspect.isawaitable(made):
            made = await made
        # Pydantic AI keeps a toolset entered for as long as the function returns the same one.
        if made is not self._made:
            self._made = made
            self._recorded = made and recorded(made, self._recording)
        return self._recorded


def _recorded_dynamic(dynamic: DynamicToolset[Any], recording: Recording) -> AbstractToolset[Any]:
    if isinstance(dynamic.toolset_func, _RecordedFactory):
        return dynamic
    wrapped = copy.copy(dynamic)
    wrapped.toolset_func = _RecordedFactory(dynamic.toolset_func, recording)
    return wrapped


@dataclass
class _RecordedToolset(WrapperToolset[Any]):
    recording: Recording

    @property
    def id(self) -> str | None:
        return self.wrapped.id

    @property
    def _explicit_id(self) -> str | None:
        return self.wrapped._explicit_id

    @property
    def label(self) -> str:
        return self.wrapped.label

    def visit_and_replace(
        self, visitor: Callable[[AbstractToolset[Any]], AbstractToolset[Any]]
    ) -> AbstractToolset[Any]:
        return self

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        return {name: self._with_recorded_validator(name, tool) for name, tool in tools.items()}

    def _with_recorded_validator(self, name: str, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        if not self._is_recorded(tool):
            return tool
        noting = NotingValidator(tool.args_validator, name, function_of(tool))
        tool = replace(tool, args_validator=noting)
        validator = tool.args_validator_func
        if validator is None:
            return tool

        async def validate(ctx: RunContext[Any], /, **arguments: Any) -> None:
            async def invoke(own: RunContext[Any]) -> None:
                if inspect.isawaitable(pending := validator(own, **arguments)):
                    await pending

            call = ToolCall(
                self.recording, f"{name}.validate", "step", arguments, ctx, validator, tool
            )
            await call.perform(invoke, takes_context=True, in_thread=False)

        return replace(tool, args_validator_func=validate)

    def _is_recorded(self, tool: ToolsetTool[Any]) -> bool:
        # Pydantic AI's own tools steer the agent's run, so each pass must call them.
        is_built_in = classes.package_of(function_of(tool)) == "pydantic_ai"
        return tool.tool_def.durable is not False and not (is_built_in and self.id is None)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not self._is_recorded(tool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def invoke(own: RunContext[Any]) -> Any:
            async with self._in_use():
                return await self.wrapped.call_tool(name, tool_args, own, tool)

        function = function_of(tool)
        call = ToolCall(
            self.recording, name, "tool", tool_args, ctx, function or self._code(), tool
        )
        if function is None:
            return await call.perform(invoke, takes_context=self._takes_context(), in_thread=False)
        schema = tool.call_func.__self__  # type: ignore[attr-defined]
        return await call.perform(
            invoke, takes_context=schema.takes_ctx, in_thread=not schema.is_async
        )

    def _in_use(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Goes around each use of the wrapped toolset, inside the step."""
        return contextlib.nullcontext()

    def _code(self) -> object:
        """What decides the results of tools that are not plain functions."""
        return self.wrapped

    def _takes_context(self) -> bool:
        return True


_is_needed: ContextVar[bool] = ContextVar("kortecx_needs_mcp", default=False)


def keep_mcp_offline() -> None:
    """In a replay, entering an MCP toolset connects to nothing, whoever enters it."""
    if "pydantic_ai.mcp" in sys.modules:  # Otherwise the program has no such toolset.
        _wrap_mcp(sys.modules["pydantic_ai.mcp"].MCPToolset)


@functools.cache
def _wrap_mcp(cls: type) -> None:
    wrap(cls, "__aenter__", _enter_mcp)
    wrap(cls, "__aexit__", _exit_mcp)


def _stays_offline() -> bool:
    return is_offline() and not _is_needed.get()


async def _enter_mcp(original: Callable[..., Awaitable[Any]], toolset: object) -> Any:
    return toolset if _stays_offline() else await original(toolset)


async def _exit_mcp(original: Callable[..., Awaitable[Any]], toolset: object, *args: Any) -> Any:
    return None if _stays_offline() else await original(toolset, *args)


@dataclass
class _RecordedMcpToolset(_RecordedToolset):
    """What the server lists is recorded too."""

    wrapped: Any
    server: str | int
    """Its id, or else its place among the servers that have none."""

    @contextlib.asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        """A replay that is told to execute this step connects for it."""
        with _steps.setting(_is_needed, True):
            async with self.wrapped:
                yield

    def _code(self) -> object:
        settings = ("url", "headers", "auth", "command", "args", "env", "cwd", "server")
        transport = self.wrapped.client.transport
        address = {name: getattr(transport, name, None) for name in settings}
        return address, self.wrapped.process_tool_call

    def _takes_context(self) -> bool:
        return self.wrapped.process_tool_call is not None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        async def definitions() -> Any:
            tools = await self.wrapped.get_tools(ctx)
            listed = {name: tool.tool_def for name, tool in tools.items()}
            return JSON_CODEC.dump(dict[str, ToolDefinition], listed)

        listed = JSON_CODEC.load(dict[str, ToolDefinition], await self._ask("tools", definitions))
        return {
            name: self.wrapped.tool_for_tool_def(definition, ctx=ctx)
            for name, definition in listed.items()
        }

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        async def instructions() -> Any:
            return objects.pack(await self.wrapped.get_instructions(ctx), "the instructions")

        if not self.wrapped.include_instructions:
            return None
        return objects.unpack(await self._ask("instructions", instructions))

    async def _ask(self, what: str, ask: Callable[[], Awaitable[Any]]) -> Any:
        async def work(reporter: Reporter) -> Any:
            async with self._in_use():
                return await ask()

        operation = Operation(
            f"{self.recording.agent}.mcp.{what}",
            "step",
            {"server": self.server},
            self.recording.agent,
            secrets=self._code(),
            depends_on={"the MCP server": self._code()},
            placed=Placed(place=_agent_run.place()),
        )
        return await outcomes.arun(operation, work)
