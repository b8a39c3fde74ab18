"""Text that steps stream, kept beside the chain so that any process can follow it.

It is content: erasing or pruning its run removes it. Nothing is decided by it, so it is never
flushed, verified or exported.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from kortecx.storage.engine.database import Database, Transaction, bounded, escape
from kortecx.storage.protocols import Lease


class Piece(Struct, frozen=True, gc=False):
    """Part of what one step has streamed of one kind. At offset 0, that text begins anew."""

    number: int
    """Rises within a run."""
    after_seq: int
    """The last fact that the run's owner had stored."""
    step: str | None
    kind: Literal["token", "narration"]
    attempt: int
    offset: int
    text: str


_ADD = """INSERT INTO streams SELECT run, ?, ?, ?, ?, ?, ?, ? FROM runs
    WHERE run_id = ? AND epoch = ? AND erased = 0 ON CONFLICT DO NOTHING"""
_OF_RUN = "run = (SELECT run FROM runs WHERE run_id = ?)"
_REPLACE = """DELETE FROM streams WHERE step = ? AND kind = ? AND number < ?
    AND run = (SELECT run FROM runs WHERE run_id = ? AND epoch = ?)"""

PIECES_PER_OWNER = 2**32
"""Each owner numbers its pieces from its epoch times this, so none needs to ask for a number."""


class SqlStreams:
    """Writes and reads pieces."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, lease: Lease, pieces: Sequence[Piece]) -> None:
        """Keep the pieces, and drop what they replace. An owner that was fenced off adds none."""
        owner = (lease.run_id, lease.epoch)

        def add(tx: Transaction) -> None:
            for piece in pieces:
                step = escape(piece.step or "")
                if piece.offset == 0:
                    tx.execute(_REPLACE, (step, piece.kind, piece.number, *owner))
                data = piece.text.encode("utf-8", "surrogatepass")
                place = (piece.number, piece.after_seq, step, piece.kind)
                tx.execute(_ADD, (*place, piece.attempt, piece.offset, data, *owner))

        self._db.write(add, flush=False, exclusive=False)

    def read(self, run_id: str, after: int, limit: int) -> list[Piece]:
        """The pieces whose number is above `after`, oldest first."""
        rows = self._db.query(
            f"""SELECT number, after_seq, step, kind, attempt, char_offset, data FROM streams
            WHERE {_OF_RUN} AND number > ? ORDER BY number LIMIT ?""",
            (escape(run_id), bounded(after), bounded(limit)),
        )
        return [
            Piece(
                number=number,
                after_seq=after_seq,
                step=step or None,
                kind=kind,
                attempt=attempt,
                offset=offset,
                text=bytes(data).decode("utf-8", "surrogatepass"),
            )
            for number, after_seq, step, kind, attempt, offset, data in rows
        ]
