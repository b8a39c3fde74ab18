"""The think-act-observe loop. It is workflow code: each model call and tool call is a step."""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias

from attrs import frozen

from kortecx import facts
from kortecx.agents._kept_turns import recorded_input
from kortecx.agents._messages import REFUSED, Message, Reply, ToolCall, as_text, assistant, observed
from kortecx.agents._steps import Turn, model_step
from kortecx.agents._tools import Tool, toolbox
from kortecx.errors import InvalidInput, KortecxError, Rejected, StepFailed, WorkflowError
from kortecx.runtime import current
from kortecx.runtime.extending import Script, active_execution, adrive, drive

Model: TypeAlias = Callable[
    [list[Message], list[dict[str, Any]]], Reply | str | Awaitable[Reply | str]
]


class DeadLettered(KortecxError):
    """The loop used its last turn and has no answer. `messages` is the conversation so far."""

    code = "dead_lettered"

    def __init__(self, message: str, messages: Iterable[Message] = ()) -> None:
        super().__init__(message)
        self.messages = list(messages)


@frozen
class Outcome:
    """The answer of a tool loop, the conversation that led to it, and what that took."""

    answer: str
    messages: list[Message]
    """The whole conversation, the answer included."""
    turns: int
    tool_calls: int


def react(
    model: Model,
    prompt: str | Iterable[Message],
    tools: Iterable[Callable[..., Any]] = (),
    *,
    max_turns: int = 10,
    max_tool_calls: int = 20,
    name: str = "think",
) -> Outcome:
    """Let `model(messages, tools)` call tools until it answers. Raises `DeadLettered` if not.

    The model returns its answer, or a `Reply` with calls. A model or tool that is already a step
    keeps its name and options; otherwise the model's steps are called `name`.
    """
    return drive(_Loop(model, prompt, tools, max_turns, max_tool_calls, name).script())


async def areact(
    model: Model,
    prompt: str | Iterable[Message],
    tools: Iterable[Callable[..., Any]] = (),
    *,
    max_turns: int = 10,
    max_tool_calls: int = 20,
    name: str = "think",
) -> Outcome:
    """`react`, for async code. A sync model or tool runs in a thread."""
    return await adrive(_Loop(model, prompt, tools, max_turns, max_tool_calls, name).script())


class _Loop:
    def __init__(
        self,
        model: Model,
        prompt: str | Iterable[Message],
        tools: Iterable[Callable[..., Any]],
        max_turns: int,
        max_tool_calls: int,
        name: str,
    ) -> None:
        for option, cap, least in (
            ("max_turns", max_turns, 1),
            ("max_tool_calls", max_tool_calls, 0),
        ):
            if type(cap) is not int or not least <= cap <= 2**53:
                raise InvalidInput(f"{option} is a whole number, {least} or more, not {cap!r:.40}.")
        self.max_turns, self.max_tool_calls = max_turns, max_tool_calls
        self.messages = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else [*prompt]
        )
        if not all(isinstance(message, dict) for message in self.messages):
            raise InvalidInput("The prompt is text, or a list of dicts with `role` and `content`.")
        self.tools = toolbox(tools)
        # The descriptions are in the fingerprint and not in the id: a re-run notices a new one,
        # while a resume after a deploy still finds the turns that it has paid for.
        specs = [tool.spec() for tool in self.tools.values()]
        self.think = model_step(
            model, name, lambda fn, messages: fn(messages, specs), _read, Reply, ignore="placed"
        )
        self.think.version = json.dumps([self.think.version, specs], default=str)
        self.refusals: set[int] = set()
        """The `id` of each message in which the loop itself refused a turn's calls."""
        self.turn = self.fired = 0
        self.chain = self.step_id = ""

    def script(self) -> Script[Outcome]:
        while True:
            reply = yield from self._think()
            said = assistant(reply, self.turn)
            self.messages.append(said)
            if not reply.calls and said["content"].strip():
                self._record("answer")
                return Outcome(said["content"], self.messages, self.turn, self.fired)
            if self.turn >= self.max_turns:  # No model would see the results, so nothing fires.
                raise self._dead_letter(reply)
            try:
                planned = self._plan(reply.calls)
            except InvalidInput as refusal:
                self._record("rejected", [call.name for call in reply.calls])
                current().verdict(f"turn {self.turn} rejected", ok=False, detail=str(refusal))
                told = observed(said, [f"{REFUSED}{refusal}"] * max(len(reply.calls), 1))
                self.refusals.update(map(id, told))
            else:
                told = observed(said, (yield from self._act(planned)))
            self.messages += told

    def _think(self) -> Script[Reply]:
        messages = list(self.messages)
        known_by = yield from recorded_input(self.think, messages, lambda m: id(m) in self.refusals)
        thinking = Turn(self.think, messages, known_by)
        self.turn, self.step_id = self.turn + 1, thinking.id
        if self.turn == 1:
            self.chain = thinking.id
            self._keep_recorded_caps()
        self._record("pending")
        try:
            return (yield from thinking.result())  # type: ignore[no-any-return]
        except Exception:
            self._record("dead_lettered")
            raise

    def _keep_recorded_caps(self) -> None:
        """A resume has the budget that the loop began with, whatever the code says by then."""
        execution = active_execution()
        if not (execution and execution.resumed):
            return
        if recorded := execution.record.first_turns.get(self.chain):
            self.max_turns = recorded.max_turns or self.max_turns
            self.max_tool_calls = recorded.max_tool_calls or 0

    def _plan(self, calls: list[ToolCall]) -> list[tuple[Tool, dict[str, Any]]]:
        """A turn's calls may depend on one another, so one bad call refuses them all."""
        if not calls:
            raise InvalidInput("The reply was empty. Answer, or call a tool.")
        if len(calls) > (left := self.max_tool_calls - self.fired):
            advice = "Make fewer, or answer." if left else "Answer with what you have."
            raise InvalidInput(f"Tool calls left: {left} of {self.max_tool_calls}. {advice}")
        for call in calls:
            if call.name not in self.tools:
                known = ", ".join(self.tools) or "none"
                raise InvalidInput(f"There is no tool {call.name!r:.80}. The tools are: {known}.")
        return [(tool := self.tools[call.name], tool.checked(call.arguments)) for call in calls]

    def _act(self, planned: list[tuple[Tool, dict[str, Any]]]) -> Script[list[str]]:
        names = [tool.name for tool, _ in planned]
        self._record("tool", names)
        observations, fired = [], list(names)
        for tool, arguments in planned:
            invocation = tool.invoke(arguments)
            try:
                observations.append(as_text((yield from invocation.result())))
            except Rejected as rejection:
                observations.append(f"{REFUSED}{rejection}")
                fired.remove(tool.name)
            except WorkflowError:
                raise
            except Exception as error:
                kind = "" if isinstance(error, StepFailed) else f"{type(error).__name__}: "
                observations.append(f"Failed: {kind}{error}")
        if fired != names:
            self._record("tool" if fired else "rejected", fired or names)
        self.fired += len(fired)
        return observations

    def _dead_letter(self, reply: Reply) -> DeadLettered:
        self._record("dead_lettered", [call.name for call in reply.calls])
        error = DeadLettered(
            f"{self.think.name} gave no answer by turn {self.max_turns}, its last. "
            "Raise max_turns, or catch DeadLettered.",
            self.messages,
        )
        if execution := active_execution():
            execution.failures.blame(error, self.step_id, "dead_letter")
        return error

    def _record(self, branch: facts.Branch, tools: Iterable[str] = ()) -> None:
        # Said outside the step, so that a re-run which reuses it does not copy another run's chain.
        current().turn(
            self.turn,
            branch,
            chain=self.chain,
            tools=list(tools),
            max_turns=self.max_turns,
            max_tool_calls=self.max_tool_calls,
            step_id=self.step_id,
        )


def _read(reply: object, messages: list[Message]) -> Reply:
    reply = Reply(reply) if isinstance(reply, str | None) else reply
    if not (
        isinstance(reply, Reply)
        and isinstance(reply.text, str | None)
        and all(isinstance(call, ToolCall) and isinstance(call.name, str) for call in reply.calls)
    ):
        raise WorkflowError(
            f"The model returned {reply!r:.80}. It must return text, or a Reply of text and "
            "ToolCalls; one that awaits must be an `async def`."
        )
    if reply.calls:
        action = f"call {', '.join(dict.fromkeys(call.name for call in reply.calls))}"
        detail = {"thought": reply.text} if reply.text else None
        current().trace("planned", summary=action, detail=detail)
    elif reply.text and reply.text.strip():
        current().trace("answered", summary="answer")
    return reply
