"""The search index: which runs said what.

A passage is stored once, however many runs have it. A run links to bundles, and a bundle to its
passages. Erasing a run removes its links, and then whatever no other run links to.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from blake3 import blake3

from kortecx import facts
from kortecx.errors import Corrupt
from kortecx.facts import Entry, Pointer
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.engine.database import Reader, Transaction, bounded
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.reading import get_undamaged
from kortecx.storage.sidecars._derived import Change, Derived, place_rows
from kortecx.storage.sidecars._full_text import BY_DIALECT, FullText
from kortecx.storage.sidecars._text import GRAM_CHARS, bundles_of
from kortecx.storage.sidecars.files import exists

_TABLES = (
    place_rows("search"),
    # Here too, `run` is the seq of the run's first fact.
    "CREATE TABLE search_runs (run {int} PRIMARY KEY, run_id {text} NOT NULL)",
    "CREATE INDEX search_runs_by_id ON search_runs (run_id)",
    """CREATE TABLE search_links (
        run {int} NOT NULL, bundle {int} NOT NULL, PRIMARY KEY (run, bundle)) {clustered}""",
    "CREATE INDEX search_links_by_bundle ON search_links (bundle, run)",
    """CREATE TABLE search_bundles (
        bundle {int} NOT NULL, passage {int} NOT NULL,
        PRIMARY KEY (bundle, passage)) {clustered}""",
    "CREATE INDEX search_bundles_by_passage ON search_bundles (passage, bundle)",
)
_ERASURES = ("erased", "quotes_erased")
_WITH_ARGUMENTS = (facts.RunRegistered, facts.Proposed)
_DIGEST_BYTES = 16
_PAGE_BYTES_MAX = 16 * 1024 * 1024
_VALUES_AT_ONCE = 200
_FEW_PASSAGES = 2000
"""With more candidates than this a needle is common, and the newest runs are likely to have it."""
_NEWEST_RUNS = 600


class _Page:
    """What a page of entries adds to the index."""

    def __init__(self) -> None:
        self.runs: dict[int, str] = {}
        self.outdated: set[str] = set()
        """The runs of which the index may hold something that has been erased."""
        self.links: set[tuple[int, int]] = set()
        self.bundles: dict[int, list[bytes]] = {}
        self.passages: dict[bytes, str] = {}

    def add(self, value: Any, runs: Iterable[int]) -> None:
        for passages in bundles_of(value):
            digests = [blake3(text.encode()).digest(_DIGEST_BYTES) for text in passages]
            bundle = int.from_bytes(blake3(b"".join(digests)).digest(8), "big", signed=True)
            self.links.update((run, bundle) for run in runs)
            if bundle not in self.bundles:
                self.bundles[bundle] = digests
                self.passages.update(zip(digests, passages, strict=True))


class TextIndex(Derived):
    """The text of each run's name, arguments, answer, errors, steps and own facts."""

    name = "search"
    tables = ("search_runs", "search_links", "search_bundles", "search_passages")
    kinds = None  # An own fact is filed under its tag, which may be anything.
    entries_per_page = 4000

    def runs_with(self, needle: str, before_seq: int | None) -> Iterator[int]:
        """The `registered_seq` of each run that has the needle, newest first."""
        before = bounded(before_seq)
        (found, rest_before), _ = self._answer(lambda tx: self._first(tx, needle, before))
        yield from found
        if rest_before is not None:
            rest, _ = self._answer(lambda tx: self._all(tx, needle, rest_before))
            yield from rest

    def after_erase(self, *, rewrite: bool) -> None:
        """Leave no passage that only erased values had. The rest of catching up can wait."""

        def forget(db: Database) -> None:
            is_done = False
            while not is_done:
                start = self._place(db)
                erasures = self._journal.read(since=start.cursor, kinds=_ERASURES)
                sql = "SELECT run_id FROM search_runs WHERE run_id IN (*)"
                indexed = db.query_in(sql, {entry.run_id for entry in erasures})
                run_ids = {run_id for (run_id,) in indexed}
                change = self._adding([entry for entry in erasures if entry.run_id in run_ids])
                is_done = self._change(db, change, unless_moved_from=start)
            if rewrite:
                self._compact(db)

        if isinstance(self._backend, SqlBackend) and exists(self._backend, self.name):
            self._stored(forget)

    @property
    def _full_text(self) -> FullText:
        return BY_DIALECT[self._dialect]

    def _migrations(self) -> Migrations:
        return ((*_TABLES, *self._full_text.statements),)

    def _first(self, tx: Reader, needle: str, before: int) -> tuple[list[int], int | None]:
        """The newest matches, and the seq before which there may be more."""
        full_text = self._full_text
        if len(needle) >= GRAM_CHARS:
            sql = f"SELECT count(*) FROM ({full_text.candidates} LIMIT {_FEW_PASSAGES}) AS few"
            if tx.query(sql, (full_text.query(needle),))[0][0] < _FEW_PASSAGES:
                return self._all(tx, needle, before), None
        sql = f"""SELECT r.run, EXISTS (
                SELECT 1 FROM search_links l
                CROSS JOIN search_bundles b CROSS JOIN search_passages p
                WHERE l.run = r.run AND b.bundle = l.bundle AND p.id = b.passage
                AND {full_text.has_needle} LIMIT 1 OFFSET 0)
            FROM search_runs r WHERE r.run < ? ORDER BY r.run DESC LIMIT {_NEWEST_RUNS}"""
        newest = tx.query(sql, (needle, before))
        found = [run for run, has_it in newest if has_it]
        return found, newest[-1][0] if len(newest) == _NEWEST_RUNS else None

    def _all(self, tx: Reader, needle: str, before: int) -> list[int]:
        full_text = self._full_text
        passages = f"SELECT p.id FROM search_passages p WHERE {full_text.has_needle}"
        params: list[object] = [needle]
        if len(needle) >= GRAM_CHARS:  # A shorter one has no trigram, so every passage is read.
            passages += f" AND p.id IN ({full_text.candidates})"
            params.append(full_text.query(needle))
        # `+ 0` keeps the planner from walking every run in order.
        sql = f"""SELECT DISTINCT l.run FROM search_bundles b CROSS JOIN search_links l
            WHERE b.passage IN ({passages}) AND l.bundle = b.bundle AND l.run + 0 < ?"""
        return sorted((run for (run,) in tx.query(sql, (*params, before))), reverse=True)

    def _affordable(self, entries: list[Entry]) -> list[Entry]:
        """A page's text is held in memory until it is stored, so large values end it early."""
        if not isinstance(self._backend, SqlBackend):
            return entries
        refs = [[ref_bytes(pointer.ref) for pointer in _said_in(entry.fact)] for entry in entries]
        sql = "SELECT ref, size FROM contents WHERE root IS NOT NULL AND ref IN (*)"
        rows = self._backend.db.query_in(sql, {ref for some in refs for ref in some})
        sizes: dict[bytes, int] = dict(rows)
        total_bytes = 0
        for count, its_refs in enumerate(refs, 1):
            total_bytes += sum(sizes.pop(ref, 0) for ref in its_refs)
            if total_bytes > _PAGE_BYTES_MAX:
                return entries[:count]
        return entries

    def _adding(self, entries: list[Entry]) -> Change:
        page = _Page()
        by_run: dict[str, list[facts.Fact]] = defaultdict(list)
        for entry in entries:
            by_run[entry.run_id].append(entry.fact)
        holders: dict[tuple[Pointer, bool], set[int]] = defaultdict(set)
        for run_id, its_facts in by_run.items():
            row = self._journal.run(run_id)
            if row is None or row.erased:
                page.outdated.add(run_id)
                continue
            if any(isinstance(fact, facts.QuotesErased) for fact in its_facts):
                page.outdated.add(run_id)  # It keeps the rest of its text, so it is read anew.
                its_facts = [entry.fact for entry in self._journal.read(run_id=run_id)]
            run = row.registered_seq
            page.runs[run] = run_id
            page.add([name for fact in its_facts for name in _names_in(fact)], [run])
            for value in _values_of(its_facts):
                holders[value].add(run)
        self._add_values(page, holders)
        return lambda tx: self._store(tx, page)

    def _add_values(self, page: _Page, holders: dict[tuple[Pointer, bool], set[int]]) -> None:
        from kortecx import values  # A command that only lists runs never needs it.

        remaining = iter(holders.items())
        while some := list(islice(remaining, _VALUES_AT_ONCE)):
            contents = get_undamaged(
                self._backend.content, {pointer.ref for (pointer, _), _ in some}
            )
            for (pointer, is_arguments), runs in some:
                with suppress(KeyError, Corrupt):
                    value = values.decode(contents[pointer.ref], pointer.encoding)
                    # The names of parameters are the same in every run, and were said by nobody.
                    unnamed = is_arguments and isinstance(value, dict)
                    page.add(list(value.values()) if unnamed else value, runs)

    def _store(self, tx: Transaction, page: _Page) -> None:
        self._drop_runs(tx, sorted(page.outdated))
        sql = "SELECT DISTINCT bundle FROM search_bundles WHERE bundle IN (*)"
        known = {bundle for (bundle,) in tx.query_in(sql, list(page.bundles))}
        new = {bundle: digests for bundle, digests in page.bundles.items() if bundle not in known}
        ids = self._passage_ids(tx, page, {digest for each in new.values() for digest in each})
        members = {(bundle, ids[digest]) for bundle, digests in new.items() for digest in digests}
        tx.many("INSERT INTO search_bundles VALUES (?, ?)", sorted(members))
        tx.many("INSERT INTO search_runs VALUES (?, ?) ON CONFLICT DO NOTHING", page.runs.items())
        tx.many("INSERT INTO search_links VALUES (?, ?) ON CONFLICT DO NOTHING", sorted(page.links))

    def _passage_ids(self, tx: Transaction, page: _Page, digests: set[bytes]) -> dict[bytes, int]:
        """Stores the passages that are new."""
        sql = "SELECT digest, id FROM search_passages WHERE digest IN (*)"
        ids: dict[bytes, int] = dict(tx.query_in(sql, digests))
        [(last_id,)] = tx.query("SELECT coalesce(max(id), 0) FROM search_passages")
        new = [digest for digest in page.passages if digest in digests and digest not in ids]
        rows = [(id, digest, page.passages[digest]) for id, digest in enumerate(new, last_id + 1)]
        self._full_text.insert(tx, rows)
        return ids | {digest: id for id, digest, _ in rows}

    def _drop_runs(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        def deleted(sql: str, keys: Iterable[object]) -> list[Any]:
            return sorted({key for (key,) in tx.query_in(sql, list(keys))})

        runs = deleted("DELETE FROM search_runs WHERE run_id IN (*) RETURNING run", run_ids)
        bundles = deleted("DELETE FROM search_links WHERE run IN (*) RETURNING bundle", runs)
        passages = deleted(
            """DELETE FROM search_bundles WHERE NOT EXISTS (
                SELECT 1 FROM search_links l WHERE l.bundle = search_bundles.bundle)
            AND bundle IN (*) RETURNING passage""",
            bundles,
        )
        sql = "SELECT DISTINCT passage FROM search_bundles WHERE passage IN (*)"
        shared = {passage for (passage,) in tx.query_in(sql, passages)}
        self._full_text.delete(tx, [passage for passage in passages if passage not in shared])

    def _empty(self, tx: Transaction) -> None:
        super()._empty(tx)
        self._full_text.empty(tx)

    def _compact(self, db: Database) -> None:
        self._change(db, self._full_text.purge)
        super()._compact(db)


def _names_in(fact: facts.Fact) -> list[str | None]:
    """What is searched of a fact itself."""
    match fact:
        case facts.RunRegistered():
            return [fact.name]
        case facts.Failed() | facts.RunEnded():
            return [fact.error_type]
    return []


def _values_of(its_facts: list[facts.Fact]) -> Iterator[tuple[Pointer, bool]]:
    """Each value of one run that is searched, and whether it is a call's arguments."""
    erased = {
        ref for fact in its_facts if isinstance(fact, facts.QuotesErased) for ref in fact.refs
    }
    for fact in its_facts:
        for pointer in _said_in(fact):
            if pointer.ref not in erased:
                yield pointer, isinstance(fact, _WITH_ARGUMENTS)


def _said_in(fact: facts.Fact) -> list[Pointer]:
    """The values of a fact that are searched. Notes are not: they repeat these, or are raw."""
    said: list[Pointer | None] = []
    match fact:
        case facts.RunRegistered():
            said = [fact.args]
        case facts.Proposed():
            said = [fact.input]
        case facts.Committed() | facts.Reused() | facts.EffectSettled():
            said = [fact.result]
        case facts.Failed():
            said = [fact.error]
        case facts.RunEnded():
            said = [fact.result, fact.error]
        case facts.ApprovalDecided():
            said = [fact.answer]
        case facts.Own():
            said = [fact.fields]
    return [pointer for pointer in said if pointer is not None]
