"""The table of passages under each database's own full-text index, with trigrams as its terms.

The index only narrows: a candidate counts once the needle is found in its text. So both databases
give the same answers, whatever their locale.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from kortecx.storage.engine.database import Transaction
from kortecx.storage.sidecars._text import grams_in, grams_to_ask

_ROWS_PER_STATEMENT = 200


class FullText(Protocol):
    statements: Sequence[str]
    """They make `search_passages`, with `id`, `digest` and `text`, and its index."""
    has_needle: str
    """A condition on the passage `p`, with the needle as its parameter."""
    candidates: str
    """The `id` of each passage that has the trigrams, with `query` as its parameter."""

    def query(self, needle: str) -> str: ...

    def insert(self, tx: Transaction, rows: Sequence[tuple[int, bytes, str]]) -> None: ...

    def delete(self, tx: Transaction, ids: Sequence[int]) -> None: ...

    def empty(self, tx: Transaction) -> None: ...

    def purge(self, tx: Transaction) -> None:
        """Leave no term of a deleted passage in any live row, so that compacting removes all."""


class _Fts5:
    statements: Sequence[str] = (
        """CREATE TABLE search_passages (
            id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, text TEXT NOT NULL)""",
        """CREATE VIRTUAL TABLE search_grams USING fts5 (
            text, content = '', detail = none, columnsize = 0,
            tokenize = 'trigram case_sensitive 1')""",
    )
    has_needle = "instr(p.text, ?) > 0"
    candidates = "SELECT rowid AS id FROM search_grams WHERE search_grams MATCH ?"

    def query(self, needle: str) -> str:
        return " AND ".join('"{}"'.format(gram.replace('"', '""')) for gram in grams_to_ask(needle))

    def insert(self, tx: Transaction, rows: Sequence[tuple[int, bytes, str]]) -> None:
        tx.many("INSERT INTO search_passages VALUES (?, ?, ?)", rows)
        texts = [(its_id, text) for its_id, _, text in rows]
        tx.many("INSERT INTO search_grams (rowid, text) VALUES (?, ?)", texts)

    def delete(self, tx: Transaction, ids: Sequence[int]) -> None:
        # The index keeps no text, so it has to be told what it is to forget.
        gone = tx.query_in("DELETE FROM search_passages WHERE id IN (*) RETURNING id, text", ids)
        forget = "INSERT INTO search_grams (search_grams, rowid, text) VALUES ('delete', ?, ?)"
        tx.many(forget, sorted(gone))

    def empty(self, tx: Transaction) -> None:
        tx.execute("INSERT INTO search_grams (search_grams) VALUES ('delete-all')")

    def purge(self, tx: Transaction) -> None:
        tx.execute("INSERT INTO search_grams (search_grams) VALUES ('optimize')")


class _Gin:
    """The trigrams are made here and not by pg_trgm, which needs an extension and a locale."""

    statements: Sequence[str] = (
        """CREATE TABLE search_passages (
            id BIGINT PRIMARY KEY, digest BYTEA NOT NULL UNIQUE, text {text} NOT NULL,
            grams tsvector NOT NULL)""",
        # Every search reads through the list of pending rows, so that is kept short.
        """CREATE INDEX search_grams ON search_passages USING gin (grams)
            WITH (gin_pending_list_limit = 512)""",
        # Statistics keep samples of a column, which erasure would miss.
        "ALTER TABLE search_passages ALTER text SET STATISTICS 0, ALTER grams SET STATISTICS 0",
    )
    has_needle = "strpos(p.text, ?) > 0"
    candidates = "SELECT id FROM search_passages WHERE grams @@ CAST(CAST(? AS text) AS tsquery)"

    def query(self, needle: str) -> str:
        quoted = (gram.replace("\\", "\\\\").replace("'", "''") for gram in grams_to_ask(needle))
        return " & ".join(f"'{gram}'" for gram in quoted)

    def insert(self, tx: Transaction, rows: Sequence[tuple[int, bytes, str]]) -> None:
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            self._insert_some(tx, rows[start : start + _ROWS_PER_STATEMENT])

    def _insert_some(self, tx: Transaction, rows: Sequence[tuple[int, bytes, str]]) -> None:
        ids, digests, texts = map(list, zip(*rows, strict=True))
        # No needle has a line break, so trigrams with one are left out and it can part the rest.
        grams = ["\n".join(gram for gram in grams_in(text) if "\n" not in gram) for text in texts]
        tx.execute(
            """INSERT INTO search_passages
            SELECT id, digest, text, array_to_tsvector(string_to_array(grams, chr(10)))
            FROM unnest(CAST(? AS bigint[]), CAST(? AS bytea[]), CAST(? AS text[]),
                CAST(? AS text[])) AS given (id, digest, text, grams)""",
            (ids, digests, texts, grams),
        )

    def delete(self, tx: Transaction, ids: Sequence[int]) -> None:
        tx.query_in("DELETE FROM search_passages WHERE id IN (*) RETURNING 1", ids)

    def empty(self, tx: Transaction) -> None:
        """The index follows its table."""

    def purge(self, tx: Transaction) -> None:
        """Compacting the table builds its index anew."""


BY_DIALECT: Mapping[str, FullText] = {"sqlite": _Fts5(), "postgres": _Gin()}
