"""Erasure: a family's content goes, and its facts stay."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from kortecx.errors import Corrupt, InvalidInput, NotFound, RunHeld, StorageError
from kortecx.facts import Erased, Noted, clean_name, decode, notes, pointers
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.engine.database import Transaction, escape
from kortecx.storage.engine.leases import no_such_run
from kortecx.storage.engine.schema import HELD
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import feedback
from kortecx.storage.sidecars.files import built_in, damaged_files
from kortecx.storage.upkeep._pages import pages
from kortecx.storage.upkeep._remains import Families, Remains, remains
from kortecx.storage.upkeep._reports import EraseReport
from kortecx.storage.upkeep._sweep import CONTENT_TABLES, sweep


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
    """Remove the content, comments and trace files of a run's family, or of a session's families.

    Raises `RunHeld`, and changes nothing, if a live process owns any of them. It is safe to repeat,
    and a repeat finishes one that was interrupted.
    """
    store = built_in(backend, "Erasing")
    families = _families(store, run_id, session)
    if dry_run:
        runs, refs = store.db.read(lambda tx: _look(tx, families))
        return _finish(store, families, runs, refs, dry_run=True)
    runs, refs = store.db.write(lambda tx: _let_go(store, tx, families, by))
    try:
        return _finish(store, families, runs, refs, dry_run=False)
    except StorageError as error:
        raise type(error)(
            f"The runs are marked as erased, but their text may still be on disk. {error} "
            "Then erase them again."
        ) from error


def _families(store: SqlBackend, run_id: str | None, session: str | None) -> Families:
    if run_id is not None and session is None:
        if store.journal.run(run_id) is None:
            raise no_such_run(store.db, run_id)
        return Families("run_id", run_id)
    if session is not None and run_id is None:
        if not store.db.query("SELECT 1 FROM runs WHERE session = ? LIMIT 1", (escape(session),)):
            raise NotFound(f"The store at {store.location} has no session {session!r:.80}.")
        return Families("session", escape(session))
    raise InvalidInput("Name either a run or a session to erase, and not both.")


def _select(tx: Transaction, families: Families, lock: str = "") -> list[_Run]:
    sql = f"""SELECT run, run_id, erased, ended_seq, mode, {HELD}, owner_name FROM runs r
        WHERE family IN {families.sql} ORDER BY run {lock}"""
    runs = [_Run(*row) for row in tx.query(sql, (families.value,))]
    for run in runs:
        if run.held:
            raise RunHeld(
                f"Run {run.id} is held by a live process ({run.owner_name}), so nothing was "
                f"erased. Wait, or cancel it with kx runs cancel {run.id}."
            )
    return runs


def _look(tx: Transaction, families: Families) -> tuple[list[_Run], set[bytes]]:
    runs = _select(tx, families)
    held = tx.query_in("SELECT ref FROM holds WHERE run IN (*)", [run.number for run in runs])
    return runs, {ref for (ref,) in held}


def _let_go(
    store: SqlBackend, tx: Transaction, families: Families, by: str
) -> tuple[list[_Run], set[bytes]]:
    runs = _select(tx, families, store.db.words["for_update"])
    mark = Erased(by=clean_name(by), at_ms=time.time_ns() // 1_000_000)
    for run in runs:
        if not run.erased:
            store.journal.append_in(tx, run.id, [mark])
    numbers = [run.number for run in runs]
    # An owner that is only frozen past its lease must not write the content back.
    fence = "UPDATE runs SET epoch = epoch + 1, owner = NULL WHERE run = ?"
    tx.many(fence, [(number,) for number in numbers])
    held = tx.query_in("DELETE FROM holds WHERE run IN (*) RETURNING ref", numbers)
    return runs, {ref for (ref,) in held}


def _finish(
    store: SqlBackend, families: Families, runs: list[_Run], held: set[bytes], *, dry_run: bool
) -> EraseReport:
    refs, traces, warnings = set(held), [], []
    for run in runs:
        pointed_to, paths = _read_facts(store, run)
        refs |= pointed_to  # The holds are gone by a second erasure, which must report no less.
        for path in paths:
            if refusal := _remove_trace(run.id, path, dry_run):
                warnings.append(f"Run {run.id} wrote a trace to {clean_name(path)}, {refusal}.")
            else:
                traces.append(path)
    left = store.db.read(lambda tx: remains(tx, families, refs))
    run_ids = [run.id for run in runs]
    comments = feedback(store).erase_comments(run_ids, dry_run=dry_run)
    if not dry_run:
        sweep(store.db)
        store.db.compact(CONTENT_TABLES)
    return EraseReport(
        dry_run=dry_run,
        runs=run_ids,
        values_removed=left.removed,
        comments_removed=comments,
        traces_removed=traces,
        values_remaining=left.kept,
        remaining=left.listed,
        sharing_runs=left.sharing_runs,
        warnings=[*warnings, *_warnings(store, runs, left)],
    )


def _read_facts(store: SqlBackend, run: _Run) -> tuple[set[bytes], list[str]]:
    """The values that the run points to, and the paths of its traces. Damage stops no erasure."""
    refs, paths = set(), set()
    for rows in pages(store.db, "facts", ("seq",), ("data",), where=f"run = {run.number:d}"):
        for _, data in rows:
            with suppress(Corrupt, NotFound):
                fact = decode(data)
                refs |= {ref_bytes(pointer.ref) for pointer in pointers(fact)}
                if isinstance(fact, Noted) and fact.kind == notes.TRACE_PATH and fact.ref:
                    paths.add(store.content.get(fact.ref.ref).decode(errors="replace"))
    return refs, sorted(paths)


def _remove_trace(run_id: str, path: str, dry_run: bool) -> str | None:
    """Why the file stays, if it does."""
    # An imported run can name any path, so only a file that bears the run's id is touched.
    if not path.endswith(f"{run_id}.jsonl"):
        return "which is not named for the run; delete it yourself"
    if os.path.islink(path) or not os.path.isfile(path):
        return "and no such file is on this machine; delete it where it is"
    try:
        if not dry_run:
            os.unlink(path)
    except OSError as error:
        return f"which cannot be deleted ({error.strerror}); delete it yourself"
    return None


def _warnings(store: SqlBackend, runs: list[_Run], left: Remains) -> Iterator[str]:
    if left.sharing_runs:
        yield (
            "Passages of the erased values are also in values of other runs, and stay until those "
            f"are erased: {', '.join(left.sharing_runs[:5])}"
            f"{' and others' if len(left.sharing_runs) > 5 else ''}."
        )
    for run in runs:
        if run.mode == "durable" and run.ended_seq is None:
            yield (
                f"Run {run.id} has not ended, and cannot go on once erased. "
                f"End it with kx runs cancel {run.id}."
            )
    for path in damaged_files(store):
        yield f"{path} may still hold comments. Delete that file yourself."
