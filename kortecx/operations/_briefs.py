"""A run's input and answer in a few words each, for lists."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from kortecx import facts
from kortecx.errors import Corrupt
from kortecx.facts import Pointer
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.protocols import Backend, RunRow
from kortecx.storage.reading import get_undamaged
from kortecx.views.content import Content, as_text

BRIEF_CHARS_MAX = 160
_RUNS_AT_ONCE = 50
_READ_BYTES_MAX = 1024 * 1024
"""A larger value is shown by its size, so that a page of 1,000 runs stays quick."""


class Brief(Struct, frozen=True):
    input: str | None = None
    answer: str | None = None


def briefs(backend: Backend, rows: Sequence[RunRow]) -> list[Brief]:
    """One for each row. A failed run's answer is its error."""
    starts = range(0, len(rows), _RUNS_AT_ONCE)
    return [each for at in starts for each in _briefs_of(backend, rows[at : at + _RUNS_AT_ONCE])]


def _briefs_of(backend: Backend, rows: Sequence[RunRow]) -> list[Brief]:
    from kortecx import values  # A list without briefs never needs it.

    pointers = {seq: _shown_of(fact) for seq, fact in _first_and_last(backend, rows).items()}
    refs = {pointer.ref for pointer in pointers.values() if pointer}
    too_large = _sizes_past_limit(backend, refs)
    contents = get_undamaged(backend.content, refs - too_large.keys())

    def words(seq: int | None, as_words: Callable[[Any], str | None]) -> str | None:
        pointer = pointers.get(seq or 0)
        if pointer is None:
            return None
        if pointer.ref in too_large:
            return f"({too_large[pointer.ref] / 1e6:,.1f} MB)"
        with suppress(KeyError, Corrupt):
            value = values.decode(contents[pointer.ref], pointer.encoding)
            preview = Content(lambda _: value).preview(pointer, 2 * BRIEF_CHARS_MAX)
            return _one_line(as_words(preview.value if preview else None))
        return None

    return [
        Brief(input=words(row.registered_seq, _as_arguments), answer=words(row.ended_seq, as_text))
        for row in rows
    ]


def _first_and_last(backend: Backend, rows: Sequence[RunRow]) -> dict[int, facts.Fact]:
    """By seq, the fact that began each run and the one that ended it. An erased run has none."""
    seqs = [
        seq for row in rows for seq in (row.registered_seq, row.ended_seq) if seq and not row.erased
    ]
    if isinstance(backend, SqlBackend):  # One round trip, where the protocol takes one for each.
        stored = backend.db.query_in("SELECT seq, data FROM facts WHERE seq IN (*)", seqs)
    else:
        found = [backend.journal.stored(since=seq - 1, limit=1) for seq in seqs]
        stored = [(fact.seq, fact.data) for some in found for fact in some]
    decoded = {}
    for seq, data in stored:
        with suppress(Corrupt):  # A list is how one finds the run that is damaged.
            decoded[seq] = facts.decode(data)
    return decoded


def _shown_of(fact: facts.Fact) -> Pointer | None:
    if isinstance(fact, facts.RunRegistered):
        return fact.args
    return (fact.result or fact.error) if isinstance(fact, facts.RunEnded) else None


def _sizes_past_limit(backend: Backend, refs: set[str]) -> dict[str, int]:
    if not isinstance(backend, SqlBackend):
        return {}
    sql = "SELECT ref, size FROM contents WHERE size > ? AND ref IN (*)"
    rows = backend.db.query_in(sql, list(map(ref_bytes, refs)), (_READ_BYTES_MAX,))
    return {ref.hex(): size for ref, size in rows}


def _as_arguments(value: object) -> str | None:
    if not isinstance(value, dict):
        return as_text(value)
    if len(value) == 1:
        return as_text(*value.values())
    return ", ".join(f"{name}={as_text(item)}" for name, item in value.items())


def _one_line(text: str | None) -> str | None:
    line = " ".join((text or "").split())
    return (line if len(line) <= BRIEF_CHARS_MAX else line[: BRIEF_CHARS_MAX - 1] + "…") or None
