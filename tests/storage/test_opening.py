"""Locations, format versions and migrations."""

import pytest

from kortecx.errors import InvalidInput, NotFound, StorageError
from kortecx.facts import Noted
from kortecx.storage import open_backend, upkeep
from kortecx.storage.engine import schema
from kortecx.testing.contract._given import at_once, new_run

ADDS_TABLE = ("CREATE TABLE later (n {int})", "INSERT INTO later VALUES (1)")
DOUBLES = ("UPDATE later SET n = n * 2",)
ADDS_ONE = ("UPDATE later SET n = n + 1",)


def migrate_to(backend, *later):
    schema.migrate(backend.db, "journal", (*schema.MIGRATIONS, *later), lambda tx: None)


def version(backend):
    return backend.db.read(lambda tx: schema.format_version(tx, "journal"))


def test_reading_creates_no_store(location):
    for _ in range(2):
        with pytest.raises(NotFound, match="There is no store at"):
            open_backend(location, create=False)


def test_closed_store_says_so(backend):
    run_id = new_run(backend)
    backend.close()
    backend.close()
    for call in (backend.journal.head, lambda: backend.journal.append(run_id, [Noted("a")])):
        with pytest.raises(StorageError, match="is closed"):
            call()


@pytest.mark.parametrize(
    "location",
    [
        "",
        "nul\0",
        None,
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql+psycopg://me:hunter2@127.0.0.1/db",
        "jdbc:postgresql://127.0.0.1/db?password=hunter2",
        " postgresql://me:hunter2@127.0.0.1/db",
        "postgresql:/me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_what_is_no_location_is_refused_unquoted(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="postgresql://") as refusal:
        open_backend(location)
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_unknown_durability_is_refused():
    with pytest.raises(InvalidInput, match='"full" or "process"'):
        open_backend(":memory:", durability="none")


def test_kind_too_long_to_index_is_refused(backend):
    with pytest.raises(InvalidInput, match="kind of a fact"):
        new_run(backend, b'{"type":"%s"}' % (b"k" * 513))


def test_migrations_run_in_order_and_once_however_many_try(location, backend):
    new_run(backend)
    others = [open_backend(location) for _ in range(4)]
    migrate_to(backend, ADDS_TABLE)
    at_once(4, lambda n: migrate_to(others[n], ADDS_TABLE, ADDS_ONE, DOUBLES))
    for other in others:
        other.close()
    assert backend.db.query("SELECT n FROM later") == [(4,)]
    assert version(backend) == len(schema.MIGRATIONS) + 3
    assert len(backend.journal.read()) == 1


def test_failed_migration_leaves_the_old_format_whole(location, backend):
    with pytest.raises(StorageError):
        migrate_to(backend, ADDS_TABLE, ("UPDATE no_such_table SET n = 1",))
    assert version(backend) == len(schema.MIGRATIONS)
    assert not backend.db.read(lambda tx: tx.has_table("later"))


@pytest.mark.parametrize("create", [True, False])
def test_newer_format_is_refused_untouched(location, backend, create):
    migrate_to(backend, ADDS_TABLE)
    newer = version(backend)
    with pytest.raises(StorageError, match=f"journal format {newer}.*upgrade kortecx"):
        open_backend(location, create=create)
    assert version(backend) == newer


def test_seq_is_not_reused_after_everything_is_pruned(location):
    with open_backend(location) as backend:
        new_run(backend, Noted("a"), b'{"type":"run_ended","status":"finished"}')
        upkeep.prune(backend, older_than_s=0)
    with open_backend(location) as backend:
        journal = backend.journal
        assert (journal.read(), journal.head(), journal.pruned_through()) == ([], 3, 3)
        new_run(backend)
        assert journal.read()[0].seq > 3
