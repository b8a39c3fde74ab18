"""The facts that a record has no field for, each as a line, so that nothing is hidden."""

from collections.abc import Container
from datetime import UTC, datetime, timedelta
from typing import assert_never

from msgspec import Struct

from kortecx import facts
from kortecx.facts import Entry, Fact, kind_of, notes
from kortecx.views._reasoning import tools_of
from kortecx.views.content import Content, as_text, first_line


class RecordLine(Struct, frozen=True):
    kind: str
    text: str
    seq: int


def record_lines(
    content: Content, entries: list[Entry], said: str | None = None, answered: Container[int] = ()
) -> list[RecordLine]:
    """The lines for `entries`.

    `said` is shown above them already, so a note does not repeat it. `answered` holds the seqs of
    the kickbacks after which their step did run again.
    """
    lines = []
    for entry in sorted(entries, key=lambda entry: entry.seq):
        if (line := _line(content, entry.fact, said, entry.seq in answered)) is not None:
            lines.append(RecordLine(*line, entry.seq))
    return lines


def _line(content: Content, fact: Fact, said: str | None, answered: bool) -> tuple[str, str] | None:
    match fact:
        case facts.RunRegistered():
            return ("re-run", f"of {fact.source_run}") if fact.source_run else None
        case facts.RunEnded() | facts.Proposed() | facts.ModelUsed() | facts.ToolUsed():
            return None
        case facts.Noted():
            return _note(content, fact, said)
        case facts.Own():
            return fact.kind, content.line(fact.fields) or ""
        case facts.RunPaused():
            return "pause", _join(fact.reason.replace("_", " "), content.line(fact.detail))
        case facts.ApprovalRequested():
            kind = "question" if fact.question else "approval"
            return kind, content.line(fact.prompt) or "asked for"
        case facts.ApprovalDecided():
            why = content.line(fact.answer or fact.comment)
            if fact.answer and fact.comment and fact.answer != fact.comment:
                why = f"{why or ''} (comment: {content.line(fact.comment) or ''})"
            if fact.edits:
                why = _join(why, f"with edits {content.line(fact.edits) or ''}")
            verdict = "approved" if fact.approved else "expired" if fact.expired else "rejected"
            return "decision", _join(_by(verdict, fact), why)
        case facts.WaitStarted():
            until = f"until {_moment(fact.until_ms)}" if fact.until_ms else None
            return "wait", " ".join(filter(None, (fact.kind, fact.subject, until)))
        case facts.MessageSent():
            return "message", _join(_by(fact.topic, fact), content.line(fact.body))
        case facts.MessageReceived() | facts.EndAnnounced():
            return None
        case facts.ChildSpawned():
            return "child", f"{fact.child} spawned"
        case facts.ChildEnded():
            return "child", f"{fact.child} {fact.status}"
        case facts.RunRetried():
            return "retry", _by("", fact)
        case facts.EffectStaged():
            return "effect", "staged, idempotent" if fact.idempotent else "staged"
        case facts.EffectSettled():
            return "effect", _by(f"settled as {'' if fact.happened else 'not '}happened", fact)
        case facts.Failed():
            return "in doubt" if fact.in_doubt else "failed", _join(
                fact.error_type, content.line(fact.error)
            )
        case facts.TimerFired() | facts.Overtaken() | facts.Served():
            return None
        case facts.CancelReceived():
            return "cut short", "its caller cancelled it"
        case facts.Abandoned():
            return "abandoned", "its caller stopped waiting for it"
        case facts.KickedBack():
            sent = f"from {fact.sender} to {fact.to}"
            if not answered:
                sent += ", nothing has run again" if fact.accepted else ", not accepted"
            return "kickback", _join(sent, content.line(fact.reason))
        case facts.TurnTaken():
            if fact.branch == "pending":
                return None
            return "turn", _join(f"{fact.turn}, {fact.branch}", ", ".join(tools_of(fact, content)))
        case facts.Reranked():
            if fact.outcome == "pending":
                return None
            order = first_line(" ".join(map(str, fact.permutation)))
            return "re-rank", _join(f"{fact.outcome}, {fact.candidate_count} candidates", order)
        case facts.WriteProposed():
            via = f" via {fact.via}" if fact.via else ""
            return "proposed write", _join(fact.operation + via, content.line(fact.arguments))
        case facts.CancelRequested() | facts.Erased() | facts.QuotesErased():
            return kind_of(fact), _by("", fact)
        case (
            facts.RunResumed()
            | facts.RunInterrupted()
            | facts.Committed()
            | facts.Reused()
            | facts.Skipped()
            | facts.Unknown()
        ):
            return kind_of(fact), ""
        case _:
            assert_never(fact)


def _note(content: Content, note: facts.Noted, said: str | None) -> tuple[str, str] | None:
    if note.kind in notes.UNSHOWN:
        return None
    if note.kind in (notes.TRACE, notes.VERDICT) and (fields := content.fields(note.ref)):
        lead = as_text(fields.get("action" if note.kind == notes.TRACE else "verdict"))
        rest = {k: v for k, v in fields.items() if k not in ("action", "verdict", "summary", "ok")}
        if first_line(as_text(rest.get("detail"))) == said:
            rest.pop("detail", None)
        detail = rest.get("detail") if rest.keys() == {"detail"} else rest or None
        text = first_line(_join(lead, as_text(detail)))
        return ("action" if note.kind == notes.TRACE else note.kind, text) if text else None
    return note.kind, content.line(note.ref) or ""


def _by(
    what: str,
    fact: facts.ApprovalDecided
    | facts.EffectSettled
    | facts.CancelRequested
    | facts.Erased
    | facts.QuotesErased
    | facts.MessageSent
    | facts.RunRetried,
) -> str:
    return f"{what} by {fact.by}".strip() if fact.by else what


def _moment(unix_ms: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=unix_ms)
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def _join(lead: str | None, rest: str | None) -> str:
    return ": ".join(filter(None, (lead, rest)))
