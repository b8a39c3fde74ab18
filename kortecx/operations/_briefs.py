"""A run's input and answer in a few words each, for lists."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from kortecx import facts
from kortecx.errors import Corrupt
from kortecx.facts import Pointer
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.protocols import Backend, RunRow
from kortecx.storage.reading import load
from kortecx.views.content import Content, as_text

BRIEF_CHARS_MAX = 160
_READ_BYTES_MAX = 1024 * 1024
"""A larger value is shown by its size, so that a page of 1,000 runs stays quick."""


class Brief(Struct, frozen=True):
    input: str | None = None
    answer: str | None = None


def briefs(backend: Backend, rows: Sequence[RunRow]) -> list[Brief]:
    """One for each row. A failed run's answer is its error."""
    ends = [_ends_of(backend, row) for row in rows]
    pointers = [pointer for pair in ends for pointer in pair if pointer]
    content = Content(partial(load, backend.content))
    too_large = _sizes_past_limit(backend, pointers)

    def words(row: RunRow, pointer: Pointer | None, *, are_arguments: bool) -> str | None:
        if pointer is None or row.erased:
            return None
        if pointer.ref in too_large:
            return f"({too_large[pointer.ref] / 1e6:,.1f} MB)"
        with suppress(Corrupt):  # A list is how one finds the run that is damaged.
            preview = content.preview(pointer, 2 * BRIEF_CHARS_MAX)
            value = preview.value if preview else None
            return _one_line(_as_arguments(value) if are_arguments else as_text(value))
        return None

    return [
        Brief(
            input=words(row, arguments, are_arguments=True),
            answer=words(row, answer, are_arguments=False),
        )
        for row, (arguments, answer) in zip(rows, ends, strict=True)
    ]


def _ends_of(backend: Backend, row: RunRow) -> tuple[Pointer | None, Pointer | None]:
    """The run's arguments and its answer, from its first fact and from the one that ended it."""
    arguments = answer = None
    for seq in filter(None, (row.registered_seq, row.ended_seq)):
        for entry in backend.journal.read(run_id=row.run_id, since=seq - 1, until=seq):
            if isinstance(entry.fact, facts.RunRegistered):
                arguments = entry.fact.args
            elif isinstance(entry.fact, facts.RunEnded):
                answer = entry.fact.result or entry.fact.error
    return arguments, answer


def _sizes_past_limit(backend: Backend, pointers: list[Pointer]) -> dict[str, int]:
    if not isinstance(backend, SqlBackend):
        return {}
    sql = "SELECT ref, size FROM contents WHERE size > ? AND ref IN (*)"
    refs = {ref_bytes(pointer.ref) for pointer in pointers}
    return {ref.hex(): size for ref, size in backend.db.query_in(sql, refs, (_READ_BYTES_MAX,))}


def _as_arguments(value: object) -> str | None:
    if not isinstance(value, dict):
        return as_text(value)
    if len(value) == 1:
        return as_text(*value.values())
    return ", ".join(f"{name}={as_text(item)}" for name, item in value.items())


def _one_line(text: str | None) -> str | None:
    line = " ".join((text or "").split())
    return (line if len(line) <= BRIEF_CHARS_MAX else line[: BRIEF_CHARS_MAX - 1] + "…") or None
