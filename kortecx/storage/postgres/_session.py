"""One connection: how it is set up, and the engine's `Transaction` on it."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import psycopg
from psycopg import generators
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8BinaryDumper, Int8Dumper

from kortecx.storage.engine.database import Params, Row

Connection: TypeAlias = psycopg.Connection[Any]

# Plans are cached, and one made while a table was tiny would scan it for ever after.
# A session that begins read-only stays so, even on a standby that is promoted, because it has not
# been through `recover`. It is replaced at the first write that it refuses.
_SETTINGS = """SET search_path = "{schema}"; SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET jit = off; SET idle_session_timeout = 0;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config('default_transaction_read_only', 'on', false)
        WHERE current_setting('transaction_read_only') = 'on'"""
_INSERT = re.compile(r"(INSERT .* VALUES )(\([?, ]+\))(.*)", re.DOTALL)
_ROWS_MAX = 100


def configure(connection: Connection, schema: str) -> None:
    """Make a new connection ready for the store in `schema`."""
    # One type for every int means one prepared statement for each query.
    # A list goes as text, and would keep the narrow type of a transaction's first list of ints.
    connection.adapters.register_dumper(int, Int8Dumper)
    connection.adapters.register_dumper(int, Int8BinaryDumper)
    session = Session(connection)
    session.script(_SETTINGS.format(schema=schema))
    if session.has_table("no_crash"):
        session.script("SELECT recover()")


@lru_cache(512)
def _numbered(sql: str) -> bytes:
    count = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(count)}", sql.replace("IN (*)", "= ANY(?)")).encode()


class Session:
    """A connection for the length of one piece of work, or with `for_life` for all of its own."""

    def __init__(self, connection: Connection, *, for_life: bool = False) -> None:
        self._prepared: dict[str, bytes] | None = {} if for_life else None
        self.connection = connection
        self._cursor = psycopg.RawCursor(connection)

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self._cursor.execute(_numbered(sql), params, binary=True).fetchall()

    def query_in(self, sql: str, values: Collection[object], params: Params = ()) -> list[Row]:
        return self.query(sql, (*params, list(values))) if values else []

    def execute(self, sql: str, params: Params = ()) -> int:
        return self._cursor.execute(_numbered(sql), params).rowcount

    def many(self, sql: str, rows: Iterable[Params]) -> None:
        insert = _INSERT.fullmatch(sql)
        if insert is None:
            self._cursor.executemany(_numbered(sql), rows)
            return
        # `executemany` is a pipeline, and no timeout ends one whose client freezes halfway.
        remaining = iter(rows)
        while part := list(itertools.islice(remaining, _ROWS_MAX)):
            whole = f"{insert[1]}{', '.join([insert[2]] * len(part))}{insert[3]}"
            self.execute(whole, [value for row in part for value in row])

    def call(self, sql: str, params: Sequence[bytes | None]) -> list[int]:
        """Call a procedure with parameters in binary form, and return its integers. NULL is 0.

        This goes straight to libpq, since a cursor would double what an append costs the client.
        """
        pgconn = self.connection.pgconn
        formats = [Format.BINARY] * len(params)
        if self._prepared is None:
            pgconn.send_query_params(_numbered(sql), params, None, formats)
        else:
            if sql not in self._prepared:
                name = b"kortecx_%d" % len(self._prepared)
                pgconn.send_prepare(name, _numbered(sql))
                self._result()
                self._prepared[sql] = name
            pgconn.send_query_prepared(self._prepared[sql], params, formats)
        result = self._result()
        return [int(result.get_value(0, column) or 0) for column in range(result.nfields)]

    def _result(self) -> PGresult:
        results: list[PGresult] = self.connection.wait(generators.execute(self.connection.pgconn))
        # A commit that fails does so after the procedure has answered.
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        return results[0]

    def script(self, sql: str) -> None:
        """Several statements in one round trip."""
        self._cursor.execute(sql.encode(), prepare=False)

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.query(sql, (name,)))

    def reserve(self, seq: int) -> None:
        self.execute("SELECT reserve_seqs(?)", (seq,))
