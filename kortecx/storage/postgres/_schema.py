"""What a PostgreSQL store has besides the engine's tables."""

from kortecx.storage.engine.schema import Migrations

LOCK = "pg_advisory_xact_lock(1802658936, hashtext('{schema}'))"
"""Held by an exclusive transaction until it commits, which is what puts seq in commit order."""

_LOCK_HERE = "pg_advisory_xact_lock(1802658936, hashtext(current_schema()))"

_NOW_MS = """CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql AS
    'SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint'"""

# An owner holds the advisory lock of its number on a connection that it keeps open.
_ALIVE = """CREATE FUNCTION alive(owner bigint) RETURNS boolean LANGUAGE sql AS
    'SELECT NOT pg_try_advisory_xact_lock_shared(owner)'"""

_ANNOUNCE = """CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(TG_TABLE_SCHEMA, '');
    RETURN NULL;
END $$"""

# Readers see an unflushed fact at once, and a crash may then take it back. So seqs are reserved
# ahead by a commit that is flushed.
_RESERVE = """CREATE FUNCTION reserve(wanted bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    reserved bigint := (SELECT seq FROM reservations WHERE owner = 0);
BEGIN
    IF reserved IS NULL OR wanted > reserved THEN
        reserved := wanted + 4096;
        INSERT INTO reservations VALUES (0, reserved)
            ON CONFLICT (owner) DO UPDATE SET seq = excluded.seq;
        IF current_setting('synchronous_commit') = 'off' THEN
            SET LOCAL synchronous_commit = on;
        END IF;
    END IF;
    RETURN reserved;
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
            INSERT INTO no_crash VALUES (now());
        END IF;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN;  -- a role that only reads
END $$"""

# The commonest appends, any number of them, in one round trip and one flush. It decides nothing:
# a batch whose run is not as the client expects gets null, and goes through the engine.
_APPEND_PLAIN = f"""CREATE FUNCTION append_plain(batches jsonb, flush boolean) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    batch jsonb;
    item jsonb;
    r record;
    tip record;
    last_seq bigint;
    seqs bigint[];
BEGIN
    IF NOT flush THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    PERFORM {_LOCK_HERE};
    SELECT greatest(max(value), (SELECT max(seq) FROM facts)) INTO last_seq
        FROM journal_meta WHERE name IN ('seq_floor', 'pruned_through');
    <<each_batch>>
    FOR b IN 0 .. jsonb_array_length(batches) - 1 LOOP
        batch := batches -> b;
        seqs[b + 1] := NULL;
        SELECT run, epoch, owner, has_effects INTO r FROM runs
            WHERE run_id = batch ->> 'run_id' FOR NO KEY UPDATE;
        CONTINUE WHEN NOT FOUND;
        CONTINUE WHEN batch ->> 'epoch' IS NOT NULL
            AND (r.owner IS NULL OR r.epoch <> (batch ->> 'epoch')::bigint);
        SELECT idx, head INTO tip FROM facts WHERE run = r.run ORDER BY seq DESC LIMIT 1;
        CONTINUE WHEN tip.head IS DISTINCT FROM decode(batch ->> 'head', 'base64');
        FOR n IN 0 .. jsonb_array_length(batch -> 'needs') - 1 LOOP
            PERFORM FROM contents WHERE ref = decode(batch -> 'needs' ->> n, 'base64');
            CONTINUE each_batch WHEN NOT FOUND;
        END LOOP;

        FOR n IN 0 .. jsonb_array_length(batch -> 'values') - 1 LOOP
            item := batch -> 'values' -> n;
            INSERT INTO contents VALUES (
                decode(item ->> 0, 'base64'), (item ->> 1)::bigint, NULL,
                decode(item ->> 2, 'base64')) ON CONFLICT DO NOTHING;
        END LOOP;
        FOR n IN 0 .. jsonb_array_length(batch -> 'holds') - 1 LOOP
            INSERT INTO holds VALUES (decode(batch -> 'holds' ->> n, 'base64'), r.run)
                ON CONFLICT DO NOTHING;
        END LOOP;
        FOR n IN 0 .. jsonb_array_length(batch -> 'facts') - 1 LOOP
            item := batch -> 'facts' -> n;
            last_seq := last_seq + 1;
            INSERT INTO facts VALUES (
                last_seq, r.run, tip.idx + n + 1, item ->> 0,
                decode(item ->> 1, 'base64'), decode(item ->> 2, 'base64'));
            IF r.has_effects = 1 AND item ->> 3 IS NOT NULL THEN
                DELETE FROM pending WHERE run = r.run AND step = item ->> 3 AND approval_id IS NULL;
            END IF;
        END LOOP;
        seqs[b + 1] := last_seq;
    END LOOP;
    last_seq := reserve(last_seq);
    RETURN seqs;
END $$"""

_FORMAT_1 = (
    "CREATE UNLOGGED TABLE no_crash (since timestamptz NOT NULL)",
    "INSERT INTO no_crash VALUES (now())",
    # Told that there are few runs, the planner looks for one run's facts by walking them all.
    "ALTER TABLE facts ALTER run SET (n_distinct = -0.05)",
    # Statistics keep samples of a column, which erasure would miss.
    "ALTER TABLE contents ALTER data SET STATISTICS 0",
    "ALTER TABLE chunks ALTER data SET STATISTICS 0",
    _NOW_MS,
    _ALIVE,
    _ANNOUNCE,
    "CREATE TRIGGER announce AFTER INSERT ON facts EXECUTE FUNCTION announce()",
    _RESERVE,
    _RECOVER,
    _APPEND_PLAIN,
)

MIGRATIONS: Migrations = (_FORMAT_1,)
