"""Noticing that a store has been restored, or that a standby has taken over.

Two rows of `journal_meta` say where the store was last written:

- `home` is made of its table's id and the id of the transaction that wrote it. Restoring a dump
  writes the row again in another table and transaction, so the number no longer fits. Vacuuming
  and physical replication keep both ids.
- `timeline` is the server's, which every promotion and point-in-time recovery changes. Whether
  that lost anything, the server cannot tell.

Each new connection looks before it is used, because a process may outlive a failover.
"""

import logging
from contextlib import suppress

from psycopg import errors

from kortecx.storage.engine import Transaction, restores, schema
from kortecx.storage.postgres._locks import GATE
from kortecx.storage.postgres._session import Session

_log = logging.getLogger("kortecx")

_MARK = """INSERT INTO journal_meta VALUES
    ('home', CAST(CAST('journal_meta' AS regclass) AS bigint) + mod(txid_current(), 4294967296))
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""

_HAS_MOVED = """SELECT 1 FROM journal_meta WHERE name = 'home'
    AND value <> CAST(tableoid AS bigint) + CAST(CAST(xmin AS text) AS bigint)"""

_MARK_TIMELINE = """INSERT INTO journal_meta VALUES ('timeline', ?)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""

_IS_NOT_OFFERED = (
    errors.InsufficientPrivilege,
    errors.FeatureNotSupported,
    errors.ObjectNotInPrerequisiteState,
    errors.UndefinedFunction,
)


def mark_home(tx: Transaction, timeline: int) -> None:
    """Record where the store is now."""
    tx.execute(_MARK)
    tx.execute(_MARK_TIMELINE, (timeline,))
    if not timeline:
        _log.warning(
            "The server does not tell this role its timeline, so a failover or a recovery "
            "would go unnoticed. Allow it pg_current_wal_lsn() and pg_walfile_name()."
        )


def notice(session: Session) -> None:
    """If the store may have gone back, hold its runs. Of several processes, the first does."""
    with suppress(errors.InsufficientPrivilege):  # A role that only reads executes no runs.
        if session.query("SHOW transaction_read_only") == [("on",)]:
            return
        if schema.format_version(session, "journal") != len(schema.MIGRATIONS):
            return
        timeline = timeline_of(session)
        marked = _marked_timeline(session)
        is_marked = marked == timeline if timeline else marked is not None
        if is_marked and not session.query(_HAS_MOVED):
            return
        with session.connection.transaction():
            session.script(f"SELECT pg_advisory_xact_lock({GATE})")
            event = _what_happened(session, timeline)
            unended = restores.go_on_after_restore(session) if event else 0
            mark_home(session, timeline)
        if unended:
            _log.warning(
                "This store %s, so no worker will take its unended runs (%d). %s",
                event,
                unended,
                restores.ADVICE,
            )


def _what_happened(tx: Transaction, timeline: int) -> str | None:
    if tx.query(_HAS_MOVED):
        return "was restored from a dump"
    marked = _marked_timeline(tx)
    if marked and timeline and marked != timeline:
        return "has failed over or been recovered to an earlier time"
    return None


def _marked_timeline(tx: Transaction) -> int | None:
    rows = tx.query("SELECT value FROM journal_meta WHERE name = 'timeline'")
    return int(rows[0][0]) if rows else None


def timeline_of(session: Session) -> int:
    """0 if the server does not say. Unlike the control file, the log's name changes at once."""
    try:
        [(log_name,)] = session.query("SELECT pg_walfile_name(pg_current_wal_lsn())")
    except _IS_NOT_OFFERED:
        return 0
    return int(log_name[:8], 16)
