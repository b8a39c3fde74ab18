"""Finding runs by more than the journal's index knows: text, time, a failed step, part of a name.

Each condition that has an index gives the `registered_seq` of its runs, newest first. Those streams
are intersected, and the journal is asked only about the runs that are in all of them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.database import INT_MAX, bounded, marks, unescape
from kortecx.storage.protocols import Backend, RunQuery, RunRow
from kortecx.storage.sidecars._failures import Failures
from kortecx.storage.sidecars._search import TextIndex
from kortecx.storage.sidecars._text import folded, needle_of

_ROWS_PER_LEAP = 8
_SORTED_HERE_MAX = 500
_NAMES_MAX = 500
_ROWS_PER_PAGE_MAX = 2000


class RunSearch(Struct, frozen=True, kw_only=True):
    """Conditions on runs, joined by *and* to each other and to a `RunQuery`."""

    contains: str | None = None
    name: str | None = None
    """The name itself if any run has it, and otherwise any part of a name, in any case."""
    failed_step: str | None = None
    """Matched as `name` is, among the steps that have failed."""
    since_ms: int | None = None
    until_ms: int | None = None
    """Runs that started at or after `since_ms`, and before this. One with no time is left out."""
    reruns: bool = True


def find_runs(
    backend: Backend, query: RunQuery, search: RunSearch, page_size: int
) -> Iterator[RunRow]:
    """The runs that meet both, newest first. `page_size` is how many are likely to be wanted."""
    journal = backend.journal
    if search.name is not None and journal.runs(RunQuery(name=search.name), 1):
        query = replace(query, name=search.name)
        search = replace(search, name=None)
    admits = _test_of(search)
    streams = _streams(backend, search, None if query.by_time else query.before_seq, admits)
    if not streams:
        rows = _every_row(backend, query, page_size)
    elif query.by_time:
        rows = _rows_by_time(backend, query, _in_all(streams))
    else:
        rows = _rows_among(backend, query, _in_all(streams))
    for row in rows:
        has_no_text = search.contains is not None and row.erased
        if not has_no_text and admits(row.name, row.registered_ms, row.source_run):
            yield row


_Test = Callable[[str, int, str | None], bool]
"""Of a run's name, the time at which it started, and the run that it re-runs."""


def _test_of(search: RunSearch) -> _Test:
    part = folded(search.name or "")
    has_part = lru_cache(1024)(lambda name: part in folded(name))
    first_ms, last_ms = _period(search)

    def admits(name: str, started_ms: int, source_run: str | None) -> bool:
        return (
            first_ms <= started_ms <= last_ms
            and (search.reruns or source_run is None)
            and (not part or has_part(name))
        )

    return admits


def _period(search: RunSearch) -> tuple[int, int]:
    """The first and last millisecond at which a run may have started. 0 is a time nobody knows."""
    if search.since_ms is None and search.until_ms is None:
        return 0, INT_MAX
    last_ms = INT_MAX if search.until_ms is None else search.until_ms - 1
    return max(1, search.since_ms or 0), last_ms


def _streams(
    backend: Backend, search: RunSearch, before_seq: int | None, admits: _Test
) -> list[Iterator[int]]:
    """Each begins where the one before it does, so none is read through runs that are ruled out."""
    sources: list[Callable[[int | None], Iterable[int]]] = []
    may_pass_over_many = search.name is not None or _period(search) != (0, INT_MAX)
    if may_pass_over_many and isinstance(backend, SqlBackend):
        sources.append(partial(_admitted, backend, search, admits))
    if search.failed_step is not None:
        choose = partial(_names_matching, search.failed_step)
        sources.append(partial(Failures(backend).runs_with, choose))
    if search.contains is not None:
        sources.append(partial(TextIndex(backend).runs_with, needle_of(search.contains)))
    streams: list[Iterator[int]] = []
    for source in sources:
        stream = iter(source(before_seq))
        newest = next(stream, None)
        if newest is None:
            return [iter(())]
        streams.append(chain([newest], stream))
        before_seq = newest + 1
    return streams


def _names_matching(wanted: str, names: Iterable[str]) -> list[str]:
    names = list(names)
    part = folded(wanted)
    return [wanted] if wanted in names else [name for name in names if part in folded(name)]


def _admitted(
    store: SqlBackend, search: RunSearch, admits: _Test, before_seq: int | None
) -> Iterator[int]:
    """It reads three columns of each run, which is ten times as quick as making its row."""
    conditions = "run < ? AND registered_ms BETWEEN ? AND ?"
    names = _few_names_with(store, search.name)
    if names is not None:
        # `|| ''` keeps the planner from sorting every run of these names for each page.
        conditions += f" AND name || '' IN ({marks(names)})"
    sql = f"""SELECT run, name, registered_ms, source_run FROM runs WHERE {conditions}
        ORDER BY run DESC LIMIT ?"""
    before, size = bounded(before_seq), 100
    while names != [] and (
        rows := store.db.query(sql, (before, *_period(search), *(names or ()), size))
    ):
        for run, name, started_ms, source_run in rows:
            if admits(unescape(name), started_ms, source_run):
                yield run
        if len(rows) < size:
            return
        before, size = rows[-1][0], min(4 * size, 10 * _ROWS_PER_PAGE_MAX)


def _few_names_with(store: SqlBackend, part: str | None) -> list[str] | None:
    """The names, as they are stored, that have this part. None if they are too many to list."""
    if part is None:
        return None
    stored = store.db.query(f"SELECT DISTINCT name FROM runs LIMIT {_NAMES_MAX}")
    if len(stored) == _NAMES_MAX:
        return None
    return [name for (name,) in stored if folded(part) in folded(unescape(name))]


def _in_all(streams: list[Iterator[int]]) -> Iterator[int]:
    """The numbers that each of these descending streams has."""
    first, *others = streams
    heads = [INT_MAX] * len(others)
    for number in first:
        for at, stream in enumerate(others):
            while heads[at] > number:
                heads[at] = next(stream, -1)
            if heads[at] < 0:
                return
        if all(head == number for head in heads):
            yield number


def _rows_among(backend: Backend, query: RunQuery, wanted: Iterator[int]) -> Iterator[RunRow]:
    """Each side leaps over what the other lacks, so the rarer of the two sets the cost."""
    seq = next(wanted, None)
    size = _ROWS_PER_LEAP
    while seq is not None:
        rows = backend.journal.runs(replace(query, before_seq=seq + 1), size)
        hits = 0
        for row in rows:
            while seq is not None and seq > row.registered_seq:
                seq = next(wanted, None)
            if seq == row.registered_seq:
                hits += 1
                yield row
                seq = next(wanted, None)
        if len(rows) < size:
            return
        size = min(2 * size, _ROWS_PER_PAGE_MAX) if hits > size // 4 else _ROWS_PER_LEAP


def _rows_by_time(backend: Backend, query: RunQuery, wanted: Iterator[int]) -> Iterator[RunRow]:
    """A few runs are sorted here. Many are met soon enough in the journal's own order."""
    known = list(islice(wanted, _SORTED_HERE_MAX))
    if len(known) < _SORTED_HERE_MAX:
        by_seq = replace(query, by_time=False, before_seq=None)
        rows = sorted(_rows_among(backend, by_seq, iter(known)), key=_time_order, reverse=True)
        if query.before_seq is not None:
            last_listed = backend.journal.runs(RunQuery(before_seq=query.before_seq + 1), 1)
            rows = [
                row for last in last_listed for row in rows if _time_order(row) < _time_order(last)
            ]
        yield from rows
        return
    members, lowest = set(known), known[-1]
    for row in _every_row(backend, query, 200):
        while lowest > row.registered_seq:
            lowest = next(wanted, -1)
            members.add(lowest)
        if row.registered_seq in members:
            yield row


def _time_order(row: RunRow) -> tuple[int, int]:
    return row.registered_ms, row.registered_seq


def _every_row(backend: Backend, query: RunQuery, size: int) -> Iterator[RunRow]:
    while True:
        rows = backend.journal.runs(query, size)
        yield from rows
        if len(rows) < size:
            return
        query = replace(query, before_seq=rows[-1].registered_seq)
        size = max(size, 200)
