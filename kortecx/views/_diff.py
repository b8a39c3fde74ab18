"""Two runs side by side."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Literal

from msgspec import Struct

from kortecx.facts import Entry, Pointer
from kortecx.fold import StepState
from kortecx.views._fresh_usage import FreshUsage, ReadRun, fresh_usage_of
from kortecx.views._history import History
from kortecx.views._status import DisplayState, DisplayStatus, step_state
from kortecx.views._usage import UsageTotals, totals
from kortecx.views.content import ERASED, Load, Preview, outline

_DIFFED_STEPS_MAX = 200
_DIFFED_LINES_MAX = 1_000
_CONTEXT_LINES = 2
_UNSEEN = "(they differ only in type, or beyond the part compared)"


class DiffRun(Struct, frozen=True):
    """One of the two runs that a `Diff` compares."""

    instance_id: str
    name: str
    status: DisplayStatus
    usage: UsageTotals
    """What it spent, which is nothing for a step that it reused."""
    duration_ms: int | None
    fresh_usage: UsageTotals
    """What it would have used had every step executed."""


class DiffSide(Struct, frozen=True):
    """A step as it stands in one of the two runs of a `Diff`."""

    mote_id: str
    state: DisplayState
    reused: bool
    usage: UsageTotals | None
    """What it spent."""
    duration_ms: int | None
    fresh_usage: UsageTotals | None
    """What it uses when it executes."""
    edited: bool = False
    """It did not execute: a fork was given its result."""


class StepDiff(Struct, frozen=True):
    """The same step in two runs, and how it changed. A side is None where it is absent."""

    name: str
    occurrence: int
    """Among the run's steps of this name, from 1."""
    change: Literal["same", "changed", "added", "removed"]
    a: DiffSide | None
    b: DiffSide | None
    input_diff: str | None = None
    output_diff: str | None = None


class DiffDelta(Struct, frozen=True):
    """B less A, by what each would use in a fresh run. None where either side is unknown."""

    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    duration_ms: int | None


class Diff(Struct, frozen=True):
    """What differs between the runs `a` and `b`, step by step."""

    a: DiffRun
    b: DiffRun
    same: bool
    first_difference: int | None
    """The index in `steps` at which the runs first part."""
    args_diff: str | None
    result_diff: str | None
    delta: DiffDelta
    steps: list[StepDiff]
    truncated: bool
    """Only the first 200 changed steps have text diffs."""


def diff(
    a: Iterable[Entry],
    b: Iterable[Entry],
    load: Load | None = None,
    *,
    live: tuple[bool | None, bool | None] = (None, None),
    read_run: ReadRun | None = None,
) -> Diff:
    """What changed from run `a` to run `b`. Steps are paired by name and occurrence.

    read_run: as for `fresh_usage`.
    """
    runs = _Runs(History(a, load, live[0]), History(b, load, live[1]), read_run)
    steps = [runs.step(*pair) for pair in _paired(runs.a, runs.b)]
    start_a, start_b = runs.a.state.registered, runs.b.state.registered
    end_a, end_b = runs.a.state.ended, runs.b.state.ended
    args = runs.texts(start_a.args if start_a else None, start_b.args if start_b else None)
    result = runs.texts(
        (end_a.result or end_a.error) if end_a else None,
        (end_b.result or end_b.error) if end_b else None,
    )
    parted = next((i for i, step in enumerate(steps) if step.change != "same"), None)
    old = _run(runs.a, runs.usage_a)
    new = _run(runs.b, runs.usage_b)
    return Diff(
        a=old,
        b=new,
        same=parted is None and not args and not result and old.status == new.status,
        first_difference=parted,
        args_diff=args,
        result_diff=result,
        delta=_delta(old, new),
        steps=steps,
        truncated=runs.changed > _DIFFED_STEPS_MAX,
    )


def text_diff(old: str, new: str) -> str:
    """A unified diff without file headers, of at most 1,000 lines from where the texts part."""
    import difflib  # only this view needs it, and every command imports the views

    a, b = old.split("\n") if old else [], new.split("\n") if new else []
    shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    skip = max((min(len(a), len(b)) if shared is None else shared) - _CONTEXT_LINES, 0)
    window = slice(skip, skip + _DIFFED_LINES_MAX)
    lines = list(difflib.unified_diff(a[window], b[window], n=_CONTEXT_LINES, lineterm=""))[3:]
    if lines and max(len(a), len(b)) > window.stop:
        lines.append("@@ the rest is not compared @@")
    return "\n".join("@@" if line.startswith("@@ -") else line for line in lines)


class _Runs:
    def __init__(self, a: History, b: History, read_run: ReadRun | None) -> None:
        self.a = a
        self.b = b
        self.usage_a = fresh_usage_of(a, read_run)
        self.usage_b = fresh_usage_of(b, read_run)
        self.changed = 0

    def step(self, old: StepState | None, new: StepState | None, name: str, nth: int) -> StepDiff:
        a = _side(self.a, old, self.usage_a)
        b = _side(self.b, new, self.usage_b)
        if old is None or new is None:
            return StepDiff(name, nth, "added" if old is None else "removed", a, b)
        inputs, outputs = (old.proposed.input, new.proposed.input), (_said(old), _said(new))
        if inputs[0] == inputs[1] and outputs[0] == outputs[1] and old.state == new.state:
            return StepDiff(name, nth, "same", a, b)
        self.changed += 1
        if self.changed > _DIFFED_STEPS_MAX:
            return StepDiff(name, nth, "changed", a, b)
        return StepDiff(name, nth, "changed", a, b, self.texts(*inputs), self.texts(*outputs))

    def texts(self, old: Pointer | None, new: Pointer | None) -> str | None:
        if old == new:
            return None
        before, after = self.a.content.preview(old), self.b.content.preview(new)
        if before and after and before.erased and after.erased:
            return ERASED
        return text_diff(_shown(before), _shown(after)) or _UNSEEN


def _paired(a: History, b: History) -> list[tuple[StepState | None, StepState | None, str, int]]:
    """In B's order, with each step that only A has placed after the one that it followed."""
    olds, news = list(a.state.steps.values()), list(b.state.steps.values())
    partner: dict[str, StepState] = {}
    # Identical calls pair first, so that branches which merely started in another order agree.
    _pair_by(lambda step: (step.name, step.proposed.input), olds, news, partner)
    _pair_by(lambda step: step.name, olds, news, partner)
    taken = {old.id for old in partner.values()}
    removed_after: dict[str | None, list[StepState]] = {}
    anchor = None
    for old in olds:
        if old.id in taken:
            anchor = old.id
        else:
            removed_after.setdefault(anchor, []).append(old)
    in_a, in_b = _occurrences(olds), _occurrences(news)
    pairs: list[tuple[StepState | None, StepState | None, str, int]] = [
        (gone, None, gone.name, in_a[gone.id]) for gone in removed_after.get(None, ())
    ]
    for new in news:
        pairs.append((match := partner.get(new.id), new, new.name, in_b[new.id]))
        for gone in removed_after.get(match.id, ()) if match else ():
            pairs.append((gone, None, gone.name, in_a[gone.id]))
    return pairs


def _pair_by(
    key: Callable[[StepState], Hashable],
    olds: list[StepState],
    news: list[StepState],
    partner: dict[str, StepState],
) -> None:
    taken = {old.id for old in partner.values()}
    free: dict[Hashable, deque[StepState]] = {}
    for old in olds:
        if old.id not in taken:
            free.setdefault(key(old), deque()).append(old)
    for new in news:
        if new.id not in partner and (candidates := free.get(key(new))):
            partner[new.id] = candidates.popleft()


def _occurrences(steps: list[StepState]) -> dict[str, int]:
    seen: Counter[str] = Counter()
    numbers = {}
    for step in steps:
        seen[step.name] += 1
        numbers[step.id] = seen[step.name]
    return numbers


def _said(step: StepState) -> Pointer | None:
    return step.failure.error if step.failure else step.result


def _shown(preview: Preview | None) -> str:
    if preview is None:
        return ""
    return ERASED if preview.erased else outline(preview.value)


def _side(history: History, step: StepState | None, usage: FreshUsage) -> DiffSide | None:
    if step is None:
        return None
    tried = history.by_step[step.id]
    calls = [call for attempt in tried for call in attempt.calls]
    return DiffSide(
        mote_id=step.id,
        state=step_state(step, history.status),
        reused=step.reused_from is not None,
        edited=step.edit is not None,
        usage=totals(calls) if calls else None,
        duration_ms=tried[-1].duration_ms,
        fresh_usage=usage.by_step.get(step.id),
    )


def _run(history: History, usage: FreshUsage) -> DiffRun:
    return DiffRun(
        instance_id=history.run_id,
        name=history.state.name,
        status=history.status,
        usage=usage.spent,
        duration_ms=history.duration_ms,
        fresh_usage=usage.total,
    )


def _delta(a: DiffRun, b: DiffRun) -> DiffDelta:
    def less(new: int | None, old: int | None) -> int | None:
        return None if new is None or old is None else new - old

    old = a.fresh_usage
    new = b.fresh_usage
    return DiffDelta(
        input_tokens=less(new.input_tokens, old.input_tokens),
        output_tokens=less(new.output_tokens, old.output_tokens),
        cost_usd=(
            None
            if new.cost_usd is None or old.cost_usd is None
            else round(new.cost_usd - old.cost_usd, 9)
        ),
        duration_ms=less(b.duration_ms, a.duration_ms),
    )
