"""A projection whose state is tables, and how any reader brings it up to the journal's head.

No append ever writes to one. A reader takes a page of the journal without a lock, and adds it only
if nobody has changed the tables meanwhile. So each entry is added once, however many processes
read, and a page that was read before an erasure or a prune is never added after it.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import ClassVar, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from kortecx.errors import StorageError
from kortecx.facts import Entry
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.database import Reader, Transaction
from kortecx.storage.engine.schema import Migrations, migrate
from kortecx.storage.protocols import Backend, Journal
from kortecx.storage.sidecars._paging import missing_runs
from kortecx.storage.sidecars.files import Damaged, exists, with_sidecar
from kortecx.storage.sqlite import SqliteDatabase

T = TypeVar("T")

Change: TypeAlias = Callable[[Transaction], object]

_PAGE_S_MAX = 5
_page_locks: "WeakKeyDictionary[Database, dict[str, threading.Lock]]" = WeakKeyDictionary()


class Place(Struct, frozen=True):
    """How far the tables have got. These are rows of the sidecar's `_meta` table."""

    origin: int
    """Entries at or below this seq are missing."""
    cursor: int
    anchor: int
    """Part of the chain hash at `cursor`, which shows whether the journal is still the same."""
    turn: int
    """Raised by every write."""

    @property
    def reached(self) -> int:
        return max(self.origin, self.cursor)


def anchor_at(journal: Journal, seq: int) -> int:
    """A number that tells the fact at `seq` from any other, or 0 when there is no such fact."""
    for fact in journal.stored(since=seq - 1, limit=1):
        if fact.seq == seq and isinstance(fact.head, bytes):
            return int.from_bytes(fact.head[:7], "big")
    return 0


@contextmanager
def _one_thread_at_a_time(db: Database, name: str) -> Iterator[None]:
    """Readers that arrive together would each prepare the same page, and all but one in vain.

    This only saves work. So nobody waits long, as a child must not for a lock that it inherited.
    """
    lock = _page_locks.setdefault(db, {}).setdefault(name, threading.Lock())
    is_ours = lock.acquire(timeout=_PAGE_S_MAX)
    try:
        yield
    finally:
        if is_ours:
            lock.release()


def place_rows(name: str) -> str:
    """The statement with which the first migration of each such sidecar begins."""
    return f"INSERT INTO {name}_meta VALUES ('cursor', 0), ('anchor', 0), ('turn', 0)"


class Derived(ABC):
    """Tables that follow from the journal alone. Any number of threads and processes may read."""

    name: ClassVar[str]
    tables: ClassVar[Sequence[str]]
    """The first has a column `run_id`, with every run that the tables hold anything about."""
    kinds: ClassVar[Sequence[str] | None]
    """Of the entries that it is given; None for all."""
    entries_per_page: ClassVar[int] = 2000
    refills_itself: ClassVar[bool] = True
    """Whether new tables start from the journal's beginning, or else from its head."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._journal = backend.journal
        self._dialect = "sqlite"
        """Of the database in use, which after a fault may be one in memory."""

    @abstractmethod
    def _migrations(self) -> Migrations: ...

    @abstractmethod
    def _adding(self, entries: list[Entry]) -> Change:
        """What adds these entries to the tables. Slow work is done here, outside the lock."""

    @abstractmethod
    def _drop_runs(self, tx: Transaction, run_ids: Sequence[str]) -> None: ...

    def _affordable(self, entries: list[Entry]) -> list[Entry]:
        """As many of the first entries as can be added at once, and at least one."""
        return entries

    def _empty(self, tx: Transaction) -> None:
        for table in self.tables:
            tx.execute(f"DELETE FROM {table}")

    def _compact(self, db: Database) -> None:
        db.compact(self.tables)

    def after_erase(self, *, rewrite: bool) -> None:
        """Leave nothing of erased content. Tables of names and numbers have none."""
        return

    def after_prune(self) -> None:
        """Leave nothing of the runs that the journal no longer has."""
        backend = self._backend
        if not isinstance(backend, SqlBackend) or not exists(backend, self.name):
            return

        def forget(db: Database) -> None:
            self._forget(db, ())  # Turns back any page that was read before the prune.
            for run_ids in missing_runs(backend.db, db, self.tables[0]):
                self._forget(db, run_ids)
            self._compact(db)

        self._stored(forget)

    def after_copy(self) -> None:
        """The journal has been filled from another, which may have erased runs since last time."""

        def start_again(db: Database) -> None:
            self._change(db, self._clear)
            self._compact(db)

        if isinstance(self._backend, SqlBackend) and exists(self._backend, self.name):
            self._stored(start_again)

    def _answer(self, question: Callable[[Reader], T]) -> tuple[T, Place]:
        """Ask the tables, once they have all that the journal had when this was called."""
        try:
            return self._stored(lambda db: self._ask(db, question))
        except StorageError as error:
            # A read-only store or a full disk still gets its answer, from the journal alone.
            from logging import getLogger  # not at the top: it would slow every command's start

            getLogger("kortecx").info("The %s index is made in memory: %s", self.name, error)
            return self._in_memory(lambda db: self._ask(db, question))

    def _ask(self, db: Database, question: Callable[[Reader], T]) -> tuple[T, Place]:
        def ask(tx: Transaction) -> tuple[T, Place]:
            return question(tx), self._place(tx)

        while True:
            head = self._journal.head()
            self._catch_up(db, head)
            answer, place = db.read(ask)
            if place.reached >= head:  # Else a rebuild began in between.
                return answer, place

    def _stored(self, work: Callable[[Database], T]) -> T:
        backend = self._backend
        if not isinstance(backend, SqlBackend):
            return self._in_memory(work)
        self._dialect = backend.db.dialect
        return with_sidecar(backend, self.name, self._migrations(), work, keep_damaged=False)

    def _in_memory(self, work: Callable[[Database], T]) -> T:
        origin = f"INSERT INTO {self.name}_meta VALUES ('origin', 0)"
        with closing(SqliteDatabase(self._backend.location)) as db:
            self._dialect = db.dialect
            migrate(db, self.name, self._migrations(), lambda tx: tx.execute(origin))
            return work(db)

    def _catch_up(self, db: Database, head: int) -> None:
        while not self._take_a_step(db, head):
            pass

    def _take_a_step(self, db: Database, head: int) -> bool:
        """Returns whether the tables had caught up already."""
        with _one_thread_at_a_time(db, self.name):
            start = self._place(db)
            if not self._follows_journal(start) or (start.origin and self.refills_itself):
                self._change(db, self._clear, unless_moved_from=start)
            elif start.reached < head:
                self._add_page(db, start, head)
            else:
                return True
        return False

    def _follows_journal(self, place: Place) -> bool:
        """False after a power cut took back added facts, or the journal's file was replaced."""
        if place.reached > self._journal.head():
            return False
        if not place.anchor:
            return True
        found = anchor_at(self._journal, place.cursor)
        was_pruned = not found and place.cursor <= self._journal.pruned_through()
        return found == place.anchor or was_pruned

    def _add_page(self, db: Database, start: Place, head: int) -> None:
        size = self.entries_per_page
        read = self._journal.read(since=start.reached, until=head, kinds=self.kinds, limit=size)
        entries = self._affordable(read)
        cursor = head if len(entries) == len(read) < size else entries[-1].seq
        moved = [(cursor, "cursor"), (anchor_at(self._journal, cursor), "anchor")]
        add_entries = self._adding(entries)

        def add(tx: Transaction) -> None:
            add_entries(tx)
            tx.many(f"UPDATE {self.name}_meta SET value = ? WHERE name = ?", moved)

        self._change(db, add, unless_moved_from=start)

    def _forget(self, db: Database, run_ids: Sequence[str]) -> None:
        self._change(db, lambda tx: self._drop_runs(tx, run_ids))

    def _clear(self, tx: Transaction) -> None:
        """Start again from the journal's beginning."""
        self._empty(tx)
        tx.execute(
            f"UPDATE {self.name}_meta SET value = 0 WHERE name IN ('origin', 'cursor', 'anchor')"
        )

    def _change(self, db: Database, work: Change, unless_moved_from: Place | None = None) -> bool:
        """Returns whether `work` was done."""

        def locked(tx: Transaction) -> bool:
            # On PostgreSQL this row is the lock, so readers never hold up the journal's writers.
            tx.execute(f"UPDATE {self.name}_meta SET value = value WHERE name = 'turn'")
            if unless_moved_from is not None and self._place(tx) != unless_moved_from:
                return False
            tx.execute(f"UPDATE {self.name}_meta SET value = value + 1 WHERE name = 'turn'")
            work(tx)
            return True

        return db.write(locked, flush=False, exclusive=False)

    def _place(self, db: Reader) -> Place:
        rows = db.query(f"SELECT name, value FROM {self.name}_meta")
        try:
            return msgspec.convert(dict(rows), Place)
        except msgspec.ValidationError as error:
            raise Damaged(f"The {self.name} index is damaged; drop its tables.") from error
