"""One call of a tool as a step, with all that it does to the agent's run."""

import contextlib
import copy
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import pydantic_core
from attrs import frozen
from pydantic_ai import ModelRetry, RunContext, RunUsage, ToolFailed, ToolReturn, ToolsetTool
from pydantic_ai._enqueue import UnitSideEffects, recording_unit_side_effects, unit_bodies_run_here
from pydantic_ai._utils import override_now_utc
from pydantic_ai.durable_exec import JSON_CODEC, durable_unit_scope
from pydantic_ai.durable_exec._toolset import apply_unit_side_effects
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred

from kortecx.errors import Rejected, StepFailed, Unencodable
from kortecx.integrations import _steps
from kortecx.integrations._keeping import errors, given, objects, outcomes, reading
from kortecx.integrations._keeping.carrying import ToolWatch
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations.pydantic_ai import _agent_run, _shapes
from kortecx.integrations.pydantic_ai._arguments import as_written
from kortecx.runtime.extending import Placed

_OF_THE_CONTEXT = (
    *("deps", "metadata", "prompt", "messages", "usage", "retry", "run_step", "model_settings"),
    *("tool_call_metadata", "validation_context", "user_id"),
)
"""What a tool that passes its context on is taken to read."""
_AS_DATA = frozenset({"prompt", "messages"})
_SET_ASIDE = "$set_aside"
_SAID_TO_THE_MODEL = {cls.__name__: cls for cls in (ModelRetry, ToolFailed)}


@frozen
class Recording:
    """What the tools of one agent need of its capability."""

    agent: str
    guarded: Callable[[RunContext[Any]], AbstractContextManager[RunContext[Any]]]
    """Gives a context that refuses what could not be recorded, such as `cancel`."""


def function_of(tool: ToolsetTool[Any]) -> Any:
    """The user's function behind a tool, if it has one."""
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


@frozen
class ToolCall:
    recording: Recording
    name: str
    kind: str
    arguments: dict[str, Any]
    ctx: RunContext[Any]
    code: Any
    tool: ToolsetTool[Any]

    async def perform(
        self,
        invoke: Callable[[RunContext[Any]], Awaitable[Any]],
        *,
        takes_context: bool,
        in_thread: bool,
    ) -> Any:
        """What `invoke` returns or raises, now or when it was recorded."""
        if not _steps.is_durable():
            return await self._only_watched(invoke)
        read = reading.attributes_read(self.code) if takes_context else frozenset()
        read = frozenset(_OF_THE_CONTEXT) if read is None else read
        # Tools that run side by side add to one usage, and each step must keep only its own share.
        usage = _Usage(self.ctx.usage)
        queued = _Queued()
        watch = ToolWatch(
            {name: getattr(self.ctx, name) for name in ("deps", "metadata") if name in read},
            self.code,
            in_thread=in_thread,
            tallies={"usage": usage, "queued": queued},
        )

        async def work(reporter: Reporter) -> Any:
            with (
                self.recording.guarded(replace(self.ctx, usage=usage.own)) as own,
                override_now_utc(_agent_run.real_time),
                durable_unit_scope(),
                recording_unit_side_effects() as queued.live,
            ):
                try:
                    result = await self._reported(reporter, lambda: watch.arun(lambda: invoke(own)))
                except (ApprovalRequired, CallDeferred) as request:  # It has not failed.
                    return {_SET_ASIDE: errors.pack(request)}
            return _stored(result, self.name, self.ctx.deps)

        with unit_bodies_run_here() as run_here:
            try:
                stored = await outcomes.arun(self._operation(read, watch), work)
            finally:
                usage.hand_over()
                for effects in queued.all():
                    await apply_unit_side_effects(self.ctx, effects, run_here=run_here)
        if isinstance(stored, dict) and _SET_ASIDE in stored:
            raise errors.unpack(stored[_SET_ASIDE])
        return objects.unpack(stored)

    async def _only_watched(self, invoke: Callable[[RunContext[Any]], Awaitable[Any]]) -> Any:
        """Nothing will be served, so the agent gets the tool's own objects."""
        results = []

        async def work(reporter: Reporter) -> Any:
            results.append(await self._reported(reporter, lambda: invoke(self.ctx)))
            return _shapes.as_data(results[0])

        await self._operation(frozenset(), None).arun(work)
        return results[0]

    async def _reported(self, reporter: Reporter, invoke: Callable[[], Awaitable[Any]]) -> Any:
        began = time.monotonic()
        failed = True
        try:
            result = await invoke()
            failed = False
            return result
        except (ApprovalRequired, CallDeferred):
            failed = False
            raise
        except Rejected as rejection:
            raise ToolFailed(str(rejection)) from rejection
        except StepFailed as failure:  # from a step that does not list it in `raises`
            if failure.type_name in _SAID_TO_THE_MODEL:
                raise _SAID_TO_THE_MODEL[failure.type_name](failure.message) from failure
            raise
        finally:
            if self.kind == "tool":
                wall_ms = round((time.monotonic() - began) * 1000)
                reporter.tool(self.name, wall_ms=wall_ms, failed=failed)

    def _operation(self, read: frozenset[str], watch: ToolWatch | None) -> Operation:
        input: dict[str, Any] = {"arguments": as_written(self.tool, self.arguments)}
        if self.ctx.tool_call_approved:
            input["approved"] = True
        seen = {name: getattr(self.ctx, name, None) for name in sorted(read)}
        seen |= {name: _shapes.as_data(seen[name]) for name in read & _AS_DATA}
        return Operation(
            f"{self.recording.agent}.{self.name}",
            self.kind,
            input,
            self.recording.agent,
            secrets={"deps": self.ctx.deps},
            depends_on={
                "the tool": self.code,
                "arguments": self.arguments,
                **{
                    name: part
                    for name, part in seen.items()
                    if not callable(part) or name == "deps"
                },
            },
            placed=Placed(place=self._place(), watch=watch),
            check=given.of_a_tool(self.code) if self.kind == "tool" else None,
        )

    def _place(self) -> str:
        # An id that Pydantic AI made up for history that came without one is new in each pass.
        call_id = self.ctx.tool_call_id or ""
        in_this_run = any(
            call_id == call.tool_call_id
            for message in self.ctx.messages[-1:]
            if message.run_id == self.ctx.run_id
            for call in getattr(message, "tool_calls", ())
        )
        is_steady = in_this_run or not _shapes.GENERATED.fullmatch(call_id)
        return f"{_agent_run.place()}/{self.ctx.run_step}/{call_id if is_steady else ''}"


def _stored(result: Any, tool: str, deps: object) -> Any:
    """`result` whole if it can be kept, and otherwise as the model is shown it."""
    what = f"the result of {tool}"
    with contextlib.suppress(Unencodable):
        packed = objects.pack(result, what)
        if not objects.gives_away(packed, deps):
            return packed
    if not isinstance(result, ToolReturn):
        return objects.pack(_as_shown(result, what), what)
    return objects.pack(replace(result, return_value=_as_shown(result.return_value, what)), what)


def _as_shown(value: Any, what: str) -> Any:
    try:
        return pydantic_core.to_jsonable_python(value, bytes_mode="base64")
    except pydantic_core.PydanticSerializationError as error:
        raise Unencodable(f"{what} can be neither stored nor shown to a model: {error}") from None


class _Usage:
    """The usage that a tool is given, as when it hands that to another agent."""

    def __init__(self, shared: RunUsage) -> None:
        self.own = copy.copy(shared)
        self._shared = shared
        self._at_first = self.mark()

    def mark(self) -> RunUsage:
        return copy.copy(self.own)

    def since(self, mark: RunUsage) -> Any:
        return None if self.own == mark else JSON_CODEC.dump(RunUsage, self.own - mark)

    def add(self, added: Any) -> None:
        self.own.incr(JSON_CODEC.load(RunUsage, added))

    def hand_over(self) -> None:
        if self.own != self._at_first:
            self._shared.incr(self.own - self._at_first)


class _Queued:
    """The messages that a tool enqueues, the events that it emits, and capabilities' state."""

    def __init__(self) -> None:
        self.live = UnitSideEffects()
        self._restored: list[UnitSideEffects] = []

    def mark(self) -> tuple[int, int, int]:
        return len(self.live.enqueued), len(self.live.emitted), len(self._restored)

    def since(self, mark: tuple[int, int, int]) -> Any:
        enqueued, emitted, restored = mark
        own = replace(
            self.live, enqueued=self.live.enqueued[enqueued:], emitted=self.live.emitted[emitted:]
        )
        added = [effects for effects in (*self._restored[restored:], own) if effects]
        return JSON_CODEC.dump(list[UnitSideEffects], added) or None

    def add(self, added: Any) -> None:
        self._restored += JSON_CODEC.load(list[UnitSideEffects], added)

    def all(self) -> list[UnitSideEffects]:
        return [effects for effects in (*self._restored, self.live) if effects]
