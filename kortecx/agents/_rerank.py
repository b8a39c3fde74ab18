"""Re-ranking. The order that was applied is the fact: a model's scores are never kept."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from attrs import frozen

from kortecx.agents._steps import Invocation, model_step, unbind
from kortecx.runtime import current
from kortecx.runtime.extending import Script, adrive, drive

T = TypeVar("T")


@frozen
class Ranking(Generic[T]):
    """Candidates, best first. `permutation` holds the index that each had when it was given."""

    items: list[T]
    """Best first; or as they were given, if the re-rank failed closed."""
    permutation: list[int] | None
    """The index that each item had among the candidates. None if the re-rank failed closed."""


def rerank(
    model: Callable[[str, list[T]], object],
    query: str,
    candidates: Iterable[T],
    *,
    model_id: str | None = None,
    name: str = "rerank",
) -> Ranking[T]:
    """Order the candidates by `model(query, candidates)`: every index once, best first.

    The indexes come as a list or as JSON text. On anything else, or if the model fails, the
    candidates keep their order. `model_id` is for the record; by default the function's name.
    """
    return drive(_rerank(model, query, list(candidates), model_id, name))


async def arerank(
    model: Callable[[str, list[T]], object],
    query: str,
    candidates: Iterable[T],
    *,
    model_id: str | None = None,
    name: str = "rerank",
) -> Ranking[T]:
    """`rerank`, for async code. A sync model runs in a thread."""
    return await adrive(_rerank(model, query, list(candidates), model_id, name))


def _rerank(
    model: Callable[..., object], query: str, candidates: list[T], model_id: str | None, name: str
) -> Script[Ranking[T]]:
    step = model_step(model, name, _ask, _read, Any)
    if not candidates:
        return Ranking([], [])
    ranking = Invocation(step, query=query, candidates=candidates)
    count, model_id = len(candidates), model_id or unbind(model).name
    current().reranked("pending", count, model=model_id, step_id=ranking.id)
    try:
        order = yield from ranking.result()
    except Exception:  # The step has recorded its failure.
        order = None
    outcome: Any = "failed_closed" if order is None else "reranked"
    current().reranked(outcome, count, model=model_id, permutation=order or (), step_id=ranking.id)
    return Ranking([candidates[at] for at in order or range(count)], order)


def _ask(model: Callable[..., object], query: str, candidates: list[Any]) -> object:
    return model(query, list(candidates))


def _read(reply: object, query: str, candidates: list[Any]) -> list[int] | None:
    if isinstance(reply, str):
        try:
            reply = json.loads(reply)
        except (ValueError, RecursionError):
            reply = None
    count = len(candidates)
    if (
        isinstance(reply, list | tuple)
        and all(type(at) is int for at in reply)
        and sorted(reply) == list(range(count))
    ):
        moved = sum(was != now for now, was in enumerate(reply))
        current().trace("reranked", summary=f"moved {moved} of {count}", rows_returned=count)
        return list(reply)
    current().trace("failed_closed", summary="not a permutation, so the order stands")
    return None
