"""Each call that a `ToolNode` makes as a step, known by the tool's name and arguments."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from kortecx.errors import Rejected
from kortecx.integrations._keeping import given
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.langgraph import _invocation, _messages
from kortecx.integrations.langgraph._call import GraphCall
from kortecx.runtime.extending import with_recorded_defaults


def install() -> None:
    wrap(ToolNode, "_execute_tool_sync", _execute)
    wrap(ToolNode, "_execute_tool_async", _aexecute)
    wrap(BaseTool, "_parse_input", _parse_input)


def _parse_input(
    original: Callable[..., Any], tool: BaseTool, tool_input: Any, *args: Any, **options: Any
) -> Any:
    """A tool that a node calls gets the same defaults in each pass."""
    validated = original(tool, tool_input, *args, **options)
    if _invocation.task.get() is None:
        return validated
    return with_recorded_defaults(
        validated,
        tool_input,
        function=getattr(tool, "func", None) or getattr(tool, "coroutine", None),
        schema=tool.args_schema,
    )


def _execute(
    original: Callable[..., Any], node: ToolNode, request: Any, input_type: str, config: Any
) -> Any:
    call = _call(node, request, config, is_sync=True)
    if call is None:
        return original(node, request, input_type, config)

    def invoke(own: RunnableConfig) -> Any:
        try:
            return _unaddressed(original(node, _writing(request, call), input_type, own), request)
        except Rejected as rejection:
            return _told_of(rejection, request)

    return _addressed(call.run(invoke), request)


async def _aexecute(
    original: Callable[..., Awaitable[Any]],
    node: ToolNode,
    request: Any,
    input_type: str,
    config: Any,
) -> Any:
    call = _call(node, request, config, is_sync=False)
    if call is None:
        return await original(node, request, input_type, config)

    async def invoke(own: RunnableConfig) -> Any:
        try:
            result = await original(node, _writing(request, call), input_type, own)
        except Rejected as rejection:
            return _told_of(rejection, request)
        return _unaddressed(result, request)

    return _addressed(await call.arun(invoke), request)


def _call(node: ToolNode, request: Any, config: Any, *, is_sync: bool) -> GraphCall | None:
    task = _invocation.task.get()
    tool = request.tool
    # A tool that the model made up is refused by the node, and its name must stay out of facts.
    if task is None or not task.records_tools or tool is None:
        return None
    injected = node._injected_args.get(tool.name)
    sees_the_state = injected is None or injected.state or injected.runtime
    coroutine = None if is_sync else getattr(tool, "coroutine", None)
    code = coroutine or getattr(tool, "func", None) or tool
    return GraphCall(
        task,
        f"{task.name}.{tool.name}",
        "tool",
        code=code,
        shown={"arguments": dict(sorted(_messages.readable(request.tool_call["args"]).items()))},
        state=request.state if sees_the_state else None,
        config=config,
        place=f"{task.place}/{request.tool_call['id']}",
        in_thread=coroutine is None,
        check=functools.partial(_checked, code if tool.response_format == "content" else None),
    )


def _checked(function: object, result: Any, what: str) -> Any:
    return result if _is_an_answer(result) else given.returned_by(function, result, what)


def _writing(request: Any, call: GraphCall) -> Any:
    runtime = dataclasses.replace(request.runtime, stream_writer=call.written.write)
    return dataclasses.replace(request, runtime=runtime)


def _told_of(rejection: Rejected, request: Any) -> ToolMessage:
    return ToolMessage(str(rejection), name=request.tool.name, tool_call_id="", status="error")


def _unaddressed(result: Any, request: Any) -> Any:
    """A re-run may reuse the result for a call that has another id."""
    return _with_call_id(result, request.tool_call["id"], "")


def _addressed(result: Any, request: Any) -> Any:
    return _with_call_id(_as_answer(result, request), "", request.tool_call["id"])


def _is_an_answer(result: Any) -> bool:
    parts = result if isinstance(result, list) and result else [result]
    return all(isinstance(part, ToolMessage | Command) for part in parts)


def _as_answer(result: Any, request: Any) -> Any:
    """A fork may give what the tool returns. The graph would take bare text for the user's."""
    if _is_an_answer(result):
        return result
    content: Any = msg_content_output(result)
    return ToolMessage(content, name=request.tool.name, tool_call_id="")


def _with_call_id(result: Any, old: str, new: str) -> Any:
    for message in _messages.messages_in(result):
        if isinstance(message, ToolMessage) and message.tool_call_id == old:
            message.tool_call_id = new
    return result
