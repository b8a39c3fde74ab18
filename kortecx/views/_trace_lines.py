"""A trace as JSON Lines: one line for each attempt at a step, and one for the run's end."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Entry, Fact, notes
from kortecx.fold import standing
from kortecx.views._history import Attempt, Attempts, Ending, History
from kortecx.views._usage import totals
from kortecx.views.content import Content, Load, as_count, as_text
from kortecx.views.words import iso_time


class Tokens(Struct, frozen=True, omit_defaults=True):
    input: int | None = None
    output: int | None = None


class TraceLine(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """`msgspec.json.encode` gives the line. What is unknown is left out."""

    ts: str
    """When the step ended."""
    run_id: str
    agent: str
    step: str
    action: str
    """What the host noted; failing that, the outcome."""
    model: str | None = None
    tokens: Tokens | None = None
    latency_ms: int | None = None
    sql_hash: str | None = None
    rows_returned: int | None = None
    verdict: str | None = None
    detail: dict[str, Any] | None = None
    run_name: str | None = None
    """On the first line and on the one that ends the run."""
    run_status: facts.EndStatus | None = None
    """Only on the line that ends the run, whose step is `done`."""


def trace_lines(
    entries: Iterable[Entry], load: Load | None = None, *, live: bool | None = None
) -> list[TraceLine]:
    """Settled attempts in the order they settled, then those that have no end, then the run's."""
    history = History(entries, load, live)
    attempts = sorted(history.attempts, key=lambda a: a.end_seq or history.state.seq + 1)
    lines = [
        _line(history.run_id, attempt, history.content, _unended(history, attempt))
        for attempt in attempts
    ]
    state = history.state
    if state.registered and state.registered.origin == "konkyo":
        return lines  # These are the lines that it came from, and the last one is its end.
    if state.ended:
        lines.append(_last_line(history.run_id, state.name, state.ended, history.content))
    return [replace(lines[0], run_name=state.name), *lines[1:]] if lines else []


def _last_line(run_id: str, name: str | None, end: facts.RunEnded, content: Content) -> TraceLine:
    failure = {"errorType": end.error_type, "message": content.text(end.error)}
    return TraceLine(
        ts=iso_time(end.at_ms),
        run_id=run_id,
        agent="system",
        step="done",
        action=end.status,
        detail=failure if end.status == "failed" else None,
        run_name=name,
        run_status=end.status,
    )


def _unended(history: History, attempt: Attempt) -> str:
    if attempt is history.by_step[attempt.start.step][-1]:
        return {"running": "running", "paused": "waiting"}.get(history.status, "no_end_recorded")
    return "no_end_recorded"


class TraceFeed:
    """Turns facts into trace lines as a run goes. It keeps only the steps that are under way.

    A line holds what was noted before its step settled.
    """

    def __init__(self, run_id: str, load: Load | None = None) -> None:
        self._run_id = run_id
        self._content = Content(load)
        self._attempts = Attempts()
        self._count = 0
        self._name: str | None = None
        self._is_first_line = True

    def feed(self, fact: Fact) -> TraceLine | None:
        """The line of the step that `fact` settles, or of the run that it ends."""
        if isinstance(fact, facts.RunRegistered):
            self._name = fact.name
        line = self._line_of(fact)
        if line and self._is_first_line:
            self._is_first_line = False
            return replace(line, run_name=self._name)
        return line

    def _line_of(self, fact: Fact) -> TraceLine | None:
        if isinstance(fact, facts.RunEnded):
            return _last_line(self._run_id, self._name, fact, self._content)
        self._count += 1
        attempt = self._attempts.add(Entry(self._count, self._run_id, fact))
        if attempt is None or not isinstance(fact, Ending):
            return None
        del self._attempts.by_step[fact.step]
        attempt.remarks = standing(attempt.remarks)
        return _line(self._run_id, attempt, self._content, "")


def _line(run_id: str, attempt: Attempt, content: Content, unended: str) -> TraceLine:
    noted: dict[str, Any] = {}
    for note in attempt.notes(notes.TRACE):
        noted |= content.fields(note.ref)
    verdicts = attempt.notes(notes.VERDICT)
    verdict = content.value(verdicts[-1].ref) if verdicts else None
    judged = verdict if isinstance(verdict, dict) else {"verdict": verdict}
    calls = attempt.calls
    used = totals(calls)
    measured = used.calls > used.calls_without_tokens
    failed = attempt.outcome in ("failed", "in_doubt")
    action = None if failed or attempt.end is None else as_text(noted.get("action"))
    return TraceLine(
        ts=iso_time(attempt.ended_ms or attempt.start.at_ms),
        run_id=run_id,
        agent=attempt.start.agent or "system",
        step=attempt.start.name,
        action=action or attempt.outcome or unended,
        model=calls[-1].model if calls else as_text(noted.get("model")),
        tokens=Tokens(used.input_tokens, used.output_tokens) if measured else None,
        latency_ms=attempt.duration_ms,
        sql_hash=as_text(noted.get("sql_hash")),
        rows_returned=as_count(noted.get("rows_returned")),
        verdict=as_text(judged.get("verdict")),
        detail=_detail(attempt, content, noted, judged) or None,
    )


def _detail(
    attempt: Attempt, content: Content, noted: dict[str, Any], judged: dict[str, Any]
) -> dict[str, Any]:
    detail: dict[str, Any] = {}
    for key, given in (
        ("reason", judged.get("detail")),
        ("summary", noted.get("summary")),
        ("note", noted.get("detail")),
    ):
        if given is not None:
            detail |= given if isinstance(given, dict) else {key: given}
    match attempt.end:
        case facts.Failed() as end:
            detail = {"errorType": end.error_type, "message": content.text(end.error)} | detail
        case facts.Reused(from_run=from_run):
            detail["reusedFrom"] = from_run
        case facts.Committed(edit=str() as label):
            detail["editedAs"] = label
        case facts.Skipped(reason=facts.Pointer() as reason):
            detail.setdefault("reason", content.text(reason))
    return detail
