"""The steps of a run that was begun under rules 1, by release 0.1.0.

Its record knows a model request by its instructions, settings and tools too, and a tool call by
the provider's id. Only the same inputs and results let it go on or replay, so none of this may
change.
"""

import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import RunContext, durable_exec, exceptions
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from kortecx.integrations import _steps
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations.pydantic_ai._shapes import GENERATED, VOLATILE

_TOOL_FAILURES = ("model_retry", "tool_failed", "validation_error")
_RAISES = tuple(
    sorted(
        _steps.with_subclasses(exceptions.AgentRunError, exceptions.UserError),
        key=lambda cls: issubclass(cls, exceptions.ModelHTTPError),  # see _restore_http_class
    )
)


async def execute(
    agent: str,
    its_id: durable_exec.DurableOperationId,
    label: str,
    body: Callable[[], Awaitable[object]],
    key: tuple[Any, ...],
) -> object:
    """Run `body` as the step that Pydantic AI describes by `its_id` and `key`."""
    operation = _operation(agent, its_id, label, key)

    async def work(reporter: Reporter) -> object:
        began = time.monotonic()
        payload = None
        try:
            payload = await body()
        finally:
            if operation.kind == "tool":
                _report_tool(reporter, key[0], payload, began)
        if operation.kind == "model":
            _report_usage(reporter, payload)
        return payload

    try:
        return await operation.arun(work)
    except exceptions.ModelAPIError as error:
        _restore_http_class(error)
        raise


def _operation(
    agent: str, its_id: durable_exec.DurableOperationId, label: str, key: tuple[Any, ...]
) -> Operation:
    ctx = next((part for part in key if isinstance(part, RunContext)), None)
    holders = {"deps": ctx and ctx.deps, "model": ctx and ctx.model}
    depends_on: dict[str, object] = {"deps": holders["deps"]}
    kind = "step"
    match its_id:
        case durable_exec.ModelRequestId() | durable_exec.ModelCompactMessagesId():
            kind = "model"
            _, asked, *settings, _ = key
            depends_on = {"model": holders["model"], "settings": settings[:1]}
            input = {
                "model": its_id.model_name,
                "messages": _plain(asked),
                "settings": _plain([*map(_steps.without_credentials, settings)]),
            }
        case durable_exec.ToolsetCallToolId() | durable_exec.ToolsetValidateToolArgumentsId():
            tool_name, arguments, ctx, tool = key
            if isinstance(its_id, durable_exec.ToolsetCallToolId):
                kind = "tool"
                label = tool_name
            schema = getattr(getattr(tool, "call_func", None), "__self__", None)
            depends_on["the tool"] = getattr(schema, "function", None)
            input = {"arguments": _plain(arguments), "call_id": ctx.tool_call_id}
            input |= {"approved": True} if ctx.tool_call_approved else {}
        case durable_exec.CapabilityOperationId(capability_id="workspace"):
            input = {"arguments": _plain(key[:-1])}  # The last is the agent run's fresh id.
        case _:
            input = {"arguments": _plain([part for part in key if part is not ctx])}
    return Operation(
        f"{agent}.{label}",
        kind,
        input,
        agent,
        secrets=holders,
        raises=_RAISES,
        depends_on=depends_on,
    )


def _restore_http_class(error: exceptions.ModelAPIError) -> None:
    """A 429 has a class named like its base, `ModelRateLimitError`, and comes back as that."""
    if "status_code" in vars(error):
        for cls in type(error).__subclasses__():
            if cls.__qualname__ == type(error).__qualname__:
                error.__class__ = cls


def _plain(value: Any) -> Any:
    """`value` as data that is the same each time the workflow's code comes to it."""
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, dict):
        return {str(name): _plain(member) for name, member in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, Model):
        return value.model_name
    if not (dataclasses.is_dataclass(value) and type(value).__module__.startswith("pydantic_ai.")):
        return to_jsonable_python(value, bytes_mode="base64", fallback=lambda v: type(v).__name__)
    fields = {}
    for field in dataclasses.fields(value):
        member = getattr(value, field.name, None)
        if field.name == "model_settings":
            member = _steps.without_credentials(member)
        generated = isinstance(member, str) and GENERATED.fullmatch(member)
        if not (member is None or generated or field.name in VOLATILE):
            fields[field.name] = _plain(member)
    return _steps.without_credentials(fields)  # a native MCP tool has some


def _report_tool(reporter: Reporter, name: str, payload: Any, began: float) -> None:
    failed = payload is None or payload.get("kind") in _TOOL_FAILURES
    reporter.tool(name, wall_ms=round((time.monotonic() - began) * 1000), failed=failed)


def _report_usage(reporter: Reporter, payload: Any) -> None:
    response = payload.get("response", payload)
    for attempt in (*(response.get("failed_attempts") or ()), response):
        if usage := attempt.get("usage"):
            reporter.usage(
                model=attempt.get("model_name"),
                provider=attempt.get("provider_name"),
                input_tokens=usage["input_tokens"],
                output_tokens=usage["output_tokens"],
                cached_tokens=usage["cache_read_tokens"],
                cache_write_tokens=usage["cache_write_tokens"],
            )
