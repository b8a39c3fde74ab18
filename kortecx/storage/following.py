"""Following one run from any process: its facts and its streamed text, in one order.

A cursor has two parts, the seq of the last fact and the number of the last piece of text. An owner
stores its text before its next fact, so whoever has seen a step end has seen all of its text.
"""

import re
import time
from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from kortecx import facts
from kortecx.errors import InvalidInput, NotFound
from kortecx.facts import Entry
from kortecx.fold import READINESS_FACTS, goes_on_at_ms, readiness
from kortecx.storage.engine import Piece, SqlBackend
from kortecx.storage.protocols import Backend, RunQuery, RunRow
from kortecx.storage.reading import check_cursor, check_move

POLL_S = 0.05
SOON_S = 60.0
"""A run that will wake by itself within this time is not taken to be at rest."""

_PAGE = 500
_READINESS_KINDS = [
    str(cls.__struct_config__.tag) for cls in READINESS_FACTS if cls is not facts.Unknown
]
_WITHOUT_A_PERSON = ("timer", "message", "child", "throttle")


class FollowedFact(Struct, frozen=True):
    """A fact of the run that is being followed."""

    cursor: str
    """Pass it as `since` to go on after this."""
    seq: int
    fact: facts.Fact


class FollowedText(Struct, frozen=True):
    """Text that a step of the run has streamed."""

    cursor: str
    """Pass it as `since` to go on after this."""
    step: str | None
    kind: Literal["token", "narration"]
    attempt: int
    offset: int
    """How many characters of this kind come before it. At 0 it replaces the step's earlier text."""
    text: str


Followed: TypeAlias = FollowedFact | FollowedText


class Follower:
    """A place in one run."""

    def __init__(self, backend: Backend, run_id: str, since: str | None) -> None:
        found = re.fullmatch(r"(\d{1,18})-(\d{1,18})", "0-0" if since is None else str(since))
        if found is None:
            raise InvalidInput(f"since takes a cursor that following gave, not {since!r:.60}.")
        self._backend = backend
        self._run_id = run_id
        self._seq = int(found[1])
        self._number = int(found[2])
        self.is_done = False
        """The run has ended or is at rest, and all that it has has been read."""
        self._row()
        check_cursor(backend, self._seq)

    @property
    def cursor(self) -> str:
        return f"{self._seq}-{self._number}"

    def __iter__(self) -> Iterator[Followed]:
        while not self.is_done:
            page = self.poll()
            yield from page
            if not page and not self.is_done:
                time.sleep(POLL_S)

    def poll(self) -> list[Followed]:
        """The next page of what is there now."""
        was_at_rest = is_at_rest(self._backend, self._row())
        entries = self._backend.journal.read(run_id=self._run_id, since=self._seq, limit=_PAGE)
        if entries:
            check_move(self._backend, self._seq, entries[0].seq)
        pieces = self._pieces()
        self.is_done = was_at_rest and len(entries) < _PAGE and len(pieces) < _PAGE
        # Neither list may run ahead of the other, where that one is cut short or was read earlier.
        last_seq = entries[-1].seq if entries else self._seq
        if len(pieces) == _PAGE:
            entries = [entry for entry in entries if entry.seq <= pieces[-1].after_seq]
        pieces = [piece for piece in pieces if piece.after_seq <= last_seq]
        attempts = {e.fact.step: e.fact.attempt for e in entries if type(e.fact) is facts.Proposed}
        page: list[Followed] = []
        both: list[Entry | Piece] = [*entries, *pieces]
        for item in sorted(both, key=_place):
            if not isinstance(item, Piece):
                self._seq = item.seq
                page.append(FollowedFact(self.cursor, item.seq, item.fact))
                continue
            self._number = item.number
            if item.attempt >= attempts.get(item.step or "", 0):
                text = (item.step, item.kind, item.attempt, item.offset, item.text)
                page.append(FollowedText(self.cursor, *text))
        return page

    def _pieces(self) -> list[Piece]:
        if not isinstance(self._backend, SqlBackend):
            return []
        return self._backend.streams.read(self._run_id, self._number, _PAGE)

    def _row(self) -> RunRow:
        row = self._backend.journal.run(str(self._run_id))
        if row is None:
            raise NotFound(
                f"The store at {self._backend.location} has no run {self._run_id!s:.80}."
            )
        return row


def _place(item: Entry | Piece) -> tuple[int, int]:
    return (item.after_seq, item.number) if isinstance(item, Piece) else (item.seq, -1)


def is_at_rest(backend: Backend, row: RunRow, within_s: float = SOON_S) -> bool:
    """Whether the run has ended, or will not go on within that time unless somebody acts."""
    if row.ended_seq is not None:
        return True
    if row.status == "running" and not row.queued:
        return False
    marks = backend.journal.read(run_id=row.run_id, kinds=_READINESS_KINDS)
    if not marks or marks[-1].seq > row.last_seq:
        return False  # It changed while we looked.
    ready = readiness(marks)
    pauses = [entry.fact for entry in marks if isinstance(entry.fact, facts.RunPaused)]
    reason = pauses[-1].reason if row.status == "paused" else None
    from_ms = goes_on_at_ms(ready)
    if from_ms is not None:
        needs_a_person = reason is not None and reason not in _WITHOUT_A_PERSON
        if from_ms <= now_ms(backend) + (0 if needs_a_person else within_s * 1000):
            return False
    if reason == "child" and not ready.barred:
        children = backend.journal.runs(RunQuery(parent_run=row.run_id))
        unended = [child for child in children if child.ended_seq is None]
        # With none left, word of the last one's end is on its way.
        return bool(unended) and all(is_at_rest(backend, child, within_s) for child in unended)
    return True


def now_ms(backend: Backend) -> int:
    """The time by which the store's runs wake."""
    return backend.now_ms() if isinstance(backend, SqlBackend) else time.time_ns() // 1_000_000
