"""Servers that are read-only for a while, and standbys."""

from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

from kortecx.errors import StorageError
from kortecx.facts import Noted
from kortecx.storage import open_backend
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import eventually, facts_of, new_run, owned_run, row
from tests.support.relay import Relay


def test_open_store_writes_again_as_soon_as_a_read_only_spell_ends(cluster):
    address = f"127.0.0.1:{urlsplit(cluster.url).port}/postgres"
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE app LOGIN PASSWORD 'app'")
        admin.execute("CREATE SCHEMA kortecx AUTHORIZATION app")
        with open_backend(f"postgresql://app:app@{address}") as backend:
            run_id = new_run(backend)
            admin.execute("ALTER ROLE app SET default_transaction_read_only = on")
            admin.execute(
                "SELECT pg_terminate_backend(pid, 9999) FROM pg_stat_activity WHERE usename = 'app'"
            )
            with pytest.raises(StorageError, match="is read-only"):
                backend.journal.append(run_id, [Noted("refused")])
            assert facts_of(backend, run_id) == []

            admin.execute("ALTER ROLE app RESET default_transaction_read_only")

            lease = backend.leases.acquire(run_id, 60)
            backend.journal.append(run_id, [Noted("later")], lease=lease)
            assert facts_of(backend, run_id) == [Noted("later")]


@pytest.fixture
def standby(cluster):
    """A standby of a store that has one run, with a fact that a reader may have seen."""
    with open_backend(cluster.url) as primary:
        new_run(primary, Noted("a"))
    standby = cluster.standby()
    yield standby
    standby.remove()


def test_tail_on_a_standby_follows_without_reconnecting(cluster, standby):
    with (
        open_backend(cluster.url) as primary,
        closing(Relay(standby.url)) as relay,
        open_backend(relay.url) as tail,
    ):
        assert tail.journal.wait(tail.journal.head(), 1.5) == 2
        assert relay.connections <= 6

        new_run(primary)
        eventually(lambda: tail.journal.wait(2, 1) == 3)


def test_store_that_was_opened_on_a_standby_writes_once_that_is_promoted(cluster, standby):
    with open_backend(standby.url) as backend:
        with pytest.raises(StorageError, match="is read-only; connect to the primary"):
            owned_run(backend)
        with psycopg.connect(standby.url, autocommit=True) as admin:
            admin.execute("SELECT pg_promote()")
        with open_backend(cluster.url) as old_primary:
            lost = old_primary.journal.append(new_run(old_primary), [Noted("lost")]).seq

        first = new_run(backend)
        lease = owned_run(backend)

        assert row(backend, first).registered_seq > lost
        assert row(backend, lease.run_id).held
        assert verify(backend).ok
