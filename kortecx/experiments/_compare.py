"""A source run beside its re-run: their answers, costs and scores."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from attrs import Factory, define
from msgspec.structs import replace

from kortecx import facts, values, views
from kortecx.experiments._report import ExperimentRow
from kortecx.experiments.scoring import Score, Scorer, score_all
from kortecx.fold import RunState
from kortecx.runtime import Run
from kortecx.runtime.extending import BUILTIN
from kortecx.storage.protocols import Backend
from kortecx.storage.reading import load


@define
class Troubles:
    """What went wrong in a row. A message may quote a run, so only the kinds are stored."""

    kinds: list[str] = Factory(list)
    messages: list[str] = Factory(list)

    def add(self, kind: str, message: str) -> None:
        self.kinds.append(f"{kind}.")
        self.messages.append(f"{kind}: {message:.1000}" if message else f"{kind}.")


def compared(
    backend: Backend, row: ExperimentRow, source: RunState, rerun: RunState, *, is_own: bool
) -> ExperimentRow:
    """`row` with all that the two records say. With `is_own`, the experiment made the re-run."""

    def read(run_id: str | None) -> list[facts.Entry]:
        return backend.journal.read(run_id=run_id)

    entries = read(rerun.run_id)
    is_source = rerun.run_id == source.run_id
    after = views.fresh_usage(entries, read).total
    before = after if is_source else views.fresh_usage(read(source.run_id), read).total
    proposals = {e.fact.step for e in entries if isinstance(e.fact, facts.WriteProposed)}
    steps = [step for step in rerun.steps.values() if step.proposed.kind != BUILTIN]
    parents = {step.parent for step in steps}
    leaves = [step for step in steps if step.id not in parents and step.id not in proposals]
    executed = sum(step.reused_from is None for step in leaves) if is_own else 0
    new_proposals = [s for s in steps if s.id in proposals and not (is_source or s.reused_from)]
    return replace(
        row,
        changed=_outcome(backend, source) != _outcome(backend, rerun),
        cost_before_usd=before.cost_usd,
        cost_after_usd=after.cost_usd,
        calls_without_cost=before.calls_without_cost + after.calls_without_cost,
        executed=executed,
        reused=len(leaves) - executed,
        proposed=len(new_proposals),
    )


def _outcome(backend: Backend, state: RunState) -> object:
    """Equal for equal answers, whatever the order of their keys."""
    ended = state.ended
    assert ended is not None
    if ended.status != "finished":
        return ended.status, ended.error_type, ended.error
    return json.dumps(values.to_json(load(backend.content, ended.result)), sort_keys=True)


def scores_of(
    run: Run[Any],
    scorers: Mapping[str, Scorer],
    which: str,
    troubles: Troubles,
    wait: Callable[[Awaitable[Any]], Any],
) -> dict[str, Score | None]:
    """A scorer that raises gives None. `which` says in words which run of the pair this is."""
    scores, failures = score_all(scorers, run, wait)
    for scorer, error_type, message in failures:
        troubles.add(f"The scorer {scorer} raised {error_type} on {which}", message)
    return scores
