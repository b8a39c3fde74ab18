"""A record as Markdown. Users' text is escaped, and never starts a line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from kortecx.facts import Entry
from kortecx.views import words
from kortecx.views._record import ModelCall, Record, StepRun, ToolCount, summarize_record
from kortecx.views._remarks import Kickback
from kortecx.views._status import NO_END
from kortecx.views.content import Load

_TARGETS_SHOWN_MAX = 8
# An underscore between two letters or digits cannot start emphasis, so names stay readable.
_MARKUP = r"[\\`*\[<~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|#(?=\s*$)"


def render_record(
    entries: Iterable[Entry] | Record, load: Load | None = None, *, live: bool | None = None
) -> str:
    """One run's record as Markdown, from its entries or from what `summarize_record` returned.

    `load` reads what steps said (pass `store.load`); without it the record has only names and
    numbers. `live` says whether a process still owns the run.
    """
    record = entries if isinstance(entries, Record) else summarize_record(entries, load, live=live)
    blocks = [f"# {_text(record.name or 'Unnamed run')}", _bullets(_header(record))]
    for step in record.steps:
        blocks.append(f"## {_text(step.name or 'Unnamed step')}")
        runs_of_call = Counter(run.call for run in step.runs)
        for run in step.runs:
            blocks.extend(map(_kickback, run.kickbacks))
            blocks.append(f"### {_title(run, runs_of_call)}: {_ending(record, run)}")
            blocks.append(_bullets(_step_run(run)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _header(record: Record) -> Iterator[str]:
    yield f"Run: {record.instance_id}"
    yield f"Started: {words.time_words(record.started_unix_ms)}"
    if record.outcome:
        yield f"Ended: {words.time_words(record.ended_unix_ms)}"
        yield f"Outcome: {record.outcome}" + (f", {_text(record.error)}" if record.error else "")
    elif record.status in ("queued", "running", "paused"):
        yield f"Outcome: none yet, {record.status}"
    else:
        yield f"Outcome: {NO_END}" + (" (interrupted)" if record.status else "")
    yield f"Usage: {words.usage_words(record.usage)}"
    yield from _activity(record)


def _title(run: StepRun, runs_of_call: Counter[int]) -> str:
    if len(runs_of_call) == 1:
        return f"Run {run.number}"
    if runs_of_call[run.call] == 1:
        return f"Call {run.call}"
    return f"Call {run.call}, run {run.number}"


def _ending(record: Record, run: StepRun) -> str:
    if run.outcome is None:
        open_as = {"running": "running", "paused": "waiting"} if run.latest else {}
        return open_as.get(record.status or "", NO_END)
    outcome = run.outcome.replace("_", " ")
    if run.duration_ms is None or run.outcome in ("reused", "edited", "skipped"):
        return outcome
    return f"{outcome}, {words.duration_words(run.duration_ms)}"


def _step_run(run: StepRun) -> Iterator[str]:
    if run.outcome is None and run.started_unix_ms:
        yield f"Started: {words.time_words(run.started_unix_ms)}"
    if run.said:
        yield f"Said: {_text(run.said)}"
    yield from _activity(run)


def _activity(part: Record | StepRun) -> Iterator[str]:
    yield from map(_model_call, part.model_calls)
    if part.tools:
        yield "Tools: " + "; ".join(map(_tool, part.tools))
    for line in part.lines:
        kind = "Pause" if line.kind == "pause" else _code(line.kind)
        yield f"{kind}: {_text(line.text)}" if line.text else kind


def _kickback(kickback: Kickback) -> str:
    count = kickback.count if kickback.limit is None else f"{kickback.count} of {kickback.limit}"
    reason = " ".join((kickback.reason or "").split())
    return f"Kickback {count} from {_text(kickback.sender)}" + (
        f": {_text(reason)}" if reason else ""
    )


def _model_call(call: ModelCall) -> str:
    role = f" as {_text(call.role)}" if call.role else ""
    cost = "" if call.cost_usd is None else f", {words.cost_words(call.cost_usd)}"
    return f"Model {_text(call.model or 'unknown')}{role}: {words.token_words(call)}{cost}"


def _tool(tool: ToolCount) -> str:
    details = [_code(target) for target in tool.targets[:_TARGETS_SHOWN_MAX]]
    if (more := len(tool.targets) - _TARGETS_SHOWN_MAX) > 0:
        details.append(f"{more} more")
    if tool.failed:
        details.append(f"{tool.failed} failed")
    return f"{_text(tool.name)} ×{tool.count}" + (f" ({', '.join(details)})" if details else "")


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _text(text: str) -> str:
    return re.sub(_MARKUP, r"\\\g<0>", words.printable(text))


def _code(text: str) -> str:
    text = words.printable(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
