"""An agent's follow-ups. Each is noted, whether it ran or not."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from kortecx.errors import KortecxError
from kortecx.facts import notes
from kortecx.runtime._define.current import ActiveFrame, place
from kortecx.runtime._drive.script import Play, Script, adrive, drive

Condition: TypeAlias = Callable[[Any], object]


class ChainedAgent(Protocol):
    """What a chain needs to know of a `Workflow`."""

    name: str
    is_async: bool
    max_depth: int

    @property
    def fn(self) -> Callable[..., Any]: ...

    @property
    def then(self) -> Sequence[tuple[Any, Condition | None]]: ...

    @property
    def _child(self) -> Any: ...


def with_follow_ups(agent: ChainedAgent) -> Callable[..., Any]:
    """The agent's function, followed by its chain."""

    @functools.wraps(agent.fn)
    async def async_body(*args: Any, **kwargs: Any) -> Any:
        return await adrive(_follow(agent, await agent.fn(*args, **kwargs)))

    @functools.wraps(agent.fn)
    def body(*args: Any, **kwargs: Any) -> Any:
        return drive(_follow(agent, agent.fn(*args, **kwargs)))

    return async_body if agent.is_async else body


def _follow(agent: ChainedAgent, answer: Any) -> Script[Any]:
    here = place.get()
    if here is None:
        return answer
    frame = here.frame
    path = frame.agents
    first = frame.workflow
    max_depth = min(agent.max_depth, first.max_depth) if first.is_agent else agent.max_depth
    for target, condition in agent.then:
        link = _resolve(frame, agent, target)
        outcome: dict[str, Any] = {"status": "skipped"}
        step_id = None
        if link.name in path:
            outcome["reason"] = "cycle"
        elif len(path) > max_depth:
            outcome["reason"] = "max_depth"
        elif condition and not condition(answer):
            outcome["reason"] = "condition_false"
        else:
            call = frame.call(link._child, here.scope, (), {"message": answer})
            try:
                its_answer = yield Play(call.script(), link.is_async, frame.on_trio)
                outcome = {"status": "success", "answer": its_answer}
            except KortecxError as error:
                outcome = {"status": "error", "error": str(error)}
            step_id = call.id
        _note(frame, link, path, outcome, step_id)
        if outcome["status"] != "success" and link.name not in path:
            _note_cut_links(frame, link, (*path, link.name), {link.name})
    return answer


def _note_cut_links(
    frame: ActiveFrame, agent: ChainedAgent, path: tuple[str, ...], seen: set[str]
) -> None:
    for target, _ in agent.then:
        link = _resolve(frame, agent, target)
        _note(frame, link, path, {"status": "skipped", "reason": "cut_before"})
        if link.name not in seen and link.name not in path:
            seen.add(link.name)
            _note_cut_links(frame, link, (*path, link.name), seen)


def _note(
    frame: ActiveFrame,
    link: ChainedAgent,
    path: tuple[str, ...],
    outcome: dict[str, Any],
    step_id: str | None = None,
) -> None:
    fields = {"agent": link.name, "depth": len(path), "via": path[-1]} | outcome
    frame.context._note_about(step_id, notes.CHAIN_LINK, fields)


def _resolve(frame: ActiveFrame, agent: ChainedAgent, target: ChainedAgent | str) -> ChainedAgent:
    """A name is looked up beside the agent that uses it, then in the store's app."""
    if not isinstance(target, str):
        return target
    for value in list(getattr(agent, "__globals__", {}).values()):
        if isinstance(value, type(agent)) and value.name == target:
            return value
    found: ChainedAgent = frame.find_workflow(target)
    return found
