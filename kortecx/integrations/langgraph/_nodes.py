"""Each execution of a node or a router as a step, and `interrupt()` as a question."""

import copy
import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONFIG_KEY_READ, CONFIG_KEY_SCRATCHPAD
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.graph._branch import BranchSpec
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel, _runner
from langgraph.pregel._messages import ensure_message_ids
from langgraph.pregel._write import ChannelWrite
from langgraph.types import PregelExecutableTask

from kortecx.integrations import _steps
from kortecx.integrations._keeping import classes, given, plain
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.langgraph import _given, _invocation
from kortecx.integrations.langgraph._call import GraphCall
from kortecx.integrations.langgraph._invocation import Task
from kortecx.integrations.langgraph._messages import readable
from kortecx.runtime import ask
from kortecx.runtime.extending import with_recorded_defaults


def install() -> None:
    wrap(_runner, "run_with_retry", _run_task)
    wrap(_runner, "arun_with_retry", _arun_task)


def _run_task(original: Callable[..., Any], task: Any, *args: Any, **options: Any) -> Any:
    task, ours = _recorded(task)
    with _steps.setting(_invocation.task, ours):
        result = original(task, *args, **options)
    _give_ids(task, ours)
    return result


async def _arun_task(
    original: Callable[..., Awaitable[Any]], task: Any, *args: Any, **options: Any
) -> Any:
    task, ours = _recorded(task)
    with _steps.setting(_invocation.task, ours):
        result = await original(task, *args, **options)
    _give_ids(task, ours)
    return result


def _give_ids(task: Any, ours: Task | None) -> None:
    """For the messages that a node wrote as text, pairs or dicts."""
    if ours:
        running = ours.invocation
        seed = running.next_id(ours.place)
        ensure_message_ids(running.graph.channels, task.writes, input_run_id=seed)


def _recorded(task: PregelExecutableTask) -> tuple[PregelExecutableTask, Task | None]:
    """A copy of `task` that makes steps. It shares the list of writes, which LangGraph reads."""
    running = _invocation.invocation.get()
    if running is None or running.place is None:
        return task, None
    # A task is the node's own code, followed by what writes its result and chooses the next node.
    parts = task.proc.steps if isinstance(task.proc, RunnableSeq) else [task.proc]
    own = [part for part in parts if not ChannelWrite.is_writer(part)]
    writers = [part for part in parts if ChannelWrite.is_writer(part)]
    place = f"{running.place}/{task.name}/{_numbers_in(task.path)}"
    is_tool_node = len(own) == 1 and isinstance(own[0], ToolNode)
    ours = Task(running, running.prefix + task.name, place, records_tools=is_tool_node)
    # A subgraph's nodes are steps, and so are a `ToolNode`'s calls. Neither does anything else.
    if own and not (is_tool_node or (len(own) == 1 and isinstance(own[0], Pregel))):
        inner = own[0] if len(own) == 1 else RunnableSeq(*own)
        if isinstance(running.graph, CompiledStateGraph) and task.name in running.graph.nodes:
            check = functools.partial(_given.update, running.graph)
        else:  # a `@task` or an `@entrypoint`
            check = functools.partial(given.returned_by, _code_of(inner))
        own = [_Recorded(inner, ours.name, ours, check)]
    parts = [*own, *(_with_recorded_router(writer, ours) for writer in writers)]
    if isinstance(task.proc, RunnableSeq):
        proc: Any = copy.copy(task.proc)
        proc.steps = parts
    else:
        (proc,) = parts
    return dataclasses.replace(task, proc=proc, config=_asking(task.config)), ours


def _numbers_in(path: tuple[Any, ...]) -> list[Any]:
    """Which `Send` or which call of a `@task` it is. The rest of a path can hold random ids."""
    return [
        _numbers_in(part) if isinstance(part, tuple) else part
        for part in path
        if type(part) in (int, tuple)
    ]


def _with_recorded_router(writer: Any, task: Task) -> Any:
    branch = getattr(getattr(writer, "func", None), "__self__", None)
    if (
        not isinstance(branch, BranchSpec)
        or classes.package_of(_code_of(branch.path)) == "langgraph"
    ):
        return writer
    name = f"{task.invocation.prefix}{branch.path.name or 'router'}"
    check = functools.partial(_given.route, task.invocation.graph, branch)
    branch = branch._replace(path=_Recorded(branch.path, name, task, check))
    writer = copy.copy(writer)
    writer.func = branch._route
    writer.afunc = branch._aroute
    return writer


def _code_of(runnable: Any) -> Any:
    if isinstance(runnable, RunnableCallable):
        return runnable.func or runnable.afunc
    return runnable


class _Recorded(Runnable[Any, Any]):
    def __init__(
        self, inner: Runnable[Any, Any], step_name: str, task: Task, check: given.Check
    ) -> None:
        self.name = inner.name
        self._check = check
        self._inner = inner
        self._step_name = step_name
        self._task = task

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        input = self._with_recorded_defaults(input, config)
        call = self._call(input, config, in_thread=True)
        return call.run(lambda own: self._inner.invoke(input, own, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        input = self._with_recorded_defaults(input, config)
        in_thread = not inspect.iscoroutinefunction(_code_of(self._inner))
        call = self._call(input, config, in_thread=in_thread)
        return await call.arun(lambda own: self._inner.ainvoke(input, own, **kwargs))

    def _with_recorded_defaults(self, input: Any, config: RunnableConfig | None) -> Any:
        """A state that is a class is built anew for each call, from the channels that are set."""
        read = (config or {}).get("configurable", {}).get(CONFIG_KEY_READ)
        if read is None or not classes.is_record(type(input)):  # type: ignore[arg-type]
            return input
        channels = self._task.invocation.graph.channels
        names = [name for name in classes.attributes_of(input) if name in channels]
        written = read(names, fresh=True)  # A router sees what its node has just written.
        place = f"{self._task.place}/{self._step_name}/{plain.digest(readable(written))}"
        return with_recorded_defaults(input, written, place=place)

    def _call(self, input: Any, config: RunnableConfig | None, *, in_thread: bool) -> GraphCall:
        return GraphCall(
            self._task,
            self._step_name,
            "step",
            code=_code_of(self._inner),
            shown={"state": readable(input)},
            state=input,
            config=config or {},
            place=self._task.place,
            in_thread=in_thread,
            check=self._check,
        )


def _asking(config: RunnableConfig) -> RunnableConfig:
    """`interrupt()` looks in its task's scratchpad for an answer. With this one, it asks for it."""
    scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
    waiting = scratchpad.get_null_resume

    def answer(consume: bool = False) -> Any:
        # The scratchpad is not told what is being asked, so that is read from the caller.
        caller = sys._getframe(1)
        is_asked = caller.f_code.co_name == "interrupt" and _steps.is_durable()
        if (resumed_with := waiting(consume)) is not None or not is_asked:
            return resumed_with
        value = caller.f_locals["value"]
        question = (
            value if isinstance(value, str) else json.dumps(readable(value), ensure_ascii=False)
        )
        answered = ask(question)
        return True if answered is None else answered  # LangGraph takes None for no answer.

    asking = dataclasses.replace(scratchpad, get_null_resume=answer)
    return patch_configurable(config, {CONFIG_KEY_SCRATCHPAD: asking})
