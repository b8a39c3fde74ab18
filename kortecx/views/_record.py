"""A run's record: each step's runs, what they cost, and where a step ran again."""

from collections.abc import Iterable

from msgspec import Struct

from kortecx import facts
from kortecx.facts import EndStatus, Entry, notes
from kortecx.views._history import Attempt, History, Outcome
from kortecx.views._record_lines import RecordLine, record_lines
from kortecx.views._remarks import Kickback, kickbacks_of
from kortecx.views._status import DisplayStatus
from kortecx.views._usage import UsageTotals, run_totals
from kortecx.views.content import Content, Load, as_text, first_line


class ModelCall(Struct, frozen=True):
    model: str | None
    provider: str | None
    role: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None


class ToolCount(Struct, frozen=True):
    name: str
    count: int
    failed: int
    targets: list[str]
    """The distinct files, commands or URLs that it touched."""


class StepRun(Struct, frozen=True):
    number: int
    """Among the runs of steps with this name, from 1."""
    mote_id: str
    agent: str | None
    inside: str | None
    """The name of the step that called it."""
    kickbacks: list[Kickback]
    """What made it run again."""
    outcome: Outcome | None
    """None when no end is recorded."""
    latest: bool
    """No later attempt at the same call followed."""
    started_unix_ms: int | None
    ended_unix_ms: int | None
    duration_ms: int | None
    said: str | None
    """The first line of its summary, result or error."""
    model_calls: list[ModelCall]
    tools: list[ToolCount]
    lines: list[RecordLine]


class RecordStep(Struct, frozen=True):
    name: str
    runs: list[StepRun]


class Record(Struct, frozen=True):
    instance_id: str
    name: str
    started_unix_ms: int | None
    ended_unix_ms: int | None
    outcome: EndStatus | None
    """None when no end is recorded."""
    status: DisplayStatus | None
    """None when no end is recorded and nobody said whether the run still lives."""
    error: str | None
    usage: UsageTotals
    model_calls: list[ModelCall]
    """With `tools` and `lines`, what happened outside any step."""
    tools: list[ToolCount]
    lines: list[RecordLine]
    steps: list[RecordStep]
    """In the order they first ran."""


def summarize_record(
    entries: Iterable[Entry], load: Load | None = None, *, live: bool | None = None
) -> Record:
    """One run's record as data; `msgspec.to_builtins` turns it into dicts and lists.

    `load` reads what steps said (pass `store.load`); without it the record has only names and
    numbers. `live` says whether a process still owns the run.
    """
    history = History(entries, load, live)
    attempts, end = history.attempts, history.state.ended
    causes, unplaced = _place_kickbacks(kickbacks_of(history), attempts)
    steps: dict[str, list[StepRun]] = {}
    for attempt in attempts:
        runs = steps.setdefault(attempt.start.name, [])
        runs.append(_step_run(history, attempt, len(runs) + 1, causes.get(attempt.seq, [])))
    loose = [e for e in history.loose if not isinstance(e.fact, facts.KickedBack)]
    loose += [e for e in history.loose if e.seq in unplaced]
    return Record(
        instance_id=history.run_id,
        name=history.state.name,
        started_unix_ms=history.started_ms,
        ended_unix_ms=history.ended_ms,
        outcome=end.status if end else None,
        status=None if live is None and history.status == "running" else history.status,
        error=_error(history.content, end) if end else None,
        usage=run_totals(history),
        model_calls=_model_calls(loose),
        tools=_tools(history.content, loose),
        lines=record_lines(history.content, loose),
        steps=[RecordStep(name, runs) for name, runs in steps.items()],
    )


def _place_kickbacks(
    kickbacks: list[Kickback], attempts: list[Attempt]
) -> tuple[dict[int, list[Kickback]], set[int]]:
    """Each kickback under the seq of the attempt that it caused, and the seqs of the others."""
    causes: dict[int, list[Kickback]] = {}
    waiting: dict[str, list[Kickback]] = {}
    happenings: list[Kickback | Attempt] = [*kickbacks, *attempts]
    for item in sorted(happenings, key=lambda item: item.seq):
        if isinstance(item, Attempt):
            if item.start.name in waiting:
                causes[item.seq] = waiting.pop(item.start.name)
        elif item.accepted:
            waiting.setdefault(item.to, []).append(item)
    placed = {kickback.seq for each in causes.values() for kickback in each}
    return causes, {kickback.seq for kickback in kickbacks} - placed


def _step_run(history: History, attempt: Attempt, number: int, causes: list[Kickback]) -> StepRun:
    start, content = attempt.start, history.content
    remarks, said = attempt.remarks, _said(content, attempt)
    if isinstance(attempt.end, facts.EffectSettled) and attempt.end_seq:
        remarks = [*remarks, Entry(attempt.end_seq, history.run_id, attempt.end)]
    return StepRun(
        number=number,
        mote_id=start.step,
        agent=start.agent,
        inside=history.name_of(start.parent),
        kickbacks=causes,
        outcome=attempt.outcome,
        latest=attempt is history.by_step[start.step][-1],
        started_unix_ms=start.at_ms or None,
        ended_unix_ms=attempt.ended_ms,
        duration_ms=attempt.duration_ms,
        said=said,
        model_calls=_model_calls(remarks),
        tools=_tools(content, remarks),
        lines=record_lines(content, remarks, said),
    )


def _said(content: Content, attempt: Attempt) -> str | None:
    if isinstance(attempt.end, facts.Failed):
        return _error(content, attempt.end)
    for note in reversed(attempt.notes(notes.TRACE)):
        if summary := first_line(as_text(content.fields(note.ref).get("summary"))):
            return summary
    skipped = attempt.end.reason if isinstance(attempt.end, facts.Skipped) else None
    return content.line(skipped or attempt.result)


def _error(content: Content, end: facts.Failed | facts.RunEnded) -> str | None:
    return ": ".join(filter(None, (end.error_type, content.line(end.error)))) or None


def _model_calls(entries: list[Entry]) -> list[ModelCall]:
    return [
        ModelCall(
            model=call.model,
            provider=call.provider,
            role=call.role,
            input_tokens=call.input_tokens,
            output_tokens=call.output_tokens,
            cached_tokens=call.cached_tokens,
            cost_usd=call.cost_usd,
        )
        for entry in entries
        if isinstance(call := entry.fact, facts.ModelUsed)
    ]


def _tools(content: Content, entries: list[Entry]) -> list[ToolCount]:
    calls: dict[str, list[facts.ToolUsed]] = {}
    for entry in entries:
        if isinstance(entry.fact, facts.ToolUsed):
            calls.setdefault(entry.fact.tool, []).append(entry.fact)
    rows = []
    for name, used in calls.items():
        targets = map(content.line, dict.fromkeys(call.target for call in used))
        failed = sum(call.failed for call in used)
        rows.append(ToolCount(name, len(used), failed, list(dict.fromkeys(filter(None, targets)))))
    return rows
