"""What the engine needs from a database.

SQL is written with `?` placeholders in the subset that SQLite and PostgreSQL share. Both provide
the SQL functions `now_ms()` and `alive(owner)`. A driver's errors come out as `StorageError`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]
Params: TypeAlias = Sequence[object]

INT_MAX = 2**63 - 1


class Reader(Protocol):
    def query(self, sql: str, params: Params = ()) -> list[Row]: ...

    def query_in(self, sql: str, values: Collection[object], params: Params = ()) -> list[Row]:
        """Run `sql` with `values` for its `IN (*)`, which must follow every `?`.

        A long list may be split over several statements, so do not order, limit or aggregate.
        """


class Changes(Protocol):
    """What the rules of the index may ask of a database. Every `Transaction` will do.

    On PostgreSQL the statements of an append are noted first and run later, all in one round
    trip. So a rule gets no answers, and a seq is only good as a parameter: do no sums with it.
    Whatever depends on other rows goes into the SQL, as a subquery.
    """

    def execute(self, sql: str, params: Params = ()) -> object:
        """Run a statement that writes."""

    def many(self, sql: str, rows: Iterable[Params]) -> None:
        """Run it once for each of `rows`."""

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        """Look for rows that are almost never there, such as a key that is taken.

        An append that is only being noted is told that there are none. If the server then finds
        one, it stores nothing, and the append is made again in a transaction that answers.
        """


class Transaction(Reader, Protocol):
    def execute(self, sql: str, params: Params = ()) -> int:
        """Returns how many rows changed."""

    def many(self, sql: str, rows: Iterable[Params]) -> None: ...

    def has_table(self, name: str) -> bool: ...

    def reserve(self, seq: int) -> None:
        """Keep every `seq` up to this one from being given out again, even after a power cut."""


class Database(Reader, Protocol):
    """Safe in any thread. Its own `query` runs one statement on what is committed."""

    clock: Callable[[], int] | None
    """Gives milliseconds since 1970. With None, the time is the database's own."""

    @property
    def dialect(self) -> Literal["sqlite", "postgres"]: ...

    @property
    def words(self) -> Mapping[str, str]:
        """What differs between dialects, for `str.format_map`.

        Column types `int`, `text` and `blob`; `clustered` after a table that is all key;
        `for_update` and `skip_locked` after a SELECT from `runs r`. `lock_name` is a query that
        keeps out, until the commit, every other transaction that runs it with the same text.
        `share_new_tables`, where there are roles, is a statement that ends every migration.
        """

    @property
    def location(self) -> str: ...

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Call `work` on one snapshot. Writers are not held up."""

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        """Call `work` in a transaction, which commits unless it raises.

        Exclusive transactions run one at a time, across all processes. `work` may be called
        again, even after a commit whose answer was lost, so it must be safe to repeat.
        """

    def owner(self) -> int:
        """A number for which `alive()` holds until this process closes the database or dies."""

    def compact(self, tables: Sequence[str]) -> None:
        """Give back the space of rows deleted from `tables`, and leave no copy of them there."""

    def close(self) -> None: ...


def escape(text: str) -> str:
    """`text` in a form that any text column can hold. Different texts stay different."""
    plain = text.replace("\\", "\\\\").replace("\0", "\\u0000")
    return plain if plain.isascii() else plain.encode("utf-8", "backslashreplace").decode()


def unescape(stored: str) -> str:
    if "\\" not in stored:
        return stored
    return re.sub(r"\\(?:\\|u(\w{4}))", lambda m: chr(int(m[1], 16)) if m[1] else "\\", stored)


def bounded(number: int | None) -> int:
    """A caller's cursor or limit as a parameter. None is no bound."""
    return INT_MAX if number is None else max(0, min(number, INT_MAX))


def marks(values: Collection[object]) -> str:
    """Placeholders for a short list in `IN (...)`."""
    return ", ".join("?" * len(values)) or "NULL"
