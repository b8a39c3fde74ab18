"""`instrument`, and what goes around each call of a graph."""

import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from anyio import to_thread
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel, _loop

from kortecx.facts import derive_id
from kortecx.integrations import _steps
from kortecx.integrations._keeping import plain
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.langgraph import _invocation, _models, _nodes, _tools
from kortecx.integrations.langgraph._invocation import Invocation
from kortecx.integrations.langgraph._messages import readable
from kortecx.integrations.langgraph._overlay import Overlay
from kortecx.runtime import current
from kortecx.runtime.extending import rules


@functools.cache
def instrument() -> None:
    """Make every graph that is called inside a workflow durable. Call it before any of them.

    Creating a `KortecxSaver` does this too.
    """
    wrap(Pregel, "stream", _stream)
    wrap(Pregel, "astream", _astream)
    for name in ("get_state", "get_state_history", "bulk_update_state"):
        wrap(Pregel, name, _on_the_thread)
    for name in ("aget_state", "abulk_update_state"):
        wrap(Pregel, name, _on_the_thread_async)
    wrap(Pregel, "aget_state_history", _history_async)
    wrap(_loop, "ensure_message_ids", _invocation.give_ids_to_input)
    for part in (_nodes, _tools, _models):
        part.install()


def _is_durable() -> bool:
    """Under rules 1 a graph's nodes were no steps, and steps inside them have their ids by that."""
    return _steps.is_durable() and rules() > 1


def _begin(graph: Pregel[Any], input: object) -> Invocation:
    outer = _invocation.invocation.get()
    outermost = outer and (outer.outermost or outer)
    if not _is_durable():
        return Invocation(graph, None, outermost=outermost)
    inside = _invocation.task.get()
    place = plain.next_place(
        graph.get_name(), plain.digest(readable(input)), inside.place if inside else ""
    )
    seed = derive_id("graph", current().idempotency_key or "", place)
    return Invocation(graph, place, seed, f"{inside.name}." if inside else "", outermost)


def _thread_of(graph: Pregel[Any], config: Any) -> tuple[Any, str] | None:
    """The checkpointer and the thread that a call works on, unless it is a subgraph's."""
    configurable = ensure_config(merge_configs(graph.config, config)).get("configurable", {})
    inside_a_graph = configurable.get(CONFIG_KEY_CHECKPOINTER) is not None
    if inside_a_graph or not isinstance(graph.checkpointer, BaseCheckpointSaver):
        return None
    thread_id = configurable.get("thread_id")
    return None if thread_id is None else (graph.checkpointer, thread_id)


def _overlaid(graph: Pregel[Any], config: Any) -> tuple[Pregel[Any], Overlay | None]:
    thread = _thread_of(graph, config) if _is_durable() else None
    if thread is None or isinstance(thread[0], Overlay):
        return graph, None
    overlay = Overlay.of(*thread)
    graph = copy.copy(graph)
    graph.checkpointer = overlay
    return graph, overlay


def _keeper(graph: Pregel[Any], config: Any) -> Any:
    """Outside a workflow, a `KortecxSaver` is told when a graph works on one of its threads."""
    saver, thread_id = _thread_of(graph, config) or (None, "")
    hold = getattr(saver, "_hold", None)
    return hold and hold(str(thread_id))


def _stream(
    original: Callable[..., Any], graph: Pregel[Any], input: Any, config: Any = None, **options: Any
) -> Iterator[Any]:
    running = _begin(graph, input)
    graph, overlay = _overlaid(graph, config)
    keeper = _keeper(graph, config)
    if overlay:
        overlay.load()
    if keeper:
        keeper.begin()
    chunks = original(graph, input, config, **options)
    ending: BaseException | None = None
    try:
        while True:
            # A generator shares its reader's context, so the variable is set for one chunk only.
            with _steps.setting(_invocation.invocation, running):
                chunk = next(chunks, running)
            if chunk is running:
                return
            yield chunk
    except BaseException as error:
        ending = error
        raise
    finally:
        try:
            chunks.close()
        finally:
            if keeper:
                keeper.end(ending)
        if overlay and _is_an_outcome(ending):
            overlay.save()


async def _astream(
    original: Callable[..., Any], graph: Pregel[Any], input: Any, config: Any = None, **options: Any
) -> AsyncIterator[Any]:
    running = _begin(graph, input)
    graph, overlay = _overlaid(graph, config)
    keeper = _keeper(graph, config)
    if overlay:
        await overlay.aload()
    if keeper:
        await to_thread.run_sync(keeper.begin)
    ending: BaseException | None = None
    try:
        async with contextlib.aclosing(original(graph, input, config, **options)) as chunks:
            while True:
                with _steps.setting(_invocation.invocation, running):
                    chunk = await anext(chunks, running)
                if chunk is running:
                    return
                yield chunk
    except BaseException as error:
        ending = error
        raise
    finally:
        if keeper and _is_an_outcome(ending):
            await to_thread.run_sync(keeper.end, ending)
        elif keeper:  # Being cancelled, it could not wait for a thread.
            keeper.end(ending)
        if overlay and _is_an_outcome(ending):
            await overlay.asave()


def _is_an_outcome(ending: BaseException | None) -> bool:
    """Anything else is a pause or a cancellation of the run, which comes to this point again."""
    return ending is None or isinstance(ending, Exception | GeneratorExit)


def _on_the_thread(
    original: Callable[..., Any], graph: Pregel[Any], config: Any, *args: Any, **options: Any
) -> Any:
    graph, overlay = _overlaid(graph, config)
    if overlay:
        overlay.load()
    result = original(graph, config, *args, **options)
    if overlay:
        overlay.save()
    return result


async def _on_the_thread_async(
    original: Callable[..., Any], graph: Pregel[Any], config: Any, *args: Any, **options: Any
) -> Any:
    graph, overlay = _overlaid(graph, config)
    if overlay:
        await overlay.aload()
    result = await original(graph, config, *args, **options)
    if overlay:
        await overlay.asave()
    return result


async def _history_async(
    original: Callable[..., Any], graph: Pregel[Any], config: Any, **options: Any
) -> AsyncIterator[Any]:
    graph, overlay = _overlaid(graph, config)
    if overlay:
        await overlay.aload()
    async for snapshot in original(graph, config, **options):
        yield snapshot
