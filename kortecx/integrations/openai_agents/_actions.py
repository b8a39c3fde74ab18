"""Shell commands, patches, actions on a computer and custom tools' calls, each as a step.

The SDK runs these through classes of their own. Each is given a copy of the tool whose executor
makes a step, so approvals, hooks and the text that the model is shown stay the SDK's business.
"""

import copy
import functools
import inspect
import time
import types
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from agents import Agent, RunContextWrapper
from agents.run_internal import tool_actions
from attrs import frozen

from kortecx.errors import Unencodable
from kortecx.integrations import _steps
from kortecx.integrations._keeping import objects, outcomes, plain
from kortecx.integrations._keeping.carrying import ToolWatch
from kortecx.integrations._steps import Operation, Reporter, Unsuccessful
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.openai_agents._agent_run import current_run, is_recorded
from kortecx.runtime import current
from kortecx.runtime.extending import Placed

_PATCH_VERBS = ("create_file", "update_file", "delete_file")
_ONLY_LOOKS = frozenset({"screenshot", "wait", "move"})


def install() -> None:
    wrap(tool_actions.ShellAction, "execute", _executing("shell_tool", _shell))
    wrap(tool_actions.LocalShellAction, "execute", _executing("local_shell_tool", _shell))
    wrap(tool_actions.ApplyPatchAction, "execute", _executing("apply_patch_tool", _patch))
    wrap(tool_actions.CustomToolAction, "execute", _executing("custom_tool", _custom))
    wrap(tool_actions.ComputerAction, "execute", _using_a_computer)
    wrap(tool_actions.ComputerAction, "_execute_action_and_capture", _act_on_a_computer)


@frozen
class _Action:
    """One item of a model's output that asks for something to be done."""

    agent: Agent[Any]
    name: str
    call_id: str | None
    context: RunContextWrapper[Any]

    async def perform(
        self, asked: Any, code: Any, invoke: Callable[[], Any], *, changes_the_world: bool
    ) -> Any:
        """What `invoke` gives, now or when it was recorded."""
        run = current_run()
        earlier = list(run.actions)
        if changes_the_world:
            run.actions.append(asked)
        while True:
            try:
                return await self._attempt(asked, code, invoke, earlier, changes_the_world)
            except Unsuccessful:
                # A refusal raises `Rejected`, which the SDK treats as the tool's own failure.
                await _steps.aapprove_repeat(f"{self.name}: {asked!s:.2000}")

    async def _attempt(
        self, asked: Any, code: Any, invoke: Callable[[], Any], earlier: object, once: bool
    ) -> Any:
        watch = ToolWatch({"context": self.context.context}, code, in_thread=False)
        is_durable = _steps.is_durable()
        results = []

        async def work(reporter: Reporter) -> Any:
            if once and is_durable and current().attempt > 1:
                raise Unsuccessful("The process ended while this was being carried out.", {})
            began = time.monotonic()
            try:
                results.append(await watch.arun(lambda: _awaited(invoke)))
            finally:
                wall_ms = round((time.monotonic() - began) * 1000)
                reporter.tool(self.name, wall_ms=wall_ms, failed=not results)
            try:
                return objects.pack(results[0], "the tool's output")
            except Unencodable:
                return str(results[0])

        operation = Operation(
            f"{self.agent.name}.{self.name}",
            "tool",
            {"arguments": asked},
            self.agent.name,
            secrets={"context": self.context.context, "tool": code},
            depends_on={
                "the tool": code,
                "context": self.context.context,
                "what came before": earlier,
            },
            placed=Placed(place=current_run().place_of(self.call_id), watch=watch),
        )
        try:
            stored = await outcomes.arun(operation, work)
        finally:
            watch.close()
        return objects.unpack(stored) if is_durable else results[0]


async def _awaited(invoke: Callable[[], Any]) -> Any:
    result = invoke()
    return await result if inspect.isawaitable(result) else result


def _executing(field: str, record: Callable[[Any, _Action], None]) -> Callable[..., Awaitable[Any]]:
    async def execute(original: Callable[..., Awaitable[Any]], **given: Any) -> Any:
        if not is_recorded():
            return await original(**given)
        call = copy.copy(given["call"])
        tool = copy.copy(getattr(call, field))
        item = call.tool_call
        call_id = item.get("call_id") if isinstance(item, dict) else item.call_id
        record(tool, _Action(given["agent"], tool.name, call_id, given["context_wrapper"]))
        setattr(call, field, tool)
        return await original(**given | {"call": call})

    return execute


def _shell(tool: Any, action: _Action) -> None:
    executor = tool.executor

    def execute(request: Any) -> Awaitable[Any]:
        asked = plain.plain(request.data.action)
        return action.perform(asked, executor, lambda: executor(request), changes_the_world=True)

    tool.executor = executor and execute


def _patch(tool: Any, action: _Action) -> None:
    editor = tool.editor

    def edit(verb: str, operation: Any) -> Awaitable[Any]:
        asked = {
            name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")
        }
        method = getattr(editor, verb)
        return action.perform(asked, method, lambda: method(operation), changes_the_world=True)

    verbs = {verb: functools.partial(edit, verb) for verb in _PATCH_VERBS}
    tool.editor = types.SimpleNamespace(**verbs)


def _custom(tool: Any, action: _Action) -> None:
    function = tool.on_invoke_tool

    def invoke(context: Any, text: str) -> Awaitable[Any]:
        # It is a function tool in all but its input, so it too executes again after a crash.
        return action.perform(
            text, function, lambda: function(context, text), changes_the_world=False
        )

    tool.on_invoke_tool = invoke


_computer_action: ContextVar[_Action | None] = ContextVar("kortecx_computer", default=None)


async def _using_a_computer(original: Callable[..., Awaitable[Any]], **given: Any) -> Any:
    call_id = given["action"].tool_call.call_id
    action = _Action(given["agent"], "computer", call_id, given["context_wrapper"])
    with _steps.setting(_computer_action, action if is_recorded() else None):
        return await original(**given)


async def _act_on_a_computer(
    original: Callable[..., Awaitable[str]], computer: Any, tool_call: Any
) -> Any:
    action = _computer_action.get()
    if action is None:
        return await original(computer, tool_call)
    asked = plain.plain(tool_call.actions or [tool_call.action])
    return await action.perform(
        asked,
        computer,
        lambda: original(computer, tool_call),
        changes_the_world=any(each["type"] not in _ONLY_LOOKS for each in asked),
    )
