"""Verification. It only reads, a few runs to a snapshot, so writers carry on meanwhile."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from functools import partial

from kortecx.errors import Corrupt, StorageError
from kortecx.facts import CHAIN_START, clean_name
from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.database import INT_MAX, Reader, Transaction, escape
from kortecx.storage.engine.leases import no_such_run
from kortecx.storage.engine.schema import MIGRATIONS, migrate
from kortecx.storage.log import LogBackend
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars.files import built_in, is_damage
from kortecx.storage.sqlite import SqliteDatabase
from kortecx.storage.upkeep import _check_store
from kortecx.storage.upkeep._check_runs import RunsCheck
from kortecx.storage.upkeep._findings import PROBLEMS_MAX, Problems, StoreHead, parse_head
from kortecx.storage.upkeep._pages import PAGE_ROWS, pages
from kortecx.storage.upkeep._reports import Problem, VerifyReport

_RUNS_PER_SNAPSHOT = 200


def verify(
    backend: Backend,
    *,
    run_id: str | None = None,
    expect_head: str | None = None,
    progress: Callable[[str, int], None] | None = None,
) -> VerifyReport:
    """Check the chains, the content and the indexes, of one run or of the whole store.

    `expect_head` is the `head` of an earlier report. Facts appended since then do not fail it.
    Now and then `progress` gets what is being checked, "values" or "facts", and how many so far.
    """
    store = built_in(backend, "Verifying")
    expected = None if expect_head is None else parse_head(expect_head)
    if not isinstance(store, LogBackend):
        return _verify(store, run_id, expected, progress)
    # The open store has the log as it was read. What counts is the log as it is now.
    try:
        reread = LogBackend(store.log)
    except Corrupt as error:
        return VerifyReport(
            ok=False,
            runs=0,
            facts=0,
            values=0,
            head="",
            facts_after_head=None,
            problems=[Problem("chain", str(error))],
            more_problems=False,
        )
    with reread:
        return _verify(reread, run_id, expected, progress)


def _verify(
    store: SqlBackend,
    run_id: str | None,
    expected: bytes | None,
    progress: Callable[[str, int], None] | None,
) -> VerifyReport:
    check = _WholeStore(store, expected) if run_id is None else _OneRun(store, run_id, expected)
    check.progress = progress or check.progress
    try:
        check.run()
    except StorageError as error:
        if not is_damage(error):
            raise
        found = clean_name(str(error.__cause__ or error))
        message = f"The store is too damaged to check any further: {found}"
        check.problems.add(Problem("database", message))
    problems = check.problems
    return VerifyReport(
        ok=not problems.count,
        runs=check.runs,
        facts=check.facts,
        values=check.values,
        head=check.head(),
        facts_after_head=check.facts_after_head,
        problems=problems.earliest(),
        more_problems=problems.count > PROBLEMS_MAX,
    )


class _Check(ABC):
    def __init__(self, store: SqlBackend, expected: bytes | None) -> None:
        self.problems = Problems()
        self.runs = self.facts = self.values = 0
        self.facts_after_head: int | None = None
        self.progress: Callable[[str, int], None] = lambda what, count: None
        self._db = store.db
        self._expected = expected

    @abstractmethod
    def _on_fact(self, seq: int, run_head: bytes) -> None: ...

    @abstractmethod
    def _damaged_among(self, tx: Reader, refs: set[bytes]) -> set[bytes]: ...

    def _count_fact(self) -> None:
        self.facts += 1
        if not self.facts % PAGE_ROWS:
            self.progress("facts", self.facts)

    def _with_scratch(self, work: Callable[[Transaction], None]) -> None:
        with closing(SqliteDatabase(self._db.location)) as scratch:
            migrate(scratch, "journal", MIGRATIONS, lambda _: None)
            scratch.write(work)

    def _check_runs(self, scratch: Transaction, first: int, last: int) -> None:
        facts_before = self.facts

        def check(tx: Transaction) -> None:
            if self.facts != facts_before:  # A second call, whose facts would be counted twice.
                raise StorageError(
                    f"The connection to {self._db.location} broke off; verify it again."
                )
            runs = RunsCheck(tx, scratch, self.problems, self._on_fact, self._damaged_among)
            runs.check(first, last)

        self._db.read(check)


class _OneRun(_Check):
    def __init__(self, store: SqlBackend, run_id: str, expected: bytes | None) -> None:
        super().__init__(store, expected)
        self._run_id = run_id
        self._head = CHAIN_START

    def run(self) -> None:
        rows = self._db.query("SELECT run FROM runs WHERE run_id = ?", (escape(self._run_id),))
        if not rows:
            raise no_such_run(self._db, self._run_id)
        [(number,)], self.runs = rows, 1
        self._with_scratch(partial(self._check_runs, first=number, last=number))
        if self._expected is not None and self.facts_after_head is None:
            message = (
                f"The chain of run {self._run_id} does not pass through the given head: facts "
                "were removed from its end or rewritten, or that head is not this run's."
            )
            self.problems.add(Problem("head", message, self._run_id))

    def head(self) -> str:
        return self._head.hex()

    def _on_fact(self, seq: int, run_head: bytes) -> None:
        self._count_fact()
        self._head = run_head
        if self.facts_after_head is not None:
            self.facts_after_head += 1
        elif run_head == self._expected:
            self.facts_after_head = 0

    def _damaged_among(self, tx: Reader, refs: set[bytes]) -> set[bytes]:
        self.values += len(refs)
        return _check_store.damaged_values(tx, refs)


class _WholeStore(_Check):
    def __init__(self, store: SqlBackend, expected: bytes | None) -> None:
        super().__init__(store, expected)
        self._journal = store.journal
        self._now = StoreHead(0)
        self._then = None if expected is None else StoreHead.as_far_as(expected)
        self._damaged: set[bytes] = set()
        self._traced: set[bytes] = set()

    def run(self) -> None:
        self._now = StoreHead(self._journal.head())
        if self._db.dialect == "sqlite":
            self._with_scratch(partial(_check_store.check_file, self._db, self.problems))
        self.values, self._damaged = _check_store.check_values(self._db, self.progress)
        self._with_scratch(self._all_runs)
        for ref in self._damaged - self._traced:
            message = f"Content {_check_store.show(ref)} does not match its hash."
            self.problems.add(Problem("content", message))
        _check_store.check_chunks(self._db, self.problems)
        for problem in self._db.read(_check_store.check_tables):
            self.problems.add(problem)
        if self._then is not None:
            self._compare(self._then)

    def _all_runs(self, scratch: Transaction) -> None:
        # The ranges leave no gap, so a fact whose run is not in the index is met too.
        first = -INT_MAX
        for rows in pages(self._db, "runs", ("run",), size=_RUNS_PER_SNAPSHOT):
            self.runs += len(rows)
            self._check_runs(scratch, first, rows[-1][0])
            first = rows[-1][0] + 1
        self._check_runs(scratch, first, INT_MAX)

    def _compare(self, then: StoreHead) -> None:
        if bytes(then) == self._expected:
            self.facts_after_head = then.facts_after
            return
        # It may be one run's head, which vouches for that run's facts alone.
        for (place,) in self._db.query("SELECT idx FROM facts WHERE head = ?", (self._expected,)):
            self.facts_after_head = self.facts - place - 1
            return
        message = (
            "The given head is neither this store's nor one of its runs': "
            "facts were removed or rewritten since it was taken."
        )
        if self._journal.pruned_through():
            message += " This store has been pruned, and no head from before a prune fits after it."
        self.problems.add(Problem("head", message))

    def head(self) -> str:
        return bytes(self._now).hex()

    def _on_fact(self, seq: int, run_head: bytes) -> None:
        self._count_fact()
        self._now.add(seq, run_head)
        if self._then is not None:
            self._then.add(seq, run_head)

    def _damaged_among(self, tx: Reader, refs: set[bytes]) -> set[bytes]:
        found = refs & self._damaged
        self._traced |= found
        return found
