"""A Pydantic AI capability that makes each model request and tool call a step."""

import copy
import dataclasses
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, Self

from kortecx.errors import MissingExtra
from kortecx.integrations import _steps
from kortecx.integrations._steps import Location, Operation, Reporter
from kortecx.runtime import current

try:
    from pydantic_ai import AgentRunResult, RunContext, durable_exec, exceptions
    from pydantic_ai.agent import AbstractAgent, EventStreamHandler
    from pydantic_ai.capabilities import WrapRunHandler
    from pydantic_ai.models import Model
    from pydantic_ai.tools import AgentDepsT
    from pydantic_core import to_jsonable_python
except ImportError as error:
    raise MissingExtra.named("pydantic-ai", "The Pydantic AI capability") from error

__all__ = ["KortecxDurability"]

_VOLATILE = frozenset(
    ("timestamp", "request_timestamp", "duration", "run_id", "conversation_id", "record_id")
)
"""Fields that Pydantic AI fills in afresh each time the workflow's code runs."""
_GENERATED = re.compile(r"pyd_ai_[0-9a-f]{32}|<\w+:[0-9a-f]{6}>")
"""The random ids that it gives to tool calls and capabilities that came without one."""
_TOOL_FAILURES = ("model_retry", "tool_failed", "validation_error")
_RAISES = tuple(
    sorted(
        _steps.with_subclasses(exceptions.AgentRunError, exceptions.UserError),
        key=lambda cls: issubclass(cls, exceptions.ModelHTTPError),  # see _restore_http_class
    )
)


class KortecxDurability(durable_exec.BaseDurabilityCapability[AgentDepsT]):
    """Use as `Agent(..., capabilities=[KortecxDurability()])`, and run the agent in a workflow.

    store: outside a workflow, record each run of the agent here. Without it, nothing is kept.
    The other arguments are those of every Pydantic AI durability capability.
    """

    engine_spec: ClassVar = durable_exec.DurabilityEngineSpec(
        engine_name="kortecx",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=durable_exec.JSON_CODEC,
    )

    def __init__(
        self,
        *,
        store: "Location | None" = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._store = None if store is None else _steps.opened(store)

    def _bind_for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> Self:
        # Other engines find an operation by the agent's name. Here it is only a label.
        if self.name or agent.name:
            return super()._bind_for_agent(agent)
        labelled = copy.copy(self)
        labelled.name = "agent"
        return labelled._bind_for_agent(agent)

    @property
    def in_durable_context(self) -> bool:
        return _steps.in_run()

    def get_durable_operation_backend(self) -> durable_exec.DurableOperationBackend[Any]:
        return _Backend(self.name)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if self._store is None or _steps.in_run():
            return await super().wrap_run(ctx, handler=handler)
        args = {"message": _plain(ctx.prompt)}
        async with _steps.new_run(self._store, self.name, "pydantic-ai", args) as run:
            with _steps.recording_to(run):
                result = await super().wrap_run(ctx, handler=handler)
            run.finish(_plain(result.output))
        return result


class _Backend(durable_exec.JournalCallableOperationBackend[Any]):
    def __init__(self, agent: str) -> None:
        config = durable_exec.RoleBasedOperationConfig[Any](
            model={}, event={}, capability={}, tool={}
        )
        super().__init__(agent_name=agent, config=config)
        self._agent = agent

    def execution_attempt(self) -> int:
        return current().attempt

    async def execute(
        self,
        *,
        operation_id: durable_exec.DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: Any,
    ) -> object:
        operation = self._operation(operation_id, name, cache_key)

        async def work(reporter: Reporter) -> object:
            began, payload = time.monotonic(), None
            try:
                payload = await body()
            finally:
                if operation.kind == "tool":
                    _report_tool(reporter, cache_key[0], payload, began)
            if operation.kind == "model":
                _report_usage(reporter, payload)
            return payload

        try:
            return await operation.arun(work)
        except exceptions.ModelAPIError as error:
            _restore_http_class(error)
            raise

    def _operation(
        self, its_id: durable_exec.DurableOperationId, name: str, key: tuple[Any, ...]
    ) -> Operation:
        ctx = next((part for part in key if isinstance(part, RunContext)), None)
        deps = ctx.deps if ctx else None
        kind, label = "step", name.removeprefix(f"{self._agent}__").replace("__", ".")
        code, secrets = [deps], [deps]
        match its_id:
            case durable_exec.ModelRequestId() | durable_exec.ModelCompactMessagesId():
                kind, code = "model", []
                secrets.append(getattr(getattr(ctx and ctx.model, "client", None), "api_key", None))
                _, asked, *settings, _ = key
                input = {
                    "model": its_id.model_name,
                    "messages": _plain(asked),
                    "settings": _plain([*map(_steps.without_credentials, settings)]),
                }
            case durable_exec.ToolsetCallToolId() | durable_exec.ToolsetValidateToolArgumentsId():
                tool_name, arguments, ctx, tool = key
                if isinstance(its_id, durable_exec.ToolsetCallToolId):
                    kind, label = "tool", tool_name
                schema = getattr(getattr(tool, "call_func", None), "__self__", None)
                code.append(getattr(schema, "function", None))
                input = {"arguments": _plain(arguments), "call_id": ctx.tool_call_id}
                input |= {"approved": True} if ctx.tool_call_approved else {}
            case durable_exec.CapabilityOperationId(capability_id="workspace"):
                input = {"arguments": _plain(key[:-1])}  # The last is the agent run's fresh id.
            case _:
                input = {"arguments": _plain([part for part in key if part is not ctx])}
        return Operation(f"{self._agent}.{label}", kind, input, self._agent, code, secrets, _RAISES)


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
        generated = isinstance(member, str) and _GENERATED.fullmatch(member)
        if not (member is None or generated or field.name in _VOLATILE):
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
