"""What a PostgreSQL store has besides the engine's tables."""

from kortecx.storage.engine.schema import Migrations
from kortecx.storage.postgres._locks import GATE
from kortecx.storage.postgres._procedure import ROUTINES

_NOW_MS = """CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql AS
    'SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint'"""

# An owner holds the advisory lock of its number on a connection that it keeps open. A standby
# cannot see that lock, and after a restart live owners need a moment to take theirs again.
_ALIVE = """CREATE FUNCTION alive(owner bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_is_in_recovery() OR NOT pg_try_advisory_xact_lock_shared(owner) THEN
        RETURN true;
    END IF;
    RETURN clock_timestamp() - interval '5 s'
        < greatest(pg_postmaster_start_time(), (SELECT max(since) FROM no_crash));
END $$"""

# A crash or a failover empties the unlogged table and ends every connection. Each new connection
# calls this, so the first of them moves seq past whatever may have been seen and lost.
_RECOVER = f"""CREATE OR REPLACE FUNCTION recover() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM no_crash) THEN
        PERFORM pg_advisory_xact_lock({GATE});
        IF NOT EXISTS (SELECT FROM no_crash) THEN
            UPDATE journal_meta SET value = greatest(value, (SELECT max(seq) FROM reservations))
                WHERE name = 'seq_floor';
            INSERT INTO no_crash VALUES (now());
        END IF;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN;  -- a role that only reads
END $$"""

# This leaves out the functions of format 1 that format 2 drops or replaces.
_FORMAT_1 = (
    "CREATE UNLOGGED TABLE no_crash (since timestamptz NOT NULL)",
    "INSERT INTO no_crash VALUES ('-infinity')",
    # Told that there are few runs, the planner looks for one run's facts by walking them all.
    "ALTER TABLE facts ALTER run SET (n_distinct = -0.05)",
    # Statistics keep samples of a column, which erasure would miss.
    "ALTER TABLE contents ALTER data SET STATISTICS 0",
    "ALTER TABLE chunks ALTER data SET STATISTICS 0",
    _NOW_MS,
    _ALIVE,
    "CREATE SEQUENCE last_seq MINVALUE 0",
)

_FORMAT_2 = (
    # Every append of format 1 calls one of these, so a process that is still running that code
    # can add nothing more.
    "DROP FUNCTION IF EXISTS append_fact, reserve",
    # Setting it is the cheapest write there is, for a transaction that is only there to be flushed.
    # It is renamed rather than made anew, so that every role that wrote keeps its right to it.
    "ALTER SEQUENCE last_seq RENAME TO flushes",
    "ALTER TABLE streams ALTER data SET STATISTICS 0",
    # Left to itself, the server would compress each chunk over 2 KB or move it to another table.
    "ALTER TABLE chunks SET (toast_tuple_target = 8160)",
    _RECOVER,
    *ROUTINES,
)

MIGRATIONS: Migrations = (_FORMAT_1, _FORMAT_2)
