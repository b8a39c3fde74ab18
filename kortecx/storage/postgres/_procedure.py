"""The server's half of an append: the procedure `append`, and the functions that it calls.

It decides nothing. Where the store is not as the caller expects, it writes nothing and says which
batch it refused. Locks are taken in one order: the gate, the runs' rows, new chunks, new values,
and last the lock on the order of seqs. No lock outlives the call.

Nothing here joins two tables, because a cached plan for a join may have been made while they
were tiny. Every statement and expression is paid for by every step.
"""

from kortecx.storage.postgres._locks import GATE, LISTENING, ORDER

ACCEPTED = -1
"""What `append` answers, in place of the number of a batch that it refused, when all is stored."""

CONTENT_IS_MISSING = 0
"""What it answers there when a chunk or value that the group relies on is not in the store."""

_RESERVED_SEQS = 4096

# Readers see an unflushed fact at once, and a crash may then take it back. So seqs are reserved
# ahead, by a commit that is flushed before anyone goes on.
_RESERVE_SEQS = f"""CREATE FUNCTION reserve_seqs(wanted bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM reservations WHERE owner = 0 AND seq >= wanted) THEN
        INSERT INTO reservations VALUES (0, wanted + {_RESERVED_SEQS})
            ON CONFLICT (owner) DO UPDATE SET seq = excluded.seq;
        IF current_setting('synchronous_commit') = 'off' THEN
            SET LOCAL synchronous_commit = on;
        END IF;
    END IF;
END $$"""

# A run of 0 is a new one, and an epoch of -1 is a writer that needs no lease. The head is read by
# a statement of its own, since one that has waited for a row does not see what was added meanwhile.
_LOCK_RUNS = """CREATE FUNCTION lock_runs(numbers bigint[], epochs bigint[], heads bytea[])
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1 .. cardinality(numbers) LOOP
        CONTINUE WHEN numbers[n] = 0;
        PERFORM FROM runs WHERE run = numbers[n]
            AND (epochs[n] = -1 OR (epoch = epochs[n] AND owner IS NOT NULL)) FOR NO KEY UPDATE;
        IF NOT FOUND THEN
            RETURN n;
        END IF;
        PERFORM WHERE heads[n]
            = (SELECT head FROM facts WHERE run = numbers[n] ORDER BY seq DESC LIMIT 1);
        IF NOT FOUND THEN
            RETURN n;
        END IF;
    END LOOP;
    RETURN NULL;
END $$"""

# Each change is [its batch, the group's facts before that batch, SQL, parameters, is a query].
# One that touches another run may meet a writer that has that run's row and is waiting for the
# order lock. The timeout ends that long before the server would look for a deadlock.
_CHANGE_INDEX = """CREATE FUNCTION change_index(changes jsonb, seq_before bigint)
RETURNS integer LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
    change jsonb;
    row_count bigint;
BEGIN
    FOR n IN 0 .. jsonb_array_length(changes) - 1 LOOP
        change := changes -> n;
        EXECUTE change ->> 2 USING seq_before + (change -> 1)::bigint, change -> 3;
        GET DIAGNOSTICS row_count = ROW_COUNT;
        IF row_count > 0 AND (change -> 4)::boolean THEN
            RETURN (change -> 0)::integer;
        END IF;
    END LOOP;
    RETURN NULL;
END $$"""

_PARAMETERS = (
    *("flush boolean", "flush_unseen boolean"),
    *("numbers bigint[]", "epochs bigint[]", "heads_before bytea[]", "changes jsonb"),
    *("needed_nodes bytea[]", "needed_refs bytea[]"),
    *("node_ids bytea[]", "node_levels bigint[]", "node_data bytea[]"),
    *("value_refs bytea[]", "value_sizes bigint[]", "value_roots bytea[]", "value_data bytea[]"),
    *("held_refs bytea[]", "holders bigint[]"),
    *("fact_runs bigint[]", "places bigint[]", "kinds text[]", "fact_data bytea[]"),
    "heads bytea[]",
)

CALL = f"CALL append({'?, ' * len(_PARAMETERS)}NULL, NULL, NULL)"
"""Its one row has the batch that was refused, the seq before the group, and whether any listen."""

# The first commit does not wait for the disk, and frees the locks. The second, at the end of the
# call, does wait, and the log is ordered. So processes share flushes instead of queueing for them.
_APPEND = f"""CREATE PROCEDURE append(
    {", ".join(_PARAMETERS)},
    OUT refused integer, OUT seq_before bigint, OUT has_listeners integer
) LANGUAGE plpgsql AS $$
DECLARE
    done text := pg_advisory_xact_lock_shared({GATE});
    reserved bigint;
BEGIN
    refused := lock_runs(numbers, epochs, heads_before);
    IF refused IS NULL AND cardinality(needed_nodes) + cardinality(needed_refs) > 0 THEN
        SELECT {CONTENT_IS_MISSING} INTO refused
            WHERE (SELECT count(*) FROM chunks WHERE id = ANY(needed_nodes))
                    < cardinality(needed_nodes)
                OR (SELECT count(*) FROM contents WHERE ref = ANY(needed_refs))
                    < cardinality(needed_refs);
    END IF;
    IF refused IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;
    IF cardinality(node_ids) > 0 THEN
        INSERT INTO chunks SELECT unnest(node_ids), unnest(node_levels), unnest(node_data)
            ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO contents SELECT ref, size, nullif(root, ''), CASE WHEN root = '' THEN data END
        FROM (SELECT unnest(value_refs) AS ref, unnest(value_sizes) AS size,
            unnest(value_roots) AS root, unnest(value_data) AS data) AS new
        ON CONFLICT DO NOTHING;

    done := pg_advisory_xact_lock({ORDER});
    SELECT greatest(
            (SELECT max(seq) FROM facts),
            (SELECT max(value) FROM journal_meta WHERE name IN ('seq_floor', 'pruned_through'))),
        (SELECT seq FROM reservations WHERE owner = 0)
        INTO seq_before, reserved;
    IF changes IS NOT NULL THEN
        refused := change_index(changes, seq_before);
        IF refused IS NOT NULL THEN
            ROLLBACK;
            RETURN;
        END IF;
    END IF;
    INSERT INTO holds SELECT ref, CASE WHEN run < 0 THEN seq_before - run ELSE run END
        FROM (SELECT unnest(held_refs) AS ref, unnest(holders) AS run) AS new
        ON CONFLICT DO NOTHING;
    INSERT INTO facts SELECT seq_before + n, CASE WHEN run < 0 THEN seq_before - run ELSE run END,
            idx, kind, data, head
        FROM (SELECT generate_subscripts(heads, 1) AS n, unnest(fact_runs) AS run,
            unnest(places) AS idx, unnest(kinds) AS kind, unnest(fact_data) AS data,
            unnest(heads) AS head) AS new;
    refused := {ACCEPTED};
    has_listeners := (NOT pg_try_advisory_xact_lock({LISTENING}))::integer;

    IF seq_before + cardinality(heads) > coalesce(reserved, 0) THEN
        PERFORM reserve_seqs(seq_before + cardinality(heads));
        COMMIT;
    ELSIF flush_unseen THEN
        COMMIT;
    ELSE
        done := set_config('synchronous_commit', 'off', true);
        COMMIT;
        IF flush THEN
            done := setval('flushes', 0);
        END IF;
    END IF;
END $$"""

# The caller has counted the facts after `since` up to `until`, under no lock. If the totals have
# moved meanwhile, someone else has counted them too.
_ADD_TOTALS = f"""CREATE PROCEDURE add_totals(
    since bigint, until bigint, kinds text[], reasons text[], counts bigint[]
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared({GATE}), set_config('synchronous_commit', 'off', true);
    UPDATE journal_meta SET value = until WHERE name = 'totals_seq' AND value = since;
    IF FOUND THEN
        INSERT INTO totals SELECT unnest(kinds), unnest(reasons), unnest(counts)
            ON CONFLICT (kind, reason) DO UPDATE SET count = totals.count + excluded.count;
    END IF;
    COMMIT;
END $$"""

ROUTINES = (_RESERVE_SEQS, _LOCK_RUNS, _CHANGE_INDEX, _APPEND, _ADD_TOTALS)
"""The statements that create them in format 2. Once that is released they never change."""
