"""Erasure: a family's content goes, and its facts stay."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from kortecx.errors import Corrupt, InvalidInput, NotFound, RunHeld, StorageError
from kortecx.facts import Erased, Noted, clean_name, notes
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.database import Transaction, escape
from kortecx.storage.engine.leases import no_such_run
from kortecx.storage.engine.schema import HELD
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import feedback
from kortecx.storage.sidecars._files import DAMAGED_SUFFIX, built_in
from kortecx.storage.sqlite import FolderBackend
from kortecx.storage.upkeep._reports import EraseReport, Remaining
from kortecx.storage.upkeep._sweep import CONTENT_TABLES, sweep

_LISTED_MAX = 100
_HOLDERS_MAX = 5


class _Run(Struct, frozen=True):
    number: int
    id: str
    erased: int
    ended_seq: int | None
    mode: str
    held: int
    owner_name: str | None


def erase(
    backend: Backend,
    *,
    run_id: str | None = None,
    session: str | None = None,
    by: str = "",
    dry_run: bool = False,
) -> EraseReport:
    """Remove the content and feedback comments of a run's family, or of a session's families.

    Raises `RunHeld`, and changes nothing, if a live process owns any of them. It is safe to repeat,
    and a repeat finishes one that was interrupted.
    """
    store = built_in(backend, "Erasing")
    if (run_id is None) == (session is None):
        raise InvalidInput("Name either a run or a session to erase, and not both.")
    runs = store.db.read(lambda tx: _select(store, tx, run_id, session, ""))
    warnings = list(_warnings(store, runs))

    def let_go(tx: Transaction) -> tuple[list[_Run], set[bytes]]:
        runs = _select(store, tx, run_id, session, store.db.words["for_update"])
        mark = Erased(by=clean_name(by), at_ms=time.time_ns() // 1_000_000)
        for run in runs:
            if not run.erased:
                store.journal.append_in(tx, run.id, [mark])
        # An owner that is only frozen past its lease must not write the content back.
        fence = "UPDATE runs SET epoch = epoch + 1, owner = NULL WHERE run = ?"
        tx.many(fence, [(run.number,) for run in runs])
        return runs, _refs(tx, "DELETE FROM holds WHERE run IN (*) RETURNING ref", runs)

    if dry_run:
        refs = store.db.read(lambda tx: _refs(tx, "SELECT ref FROM holds WHERE run IN (*)", runs))
    else:
        runs, refs = store.db.write(let_go)
    run_ids = [run.id for run in runs]
    try:
        comments = feedback(store).erase_comments(run_ids, dry_run=dry_run)
        if not dry_run:
            sweep(store.db)
            store.db.compact(CONTENT_TABLES)
    except StorageError as error:
        if dry_run:
            raise
        raise type(error)(
            f"The runs are marked as erased, but their text may still be on disk. {error} "
            "Then erase them again."
        ) from error
    count, remaining = store.db.read(lambda tx: _remaining(tx, runs, refs))
    warnings += _damaged_files(store)
    return EraseReport(dry_run, run_ids, len(refs) - count, comments, count, remaining, warnings)


def _select(
    store: SqlBackend, tx: Transaction, run_id: str | None, session: str | None, lock: str
) -> list[_Run]:
    column, value = ("run_id", run_id) if run_id is not None else ("session", session or "")
    rows = tx.query(
        f"""SELECT run, run_id, erased, ended_seq, mode, {HELD}, owner_name FROM runs r
        WHERE family IN (SELECT family FROM runs WHERE {column} = ?) ORDER BY run {lock}""",
        (escape(value),),
    )
    if not rows and run_id is not None:
        raise no_such_run(store.db, run_id)
    if not rows:
        raise NotFound(f"The store at {store.location} has no session {session!r:.80}.")
    runs = [_Run(*row) for row in rows]
    for run in runs:
        if run.held:
            raise RunHeld(
                f"Run {run.id} is held by a live process ({run.owner_name}), so nothing was "
                f"erased. Wait, or cancel it with kx runs cancel {run.id}."
            )
    return runs


def _refs(tx: Transaction, sql: str, runs: list[_Run]) -> set[bytes]:
    return {ref for (ref,) in tx.query_in(sql, [run.number for run in runs])}


def _remaining(tx: Transaction, runs: list[_Run], refs: set[bytes]) -> tuple[int, list[Remaining]]:
    """How many of `refs` something else holds, and the first of them."""
    ours = {run.number for run in runs}
    uploaded = {ref for (ref,) in tx.query_in("SELECT ref FROM uploads WHERE ref IN (*)", refs)}
    holders: dict[bytes, list[str]] = defaultdict(list)
    sql = "SELECT h.ref, r.run, r.run_id FROM holds h JOIN runs r USING (run) WHERE h.ref IN (*)"
    for ref, number, run_id in tx.query_in(sql, refs):
        if number not in ours and len(holders[ref]) < _HOLDERS_MAX:
            holders[ref].append(run_id)
    kept = sorted(uploaded | holders.keys())
    return len(kept), [Remaining(r.hex(), holders[r], r in uploaded) for r in kept[:_LISTED_MAX]]


def _warnings(store: SqlBackend, runs: list[_Run]) -> Iterator[str]:
    for run in runs:
        if run.mode == "durable" and run.ended_seq is None:
            yield (
                f"Run {run.id} has not ended, and cannot go on once erased. "
                f"End it with kx runs cancel {run.id}."
            )
        # A path from the store is only shown: stored bytes never choose a file to delete.
        with suppress(NotFound, Corrupt):
            for entry in store.journal.read(run_id=run.id, kinds=("noted",)):
                note = entry.fact
                if isinstance(note, Noted) and note.kind == notes.TRACE_PATH and note.ref:
                    path = clean_name(store.content.get(note.ref.ref).decode(errors="replace"))
                    yield f"Run {run.id} wrote a trace to {path}. Delete that file yourself."


def _damaged_files(store: SqlBackend) -> list[str]:
    if not isinstance(store, FolderBackend):
        return []
    return [
        f"{os.path.join(store.folder, name)} may still hold comments. Delete that file yourself."
        for name in sorted(os.listdir(store.folder))
        if DAMAGED_SUFFIX in name
    ]
