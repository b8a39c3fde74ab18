"""A function tool's call as a step."""

import copy
import inspect
import json
import time
import typing
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import agents.tool
from agents import FunctionTool, ItemHelpers, RunContextWrapper, Usage
from agents.run_internal import tool_execution
from agents.tool import _FunctionToolInvocationResult
from agents.tool_context import ToolContext
from pydantic import TypeAdapter

from kortecx.errors import Rejected, Unencodable
from kortecx.integrations import _steps
from kortecx.integrations._keeping import given, objects, outcomes, plain, reading
from kortecx.integrations._keeping.carrying import ToolWatch
from kortecx.integrations._steps import Operation, Reporter, Unsuccessful
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.openai_agents import _defaults, _first_rules
from kortecx.integrations.openai_agents._agent_run import current_run
from kortecx.runtime import current
from kortecx.runtime.extending import Placed, rules

_OF_THE_CONTEXT = frozenset({"context", "usage", "turn_input", "tool_input"})
"""What a tool that passes its context on is taken to read."""
_ANNOTATED = "$annotated"
"""Marks a result that holds more than the tool's output."""
_ANNOTATIONS = {_ANNOTATED, "from_the_sdk", "custom_data"}
_USAGE = TypeAdapter(Usage)

_handled: ContextVar[list[BaseException] | None] = ContextVar("kortecx_handled", default=None)
"""The errors that the SDK has turned into text for the model, in this call."""

Invoke = Callable[..., Awaitable[_FunctionToolInvocationResult]]


def install() -> None:
    wrap(tool_execution, "_invoke_function_tool_with_metadata", _invoke)
    wrap(agents.tool, "maybe_invoke_function_tool_failure_error_function", _text_for_error)


async def _text_for_error(original: Callable[..., Awaitable[str | None]], **passed: Any) -> Any:
    handled = _handled.get()
    text = await original(**passed)
    if handled is None:
        return text
    error = passed["error"]
    # The default text says only that something went wrong, and a model would try again.
    is_default = text is None or passed["function_tool"]._use_default_failure_error_function
    if isinstance(error, Rejected) and is_default:
        text = str(error)
    if text is not None:
        handled.append(error)
    return text


async def _invoke(
    original: Invoke, *, function_tool: FunctionTool, context: ToolContext[Any], **more: Any
) -> _FunctionToolInvocationResult:
    if not _steps.in_run():
        return await original(function_tool=function_tool, context=context, **more)
    agent = context.agent.name if context.agent else "agent"
    if rules() == 1:
        recorded = _first_rules.recorded_tool(function_tool, agent)
        return await original(function_tool=recorded, context=context, **more)

    def invoke() -> Awaitable[_FunctionToolInvocationResult]:
        return original(function_tool=function_tool, context=context, **more)

    call = _ToolCall(function_tool, agent, context, more["arguments"], invoke)
    if not _steps.is_durable():
        return await call.only_watched()
    if function_tool._is_agent_tool:
        # The runner needs the other agent's own run, with its approvals and its usage. So that run
        # is made in each pass, and what it does is served.
        result = await invoke()
        current().tool(function_tool.qualified_name, failed=result.is_sdk_generated_error)
        return result
    return await call.durable()


class _ToolCall:
    def __init__(
        self,
        tool: FunctionTool,
        agent: str,
        context: ToolContext[Any],
        arguments: str,
        invoke: Callable[[], Awaitable[_FunctionToolInvocationResult]],
    ) -> None:
        self._tool = tool
        self._agent = agent
        self._context = context
        self._arguments = arguments
        self._invoke = invoke
        self._function = getattr(tool, "__wrapped__", None)
        self._errors: list[BaseException] = []

    async def only_watched(self) -> _FunctionToolInvocationResult:
        """Nothing will be served, so the runner gets the tool's own objects."""
        results = []

        async def work(reporter: Reporter) -> Any:
            results.append(await self._reported(reporter, self._invoke))
            if self._errors:
                raise outcomes.unsuccessful(self._errors[0], {})
            return plain.plain(results[0].output)

        try:
            await self._operation(frozenset(), None).arun(work)
        except Unsuccessful:
            if not results:
                raise
        return results[0]

    async def durable(self) -> _FunctionToolInvocationResult:
        context = self._context
        read = self._attributes_read()
        usage = UsageOfACall(context)
        in_thread = self._function is not None and not _is_async(self._function)
        watch = ToolWatch(
            {"context": context.context} if "context" in read else {},
            self._function,
            in_thread=in_thread,
            tallies={"usage": usage},
        )

        async def work(reporter: Reporter) -> Any:
            result = await self._reported(reporter, lambda: watch.arun(self._invoke))
            stored = _stored(result, context)
            if self._errors:  # A re-run then tries it again.
                raise outcomes.unsuccessful(self._errors[0], {"told": stored})
            return stored

        operation = self._operation(read, watch)
        try:
            with usage:
                stored = await outcomes.arun(operation, work)
        except Unsuccessful as failure:
            stored = failure.reply["told"]
        kept = objects.unpack(stored)
        if not (isinstance(kept, dict) and _ANNOTATED in kept):
            return _FunctionToolInvocationResult(kept)
        if kept["custom_data"] is not None:
            context._custom_data = kept["custom_data"]
        return _FunctionToolInvocationResult(kept[_ANNOTATED], kept["from_the_sdk"])

    async def _reported(
        self, reporter: Reporter, invoke: Callable[[], Awaitable[_FunctionToolInvocationResult]]
    ) -> _FunctionToolInvocationResult:
        began = time.monotonic()
        failed = True
        try:
            with (
                _steps.setting(_handled, self._errors),
                _steps.setting(_defaults.function, self._function),
            ):
                result = await invoke()
            if result.is_sdk_generated_error and not self._errors:
                self._errors.append(TimeoutError(result.output))
            failed = bool(self._errors)
            return result
        finally:
            wall_ms = round((time.monotonic() - began) * 1000)
            reporter.tool(self._tool.qualified_name, wall_ms=wall_ms, failed=failed)

    def _attributes_read(self) -> frozenset[str]:
        if self._function is not None and not _takes_context(self._function):
            return frozenset()
        if self._server() is not None:
            return frozenset({"context"} if self._server().tool_meta_resolver else ())
        read = reading.attributes_read(self._function or self._tool.on_invoke_tool)
        return _OF_THE_CONTEXT if read is None else read

    def _server(self) -> Any:
        """The MCP server that the tool is on, if any."""
        reference = getattr(self._tool, "_mcp_server_ref", None)
        return reference and reference()

    def _operation(self, read: frozenset[str], watch: ToolWatch | None) -> Operation:
        tool = self._tool
        code: object = self._function or tool.on_invoke_tool
        if (server := self._server()) is not None:
            code = (type(server), getattr(server, "params", server.name), server.tool_meta_resolver)
        seen = {name: getattr(self._context, name, None) for name in sorted(read)}
        if "usage" in seen:  # The tool may add to it.
            seen["usage"] = plain.plain(seen["usage"])
        return Operation(
            f"{self._agent}.{tool.qualified_name}",
            "tool",
            {"arguments": _parsed(self._arguments)},
            self._agent,
            secrets={"context": self._context.context, "tool": code},
            depends_on={
                "the tool": code,
                "its timeout": tool.timeout_seconds,
                "its schema": (tool.params_json_schema, tool.output_json_schema),
                **{name: part for name, part in seen.items() if not inspect.ismethod(part)},
            },
            placed=Placed(place=current_run().place_of(self._context.tool_call_id), watch=watch),
            check=self._checked,
        )

    def _checked(self, value: Any, what: str) -> Any:
        is_wrapped = isinstance(value, dict) and value.keys() == _ANNOTATIONS
        return given.of_a_tool(None if is_wrapped else self._function)(value, what)


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or getattr(function, "is_async", False)


def _takes_context(function: Callable[..., Any]) -> bool:
    """As the SDK decides it: by the annotation of the first parameter."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None:
        return False
    try:
        hint = typing.get_type_hints(inspect.unwrap(function)).get(first.name)
    except (NameError, TypeError):
        return True
    origin = typing.get_origin(hint) or hint
    return isinstance(origin, type) and issubclass(origin, RunContextWrapper)


def _parsed(arguments: str) -> Any:
    """A model may spell the same arguments with other spaces, or in another order."""
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    return dict(sorted(parsed.items())) if isinstance(parsed, dict) else arguments


def _stored(result: _FunctionToolInvocationResult, context: ToolContext[Any]) -> Any:
    output = _steady(result.output, context.context)
    custom_data = getattr(context, "_custom_data", None)
    if result.is_sdk_generated_error or custom_data is not None:
        output = {
            _ANNOTATED: output,
            "from_the_sdk": result.is_sdk_generated_error,
            "custom_data": custom_data,
        }
    return objects.pack(output, "the tool's output")


def _steady(output: object, context: object) -> object:
    """`output`, or else its text if the model could be shown another when it is served."""
    try:
        packed = objects.pack(output, "the tool's output")
    except Unencodable:
        return _shown(output)
    shown = _shown(output)
    # A set reads differently in each process, and a default repr has an address in it.
    is_steady = not objects.holds_a_set(packed) and _shown(objects.unpack(packed)) == shown
    return output if is_steady and not objects.gives_away(packed, context) else shown


def _shown(output: object) -> object:
    if parts := ItemHelpers._convert_tool_output_as_structured(output):
        return [{**part, "type": part["type"].removeprefix("input_")} for part in parts]
    return str(output)


class UsageOfACall:
    """Inside the block, a tool's context has a usage of its own, which then joins the run's.

    Tools that run side by side would add to one usage, and each step must keep only its share.
    """

    def __init__(self, context: RunContextWrapper[Any]) -> None:
        self._context = context
        self._shared = context.usage
        self._own = self.mark(context.usage)

    def __enter__(self) -> None:
        self._at_first = self.mark()
        self._context.usage = self._own

    def __exit__(self, *_: object) -> None:
        self._context.usage = self._shared
        if added := self.since(self._at_first):
            self._shared.add(_USAGE.validate_python(added))

    def mark(self, usage: Usage | None = None) -> Usage:
        mark = copy.copy(usage or self._own)
        mark.request_usage_entries = list(mark.request_usage_entries)
        return mark

    def since(self, mark: Usage) -> Any:
        if self._own == mark:
            return None
        return _less(*(_USAGE.dump_python(usage, mode="json") for usage in (self._own, mark)))

    def add(self, added: Any) -> None:
        self._own.add(_USAGE.validate_python(added))


def _less(now: Any, before: Any) -> Any:
    if isinstance(now, dict):
        return {name: _less(part, (before or {}).get(name)) for name, part in now.items()}
    if isinstance(now, list):
        return now[len(before or ()) :]
    return now - (before or 0) if isinstance(now, int) else now
