"""What a run would have used if none of its steps had been reused.

A re-run spends nothing on a step that it reuses, so its own usage says how cheap the re-run was,
and not how dear the changed workflow is. Runs are compared by the usage here.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from kortecx.facts import Committed, Entry, ModelUsed, Proposed, Reused
from kortecx.views._history import History
from kortecx.views._usage import UsageTotals, run_totals, totals

ReadRun = Callable[[str], Iterable[Entry]]
"""Gives the entries of the run with an id, and none if there is no such run."""

_UNKNOWN = UsageTotals(0, None, None, None, None, 0, 0)


class FreshUsage(Struct, frozen=True):
    """What a run would have used had every step executed, and what it did use."""

    total: UsageTotals
    """Its tokens and cost are None if a reused step's usage can no longer be found."""
    spent: UsageTotals
    by_step: dict[str, UsageTotals]
    """For each step that calls a model, or whose usage cannot be found, by its id."""


def fresh_usage(entries: Iterable[Entry], read_run: ReadRun | None = None) -> FreshUsage:
    """A run's own usage, plus what each reused step used in the run that executed it.

    read_run: needed only for a re-run that kortecx 0.1.0 stored, which did not note what it saved.
    """
    return fresh_usage_of(History(entries), read_run)


def fresh_usage_of(history: History, read_run: ReadRun | None) -> FreshUsage:
    sources = _Sources(read_run)
    by_step: dict[str, UsageTotals] = {}
    saved: list[ModelUsed] = []
    is_known = True
    for step, tried in history.by_step.items():
        end = tried[-1].end
        avoided = sources.saved(tried[-1].start, end) if isinstance(end, Reused) else ()
        if isinstance(end, Committed):
            avoided = end.saved or ()
        if avoided is None:
            is_known = False
            by_step[step] = _UNKNOWN
            continue
        saved += avoided
        if calls := [*(call for attempt in tried for call in attempt.calls), *avoided]:
            by_step[step] = totals(calls)
    spent = run_totals(history)
    total = totals([*history.calls, *saved]) if saved else spent
    return FreshUsage(total=total if is_known else _UNKNOWN, spent=spent, by_step=by_step)


class _Sources:
    """The runs that steps were reused from, each read once."""

    def __init__(self, read_run: ReadRun | None) -> None:
        self._read_run = read_run
        self._runs: dict[str, tuple[History, dict[object, str]]] = {}

    def saved(self, start: Proposed, reused: Reused) -> Sequence[ModelUsed] | None:
        """The calls that the step made where it executed. None if that run is gone."""
        visited = set()
        while reused.saved is None:
            if self._read_run is None or reused.from_run in visited:
                return None
            visited.add(reused.from_run)
            if reused.from_run not in self._runs:
                source = History(self._read_run(reused.from_run))
                steps = {_call(tried[-1].start): step for step, tried in source.by_step.items()}
                self._runs[reused.from_run] = (source, steps)
            source, steps = self._runs[reused.from_run]
            tried = source.by_step.get(steps.get(_call(start), start.step))
            if not tried:
                return None
            if not isinstance(tried[-1].end, Reused):
                return [call for attempt in tried for call in attempt.calls]
            reused = tried[-1].end
        return reused.saved


def _call(start: Proposed) -> object:
    """What identifies a call across the runs of a family."""
    return start.call, start.occurrence
