"""The runner behind `Runner`. Nested agents come through it too, as no other hook sees them."""

import asyncio
import contextlib
import copy
from typing import Any

from agents import Agent, FunctionTool, Handoff, Model, RunContextWrapper, RunState, Tool, handoff
from agents.result import RunResult, RunResultStreaming
from agents.run import AgentRunner, set_default_agent_runner
from agents.run_internal.model_provider_lifecycle import _normalize_run_config_for_runner
from pydantic_core import to_jsonable_python

import kortecx
from kortecx.integrations import _steps
from kortecx.integrations._steps import Location
from kortecx.integrations.openai_agents._model import RecordedModel, RecordedProvider, speaker
from kortecx.integrations.openai_agents._tool import recorded_tool
from kortecx.runtime import RunRecorder


def instrument(*, store: "Location | None" = None) -> None:
    """Make every `Runner` call inside a workflow durable. Call it once, before any of them.

    store: outside a workflow, record each call of `Runner` here. Without it, nothing is kept.
    """
    set_default_agent_runner(_Runner(None if store is None else _steps.opened(store)))


class _Runner(AgentRunner):
    def __init__(self, store: "kortecx.Store | None") -> None:
        self._store = store

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if run := self._new_run(starting_agent, input):
            async with run:
                with _steps.recording_to(run):
                    result = await self.run(starting_agent, input, **options)
                run.finish(_shown(result.final_output))
            return result
        if not _steps.in_run():
            return await super().run(starting_agent, input, **options)
        options["run_config"], made_provider = _recorded_config(options.get("run_config"))
        try:
            return await super().run(_Copies().of(starting_agent), input, **options)
        finally:
            if made_provider:
                await options["run_config"].model_provider.aclose()

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        if run := self._new_run(starting_agent, input):
            with contextlib.ExitStack() as stack, _steps.recording_to(stack.enter_context(run)):
                result = self.run_streamed(starting_agent, input, **options)
                _end_with(result, run, stack.pop_all())
            return result
        if not _steps.in_run():
            return super().run_streamed(starting_agent, input, **options)
        config, made_provider = _recorded_config(options.pop("run_config", None))
        agent = _Copies().of(starting_agent)
        result = super().run_streamed(agent, input, run_config=config, **options)
        if made_provider:
            result._ensure_model_provider_cleanup_on_completion(config.model_provider.aclose)
        return result

    def _new_run(self, agent: Agent[Any], input: object) -> RunRecorder | None:
        if self._store is None or _steps.in_run():
            return None
        return _steps.new_run(self._store, agent.name, "openai-agents", {"message": _shown(input)})


def _shown(value: object) -> Any:
    is_state = isinstance(value, RunState)  # It holds the context, which may hold secrets.
    return None if is_state else to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _end_with(result: RunResultStreaming, run: RunRecorder, stack: contextlib.ExitStack) -> None:
    def end(task: asyncio.Task[Any]) -> None:
        with stack:
            if task.cancelled():
                run.cancel()
            elif error := task.exception():
                run.fail(error)
            else:
                run.finish(_shown(result.final_output))

    assert result.run_loop_task is not None
    result.run_loop_task.add_done_callback(end)


def _recorded_config(given: Any) -> tuple[Any, bool]:
    config, made_provider = _normalize_run_config_for_runner(given)
    config = copy.copy(config)
    if isinstance(config.model, Model):
        config.model = RecordedModel.of(config.model)
    if not isinstance(config.model_provider, RecordedProvider):
        config.model_provider = RecordedProvider(config.model_provider)
    return config, made_provider


class _Copies:
    """One copy of each agent that a run comes to. The user's own agents are left as they are."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if "get_all_tools" in vars(agent):  # the `last_agent` of an earlier run
            return agent
        if id(agent) not in self._made:
            self._made[id(agent)] = (agent, self._copy(agent))
        return self._made[id(agent)][1]

    def _copy(self, original: Agent[Any]) -> Agent[Any]:
        agent = copy.copy(original)

        async def get_all_tools(context: RunContextWrapper[Any]) -> list[Tool]:
            speaker.set(agent.name)  # Each turn asks for the tools, and then calls the model.
            return [
                recorded_tool(tool, agent.name) if isinstance(tool, FunctionTool) else tool
                for tool in await type(agent).get_all_tools(agent, context)
            ]

        vars(agent)["get_all_tools"] = get_all_tools
        if isinstance(agent.model, Model):
            agent.model = RecordedModel.of(agent.model)
        agent.handoffs = [self._handoff(target) for target in agent.handoffs]
        return agent

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        given = target if isinstance(target, Handoff) else handoff(target)

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.of(await given.on_invoke_handoff(context, arguments))

        wrapped = copy.copy(given)
        wrapped.on_invoke_handoff = invoke
        return wrapped
