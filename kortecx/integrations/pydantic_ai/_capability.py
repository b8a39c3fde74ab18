"""The capability that users add to an agent."""

import contextlib
import copy
import dataclasses
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, ClassVar, Self

from pydantic_ai import AbstractToolset, AgentRunResult, RunContext, durable_exec
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.durable_exec._utils import DurableModel
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT

from kortecx.facts import derive_id
from kortecx.integrations import _steps
from kortecx.integrations._keeping import plain
from kortecx.integrations._steps import Location
from kortecx.integrations.pydantic_ai import _agent_run, _arguments, _shapes, _toolsets
from kortecx.integrations.pydantic_ai._backend import Backend
from kortecx.integrations.pydantic_ai._model import RecordedModel
from kortecx.integrations.pydantic_ai._tool_call import Recording
from kortecx.runtime import current
from kortecx.runtime.extending import rules

_MODEL_OF_THE_RUN = "kortecx:given"


class KortecxDurability(durable_exec.BaseDurabilityCapability[AgentDepsT]):
    """Use as `Agent(..., capabilities=[KortecxDurability()])`, and run the agent in a workflow.

    store: outside a workflow, record each run of the agent here. Without it, nothing is kept.
    models: model instances that a run may choose by these names.
    event_stream_handler: gets the events of every run, each once however often the run resumes.
    name: what the agent's steps are called; by default the agent's own name.
    """

    engine_spec: ClassVar = durable_exec.DurabilityEngineSpec(
        engine_name="kortecx",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=durable_exec.JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",
            "dynamic": "enter-never",
        },
        _records_unit_failures=True,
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

    @property
    def in_durable_context(self) -> bool:
        """Whether a workflow or a recorded run is going on here."""
        return _steps.in_run()

    def get_durable_operation_backend(self) -> durable_exec.DurableOperationBackend[Any]:
        """What turns Pydantic AI's own durable operations into steps."""
        return Backend(self.name, self._event_stream_handler)

    def get_default_run_id(self) -> str | None:
        """An id that is the same in every pass over the workflow, since messages carry it."""
        if not current().run_id:
            return None
        place = plain.next_place("run id", self.name)
        return str(uuid.UUID(derive_id("agent run", current().idempotency_key or "", place)[:32]))

    def get_default_conversation_id(self, run_id: str) -> str | None:
        """Follows from the run's id, for the same reason."""
        return durable_exec.conversation_id_from_run_id(run_id) if current().run_id else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        """Deadlines go by the real time, although messages are stamped with recorded times."""
        return _agent_run.real_time if current().run_id else None

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        """Give the agent's run its place in the workflow, or else record it in `store`."""
        if current().run_id and rules() > 1:
            with _agent_run.AgentRun(self.name, ctx).entered():
                return await super().wrap_run(ctx, handler=handler)
        if self._store is None or _steps.in_run():
            return await super().wrap_run(ctx, handler=handler)
        args = {"message": _shapes.as_data(ctx.prompt)}
        async with _steps.new_run(self._store, self.name, "pydantic-ai", args) as run:
            with _steps.recording_to(run):
                result = await super().wrap_run(ctx, handler=handler)
            run.finish(_shapes.as_data(result.output))
        return result

    def get_wrapper_toolset(
        self, toolset: AbstractToolset[AgentDepsT]
    ) -> AbstractToolset[AgentDepsT] | None:
        """Make the calls of the run's tools steps, whenever their toolsets were added."""
        if rules() == 1:
            return super().get_wrapper_toolset(toolset)
        if not (_steps.in_run() or self._store):
            return None
        return _toolsets.recorded(toolset, Recording(self.name, self._tool_run_context_scope))

    def _companion_capabilities(self) -> list[AbstractCapability[AgentDepsT]]:
        return [_ToolsOfOtherCapabilities(self), *super()._companion_capabilities()]

    async def _build_durable_model(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> DurableModel:
        if rules() == 1:
            return await super()._build_durable_model(ctx, request_context)
        return RecordedModel(request_context.model, self.name, ctx, self._event_stream_handler)

    # Other engines send a unit to another process, which must find the agent, its model and its
    # toolsets by name. Here the objects are at hand, so none of them needs one.

    def _bind_for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> Self:
        _toolsets.keep_mcp_offline()
        _arguments.record_defaults_of_outputs()
        if self.name or agent.name:
            return super()._bind_for_agent(agent)
        labelled = copy.copy(self)
        labelled.name = "agent"
        return labelled._bind_for_agent(agent)

    def _bind_models(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        if agent.model is not None:
            super()._bind_models(agent)

    def _wrap_and_register_leaf(
        self, ts: AbstractToolset[AgentDepsT]
    ) -> AbstractToolset[AgentDepsT]:
        with contextlib.suppress(UserError):
            return super()._wrap_and_register_leaf(ts)
        return ts

    def _find_model_id(self, model: Model) -> str | None:
        with contextlib.suppress(UserError):
            return super()._find_model_id(model)
        return _MODEL_OF_THE_RUN

    async def _resolve_model_for_request(
        self, model_id: str | None, run_context: RunContext[AgentDepsT]
    ) -> Model:
        if model_id == _MODEL_OF_THE_RUN and isinstance(run_context.model, Model):
            return run_context.model
        return await super()._resolve_model_for_request(model_id, run_context)


@dataclasses.dataclass
class _ToolsOfOtherCapabilities(AbstractCapability[Any]):
    """Records the toolsets that capabilities add around ours, which only the outermost sees."""

    durability: KortecxDurability[Any]

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return self.durability.get_wrapper_toolset(toolset) if rules() > 1 else None
