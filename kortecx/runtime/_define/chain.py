"""An agent's follow-ups. Each is noted, whether it ran or not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kortecx.errors import KortecxError
from kortecx.facts import notes
from kortecx.runtime._define.current import Frame, place
from kortecx.runtime._drive.script import Play, Script, adrive, drive
from kortecx.runtime._engine.call import Call

if TYPE_CHECKING:
    from kortecx.runtime._define.workflow import Workflow


def with_follow_ups(agent: Workflow[Any, Any]) -> Callable[..., Any]:
    @functools.wraps(agent.fn)
    async def async_body(*args: Any, **kwargs: Any) -> Any:
        return await adrive(_follow(agent, await agent.fn(*args, **kwargs)))

    @functools.wraps(agent.fn)
    def body(*args: Any, **kwargs: Any) -> Any:
        return drive(_follow(agent, agent.fn(*args, **kwargs)))

    return async_body if agent.is_async else body


def _follow(agent: Workflow[Any, Any], answer: Any) -> Script[Any]:
    if (here := place.get()) is None:
        return answer
    frame, scope = here
    path, first = frame._agents, frame._execution.workflow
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
            call = Call(link._child, frame, scope, (), {"message": answer})
            step_id = call.id
            try:
                outcome = {
                    "status": "success",
                    "answer": (
                        yield Play(
                            call.script(), link.is_async, frame._execution.registered.on_trio
                        )
                    ),
                }
            except KortecxError as error:
                outcome = {"status": "error", "error": str(error)}
        _note(frame, link, path, outcome, step_id)
        if outcome["status"] != "success" and link.name not in path:
            _cut(frame, link, (*path, link.name), {link.name})
    return answer


def _cut(frame: Frame, agent: Workflow[Any, Any], path: tuple[str, ...], seen: set[str]) -> None:
    for target, _ in agent.then:
        link = _resolve(frame, agent, target)
        _note(frame, link, path, {"status": "skipped", "reason": "cut_before"})
        if link.name not in seen and link.name not in path:
            seen.add(link.name)
            _cut(frame, link, (*path, link.name), seen)


def _note(
    frame: Frame,
    link: Workflow[Any, Any],
    path: tuple[str, ...],
    outcome: dict[str, Any],
    step_id: str | None = None,
) -> None:
    fields = {"agent": link.name, "depth": len(path), "via": path[-1]} | outcome
    frame._note_about(step_id, notes.CHAIN_LINK, fields)


def _resolve(
    frame: Frame, agent: Workflow[Any, Any], target: Workflow[Any, Any] | str
) -> Workflow[Any, Any]:
    """A name is looked up beside the agent that uses it, then in the store's app."""
    if not isinstance(target, str):
        return target
    for value in list(getattr(agent, "__globals__", {}).values()):
        if isinstance(value, type(agent)) and value.name == target:
            return value
    return frame._execution.services.app.find(target)
