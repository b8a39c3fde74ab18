"""Servers that are read-only for a while, and standbys."""

from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

import kortecx
from kortecx.client import KxClient
from kortecx.errors import Conflict, LeaseLost, StorageError
from kortecx.facts import Noted, RunInterrupted
from kortecx.storage import open_backend
from kortecx.storage.following import Follower
from kortecx.storage.upkeep import release, verify
from kortecx.testing.contract._given import eventually, facts_of, new_run, owned_run, row
from tests.support.cluster import free_port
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


class Failover:
    """A primary, and a URL that leads to a standby once that has taken over."""

    def __init__(self, primary):
        self.primary = primary
        self.standby = None
        self.port = free_port()
        old_port = urlsplit(primary.url).port
        self.url = primary.url.replace(f":{old_port}/", f":{old_port},127.0.0.1:{self.port}/")

    def stop_replicating(self):
        """The standby has all that is stored by now, and will get no more."""
        self.standby = self.primary.standby(self.port)
        self.on_standby("ALTER SYSTEM SET primary_conninfo = ''")
        self.standby.restart()

    def promote(self):
        self.on_standby("SELECT pg_promote()")
        self.primary.stop()

    def on_standby(self, statement):
        with psycopg.connect(self.standby.url, autocommit=True) as admin:
            admin.execute(statement)


@pytest.fixture
def failover(cluster):
    pair = Failover(cluster)
    yield pair
    if pair.standby:
        pair.standby.remove()


def test_a_failover_holds_unended_runs_until_they_are_released(failover, caplog):
    fired = []
    charge = kortecx.step(lambda n: fired.append(n), name="charge", effect=True)
    flow = kortecx.workflow(lambda n: charge(n), name="flow")

    with kortecx.open(failover.url, app=[flow]) as store:
        worker = store.worker()
        run = store.start(flow, {"n": 1}, key="k")
        failover.stop_replicating()
        worker.run_until_idle()
        lost = store.journal.head()
        tail = KxClient(store).events.tail(since=lost - 1)
        assert next(tail).seq == lost
        follower = Follower(store.backend, run.id, None)
        assert follower.poll()[-1].seq == lost
        failover.promote()

        store.start(flow, {"n": 2})
        worker.run_until_idle()
        assert fired == [1, 2]
        assert "has failed over" in caplog.text
        with pytest.raises(Conflict, match="may since have fired effects"):
            store.run(flow, {"n": 1}, key="k")
        with pytest.raises(Conflict, match="lost the facts after seq"):
            store.follow(run.id, f"{lost}-0")
        with pytest.raises(Conflict, match="lost the facts after seq"):
            next(tail)

        assert release(store.backend) == [run.id]
        worker.run_until_idle()
        assert fired == [1, 2, 1]
        with pytest.raises(Conflict, match="lost the facts after seq"):
            follower.poll()
        assert verify(store.backend).ok


def test_a_store_that_was_opened_on_a_standby_notices_its_promotion(failover):
    """A promotion ends none of the standby's connections."""
    fired = []
    charge = kortecx.step(lambda: fired.append(1), name="charge", effect=True)
    flow = kortecx.workflow(lambda: charge(), name="flow")
    with kortecx.open(failover.primary.url, app=[flow]) as store:
        store.start(flow, key="k")
        failover.stop_replicating()
        store.worker().run_until_idle()
        lost = store.journal.head()

    with kortecx.open(failover.standby.url, app=[flow]) as store:
        failover.promote()
        with pytest.raises(Conflict, match="may since have fired effects"):
            store.run(flow, key="k")
        with pytest.raises(Conflict, match="lost the facts after seq"):
            KxClient(store).events.list(since=lost)
    assert fired == [1]


def test_an_owner_that_outlives_a_failover_frees_its_run_only_if_it_lost_nothing(failover):
    with open_backend(failover.url) as backend:
        whole = owned_run(backend)
        cut = owned_run(backend)
        failover.stop_replicating()
        backend.journal.append(cut.run_id, [Noted("lost")], lease=cut)
        failover.promote()

        backend.journal.append(whole.run_id, [RunInterrupted()], lease=whole)
        with pytest.raises(LeaseLost):
            backend.journal.append(cut.run_id, [RunInterrupted()], lease=cut)
        backend.leases.release(cut)

        assert release(backend, dry_run=True) == [cut.run_id]


def test_recovery_from_a_base_backup_holds_a_run_that_has_since_fired(failover):
    fired = []
    charge = kortecx.step(lambda: fired.append(1), name="charge", effect=True)
    flow = kortecx.workflow(lambda: charge(), name="flow")
    with kortecx.open(failover.primary.url, app=[flow]) as store:
        run = store.start(flow)
        failover.stop_replicating()
        store.worker().run_until_idle()

    recovered = failover.standby
    failover.on_standby("ALTER SYSTEM SET restore_command = 'false'")
    failover.on_standby("ALTER SYSTEM SET hot_standby = off")  # It is up only once it may write.
    recovered.stop()
    (recovered.folder / "data/standby.signal").rename(recovered.folder / "data/recovery.signal")
    recovered.start()
    eventually(lambda: _accepts_connections(recovered.url))

    with kortecx.open(recovered.url, app=[flow]) as store:
        store.worker().run_until_idle()
        assert (fired, release(store.backend, dry_run=True)) == ([1], [run.id])


def _accepts_connections(url):
    return psycopg.pq.PGconn.ping(url.encode()) == psycopg.pq.Ping.OK


def test_a_crash_of_the_server_holds_no_run(cluster):
    with open_backend(cluster.url) as backend:
        backend.leases.release(owned_run(backend))
        cluster.restart("immediate")
        assert release(backend, dry_run=True) == []


def test_a_server_that_hides_its_timeline_is_used_with_a_warning(cluster, caplog):
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE app LOGIN PASSWORD 'app'")
        admin.execute("CREATE SCHEMA kortecx AUTHORIZATION app")
        admin.execute("REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC")
    url = f"postgresql://app:app@127.0.0.1:{urlsplit(cluster.url).port}/postgres"
    with open_backend(url) as backend:
        assert facts_of(backend, new_run(backend, Noted("a"))) == [Noted("a")]
    assert caplog.text.count("would go unnoticed") == 1
