"""A run's record: each step's runs, what they cost, and where a step ran again."""

from collections.abc import Iterable

from msgspec import Struct

from kortecx import facts
from kortecx.facts import EndStatus, Entry, notes
from kortecx.views._history import Attempt, History, Outcome
from kortecx.views._record_lines import RecordLine, record_lines
from kortecx.views._remarks import Kickback, kickbacks_of
from kortecx.views._rounds import Round, Rounds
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
    """One execution of a step in a `Record`."""

    call: int
    """Among the different calls of steps with this name, from 1."""
    number: int
    """Among the runs of that call, from 1. A retry, a crash or a kickback makes another."""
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
    """The part of a `Record` that covers every execution of the steps with one name."""

    name: str
    runs: list[StepRun]


class Record(Struct, frozen=True):
    """A run as an account for people to read. `render_record` turns it into Markdown."""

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
    rounds = Rounds(history.entries, attempts)
    kickbacks = {kickback.seq: kickback for kickback in kickbacks_of(history)}
    answered = {seq for each in rounds.of.values() for seq in each.causes}
    steps: dict[str, list[StepRun]] = {}
    for attempt in attempts:
        run = _step_run(history, attempt, rounds.of[attempt.seq], kickbacks, answered)
        steps.setdefault(attempt.start.name, []).append(run)
    # A kickback that made a step run again is shown above that run.
    loose = [entry for entry in history.loose if entry.seq not in answered]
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


def _step_run(
    history: History,
    attempt: Attempt,
    place: Round,
    kickbacks: dict[int, Kickback],
    answered: set[int],
) -> StepRun:
    start, content = attempt.start, history.content
    remarks, said = attempt.remarks, _said(content, attempt)
    if isinstance(attempt.end, facts.EffectSettled) and attempt.end_seq:
        remarks = [*remarks, Entry(attempt.end_seq, history.run_id, attempt.end)]
    return StepRun(
        call=place.call,
        number=place.number,
        mote_id=start.step,
        agent=start.agent,
        inside=history.name_of(start.parent),
        kickbacks=[kickbacks[seq] for seq in place.causes],
        outcome=attempt.outcome,
        latest=attempt is history.by_step[start.step][-1],
        started_unix_ms=start.at_ms or None,
        ended_unix_ms=attempt.ended_ms,
        duration_ms=attempt.duration_ms,
        said=said,
        model_calls=_model_calls(remarks),
        tools=_tools(content, remarks),
        lines=record_lines(content, remarks, said, answered),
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
