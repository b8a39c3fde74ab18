"""Pruning: old families leave the store altogether."""

import math
import os
from collections import defaultdict
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct

from kortecx.errors import InvalidInput
from kortecx.storage.engine import SqlBackend, totals
from kortecx.storage.engine.database import INT_MAX, Transaction, escape
from kortecx.storage.engine.schema import HELD
from kortecx.storage.log import refuse_on_a_log
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import after_prune, note_removal
from kortecx.storage.sidecars.files import built_in
from kortecx.storage.sqlite import FolderBackend
from kortecx.storage.subscriptions import UNREAD
from kortecx.storage.upkeep._pages import pages
from kortecx.storage.upkeep._reports import PruneReport
from kortecx.storage.upkeep._sweep import CONTENT_TABLES, sweep

_RUNS_PER_BATCH = 200
_TABLES = ("facts", "runs", "run_tags", "pending", "streams", "holds", *CONTENT_TABLES)
_UNTIDY = "journal_meta WHERE name = 'pruning'"


class _Run(Struct, frozen=True):
    family: str
    number: int
    tags: str
    erased: int
    old: int | None
    unread: int
    last_seq: int | None
    count: int | None


def prune(
    backend: Backend, *, older_than_s: float, erased: bool = False, dry_run: bool = False
) -> PruneReport:
    """Remove each family whose runs have all ended, and at least this long ago.

    A family stays while a subscription has yet to be given one of its facts.
    Keys and totals stay. It is safe to repeat, and a repeat finishes one that was interrupted.

    erased: take only families that have been erased.
    dry_run: change nothing, and report what would go.
    """
    store = built_in(backend, "Pruning")
    refuse_on_a_log(store, "Pruning")
    db = store.db
    old = _is_old(store, older_than_s)
    if erased:
        old = f"({old} AND r.erased = 1)"
    size_before = _size(store)
    lock = "" if dry_run else db.words["for_update"]
    unread: set[str] = set()

    def one_batch(names: set[str], tx: Transaction) -> tuple[list[list[_Run]], set[str]]:
        families = _families(tx, names, old, lock)
        aged = [runs for runs in families.values() if all(run.old for run in runs)]
        going = [runs for runs in aged if not any(run.unread for run in runs)]
        unread.update(runs[0].family for runs in aged if any(run.unread for run in runs))
        if going and not dry_run:
            _remove(tx, [run for runs in going for run in runs])
        return going, families.keys() - {runs[0].family for runs in aged}

    families = runs = facts = 0
    kept: set[str] = set()
    previous: set[str] = set()  # A family may run over from one page into the next.
    for rows in pages(db, "runs r", ("family", "run"), where=old, size=_RUNS_PER_BATCH):
        names = {family for family, _ in rows}
        going, staying = (db.read if dry_run else db.write)(partial(one_batch, names - previous))
        kept |= staying
        previous = names
        families += len(going)
        runs += sum(map(len, going))
        facts += sum(run.count or 0 for family in going for run in family)
    if dry_run:
        return PruneReport(True, families, runs, facts, len(kept), None, len(unread))

    _tidy(store)
    size_after = _size(store)
    returned = None if size_before is None or size_after is None else size_before - size_after
    return PruneReport(
        False, families, runs, facts, len(kept), returned and max(0, returned), len(unread)
    )


def _tidy(store: SqlBackend) -> None:
    """Finish this prune and any that was interrupted. With none, the files are not rewritten."""
    if store.db.query(f"SELECT 1 FROM {_UNTIDY}"):
        sweep(store.db)
        after_prune(store)
        store.db.compact(_TABLES)
        store.db.write(lambda tx: tx.execute(f"DELETE FROM {_UNTIDY}"))


def _is_old(store: SqlBackend, older_than_s: float) -> str:
    """A condition on the run `r`. One whose end has no time is old only when every run is."""
    if not (isinstance(older_than_s, int | float) and 0 <= older_than_s < math.inf):
        raise InvalidInput(f"The age to prune at must be 0 s or more, not {older_than_s!r:.40}.")
    now_ms = store.now_ms()
    cutoff_ms = now_ms - round(min(older_than_s, now_ms) * 1000)
    first_ms, last_ms = (1, max(0, cutoff_ms)) if older_than_s else (0, INT_MAX)
    # An ended run is claimable while its parent has yet to be told.
    return f"""(r.ended_seq IS NOT NULL AND r.ended_ms BETWEEN {first_ms} AND {last_ms}
        AND r.claimable = 0 AND NOT {HELD})"""


def _families(tx: Transaction, names: set[str], old: str, lock: str) -> dict[str, list[_Run]]:
    last = "(SELECT {} FROM facts f WHERE f.run = r.run ORDER BY f.seq DESC LIMIT 1)"
    sql = f"""SELECT family, run, tags, erased, {old}, {UNREAD}, {last.format("seq")},
        {last.format("idx + 1")} FROM runs r WHERE family IN (*) {lock}"""
    families = defaultdict(list)
    for row in tx.query_in(sql, names):
        families[row[0]].append(_Run(*row))
    return families


def _remove(tx: Transaction, runs: list[_Run]) -> None:
    """Their holds have no index by run, so the sweep takes those, all in one pass."""
    tx.execute("INSERT INTO journal_meta VALUES ('pruning', 1) ON CONFLICT DO NOTHING")
    note_removal(tx)
    totals.roll_up(tx)
    _forget_arguments(tx, [run.number for run in runs if run.erased])
    tags = [(escape(tag), run.number) for run in runs for tag in msgspec.json.decode(run.tags)]
    tx.many("DELETE FROM run_tags WHERE tag = ? AND run = ?", tags)
    for table in ("facts", "pending", "streams", "runs"):
        tx.many(f"DELETE FROM {table} WHERE run = ?", [(run.number,) for run in runs])
    last = max(run.last_seq or run.number for run in runs)
    sql = "UPDATE journal_meta SET value = ? WHERE name = 'pruned_through' AND value < ?"
    tx.execute(sql, (last, last))


def _forget_arguments(tx: Transaction, numbers: list[int]) -> None:
    """A key outlives its run, but not with a hash that could confirm a guess at erased text."""
    its_runs = "run_id IN (SELECT run_id FROM runs WHERE run IN (*))"
    tx.query_in(f"UPDATE run_keys SET args_ref = NULL WHERE {its_runs} RETURNING 1", numbers)


def _size(store: SqlBackend) -> int | None:
    if not isinstance(store, FolderBackend):
        return None
    size = 0
    for entry in os.scandir(store.folder):
        with suppress(FileNotFoundError):
            size += entry.stat().st_size if entry.name.endswith((".db", ".db-wal")) else 0
    return size
