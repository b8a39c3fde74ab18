"""The steps of a run that was begun under rules 1, by release 0.1.0.

Its record knows a model call by its instructions, settings and tools too, and a tool call by the
provider's id. Only the same inputs and results let it go on or replay, so none of this may change.
"""

import copy
import time
from typing import Any

import openai
from agents import AgentsException, FunctionTool, ItemHelpers
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, _FailureHandlingFunctionToolInvoker
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from kortecx import values
from kortecx.errors import Unencodable
from kortecx.integrations import _steps
from kortecx.integrations._steps import Operation, Reporter, Unsuccessful
from kortecx.runtime import Step

MODEL_ERRORS = _steps.with_subclasses(AgentsException, openai.OpenAIError)
"""The classes in which a failed model call of such a run comes back."""


def model_input(model: str, request: dict[str, Any], schema: object, more: dict[str, Any]) -> Any:
    """What identifies a call of `Model.get_response` with the arguments in `request`."""
    settings = _steps.without_credentials(vars(request["model_settings"]))
    # The runner makes up a new cache key for each run.
    extra = _steps.without_credentials(settings["extra_args"] or {})
    settings["extra_args"] = {k: v for k, v in extra.items() if k != "prompt_cache_key"} or None
    input = {
        "model": model,
        "instructions": request["system_instructions"],
        "input": request["input"],
        "settings": {name: value for name, value in settings.items() if value is not None},
        "tools": [_described(tool) for tool in (*request["tools"], *request["handoffs"])],
        "schema": schema,
        **{
            name: request.get(name)
            for name in ("previous_response_id", "conversation_id", "prompt")
        },
        **more,
    }
    return to_jsonable_python(
        {name: value for name, value in input.items() if value},
        bytes_mode="base64",
        fallback=lambda value: type(value).__name__,
    )


def _described(tool: object) -> dict[str, Any]:
    """A tool's or a handoff's settings, without its code and whatever that holds."""
    return {
        name: _steps.without_credentials(value) if name == "tool_config" else value
        for name, value in vars(tool).items()
        if isinstance(value, str | int | float | dict | list)
        and not name.startswith("_")
        and not name.endswith("guardrails")
    }


def recorded_tool(tool: FunctionTool, agent: str) -> FunctionTool:
    """A copy of `tool` whose calls are steps."""
    recorded = copy.copy(tool)
    recorded.on_invoke_tool = _Invoker(tool, agent)
    return recorded


class _Invoker(_FailureHandlingFunctionToolInvoker):
    """Goes around the tool's own invoker, so that the text made of a failure is recorded too.

    It is a subclass because the SDK checks the arguments of an approval only for that class.
    """

    def __init__(self, tool: FunctionTool, agent: str) -> None:
        self._name, self._agent, self._inner = tool.qualified_name, agent, tool.on_invoke_tool
        self._function = getattr(tool, "__wrapped__", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> "_Invoker":
        return self

    def _get_wrapped_callable(self) -> object:
        return self._function

    def prepare_arguments(self, input: str, tool_name: str) -> Any:
        prepare = getattr(self._inner, "prepare_arguments", None)
        return prepare(input, tool_name) if prepare else None

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        returns = Step(self._function, name="tool")._returns if self._function else Any

        async def work(reporter: Reporter) -> dict[str, Any]:
            began, failed = time.monotonic(), True
            try:
                output, error = await self._invoke(ctx, input)
                failed = error is not None
            finally:
                wall_ms = round((time.monotonic() - began) * 1000)
                reporter.tool(self._name, wall_ms=wall_ms, failed=failed)
            if error is None:
                return _kept(output, returns)
            reply = {"shown": output, "default": getattr(ctx, _DEFAULT_FAILURE_HANDLED_ATTR, False)}
            raise Unsuccessful(f"{type(error).__name__}: {error}", reply)

        operation = Operation(
            f"{self._agent}.{self._name}",
            "tool",
            {"arguments": input, "call_id": ctx.tool_call_id},
            self._agent,
            secrets=ctx.context,
            depends_on={"the tool": self._function or self._inner, "context": ctx.context},
        )
        try:
            kept = await operation.arun(work)
        except Unsuccessful as failure:
            kept = failure.reply
            setattr(ctx, _DEFAULT_FAILURE_HANDLED_ATTR, kept["default"])
        if "shown" in kept:
            return kept["shown"]
        blob = values.encode(kept["output"])
        return values.decode(blob.data, blob.pointer.encoding, returns)

    async def _invoke(self, ctx: ToolContext[Any], input: str) -> tuple[Any, Exception | None]:
        """The output, and the error that the SDK turned into it."""
        inner, errors = self._inner, []
        if isinstance(inner, _FailureHandlingFunctionToolInvoker):
            log, inner = inner._on_handled_error, copy.copy(inner)

            def handled(tool: FunctionTool, error: Exception, *rest: Any) -> None:
                errors.append(error)
                log(tool, error, *rest)

            inner._on_handled_error = handled
        return await inner(ctx, input), next(iter(errors), None)


def _kept(output: object, returns: Any) -> dict[str, Any]:
    """The output as data. Of one that could not be rebuilt, what the model is shown."""
    try:
        blob, _ = values.encode_result(output, returns, what="output")
    except Unencodable:
        if parts := ItemHelpers._convert_tool_output_as_structured(output):
            return {
                "shown": [{**part, "type": part["type"].removeprefix("input_")} for part in parts]
            }
        return {"shown": str(output)}
    return {"output": values.decode(blob.data, blob.pointer.encoding)}
