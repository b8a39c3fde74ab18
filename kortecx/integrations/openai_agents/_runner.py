"""`instrument`, and the runner that it puts behind `Runner`."""

import asyncio
import contextlib
import copy
import functools
from typing import Any

from agents import Agent, RunConfig, RunState
from agents.result import RunResult, RunResultStreaming
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from pydantic_core import to_jsonable_python

import kortecx
from kortecx.integrations import _steps
from kortecx.integrations._keeping import plain
from kortecx.integrations._steps import Location
from kortecx.integrations.openai_agents import _actions, _defaults, _mcp, _model, _session, _tool
from kortecx.integrations.openai_agents._agent_run import AgentRun, active
from kortecx.runtime import RunRecorder, current
from kortecx.runtime.extending import is_offline


def instrument(*, store: "Location | None" = None) -> None:
    """Make every `Runner` call inside a workflow durable. Call it once, before any of them.

    store: outside a workflow, record each call of `Runner` here. Without it, nothing is kept.
    """
    _wrap_the_sdk()
    inner = get_default_agent_runner()
    if isinstance(inner, _Runner):
        inner = inner.inner
    set_default_agent_runner(_Runner(inner, None if store is None else _steps.opened(store)))


@functools.cache
def _wrap_the_sdk() -> None:
    for part in (_model, _tool, _defaults, _actions, _session, _mcp):
        part.install()


class _Runner(AgentRunner):
    """Goes around the runner that was there. The SDK's `run_sync` comes through `run`."""

    def __init__(self, inner: AgentRunner, store: "kortecx.Store | None") -> None:
        self.inner = inner
        self._store = store

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if run := self._new_run(starting_agent, input):
            async with run:
                with _steps.recording_to(run):
                    result = await self.run(starting_agent, input, **options)
                run.finish(_shown(result.final_output))
            return result
        with _steps.setting(active, _agent_run(starting_agent, input, options)):
            return await self.inner.run(starting_agent, input, **_untraced_if_offline(options))

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        if run := self._new_run(starting_agent, input):
            with contextlib.ExitStack() as stack, _steps.recording_to(stack.enter_context(run)):
                result = self.run_streamed(starting_agent, input, **options)
                _end_with(result, run, stack.pop_all())
            return result
        with _steps.setting(active, _agent_run(starting_agent, input, options)):
            return self.inner.run_streamed(starting_agent, input, **_untraced_if_offline(options))

    def _new_run(self, agent: Agent[Any], input: object) -> RunRecorder | None:
        if self._store is None or _steps.in_run():
            return None
        return _steps.new_run(self._store, agent.name, "openai-agents", {"message": _shown(input)})


def _agent_run(agent: Agent[Any], input: object, options: dict[str, Any]) -> AgentRun:
    if not current().run_id:
        return AgentRun()
    place = plain.next_place(agent.name, plain.digest(_shown(input)))
    return AgentRun(place, options.get("context"))


def _untraced_if_offline(options: dict[str, Any]) -> dict[str, Any]:
    """The SDK sends its traces to OpenAI, and a replay sends nothing anywhere."""
    if not is_offline():
        return options
    config = options.get("run_config") or {}
    if isinstance(config, RunConfig):
        config = copy.copy(config)
        config.tracing_disabled = True
    else:
        config = {**config, "tracing_disabled": True}
    return options | {"run_config": config}


def _shown(value: object) -> Any:
    if isinstance(value, RunState):  # It holds the context, which may hold secrets.
        return None
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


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
