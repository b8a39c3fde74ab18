"""The tables, and the ordered migrations that bring a database up to them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from kortecx.errors import StorageError
from kortecx.storage.engine.database import Database, Transaction

Migrations: TypeAlias = Sequence[Sequence[str]]
"""The statements of each format version, from 1. A version that has shipped never changes."""

# Everywhere, `run` is the seq of the run's first fact. A run's count and head are those of its
# last fact, so an ordinary append leaves `runs` alone.
_FORMAT_1 = (
    "INSERT INTO journal_meta VALUES ('seq_floor', 0), ('pruned_through', 0), ('totals_seq', 0)",
    """CREATE TABLE facts (
        seq {int} PRIMARY KEY, run {int} NOT NULL, idx {int} NOT NULL, kind {text} NOT NULL,
        data {blob} NOT NULL, head {blob} NOT NULL)""",
    "CREATE INDEX facts_by_run ON facts (run, seq)",
    """CREATE TABLE runs (
        run {int} PRIMARY KEY, run_id {text} NOT NULL UNIQUE, name {text} NOT NULL,
        mode {text} NOT NULL, registered_ms {int} NOT NULL, family {text} NOT NULL,
        source_run {text}, parent_run {text}, session {text}, tags {text} NOT NULL,
        status {text} NOT NULL, queued {int} NOT NULL, erased {int} NOT NULL,
        ended_seq {int}, ended_ms {int}, barred {int} NOT NULL, answered {int} NOT NULL,
        has_effects {int} NOT NULL, claimable {int} NOT NULL, parked {int} NOT NULL DEFAULT 0,
        epoch {int} NOT NULL DEFAULT 0, owner {int}, owner_name {text}, ticket {int},
        expires_ms {int})""",
    "CREATE INDEX runs_by_name ON runs (name, run)",
    "CREATE INDEX runs_by_status ON runs (status, run)",
    "CREATE INDEX runs_by_name_and_status ON runs (name, status, run)",
    "CREATE INDEX runs_by_family ON runs (family, run)",
    "CREATE INDEX runs_by_source ON runs (source_run, run) WHERE source_run IS NOT NULL",
    "CREATE INDEX runs_by_parent ON runs (parent_run, run) WHERE parent_run IS NOT NULL",
    "CREATE INDEX runs_by_session ON runs (session, run) WHERE session IS NOT NULL",
    "CREATE INDEX runs_failed ON runs (status, ended_seq) WHERE status = 'failed'",
    "CREATE INDEX runs_claimable ON runs (name, run) WHERE claimable = 1 AND parked = 0",
    """CREATE TABLE run_tags (
        tag {text} NOT NULL, run {int} NOT NULL, PRIMARY KEY (tag, run)) {clustered}""",
    """CREATE TABLE run_keys (
        key_id {text} PRIMARY KEY, run_id {text} NOT NULL, args_ref {text}) {clustered}""",
    """CREATE TABLE pending (
        seq {int} PRIMARY KEY, run {int} NOT NULL, kind {text} NOT NULL, step {text} NOT NULL,
        approval_id {text}, waiting {int} NOT NULL)""",
    "CREATE INDEX pending_by_run ON pending (run, step)",
    "CREATE INDEX pending_waiting ON pending (kind, seq) WHERE waiting = 1",
    "CREATE INDEX pending_by_id ON pending (approval_id) WHERE approval_id IS NOT NULL",
    """CREATE TABLE totals (
        kind {text} NOT NULL, reason {text} NOT NULL, count {int} NOT NULL,
        PRIMARY KEY (kind, reason)) {clustered}""",
    """CREATE TABLE contents (
        ref {blob} PRIMARY KEY, size {int} NOT NULL, root {blob}, data {blob})""",
    "CREATE TABLE chunks (id {blob} PRIMARY KEY, level {int} NOT NULL, data {blob} NOT NULL)",
    """CREATE TABLE holds (
        ref {blob} NOT NULL, run {int} NOT NULL, PRIMARY KEY (ref, run)) {clustered}""",
    """CREATE TABLE uploads (
        ref {blob} NOT NULL, party {text} NOT NULL, at_ms {int} NOT NULL,
        PRIMARY KEY (ref, party)) {clustered}""",
    "CREATE TABLE reservations (owner {int} PRIMARY KEY, seq {int} NOT NULL)",
)

OPEN_TURN = """{r}session IS NOT NULL AND {r}ended_seq IS NULL AND {r}mode = 'durable'
    AND {r}source_run IS NULL AND {r}parent_run IS NULL"""
"""Whether a run is an unended turn of a session. `{r}` is the table's alias, with its dot."""

# A new store is made as format 1 and then migrated, so every store has the same tables.
_FORMAT_2: tuple[str, ...] = (
    # A process of format 1 may still have the store open, and would misread the new runs. Each of
    # its appends names the first of these columns and each of its leases the second, so both fail.
    "ALTER TABLE runs RENAME COLUMN has_effects TO staged_effects",
    "ALTER TABLE runs RENAME COLUMN ticket TO grant_ticket",
    # `kind` is empty for every kind. `reader` is null for a kind that it no longer reads.
    """CREATE TABLE subscriptions (
        name {text} NOT NULL, kind {text} NOT NULL, seq {int} NOT NULL, reader {int},
        PRIMARY KEY (name, kind)) {clustered}""",
    "CREATE INDEX runs_by_time ON runs (registered_ms, run)",
    # No run of format 1 waits for a time, a message or a child, so the defaults are right for all.
    "ALTER TABLE runs ADD COLUMN due_ms {int}",
    "ALTER TABLE runs ADD COLUMN wake_ms {int}",
    "ALTER TABLE runs ADD COLUMN awaited {text} NOT NULL DEFAULT ''",
    "ALTER TABLE runs ADD COLUMN arrivals {int} NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN under_way {int} NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN has_parent {int} NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN has_children {int} NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN unannounced {int} NOT NULL DEFAULT 0",
    "CREATE INDEX runs_waking ON runs (name, wake_ms) WHERE wake_ms IS NOT NULL AND parked = 0",
    f"CREATE INDEX runs_in_line ON runs (session, run) WHERE {OPEN_TURN.format(r='')}",
    """CREATE TABLE slots (
        slot {int} PRIMARY KEY, name {text} NOT NULL, run {int} NOT NULL, epoch {int} NOT NULL,
        taken_ms {int} NOT NULL, given_back {int} NOT NULL)""",
    "CREATE INDEX slots_by_time ON slots (name, taken_ms)",
    "CREATE INDEX slots_in_use ON slots (name) WHERE given_back = 0",
    """CREATE TABLE schedules (
        name {text} PRIMARY KEY, rule {text} NOT NULL, since_ms {int} NOT NULL) {clustered}""",
    """CREATE TABLE streams (
        run {int} NOT NULL, number {int} NOT NULL, after_seq {int} NOT NULL, step {text} NOT NULL,
        kind {text} NOT NULL, attempt {int} NOT NULL, char_offset {int} NOT NULL,
        data {blob} NOT NULL, PRIMARY KEY (run, number)) {clustered}""",
    "CREATE INDEX streams_by_step ON streams (run, step, kind)",
)

MIGRATIONS: Migrations = (_FORMAT_1, _FORMAT_2)

HEAD = """(SELECT max(seq) FROM (
    SELECT max(seq) AS seq FROM facts
    UNION ALL SELECT value FROM journal_meta WHERE name = 'pruned_through') AS ends)"""
"""The highest seq ever committed."""


def held(r: str) -> str:
    """Whether a live process owns the run that goes by this alias."""
    return f"({r}.owner IS NOT NULL AND {r}.expires_ms > now_ms() AND alive({r}.owner))"


HELD = held("r")
"""Whether a live process owns the run `r`."""


def format_version(tx: Transaction, name: str) -> int | None:
    """The version of the journal or of a sidecar, or None if it has not been created."""
    if not tx.has_table(f"{name}_meta"):
        return None
    rows = tx.query(f"SELECT value FROM {name}_meta WHERE name = 'version'")
    return int(rows[0][0]) if rows else None


def migrate(
    db: Database, name: str, migrations: Migrations, on_create: Callable[[Transaction], object]
) -> None:
    """Create or upgrade the tables of `name` in one transaction, however many processes try."""

    def create_or_upgrade(tx: Transaction) -> None:
        if upgrade(db, tx, name, migrations):
            on_create(tx)

    if db.read(lambda tx: known_version(db, tx, name, migrations)) != len(migrations):
        db.write(create_or_upgrade)


def known_version(db: Database, tx: Transaction, name: str, migrations: Migrations) -> int | None:
    """Like `format_version`, but one that is newer than `migrations` is refused."""
    found = format_version(tx, name)
    if found is not None and found > len(migrations):
        raise StorageError(
            f"The store at {db.location} has {name} format {found}, and this release of "
            f"kortecx reads up to {len(migrations)}; upgrade kortecx to open it."
        )
    return found


def upgrade(db: Database, tx: Transaction, name: str, migrations: Migrations) -> bool:
    """Apply what `name` lacks, in the caller's exclusive transaction. Says whether it was new."""
    found = known_version(db, tx, name, migrations)
    if found == len(migrations):
        return False
    if found is None:
        _create_meta(tx, name, db.words)
    elif name == "journal":
        _refuse_live_owners(db, tx, found)
    for statements in migrations[found:]:
        for statement in statements:
            tx.execute(statement.format_map(db.words))
    tx.execute(f"UPDATE {name}_meta SET value = ? WHERE name = 'version'", (len(migrations),))
    if share_new_tables := db.words.get("share_new_tables"):
        tx.execute(share_new_tables)
    return found is None


def _refuse_live_owners(db: Database, tx: Transaction, found: int) -> None:
    """After the upgrade they could not commit the steps and effects that they have under way."""
    for run_id, owner_name in tx.query(
        f"SELECT run_id, owner_name FROM runs r WHERE {HELD} LIMIT 1"
    ):
        raise StorageError(
            f"The store at {db.location} has format {found}, and cannot be upgraded while an older "
            f"kortecx ({owner_name}) is executing run {run_id}; stop the older processes first."
        )


def start_telemetry(tx: Transaction, words: Mapping[str, str]) -> None:
    """Record, as a store is created, that its telemetry has missed nothing."""
    if format_version(tx, "telemetry") is None:
        _create_meta(tx, "telemetry", words)
        tx.execute("INSERT INTO telemetry_meta VALUES ('origin', 0)")


def _create_meta(tx: Transaction, name: str, words: Mapping[str, str]) -> None:
    columns = "(name {text} PRIMARY KEY, value {int} NOT NULL) {clustered}".format_map(words)
    tx.execute(f"CREATE TABLE {name}_meta {columns}")
    tx.execute(f"INSERT INTO {name}_meta VALUES ('version', 0)")
