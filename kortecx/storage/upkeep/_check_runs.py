"""Checks runs against their own facts: the chain, the content pointed to, and the index rows.

The index is checked by giving the facts to the code that writes it, in a scratch database.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from kortecx.errors import Corrupt, KortecxError
from kortecx.facts import (
    CHAIN_START,
    EffectStaged,
    Fact,
    QuotesErased,
    RunRegistered,
    chain,
    decode,
    kind_of,
    lost_its_labels,
    pointers,
)
from kortecx.storage.engine import index
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.engine.database import Reader, Row, Transaction, escape
from kortecx.storage.upkeep._columns import FROM_FACTS
from kortecx.storage.upkeep._findings import Problems
from kortecx.storage.upkeep._pages import PAGE_ROWS, check_progress, facts_of_run
from kortecx.storage.upkeep._reports import Problem


def _fact_pages(tx: Reader, first: int, last: int) -> Iterator[list[Row]]:
    """By run and seq. Asked for both in one comparison, SQLite rereads a long run for each page."""
    sql = "SELECT run, seq, idx, kind, data, head FROM facts WHERE {} ORDER BY run, seq LIMIT ?"
    ends: set[Row] = set()
    while rows := tx.query(sql.format("run BETWEEN ? AND ?"), (first, last, PAGE_ROWS)):
        run = rows[-1][0]
        while rows:
            check_progress(ends, rows[-1][:2])
            yield rows
            rows = tx.query(sql.format("run = ? AND seq > ?"), (run, rows[-1][1], PAGE_ROWS))
        if run == last or type(run) is not int:
            return
        first = run + 1


class _Run:
    def __init__(self, number: int, run_id: str, erased: bool) -> None:
        self.number, self.id, self.erased = number, run_id, erased
        self.count = 0
        self.head = CHAIN_START
        self.has_effects = False
        self.broken = False
        self.lacks_content = False
        self.erased_quotes: set[str] | None = None
        """Read when a value is first found missing."""


class RunsCheck:
    """Checks the runs numbered `first` to `last`, on one snapshot."""

    def __init__(
        self,
        tx: Reader,
        scratch: Transaction,
        problems: Problems,
        on_fact: Callable[[int, bytes], None],
        damaged_among: Callable[[Reader, set[bytes]], set[bytes]],
    ) -> None:
        self._tx, self._scratch, self._problems = tx, scratch, problems
        self._on_fact, self._damaged_among = on_fact, damaged_among
        self._runs: dict[int, _Run] = {}

    def check(self, first: int, last: int) -> None:
        self._range = f"run BETWEEN {first} AND {last}"
        sql = f"SELECT run, run_id, erased FROM runs WHERE {self._range}"
        self._runs = {n: _Run(n, str(id), bool(erased)) for n, id, erased in self._tx.query(sql)}
        for rows in _fact_pages(self._tx, first, last):
            wanted: dict[tuple[bytes, int], int] = {}
            for number, group in groupby(rows, itemgetter(0)):
                self._facts(number, list(group), wanted)
            self._content(wanted)
        for run in self._runs.values():
            if not run.count and not run.broken:
                self._break(run, run.number, "has lost all of its facts")
        self._indexes()
        for table in ("runs", "run_tags", "run_keys", "pending"):
            self._scratch.execute(f"DELETE FROM {table}")

    def _break(self, run: _Run, seq: int, reason: str) -> None:
        run.broken = True
        self._problems.add(Problem("chain", f"Run {run.id} {reason} (seq {seq}).", run.id, seq))

    def _facts(self, number: int, rows: list[Row], wanted: dict[tuple[bytes, int], int]) -> None:
        run = self._runs.get(number)
        if run is None:
            message = f"The fact at seq {rows[0][1]} belongs to no run in the index."
            self._problems.add(Problem("index", message, None, rows[0][1]))
            run = self._runs[number] = _Run(number, "", erased=False)
            run.broken = True
        seqs, facts = [], []
        for _, seq, place, kind, data, head in rows:
            fact = None if run.broken else self._fact(run, seq, place, kind, data, head)
            self._on_fact(seq, run.head)
            if fact is not None:
                seqs.append(seq)
                facts.append(fact)
                for pointer in pointers(fact):
                    wanted.setdefault((ref_bytes(pointer.ref), number), seq)
        if not run.broken:
            self._replay(run, seqs, facts)

    def _fact(
        self, run: _Run, seq: int, place: int, kind: str, data: bytes, head: bytes
    ) -> Fact | None:
        if place != run.count:
            reason = f"has fact {place!r:.20} where {run.count} belongs: one was removed or moved"
        elif type(data) is not bytes or chain(run.head, run.id, run.count, data) != head:
            reason = f"has a fact that does not match its chain hash: fact {run.count} was changed"
        elif place == 0 and not run.erased and lost_its_labels(data):
            reason = "has lost its key, session or tags, and was never erased"
        else:
            run.head, run.count = head, run.count + 1
            try:
                fact = decode(data)
            except Corrupt:
                reason = "has a fact that cannot be read"
            else:
                if kind == kind_of(fact) or kind == escape(kind_of(fact)):
                    return fact
                reason = f"has a fact that is filed under the wrong kind, {kind!r:.40}"
        self._break(run, seq, reason)
        return None

    def _replay(self, run: _Run, seqs: Sequence[int], facts: Sequence[Fact]) -> None:
        try:
            if run.count == len(facts):
                if not isinstance(facts[0], RunRegistered) or seqs[0] != run.number:
                    self._break(run, seqs[0], "does not start with its registration")
                    return
                index.register(self._scratch, run.number, run.id, facts[0])
                seqs, facts = seqs[1:], facts[1:]
            index.update(self._scratch, run.number, seqs, facts, run.has_effects)
        except KortecxError:
            self._break(run, run.number, "has facts that no store would have accepted")
        run.has_effects = run.has_effects or EffectStaged in map(type, facts)

    def _content(self, wanted: dict[tuple[bytes, int], int]) -> None:
        """`wanted` has the first seq at which each run points to each value."""
        if not wanted:
            return
        numbers = [number for _, number in wanted]
        rows = self._tx.query_in(
            """SELECT h.ref, h.run FROM holds h JOIN contents c ON c.ref = h.ref
            WHERE h.run BETWEEN ? AND ? AND h.ref IN (*)""",
            {ref for ref, _ in wanted},
            (min(numbers), max(numbers)),
        )
        held = set(rows)
        damaged = self._damaged_among(self._tx, {ref for ref, _ in held})
        for (ref, number), seq in wanted.items():
            run = self._runs[number]
            if (ref, number) in held:
                reason = "does not match its hash" if ref in damaged else None
            elif run.erased or ref.hex() in self._erased_quotes(run):
                reason = None
            else:
                reason = "is missing, or is not held for the run"
            if reason and not run.lacks_content:
                run.lacks_content = True
                message = (
                    f"Run {run.id} points at seq {seq} to content {ref.hex()}, which {reason}."
                )
                self._problems.add(Problem("content", message, run.id, seq))

    def _erased_quotes(self, run: _Run) -> set[str]:
        if run.erased_quotes is None:
            marks = (f for f in facts_of_run(self._tx, run.number) if isinstance(f, QuotesErased))
            run.erased_quotes = {ref for mark in marks for ref in mark.refs}
        return run.erased_quotes

    def _indexes(self) -> None:
        queries = {
            "run index": f"SELECT run, {', '.join(FROM_FACTS)} FROM runs WHERE {self._range}",
            "index of approvals and effects": f"""SELECT run, seq, kind, step, approval_id, waiting
                FROM pending WHERE {self._range}""",
        }
        for what, sql in queries.items():
            differing = set(self._scratch.query(sql)) ^ set(self._tx.query(sql))
            self._report(what, {row[0] for row in differing})
        keyed = "SELECT run, key_id, run_id, args_ref FROM run_keys JOIN runs USING (run_id)"
        keys = self._scratch.query(keyed)
        found = self._tx.query_in(f"{keyed} WHERE key_id IN (*)", [row[1] for row in keys])
        self._report("index of keys", {row[0] for row in set(keys).difference(found)})
        tags = self._scratch.query("SELECT run, tag FROM run_tags")
        sql = f"SELECT run, tag FROM run_tags WHERE {self._range} AND tag IN (*)"
        found = self._tx.query_in(sql, {tag for _, tag in tags})
        self._report("index of tags", {number for number, _ in set(tags) ^ set(found)})

    def _report(self, what: str, numbers: set[int]) -> None:
        for number in numbers:
            run = self._runs.get(number)
            if run is None:
                self._problems.add(Problem("index", f"The {what} lists a run that is not there."))
            elif not run.broken:
                message = f"The {what} does not agree with the facts of run {run.id}."
                self._problems.add(Problem("index", message, run.id))
