"""What a PostgreSQL store has besides the engine's tables."""

from kortecx.storage.engine.schema import Migrations

LOCK = "pg_advisory_xact_lock(1802658936, hashtext('{schema}'))"
"""Held by an exclusive transaction until it commits, which is what puts seq in commit order."""

_LOCK_HERE = "pg_advisory_xact_lock(1802658936, hashtext(current_schema()))"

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

RESERVED_AT_LEAST = 1024
"""How many seqs beyond its argument `reserve` leaves reserved."""

_NOTIFY = "pg_notify(current_schema(), '')"

# Readers see an unflushed fact at once, and a crash may then take it back. So seqs are reserved
# ahead by a commit that is flushed.
_RESERVE = f"""CREATE FUNCTION reserve(wanted bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setval('last_seq', wanted), {_NOTIFY};
    IF NOT EXISTS (
        SELECT FROM reservations WHERE owner = 0 AND seq >= wanted + {RESERVED_AT_LEAST}
    ) THEN
        INSERT INTO reservations VALUES (0, wanted + {4 * RESERVED_AT_LEAST})
            ON CONFLICT (owner) DO UPDATE SET seq = excluded.seq;
        IF current_setting('synchronous_commit') = 'off' THEN
            SET LOCAL synchronous_commit = on;
        END IF;
    END IF;
END $$"""

# A crash or a failover empties the unlogged table and ends every connection. Each new connection
# calls this, so the first of them moves seq past whatever may have been seen and lost.
_RECOVER = f"""CREATE FUNCTION recover() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM no_crash) THEN
        PERFORM {_LOCK_HERE};
        IF NOT EXISTS (SELECT FROM no_crash) THEN
            UPDATE journal_meta SET value = greatest(value, (SELECT max(seq) FROM reservations))
                WHERE name = 'seq_floor';
            PERFORM setval('last_seq', value) FROM journal_meta WHERE name = 'seq_floor';
            INSERT INTO no_crash VALUES (now());
        END IF;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN;  -- a role that only reads
END $$"""

FACT_PARAMETERS = {
    "its_run": "text",
    "its_epoch": "bigint",
    "previous": "bytea",
    "place": "bigint",
    "its_kind": "text",
    "its_data": "bytea",
    "its_head": "bytea",
    "resolves": "text",
    "value_ref": "bytea",
    "value_data": "bytea",
    "value_root": "bytea",
    "needs": "bytea",
}

# It decides nothing: where the run is not as the client expects it returns null, and the batch
# goes through the engine. Every statement and expression here is paid for by every step.
_APPEND_FACT = f"""CREATE FUNCTION append_fact(
    flush boolean, reserved bigint, {", ".join(map(" ".join, FACT_PARAMETERS.items()))}
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    done text := {_LOCK_HERE};
    number bigint;
    effects bigint;
    its_seq bigint;
BEGIN
    SELECT run, has_effects INTO number, effects FROM runs r
        WHERE run_id = its_run AND (its_epoch IS NULL OR (epoch = its_epoch AND owner IS NOT NULL))
        AND previous = (SELECT head FROM facts f WHERE f.run = r.run ORDER BY seq DESC LIMIT 1)
        FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF needs IS NOT NULL THEN
        IF EXISTS (SELECT FROM generate_series(1, length(needs), 32) AS n
            WHERE (SELECT size FROM contents WHERE ref = substr(needs, n, 32)) IS NULL
        ) THEN
            RETURN NULL;
        END IF;
        INSERT INTO holds SELECT substr(needs, n, 32), number
            FROM generate_series(1, length(needs), 32) AS n ON CONFLICT DO NOTHING;
    END IF;
    IF value_ref IS NOT NULL THEN
        IF value_root IS NULL THEN
            INSERT INTO contents VALUES (value_ref, length(value_data), NULL, value_data)
                ON CONFLICT DO NOTHING;
        ELSE
            INSERT INTO chunks VALUES (value_root, 0, value_data) ON CONFLICT DO NOTHING;
            INSERT INTO contents VALUES (value_ref, length(value_data), value_root, NULL)
                ON CONFLICT DO NOTHING;
        END IF;
        INSERT INTO holds VALUES (value_ref, number) ON CONFLICT DO NOTHING;
    END IF;
    IF effects = 1 THEN
        DELETE FROM pending WHERE run = number AND step = resolves AND approval_id IS NULL;
    END IF;
    INSERT INTO facts VALUES (nextval('last_seq'), number, place, its_kind, its_data, its_head)
        RETURNING seq, {_NOTIFY} INTO its_seq, done;
    IF its_seq > reserved THEN
        PERFORM reserve(its_seq);
    ELSIF NOT flush THEN
        done := set_config('synchronous_commit', 'off', true);
    END IF;
    RETURN its_seq;
END $$"""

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
    # The engine sets it at every append, so that `append_fact` need not work out the next seq.
    "CREATE SEQUENCE last_seq MINVALUE 0",
    _RESERVE,
    _RECOVER,
    _APPEND_FACT,
)

MIGRATIONS: Migrations = (_FORMAT_1,)
