"""Notes and remarks as typed rows. A host's note of the wrong shape gives what it can."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from kortecx import facts
from kortecx.facts import Entry, notes
from kortecx.views._history import History, notes_in
from kortecx.views.content import Load, Preview, as_count, as_text


class Source(Struct, frozen=True):
    title: str
    quote: str | None
    url: str | None


class Check(Struct, frozen=True):
    step_name: str | None
    verdict: str
    ok: bool | None
    detail: str | None
    seq: int


class Guardrail(Struct, frozen=True):
    step_name: str | None
    rule: str
    blocked: bool
    direction: str | None
    reason: str | None
    seq: int


class Kickback(Struct, frozen=True):
    sender: str
    to: str
    reason: str | None
    count: int
    limit: int | None
    accepted: bool
    seq: int


class ProposedWrite(Struct, frozen=True):
    """A write that was recorded and not made."""

    mote_id: str | None
    kind: str
    target: str | None
    operation: str
    arguments: Preview | None
    via: str | None
    """The sub-agent that proposed it."""
    seq: int


class ChainLink(Struct, frozen=True):
    agent: str
    depth: int
    via: str | None
    status: str
    """success, error or skipped."""
    reason: str | None
    """Why it was skipped: condition_false, cycle, max_depth, cut_before or a host's own."""
    answer: str | None
    error: str | None
    duration_ms: int | None
    mote_id: str | None


def proposed_writes(entries: Iterable[Entry], load: Load | None = None) -> list[ProposedWrite]:
    """The writes that a run proposed, oldest first."""
    return writes_of(History(entries, load))


def chain_links(entries: Iterable[Entry], load: Load | None = None) -> list[ChainLink]:
    """A run's follow-up agents, fired or not, each one straight after the link that led to it."""
    return links_of(History(entries, load))


def writes_of(history: History) -> list[ProposedWrite]:
    return [
        ProposedWrite(
            mote_id=fact.step,
            kind=fact.kind,
            target=fact.target,
            operation=fact.operation,
            arguments=history.content.preview(fact.arguments),
            via=fact.via,
            seq=entry.seq,
        )
        for entry in history.entries
        if isinstance(fact := entry.fact, facts.WriteProposed)
    ]


def links_of(history: History) -> list[ChainLink]:
    links = []
    for _, note in notes_in(history.entries, notes.CHAIN_LINK):
        fields = history.content.fields(note.ref)
        tried = history.by_step.get(note.step or "")
        links.append(
            ChainLink(
                agent=as_text(fields.get("agent")) or history.name_of(note.step) or "unknown",
                depth=as_count(fields.get("depth")) or 1,
                via=as_text(fields.get("via")),
                status=as_text(fields.get("status")) or "unknown",
                reason=as_text(fields.get("reason")),
                answer=as_text(fields.get("answer")),
                error=as_text(fields.get("error")),
                duration_ms=tried[-1].duration_ms if tried else as_count(fields.get("duration_ms")),
                mote_id=note.step,
            )
        )
    return _nested(links)


def _nested(links: list[ChainLink]) -> list[ChainLink]:
    led_to: dict[tuple[str | None, int], list[ChainLink]] = {}
    for link in links:
        led_to.setdefault((link.via, link.depth), []).append(link)
    ordered, placed = [], set()
    stack = sorted(links, key=lambda link: link.depth)[::-1]
    while stack:
        if id(link := stack.pop()) not in placed:
            placed.add(id(link))
            ordered.append(link)
            if link.status != "skipped":
                stack.extend(reversed(led_to.pop((link.agent, link.depth + 1), [])))
    return ordered


def sources_of(history: History) -> list[Source]:
    """The latest note stands: a rewritten answer brings its own sources."""
    noted = [note for _, note in notes_in(history.entries, notes.SOURCES)]
    value = history.content.value(noted[-1].ref) if noted else None
    if value is None:
        return []
    return [_source(item) for item in (value if isinstance(value, list) else [value])]


def _source(item: Any) -> Source:
    if not isinstance(item, dict):
        return Source(as_text(item) or "", None, None)
    url = as_text(item.get("url"))
    return Source(as_text(item.get("title")) or url or "untitled", as_text(item.get("quote")), url)


def checks_of(history: History, entries: Iterable[Entry]) -> list[Check]:
    checks = []
    for seq, note in notes_in(entries, notes.VERDICT):
        fields = history.content.fields(note.ref)
        ok = fields.get("ok")
        checks.append(
            Check(
                step_name=history.name_of(note.step),
                verdict=as_text(fields.get("verdict")) or history.content.line(note.ref) or "",
                ok=ok if isinstance(ok, bool) else None,
                detail=as_text(fields.get("detail")),
                seq=seq,
            )
        )
    return checks


def guardrails_of(history: History, entries: Iterable[Entry]) -> list[Guardrail]:
    guardrails = []
    for seq, note in notes_in(entries, notes.GUARDRAIL):
        fields = history.content.fields(note.ref)
        guardrails.append(
            Guardrail(
                step_name=history.name_of(note.step),
                rule=as_text(fields.get("rule")) or history.content.line(note.ref) or "",
                blocked=fields.get("blocked") is True,
                direction=as_text(fields.get("direction")),
                reason=as_text(fields.get("reason")),
                seq=seq,
            )
        )
    return guardrails


def kickbacks_of(history: History) -> list[Kickback]:
    return [
        Kickback(
            sender=fact.sender,
            to=fact.to,
            reason=history.content.text(fact.reason),
            count=fact.count,
            limit=fact.limit,
            accepted=fact.accepted,
            seq=entry.seq,
        )
        for entry in history.entries
        if isinstance(fact := entry.fact, facts.KickedBack)
    ]
