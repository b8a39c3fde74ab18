"""Copies a store row for row, from one snapshot, between any two kinds of database.

The run index is written last, in one transaction. Until then the destination lists no run, so
nothing there can resume a run whose later facts have yet to arrive.
"""

from collections.abc import Callable, Sequence
from operator import methodcaller

from kortecx.errors import Conflict, Corrupt, InvalidInput, RunHeld
from kortecx.storage.engine import SqlBackend, restores, totals
from kortecx.storage.engine.database import Database, Reader, Transaction, marks
from kortecx.storage.engine.leases import new_number
from kortecx.storage.engine.schema import HELD
from kortecx.storage.log import refuse_on_a_log
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import after_copy, feedback
from kortecx.storage.sidecars.files import built_in
from kortecx.storage.upkeep._columns import FROM_FACTS, KEPT
from kortecx.storage.upkeep._labels import LABEL_TABLES
from kortecx.storage.upkeep._pages import pages
from kortecx.storage.upkeep._reports import CopyPhase, CopyProgress, CopyReport
from kortecx.storage.upkeep._sweep import CONTENT_TABLES, sweep
from kortecx.storage.upkeep._verify import verify

_CHUNKS_PER_PAGE = 500
_INDEXES = {
    "runs": (["run"], [*FROM_FACTS, *KEPT]),
    "run_tags": (["tag", "run"], []),
    "run_keys": (["key_id"], ["run_id", "args_ref"]),
    "pending": (["seq"], ["run", "kind", "step", "approval_id", "waiting"]),
    "subscriptions": (["name", "kind"], ["seq", "reader"]),
    "schedules": (["name"], ["rule", "since_ms"]),
    "totals": (["kind", "reason"], ["count"]),
}
"""By table: the key, and the other columns."""


def copy(
    source: Backend,
    destination: Backend,
    *,
    progress: Callable[[CopyProgress], None] | None = None,
) -> CopyReport:
    """Make `destination` what `source` is now: facts, seqs, content, uploads, keys and feedback.

    It must be empty, or an earlier copy of `source`, whole or not. Then only the rest is sent.
    """
    ours, theirs = built_in(source, "Copying"), built_in(destination, "Copying")
    refuse_on_a_log(theirs, "Writing a copy")
    _refuse_itself(ours, theirs)
    job = _Job(ours, theirs, progress or (lambda _: None))
    ours.db.read(job.from_snapshot)
    if job.resumed and sweep(theirs.db) + job.unlabelled:  # What the source has erased since.
        theirs.db.compact((*CONTENT_TABLES, *LABEL_TABLES))
    job.tell("feedback", 0, None)
    ratings = feedback(ours).copy_to(feedback(theirs))
    job.tell("checking", 0, None)
    checked = verify(theirs)
    if not checked.ok:
        raise Corrupt(
            f"The copy at {theirs.location} does not verify. {checked.problems[0].message} "
            "Check the source with kx verify."
        )
    after_copy(theirs)
    return CopyReport(
        source=ours.location,
        destination=theirs.location,
        runs=checked.runs,
        facts=job.facts,
        uploads=_count(theirs.db, "uploads"),
        feedback=ratings,
        seq=theirs.journal.head(),
        resumed=job.resumed,
        warnings=job.warnings,
    )


def _refuse_itself(ours: SqlBackend, theirs: SqlBackend) -> None:
    """Two paths or URLs may name one store. A mark made through one then shows in the other."""
    mark = f"copy {new_number()}"
    leave = "INSERT INTO journal_meta VALUES (?, 0) ON CONFLICT DO NOTHING"
    theirs.db.write(lambda tx: tx.execute(leave, (mark,)))
    try:
        same = ours.db.query("SELECT 1 FROM journal_meta WHERE name = ?", (mark,))
    finally:
        theirs.db.write(lambda tx: tx.execute("DELETE FROM journal_meta WHERE name = ?", (mark,)))
    if same:
        raise InvalidInput(f"{ours.location} and {theirs.location} are the same store.")


def _count(db: Reader, rows: str) -> int:
    return int(db.query(f"SELECT count(*) FROM {rows}")[0][0])


def _insert(table: str, columns: Sequence[str]) -> str:
    return f"""INSERT INTO {table} ({", ".join(columns)}) VALUES ({marks(columns)})
        ON CONFLICT DO NOTHING"""


class _Job:
    def __init__(
        self, ours: SqlBackend, theirs: SqlBackend, progress: Callable[[CopyProgress], None]
    ) -> None:
        self._ours, self._theirs, self._progress = ours, theirs, progress
        self._to: Database = theirs.db
        self.facts = 0
        self.resumed = False
        self.unlabelled = 0
        """Runs of an earlier copy whose labels the source has erased since."""
        self.warnings: list[str] = []

    def tell(self, phase: CopyPhase, done: int, total: int | None) -> None:
        self._progress(CopyProgress(phase, done, total))

    def from_snapshot(self, source: Transaction) -> None:
        since = self._shared_prefix(source)
        self.resumed = bool(since or self._to.query("SELECT 1 FROM contents LIMIT 1"))
        self._to.write(lambda tx: self._clear_indexes(tx, since))
        self._content(source)
        last = self._facts(source, since)
        self.tell("runs", 0, None)
        self._to.write(lambda tx: self._indexes(source, tx, last))
        if held := _count(source, f"runs r WHERE {HELD}"):
            self.warnings.append(
                f"{held} run(s) were executing in {self._ours.location}, and look interrupted in "
                "the copy. Stop the source's writers and copy again before you start workers on it."
            )

    def _diverged(self) -> Conflict:
        return Conflict(
            f"The store at {self._theirs.location} has history that {self._ours.location} lacks, "
            "or one of them was pruned since the last copy. Copy into an empty store."
        )

    def _shared_prefix(self, source: Reader) -> int:
        """The destination's last seq. Up to there, both stores must have the same facts."""
        if self._theirs.journal.pruned_through() > self._ours.journal.pruned_through():
            raise self._diverged()
        last = 0
        same_range = "SELECT seq, head FROM facts WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        for rows in pages(self._to, "facts", ("seq",), ("head",)):
            if source.query(same_range, (last, rows[-1][0], len(rows) + 1)) != rows:
                raise self._diverged()
            last = rows[-1][0]
        # Keys are all that a pruned run leaves, and they still keep it from running again.
        for rows in pages(self._to, "run_keys", ("key_id",), ("run_id",)):
            sql = "SELECT key_id, run_id FROM run_keys WHERE key_id IN (*)"
            if set(source.query_in(sql, [key for key, _ in rows])) != set(rows):
                raise self._diverged()
        return last

    def _check_unchanged(self, tx: Transaction, last: int) -> None:
        if tx.query("SELECT coalesce(max(seq), 0) FROM facts")[0][0] != last:
            raise self._diverged()

    def _clear_indexes(self, tx: Transaction, last: int) -> None:
        self._check_unchanged(tx, last)
        if tx.query(f"SELECT 1 FROM runs r WHERE {HELD} LIMIT 1"):
            raise RunHeld(f"A run is executing in {self._theirs.location}; stop its writers first.")
        for table in _INDEXES:
            tx.execute(f"DELETE FROM {table}")

    def _content(self, source: Reader) -> None:
        """Chunks go from the leaves up, so none is ever there without all that is beneath it."""
        total = sum(_count(source, table) for table in ("chunks", "contents", "holds", "uploads"))
        levels = source.query("SELECT DISTINCT level FROM chunks ORDER BY level")
        parts = [("chunks", "id", ["level", "data"], f"level = {level:d}") for (level,) in levels]
        parts.append(("contents", "ref", ["size", "root", "data"], "1 = 1"))
        done = 0
        for table, key, more, where in parts:
            for rows in pages(source, table, (key,), where=where, size=_CHUNKS_PER_PAGE):
                keys = {found for (found,) in rows}
                there = self._to.query_in(f"SELECT {key} FROM {table} WHERE {key} IN (*)", keys)
                select = f"SELECT {key}, {', '.join(more)} FROM {table} WHERE {key} IN (*)"
                missing = source.query_in(select, keys.difference(found for (found,) in there))
                self._send(table, (key, *more), missing)
                done += len(rows)
                self.tell("content", done, total)
        for table, columns in (("holds", ("ref", "run")), ("uploads", ("ref", "party", "at_ms"))):
            for rows in pages(source, table, columns[:2], columns[2:]):
                self._send(table, columns, rows)
                done += len(rows)
                self.tell("content", done, total)

    def _facts(self, source: Reader, since: int) -> int:
        total, done = _count(source, "facts"), _count(self._to, "facts")
        columns = ("seq", "run", "idx", "kind", "data", "head")
        last = since
        for rows in pages(source, "facts", columns[:1], columns[1:], where=f"seq > {since}"):
            self._send("facts", columns, rows)
            self.facts, done, last = self.facts + len(rows), done + len(rows), rows[-1][0]
            self.tell("facts", done, total)
        return last

    def _send(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._to.write(methodcaller("many", _insert(table, columns), rows), flush=False)

    def _indexes(self, source: Reader, tx: Transaction, last: int) -> None:
        self._check_unchanged(tx, last)
        for table, (key, more) in _INDEXES.items():
            tx.execute(f"DELETE FROM {table}")
            for rows in pages(source, table, key, more):
                tx.many(_insert(table, [*key, *more]), rows)
        meta: dict[str, int] = dict(source.query("SELECT name, value FROM journal_meta"))
        # A reserved seq may have been shown to a reader and then lost in a power cut.
        reserved = [seq for (seq,) in source.query("SELECT seq FROM reservations")]
        meta["seq_floor"] = max([meta["seq_floor"], *reserved])
        tx.many(
            "UPDATE journal_meta SET value = ? WHERE name = ?",
            [(meta[name], name) for name in ("seq_floor", "pruned_through", "totals_seq")],
        )
        restores.copy_skips(source, tx)
        totals.roll_up(tx)
        if self.resumed:
            self._repeat_erasures(source, tx)

    def _repeat_erasures(self, source: Reader, tx: Transaction) -> None:
        """Take from what an earlier copy sent whatever the source has erased since."""
        first_facts = "SELECT seq, data FROM facts WHERE seq IN (*)"
        for rows in pages(tx, "runs", ("run",), where="erased = 1"):
            numbers = [number for (number,) in rows]
            changed = set(source.query_in(first_facts, numbers))
            changed -= set(tx.query_in(first_facts, numbers))
            tx.many("UPDATE facts SET data = ? WHERE seq = ?", [row[::-1] for row in changed])
            self.unlabelled += len(changed)
        erased = """run IN (SELECT run FROM runs WHERE erased = 1
            UNION SELECT run FROM facts WHERE kind = 'quotes_erased')"""
        for rows in pages(tx, "holds", ("ref", "run"), where=erased):
            still = "SELECT 1 FROM holds WHERE ref = ? AND run = ?"
            dropped = [row for row in rows if not source.query(still, row)]
            tx.many("DELETE FROM holds WHERE ref = ? AND run = ?", dropped)
