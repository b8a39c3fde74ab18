"""Where projections keep their states. It is a cache: losing any of it costs only time.

A state is made from content, so it must not outlive an erasure or a prune. Each of those raises
the journal's count of removals in its own transaction, and then empties this table. A checkpoint
is used, and is stored, only under the count at which its fold began.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from kortecx.errors import StorageError
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.database import Reader, Transaction, escape
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars._derived import anchor_at
from kortecx.storage.sidecars.files import exists, with_sidecar

T = TypeVar("T")

_NAME = "projections"
_MIGRATIONS: Migrations = (
    (
        # `run_id` is empty for a projection of the whole store.
        """CREATE TABLE projections_checkpoints (
            name {text} NOT NULL, run_id {text} NOT NULL, seq {int} NOT NULL,
            anchor {int} NOT NULL, removals {int} NOT NULL, about {blob} NOT NULL,
            state {blob} NOT NULL, PRIMARY KEY (name, run_id, seq))""",
    ),
)
# Statistics keep samples of a column, which erasure would miss.
_NO_SAMPLES = "ALTER TABLE projections_checkpoints ALTER state SET STATISTICS 0"
_OF_PROJECTION = "FROM projections_checkpoints WHERE name = ? AND run_id = ?"
_LOCK = "UPDATE projections_meta SET value = value WHERE name = 'version'"
_AGE_BITS = 4
"""Of the older checkpoints, one is kept for each 16-fold step in their distance from the newest."""


def note_removal(tx: Transaction) -> None:
    """Call this in the journal's transaction that erases or prunes runs."""
    tx.execute(
        "INSERT INTO journal_meta VALUES ('removals', 1) "
        "ON CONFLICT (name) DO UPDATE SET value = journal_meta.value + 1"
    )


def _removals(journal: Reader) -> int:
    rows = journal.query("SELECT value FROM journal_meta WHERE name = 'removals'")
    return int(rows[0][0]) if rows else 0


class Checkpoint(Struct, frozen=True):
    """A stored state, without its bytes."""

    seq: int
    about: bytes
    """What made the state, and how it is to be read. Only the projecting code looks inside."""


class Checkpoints:
    """The stored states of every projection. A backend that is not built in keeps none."""

    def __init__(self, backend: Backend) -> None:
        self._store = backend if isinstance(backend, SqlBackend) else None

    def removals(self) -> int:
        """How often the journal has been erased from or pruned."""
        return _removals(self._store.db) if self._store else 0

    def list(self, name: str, run_id: str | None, until: int, removals: int) -> list[Checkpoint]:
        """Those at or before `until` that the journal still bears out, newest first."""
        store = self._store
        if store is None:
            return []
        sql = f"""SELECT seq, anchor, about {_OF_PROJECTION} AND seq <= ? AND removals = ?
            ORDER BY seq DESC"""
        params = (escape(name), run_id or "", until, removals)
        rows = self._if_possible(lambda db: db.query(sql, params)) or []
        return [
            Checkpoint(seq, about)
            for seq, anchor, about in rows
            if type(seq) is int and anchor == anchor_at(store.journal, seq)
        ]

    def state(self, name: str, run_id: str | None, checkpoint: Checkpoint) -> bytes | None:
        """None if another process has replaced the checkpoint since it was listed."""
        sql = f"SELECT state {_OF_PROJECTION} AND seq = ? AND about = ?"
        params = (escape(name), run_id or "", checkpoint.seq, checkpoint.about)
        rows = self._if_possible(lambda db: db.query(sql, params))
        return rows[0][0] if rows and isinstance(rows[0][0], bytes) else None

    def save(
        self,
        name: str,
        run_id: str | None,
        checkpoint: Checkpoint,
        state: bytes,
        *,
        removals: int,
        earlier: Sequence[int],
    ) -> None:
        """Keep a state. Of the projection's others, only a few of those at `earlier` stay.

        They serve a fold to a past moment, and a fold that has to go back for a replaced call.
        """
        store = self._store
        if store is None:
            return
        key = (escape(name), run_id or "")
        row = (*key, checkpoint.seq, anchor_at(store.journal, checkpoint.seq), removals)
        staying = _thinned(earlier, checkpoint.seq)

        def keep(tx: Transaction) -> None:
            # Under this lock, either the removal is seen here or its cleaning comes afterwards.
            tx.execute(_LOCK)
            if _removals(store.db) != removals:
                return
            going = {seq for (seq,) in tx.query(f"SELECT seq {_OF_PROJECTION}", key)} - staying
            tx.many(f"DELETE {_OF_PROJECTION} AND seq = ?", [(*key, seq) for seq in going])
            tx.execute(
                "INSERT INTO projections_checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*row, checkpoint.about, state),
            )

        with suppress(StorageError):
            self._with(store, lambda db: db.write(keep, flush=False, exclusive=False))

    def after_erase(self, *, rewrite: bool) -> None:
        """Drop every checkpoint: there is no telling which hold the erased text."""
        self._drop_all()

    def after_prune(self) -> None:
        """Drop every checkpoint: there is no telling which count the pruned runs."""
        self._drop_all()

    def after_copy(self) -> None:
        """Drop every checkpoint: the journal's source may have erased runs since the last copy."""
        self._drop_all()

    def _drop_all(self) -> None:
        def delete(tx: Transaction) -> None:
            tx.execute(_LOCK)
            tx.execute("DELETE FROM projections_checkpoints")

        def drop(db: Database) -> None:
            db.write(delete, exclusive=False)
            db.compact(["projections_checkpoints"])

        if self._store and exists(self._store, _NAME):
            self._with(self._store, drop)

    def _if_possible(self, read: Callable[[Database], T]) -> T | None:
        """A projection must give its answer on a read-only store or a full disk too."""
        with suppress(StorageError):
            if self._store and exists(self._store, _NAME):
                return self._with(self._store, read)
        return None

    @staticmethod
    def _with(store: SqlBackend, work: Callable[[Database], T]) -> T:
        migrations = _MIGRATIONS
        if store.db.dialect == "postgres":
            migrations = ((*_MIGRATIONS[0], _NO_SAMPLES),)
        return with_sidecar(store, _NAME, migrations, work, keep_damaged=False)


def _thinned(seqs: Sequence[int], newest: int) -> set[int]:
    """The oldest at each order of distance stays, so that in time it moves on to the next."""
    by_distance = {
        (newest - seq).bit_length() // _AGE_BITS: seq
        for seq in sorted(seqs, reverse=True)
        if seq < newest
    }
    return set(by_distance.values())
