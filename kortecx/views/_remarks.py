"""Notes and remarks as typed rows. A host's note of the wrong shape gives what it can."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from kortecx import facts
from kortecx.facts import Entry, notes
from kortecx.views._history import History, notes_in
from kortecx.views.content import Load, Preview, as_count, as_text


class Source(Struct, frozen=True):
    """Something that an answer cites."""

    title: str
    quote: str | None
    url: str | None


class Check(Struct, frozen=True):
    """The verdict of one check on a step's work."""

    step_name: str | None
    verdict: str
    ok: bool | None
    detail: str | None
    seq: int


class Guardrail(Struct, frozen=True):
    """A rule that was applied to a step's input or output, and whether it blocked it."""

    step_name: str | None
    rule: str
    blocked: bool
    direction: str | None
    reason: str | None
    seq: int


class Kickback(Struct, frozen=True):
    """One time that a step sent work back to another."""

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
    """A follow-up agent that a run considered, and how it ended if it was started."""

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
            target=fact.target or history.content.text(fact.addressed_to),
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
    return _nested(links, parents_first=history.imported)


def _nested(links: list[ChainLink], *, parents_first: bool) -> list[ChainLink]:
    """Each link straight after the one that led to it.

    An agent can be reached twice at one depth, so its name does not say which link that was. The
    order of the notes does. A link that ran is noted when it ends, after those that it led to; one
    that was cut off is noted after the link that failed or was skipped. A trace file lists
    `parents_first`.
    """
    earlier = _nearest_parents(links, range(len(links)))
    later = _nearest_parents(links, range(len(links) - 1, -1, -1))
    led_to: dict[int | None, list[int]] = {}
    for index, link in enumerate(links):
        if parents_first or link.reason == "cut_before":
            parent = earlier.get(index, later.get(index))
        else:
            parent = later.get(index, earlier.get(index))
        led_to.setdefault(parent, []).append(index)
    ordered = []
    stack = sorted(led_to.get(None, []), key=lambda index: links[index].depth)[::-1]
    while stack:
        index = stack.pop()
        ordered.append(links[index])
        stack.extend(reversed(led_to.get(index, [])))
    return ordered


def _nearest_parents(links: list[ChainLink], order: range) -> dict[int, int]:
    """For each link, the last one passed in that order that can have led to it."""
    passed: dict[tuple[str | None, int], int] = {}
    passed_and_ran: dict[tuple[str | None, int], int] = {}
    parents = {}
    for index in order:
        link = links[index]
        candidates = passed if link.reason == "cut_before" else passed_and_ran
        if (link.via, link.depth - 1) in candidates:
            parents[index] = candidates[link.via, link.depth - 1]
        passed[link.agent, link.depth] = index
        if link.status != "skipped":
            passed_and_ran[link.agent, link.depth] = index
    return parents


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
