"""A session's reads and writes as steps.

A read is served on a resume, so the model is asked what it was asked before, although the session
has grown since. A write is an effect: a replay makes none, and a re-run only proposes it.
"""

import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from agents.memory import session as sdk_session
from agents.run_internal import session_persistence
from attrs import Factory, define

from kortecx.integrations import _steps
from kortecx.integrations._keeping import carrying, objects, outcomes, plain
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.openai_agents._agent_run import current_run
from kortecx.runtime import Proposal, current
from kortecx.runtime.extending import Placed, active_execution, is_offline, rules

_WRITES = ("add_items", "pop_item", "clear_session", "run_compaction")

Call = Callable[[], Awaitable[Any]]


@define
class _View:
    """One session as one pass over a run has seen it."""

    session: Any
    name: str | None
    """None for one that gets its id when it is first used, and so is another in each pass."""
    items: list[Any] = Factory(list)
    """What was last read, with the writes since."""
    writes: list[object] = Factory(list)
    is_ahead: bool = False
    """A write was only proposed, so the session itself lacks it."""


_views: weakref.WeakKeyDictionary[object, list[_View]] = weakref.WeakKeyDictionary()


def install() -> None:
    wrap(session_persistence, "_call_session_method", _call_session_method)


async def _call_session_method(
    original: Callable[..., Awaitable[Any]], method: Any, /, *args: Any, **kwargs: Any
) -> Any:
    def call() -> Awaitable[Any]:
        return original(method, *args, **kwargs)

    session = getattr(method, "__self__", None)
    verb = next((v for v in ("get_items", *_WRITES) if getattr(session, v, None) == method), None)
    if verb is None or not _steps.is_durable() or rules() == 1:
        return await call()
    view = _view_of(session)
    if verb == "get_items":
        return await _read(session, view, kwargs.get("limit"), call)

    async def read_all() -> Any:
        return await original(session.get_items, wrapper=kwargs.get("wrapper"))  # type: ignore[union-attr]

    return await _write(session, view, verb, plain.plain(args), call, read_all)


def _view_of(session: Any) -> _View:
    views = _views.setdefault(active_execution(), [])
    try:
        name = session.session_id
    except ValueError:  # an OpenAI conversation that has not been begun
        name = None
    for view in views:
        is_alike = name is not None and name == view.name and type(session) is type(view.session)
        if view.session is session or (is_alike and not _is_in_memory(session)):
            return view
    views.append(_View(session, name))
    return views[-1]


async def _read(session: Any, view: _View, limit: int | None, call: Call) -> list[Any]:
    if view.is_ahead:
        return objects.unpack(objects.pack(view.items[-limit:] if limit else view.items, "items"))  # type: ignore[no-any-return]
    # A session that has a limit of its own tells the runner so, through this.
    window = getattr(sdk_session, "_current_history_window", None)
    window = window and window.get()

    async def work(reporter: Reporter) -> Any:
        items = await call()
        return {"items": objects.pack(items, "the session"), "limit": window and window.limit}

    operation = Operation(
        "session.get_items",
        "step",
        {"session": view.name, "limit": limit},
        secrets=session,
        depends_on={
            "the session": (type(session), getattr(session, "session_settings", None)),
            "what was written to the session": list(view.writes),
        },
        placed=Placed(place=current_run().place),
    )
    read = await outcomes.arun(operation, work)
    if window:
        window.limit = read["limit"]
    if limit is None or not view.items:
        view.items = objects.unpack(read["items"])
    return objects.unpack(read["items"])  # type: ignore[no-any-return]


async def _write(
    session: Any, view: _View, verb: str, arguments: list[Any], call: Call, read_all: Call
) -> Any:
    # A session that lives in this process may be a new one, which lacks the writes that are served.
    watch = carrying.ToolWatch({"session": session}, session, in_thread=False)
    executed = False

    async def work(reporter: Reporter) -> Any:
        nonlocal executed
        executed = True
        if current().attempt > 1 and _is_made(verb, arguments, view.items, await read_all()):
            return view.items[-1] if verb == "pop_item" and view.items else None
        return plain.plain(await watch.arun(call))

    operation = Operation(
        f"session.{verb}",
        "step",
        {"session": view.name, "arguments": arguments},
        secrets=session,
        placed=Placed(place=current_run().place, watch=watch),
        writes=True,
    )
    result = await outcomes.arun(operation, work)
    if _is_in_memory(session) or (view.name is None and not is_offline()):
        if carrying.is_new_to(session, current().previous_step_id) and not executed:
            result = await call()
    elif isinstance(result, Proposal):
        view.is_ahead = True
        result = view.items[-1] if verb == "pop_item" and view.items else None
    view.writes.append([verb, arguments])
    if verb == "add_items":
        view.items += arguments[0]
    elif verb != "run_compaction":
        del view.items[-1 if verb == "pop_item" else 0 :]
    return result


def _is_in_memory(session: Any) -> bool:
    while (inner := getattr(session, "underlying_session", None)) is not None:
        session = inner
    return bool(getattr(session, "_is_memory_db", False))


def _is_made(verb: str, arguments: list[Any], before: list[Any], now: list[Any]) -> bool:
    """Whether an attempt that a crash cut short had made the write."""
    if verb == "add_items":
        return _occurrences(arguments[0], now) > _occurrences(arguments[0], before)
    return verb == "pop_item" and now[-len(before) :] != before


def _occurrences(items: list[Any], among: list[Any]) -> int:
    return sum(among[start : start + len(items)] == items for start in range(len(among)))
