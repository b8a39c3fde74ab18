"""Erasure: a family's content goes, and its facts stay.

One transaction marks the runs and lets go of their values. All that follows can be done again
from the marks, which is why a repeat finishes an erasure that was interrupted.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec import Struct

from kortecx.errors import Corrupt, InvalidInput, NotFound, RunHeld, StorageError
from kortecx.facts import (
    Erased,
    Noted,
    QuotesErased,
    clean_name,
    decode,
    notes,
    pointers,
    without_labels,
)
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.engine.database import Transaction, escape
from kortecx.storage.engine.leases import no_such_run
from kortecx.storage.engine.schema import HELD
from kortecx.storage.log import refuse_on_a_log
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import after_erase, feedback, note_removal
from kortecx.storage.sidecars.files import built_in, damaged_files
from kortecx.storage.upkeep._kept import LABELS, KeptNames
from kortecx.storage.upkeep._labels import LABEL_TABLES, remove_labels
from kortecx.storage.upkeep._pages import facts_of_run
from kortecx.storage.upkeep._quotes import Quoting, later_turns
from kortecx.storage.upkeep._remains import Families, Remains, remains
from kortecx.storage.upkeep._reports import EraseReport
from kortecx.storage.upkeep._sweep import CONTENT_TABLES, rewrite_tables, sweep, sweep_values

_REFS_PER_FACT = 1000
_NAMED_MAX = 5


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
    labels: bool = False,
    rewrite: bool = True,
    by: str = "",
    dry_run: bool = False,
) -> EraseReport:
    """Remove the content, comments and trace files of a run's family, or of a session's families.

    Raises `RunHeld`, and changes nothing, if a live process owns any of them. It is safe to repeat,
    and a repeat finishes one that was interrupted.

    labels: also remove the runs' session ids, keys and tags.
    rewrite: without it the rows are deleted and the files are not rewritten. That is quick in a
        store of any size, but pieces of the text may stay on disk until the next rewrite.
    by: who asked, for the `erased` fact.
    dry_run: change nothing, and report what would go.
    """
    store = built_in(backend, "Erasing")
    if labels:
        refuse_on_a_log(store, "Erasing labels")
    erasure = _Erasure(store, _families(store, run_id, session), labels=labels, dry_run=dry_run)
    if dry_run:
        store.db.read(erasure.look)
        return erasure.finish(rewrite=False)
    store.db.write(partial(erasure.let_go, clean_name(by)))
    try:
        return erasure.finish(rewrite=rewrite)
    except StorageError as error:
        raise type(error)(
            f"The runs are marked as erased, but their text may still be on disk. {error} "
            f"Then erase them again: {_some([run.id for run in erasure.runs])}."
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


class _Erasure:
    """Call `let_go`, or `look` in a dry run, and then `finish`."""

    def __init__(
        self, store: SqlBackend, families: Families, *, labels: bool, dry_run: bool
    ) -> None:
        self._store = store
        self._families = families
        self._labels = labels
        self._dry_run = dry_run
        # This reads many values, so it is done before the lock is taken.
        self._quoting = later_turns(store, families)
        self.runs: list[_Run] = []
        self._refs: set[bytes] = set()
        self._trimmed: list[Quoting] = []
        self._kept = KeptNames()
        self._traces: list[str] = []
        self._warnings: list[str] = []

    def look(self, tx: Transaction) -> None:
        self._select(tx, lock="")
        held = tx.query_in("SELECT ref FROM holds WHERE run IN (*)", self._numbers())
        self._refs = {ref for (ref,) in held}

    def let_go(self, by: str, tx: Transaction) -> None:
        self._select(tx, self._store.db.words["for_update"])
        note_removal(tx)
        append = partial(self._store.journal.append_in, tx)
        now_ms = time.time_ns() // 1_000_000
        for run in self.runs:
            if not run.erased:
                append(run.id, [Erased(by=by, at_ms=now_ms)])
        # An owner that is only frozen past its lease must not write the content back.
        fence = "UPDATE runs SET epoch = epoch + 1, owner = NULL WHERE run = ?"
        tx.many(fence, [(number,) for number in self._numbers()])
        held = tx.query_in("DELETE FROM holds WHERE run IN (*) RETURNING ref", self._numbers())
        self._refs = {ref for (ref,) in held}
        for turn in self._trimmed:
            for start in range(0, len(turn.refs), _REFS_PER_FACT):
                refs = tuple(turn.refs[start : start + _REFS_PER_FACT])
                append(turn.run_id, [QuotesErased(refs=refs, by=by, at_ms=now_ms)])
            holds = [(ref_bytes(ref), turn.number) for ref in turn.refs]
            tx.many("DELETE FROM holds WHERE ref = ? AND run = ?", holds)

    def _select(self, tx: Transaction, lock: str) -> None:
        sql = f"""SELECT run, run_id, erased, ended_seq, mode, {HELD}, owner_name FROM runs r
            WHERE family IN {self._families.sql} ORDER BY run {lock}"""
        self.runs = [_Run(*row) for row in tx.query(sql, (self._families.value,))]
        for run in self.runs:
            if run.held:
                raise RunHeld(
                    f"Run {run.id} is held by a live process ({run.owner_name}), so nothing was "
                    f"erased. Wait, or cancel it with kx runs cancel {run.id}."
                )
        # A turn that has not ended needs its history in order to go on.
        sql = f"SELECT run FROM runs r WHERE ended_seq IS NOT NULL AND NOT {HELD} AND run IN (*) "
        ended = tx.query_in(sql + lock, [turn.number for turn in self._quoting])
        numbers = {number for (number,) in ended}
        self._trimmed = [turn for turn in self._quoting if turn.number in numbers]

    def _numbers(self) -> list[int]:
        return [run.number for run in self.runs]

    def finish(self, *, rewrite: bool) -> EraseReport:
        store = self._store
        for run in self.runs:
            self._read_facts(run)
        quotes = {ref_bytes(ref) for turn in self._trimmed for ref in turn.refs}
        left = store.db.read(lambda tx: remains(tx, self._families, self._refs, quotes))
        self._refs |= quotes
        run_ids = [run.id for run in self.runs]
        # This may set a damaged file aside, which the warnings must then name.
        comments = feedback(store).erase_comments(run_ids, dry_run=self._dry_run)
        self._warnings += self._about_others(left)
        if not self._dry_run:
            self._remove(rewrite)
        return EraseReport(
            dry_run=self._dry_run,
            runs=run_ids,
            values_removed=left.removed,
            comments_removed=comments,
            traces_removed=self._traces,
            values_remaining=left.kept,
            remaining=left.listed,
            sharing_runs=left.sharing_runs,
            warnings=self._warnings,
            quoting_runs=[turn.run_id for turn in self._trimmed],
            names_kept=self._kept.by_heading(),
        )

    def _remove(self, rewrite: bool) -> None:
        db = self._store.db
        if rewrite:
            sweep(db)
        else:
            sweep_values(db, self._refs)
        after_erase(self._store, rewrite=rewrite)
        # Last of all, because a repeat finds a session's runs by their label.
        if self._labels:
            db.write(partial(remove_labels, self._numbers()))
        tables = (*CONTENT_TABLES, "streams", *(LABEL_TABLES if self._labels else ()))
        if skipped := rewrite_tables(db, tables if rewrite else ()):
            self._warnings.append(
                f"PostgreSQL did not rewrite the tables {', '.join(skipped)}, since this role does "
                "not own them. The rows are deleted, but their text stays in the server's files "
                "until you erase again as the tables' owner."
            )

    def _read_facts(self, run: _Run) -> None:
        """Note the values that the run points to and the names that stay, and delete its traces."""
        paths = set()
        facts = facts_of_run(self._store.db, run.number)
        for place, fact in enumerate(facts):
            if place == 0 and self._labels:
                self._keep_unlabelled(run)
            else:
                self._kept.add(fact)
            # The holds are gone by a second erasure, which must report no less.
            self._refs |= {ref_bytes(pointer.ref) for pointer in pointers(fact)}
            if isinstance(fact, Noted) and fact.kind == notes.TRACE_PATH and fact.ref:
                with suppress(Corrupt, NotFound):
                    paths.add(self._store.content.get(fact.ref.ref).decode(errors="replace"))
        for path in sorted(paths):
            if refusal := _remove_trace(run.id, path, self._dry_run):
                self._warnings.append(
                    f"Run {run.id} wrote a trace to {clean_name(path)}, {refusal}."
                )
            else:
                self._traces.append(path)

    def _keep_unlabelled(self, run: _Run) -> None:
        """Note the run's registration as it will be once its labels are out."""
        for (data,) in self._store.db.query("SELECT data FROM facts WHERE seq = ?", (run.number,)):
            with suppress(Corrupt):
                self._kept.add(decode(without_labels(data)))

    def _about_others(self, left: Remains) -> Iterator[str]:
        if left.sharing_runs:
            yield (
                "Passages of the erased values are also in values of other runs, and stay until "
                f"those are erased: {_some(left.sharing_runs)}."
            )
        for turn in self._quoting:
            if turn not in self._trimmed or turn.in_own_words:
                why = "has not ended" if turn not in self._trimmed else "repeats it itself"
                yield (
                    f"Run {turn.run_id} read the erased text with history() and {why}, so it keeps "
                    f"a copy. Remove that with kx erase --instance {turn.run_id}."
                )
        erased = {run.id for run in self.runs}
        sql = "SELECT run_id FROM runs WHERE erased = 0 AND parent_run IN (*)"
        if children := sorted({id for (id,) in self._store.db.query_in(sql, erased)} - erased):
            yield f"The erased runs started others, which keep their text: {_some(children)}."
        if self._labels and not self._kept.by_heading().keys().isdisjoint(LABELS):
            yield (
                "Some of the runs were stored in format 1, whose chain covers their labels, so "
                "those stay. Remove the runs whole with kx prune --erased --older-than 0s."
            )
        for run in self.runs:
            if run.mode == "durable" and run.ended_seq is None:
                yield (
                    f"Run {run.id} has not ended, and cannot go on once erased. "
                    f"End it with kx runs cancel {run.id}."
                )
        for path in damaged_files(self._store):
            yield f"{path} may still hold comments. Delete that file yourself."


def _some(run_ids: list[str]) -> str:
    return ", ".join(run_ids[:_NAMED_MAX]) + (" and others" if len(run_ids) > _NAMED_MAX else "")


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
