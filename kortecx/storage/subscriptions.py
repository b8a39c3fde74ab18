"""Named readers of the journal, whose places are kept in the store.

`seq` rises in commit order, so one number is a complete cursor. A subscription has one for each
kind that it reads, which lets it take up a new kind without repeating or skipping any. The cursors
are in the journal's own database: a backup has them, and a prune keeps every run that one of them
has yet to pass.

A place moves only past what the consumer has shown that it is done with, so after a crash an entry
may come again, and is never missed.
"""

import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import TracebackType
from typing import Self, TypeVar

from msgspec import Struct

from kortecx.errors import Conflict, Gone, InvalidInput, KortecxError, NotFound
from kortecx.facts import Entry, check_name, kinds_named
from kortecx.fold import among
from kortecx.storage.engine import restores
from kortecx.storage.engine.database import Transaction, escape, unescape
from kortecx.storage.engine.leases import new_number
from kortecx.storage.engine.schema import HEAD
from kortecx.storage.own import OwnReader, check_seq
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars.files import built_in

T = TypeVar("T")

UNREAD = """EXISTS (SELECT 1 FROM subscriptions s JOIN facts f ON f.run = r.run AND f.seq > s.seq
    WHERE s.reader IS NOT NULL AND s.kind IN ('', f.kind))"""
"""Whether a subscription has yet to be given a fact of the run `r`."""

# Counted, because seq has gaps, and a restore makes a huge one. `had` leaves out what a reader of
# every kind was given at a time when it read only some.
_PLACES = """SELECT name, kind, seq, (
        SELECT count(*) FROM facts f WHERE f.seq > s.seq AND s.kind IN ('', f.kind) AND NOT EXISTS (
            SELECT 1 FROM subscriptions had
            WHERE had.name = s.name AND had.kind = f.kind AND had.seq >= f.seq))
    FROM subscriptions s WHERE reader IS NOT NULL ORDER BY name, kind"""

_EVERY_KIND = ""
_ENTRIES_PER_PAGE = 500
_WAIT_S = 0.25
"""How long a follower goes without noticing that it has been closed."""


class SubscriptionRow(Struct, frozen=True):
    """Where a subscription stands."""

    name: str
    kinds: list[str] | None
    """None when it reads every kind."""
    seq: int
    """It is done with everything up to here."""
    behind: int
    """How many stored facts of its kinds it has yet to be done with."""


def subscriptions(backend: Backend) -> list[SubscriptionRow]:
    """Every subscription of the store, by name."""
    db = built_in(backend, "A subscription").db
    places: dict[str, dict[str, int]] = {}
    behind: Counter[str] = Counter()
    for name, kind, seq, unread in db.query(_PLACES):
        places.setdefault(unescape(name), {})[unescape(kind)] = seq
        behind[unescape(name)] += unread
    return [
        SubscriptionRow(
            name=name,
            kinds=None if _EVERY_KIND in seqs else list(seqs),
            seq=min(seqs.values()),
            behind=behind[name],
        )
        for name, seqs in places.items()
    ]


def unsubscribe(backend: Backend, name: str) -> None:
    """Forget a subscription's place, so that it no longer keeps runs from being pruned."""
    db = built_in(backend, "A subscription").db
    params = (escape(check_name(name, "A subscription's name")),)
    if not db.write(lambda tx: tx.execute("DELETE FROM subscriptions WHERE name = ?", params)):
        raise NotFound(f"There is no subscription {name!r:.80}. `kx subscriptions list` shows all.")


class _Place:
    """One reader's hold on a subscription's rows."""

    def __init__(self, backend: Backend, name: str, kinds: frozenset[str] | None) -> None:
        self._db = built_in(backend, "A subscription").db
        self._name = name
        self._kinds = sorted(kinds or {_EVERY_KIND})
        self._reader = new_number()
        self._seq_by_kind: dict[str, int] = {}
        self.saved = 0

    def take(self, since: int) -> None:
        """Become the one reader. Whoever was reading is refused from its next move on.

        That needs no knowledge of whether the earlier reader lives, and never waits for it.
        """
        name = escape(self._name)

        def take(tx: Transaction) -> None:
            sql = "UPDATE subscriptions SET reader = NULL WHERE name = ? RETURNING kind, seq"
            known = {unescape(kind): seq for kind, seq in tx.query(sql, (name,))}
            if not known:
                self._check_not_in_gap(tx, since)
            floor = known.get(_EVERY_KIND, 0)
            [(head,)] = tx.query(f"SELECT {HEAD}")
            start = floor if _EVERY_KIND in known else min(since, head)
            own = {kind: max(known.get(kind, start), floor) for kind in self._kinds}
            tx.many(
                "INSERT INTO subscriptions VALUES (?, ?, ?, ?) ON CONFLICT (name, kind) "
                "DO UPDATE SET seq = excluded.seq, reader = excluded.reader",
                [(name, escape(kind), seq, self._reader) for kind, seq in own.items()],
            )
            self._seq_by_kind = known | own
            self.saved = min(own.values())

        self._db.write(take)

    def _check_not_in_gap(self, tx: Transaction, since: int) -> None:
        restores.check_cursor(tx, since)
        [(pruned,)] = tx.query("SELECT value FROM journal_meta WHERE name = 'pruned_through'")
        if 0 < since < pruned:
            raise Gone(
                f"The subscription {self._name} cannot start after seq {since}: runs were pruned "
                f"up to seq {pruned}. Start it at 0 or at {pruned}."
            )

    def has_had(self, entry: Entry) -> bool:
        """Whether it got this entry at a time when it read other kinds."""
        return entry.seq <= self._seq_by_kind.get(entry.kind, 0)

    def check(self) -> None:
        """Raises `Conflict` unless this is still the subscription's reader."""
        sql = "SELECT 1 FROM subscriptions WHERE name = ? AND reader = ?"
        if not self._db.query(sql, (escape(self._name), self._reader)):
            raise self._taken_over()

    def save(self, seq: int) -> None:
        if seq <= self.saved:
            return
        sql = """UPDATE subscriptions SET seq = CASE WHEN seq > ? THEN seq ELSE ? END
            WHERE name = ? AND reader = ?"""
        params = (seq, seq, escape(self._name), self._reader)
        # Unflushed: a place that a power cut takes back only makes entries come again.
        if not self._db.write(lambda tx: tx.execute(sql, params), flush=False, exclusive=False):
            raise self._taken_over()
        self.saved = seq

    def _taken_over(self) -> Conflict:
        return Conflict(
            f"The subscription {self._name} has been opened elsewhere, or removed. It has one "
            "reader at a time; give each consumer a name of its own."
        )


class Subscription:
    """A named cursor on the journal. Use it in a `with` or `async with` block, from one task.

    Iterating it follows the journal live. Asking for the next entry says that you are done with
    the one before, and that is stored at once.
    """

    def __init__(
        self, backend: Backend, name: str, kinds: Iterable[type | str] | None, since: int
    ) -> None:
        check_seq(since, "since")
        self.name = check_name(name, "A subscription's name")
        self._journal = backend.journal
        self._kinds = None if kinds is None else kinds_named(kinds)
        self._since = since
        self._place = _Place(backend, name, self._kinds)
        self._backend = backend
        self._is_taken = False
        self._closed = threading.Event()
        self._done_seq = 0
        """The consumer has asked for more after every entry up to here."""
        self._is_mid_poll = False
        self._given_seq = 0

    @property
    def seq(self) -> int:
        """The stored place: after a crash now, it would go on with what comes after this."""
        self._take()
        return self._place.saved

    def poll(self, limit: int | None = None) -> Iterator[Entry]:
        """The entries that are there now, or the first `limit` of them. It never waits.

        They count as done at the next `poll`, or when the block ends without an error. So
        `list(feed.poll())` is safe. A loop that leaves early gets its last entry again next time.
        """
        _check_limit(limit)
        poll = self._begin(limit)
        with self._taking_back_on_fault():
            while page := poll.next_page():
                yield from self._hand_over(page)
        self._end(poll)

    async def apoll(self, limit: int | None = None) -> AsyncIterator[Entry]:
        """`poll`, for `async for`."""
        _check_limit(limit)
        poll = await _off_loop(lambda: self._begin(limit))
        with self._taking_back_on_fault():
            while page := await _off_loop(poll.next_page):
                for entry in self._hand_over(page):
                    yield entry
        self._end(poll)

    def __iter__(self) -> Iterator[Entry]:
        while not self._closed.is_set():
            for entry in self.poll():
                yield entry
                if self._closed.is_set():
                    return
                self.ack(entry)
            self._wait()

    async def __aiter__(self) -> AsyncIterator[Entry]:
        while not self._closed.is_set():
            async for entry in self.apoll():
                yield entry
                if self._closed.is_set():
                    return
                await _off_loop(partial(self.ack, entry))
            await _off_loop(self._wait)

    def ack(self, entry: Entry) -> None:
        """Store at once that you are done with this entry and all before it."""
        if not isinstance(entry, Entry) or entry.seq > max(self._given_seq, self._done_seq):
            raise InvalidInput(f"The subscription {self.name} has not given out that entry.")
        self._done_seq = max(self._done_seq, entry.seq)
        self._place.save(entry.seq)

    def close(self) -> None:
        """Store the place, and end a loop that follows live. Any thread may call it."""
        self._closed.set()
        if self._is_taken:
            with suppress(Conflict):  # Its new reader gets those entries again.
                self._place.save(self._done_seq)

    def __enter__(self) -> Self:
        self._take()
        return self

    def __exit__(
        self, cls: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        elif self._is_mid_poll:
            # The error came while one entry was in hand, so those before it are done.
            with suppress(KortecxError):
                self.close()
        else:
            # It came after a whole poll was taken, perhaps as a list that was only half handled.
            self._closed.set()

    async def __aenter__(self) -> Self:
        return await _off_loop(self.__enter__)

    async def __aexit__(
        self, cls: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        import anyio

        with anyio.CancelScope(shield=True):
            await _off_loop(lambda: self.__exit__(cls, error, traceback))

    def __repr__(self) -> str:
        return f"<Subscription {self.name}>"

    def _take(self) -> None:
        if not self._is_taken:
            self._place.take(self._since)
            self._done_seq = self._place.saved
            self._is_taken = True

    def _begin(self, limit: int | None) -> "_Poll":
        if self._closed.is_set():
            raise InvalidInput(f"The subscription {self.name} is closed. Subscribe again.")
        self._take()
        self._place.save(self._done_seq)
        return _Poll(self._backend, self._place, self._kinds, self._done_seq, limit)

    @contextmanager
    def _taking_back_on_fault(self) -> Iterator[None]:
        """A poll that fails may have been filling a list, whose entries nobody has then seen."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException:
            self._done_seq = self._place.saved
            raise

    def _hand_over(self, page: list[Entry]) -> Iterator[Entry]:
        for entry in page:
            self._is_mid_poll = True
            self._given_seq = entry.seq
            yield entry
            self._done_seq = max(self._done_seq, entry.seq)

    def _end(self, poll: "_Poll") -> None:
        self._is_mid_poll = False
        self._done_seq = max(self._done_seq, poll.reached)

    def _wait(self) -> None:
        self._place.save(self._done_seq)
        self._journal.wait(self._done_seq, _WAIT_S)


class _Poll:
    """The entries between a subscription's place and where the head was when the poll began."""

    def __init__(
        self,
        backend: Backend,
        place: _Place,
        kinds: frozenset[str] | None,
        since: int,
        limit: int | None,
    ) -> None:
        self._journal = backend.journal
        self._reader = OwnReader(backend)
        self._place = place
        self._kinds = kinds
        self._head = backend.journal.head()
        self._left = limit
        self.reached = since
        """Every entry up to here has been returned, or is not for this subscription."""

    def next_page(self) -> list[Entry]:
        """Empty only at the end."""
        while self.reached < self._head and self._left != 0:
            self._place.check()
            size = min(_ENTRIES_PER_PAGE, self._left or _ENTRIES_PER_PAGE)
            stored = self._journal.read(
                since=self.reached, until=self._head, kinds=self._kinds, limit=size
            )
            page = self._decoded(stored, stored[-1].seq if len(stored) == size else self._head)
            if page:
                self._left = None if self._left is None else self._left - len(page)
                return page
        return []

    def _decoded(self, stored: list[Entry], through: int) -> list[Entry]:
        new = [entry for entry in stored if not self._place.has_had(entry)]
        page: list[Entry] = []
        try:
            for entry in among(self._reader.read(new), self._kinds):
                page.append(entry)
        except KortecxError:
            if not page:
                raise
            through = page[-1].seq  # Those before the unreadable one are delivered first.
        self.reached = through
        return page


def _check_limit(limit: object) -> None:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidInput(f"limit must be a whole number from 1 up, not {limit!r:.40}.")


async def _off_loop(work: Callable[[], T]) -> T:
    import anyio.to_thread  # not at the top: a program that is not async never needs it

    return await anyio.to_thread.run_sync(work)
