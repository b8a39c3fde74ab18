"""When an append waits for its flush, what it holds meanwhile, and who hears of it.

A flush is made to last by naming a synchronous standby that never comes.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from random import Random

import psycopg
import pytest

from kortecx.facts import CancelRequested, Committed, Noted, Own, RunEnded, blob, derive_id
from kortecx.storage import open_backend
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import (
    PATIENCE_S,
    STEP,
    at_once,
    eventually,
    facts_of,
    new_run,
    owned_run,
)
from tests.support.postgres import connect


class SlowDisk:
    def __init__(self, admin):
        self._admin = admin

    def _name_standbys(self, names):
        self._admin.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self._admin.execute("SELECT pg_reload_conf()")

    def waiting(self):
        sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        return self._admin.execute(sql).fetchone()[0]

    @contextmanager
    def stalled(self, url):
        """No flush ends until the block does."""
        with ThreadPoolExecutor(4) as pool, psycopg.connect(url, autocommit=True) as probe:
            self._name_standbys("nobody")
            try:
                # The setting takes a moment to arrive. A write that waits shows that it has.
                while not self.waiting():
                    write = pool.submit(probe.execute, "SELECT setval('kortecx.flushes', 0)")
                    eventually(lambda write=write: write.done() or self.waiting())
                yield pool
            finally:
                self._name_standbys("")

    def until_appends_wait(self, count):
        eventually(lambda: self.waiting() == 1 + count)


@pytest.fixture
def disk(cluster):
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        yield SlowDisk(admin)


def test_steps_of_several_processes_wait_for_their_flushes_together(cluster, disk):
    with ExitStack() as stack:
        writers = [stack.enter_context(open_backend(cluster.url)) for _ in range(3)]
        leases = [owned_run(writer) for writer in writers]
        with disk.stalled(cluster.url) as pool:
            commits = [
                pool.submit(writer.journal.append, lease.run_id, [Committed(STEP)], lease=lease)
                for writer, lease in zip(writers, leases, strict=True)
            ]
            disk.until_appends_wait(3)
            assert not any(commit.done() for commit in commits)

        assert sorted(commit.result().seq for commit in commits) == [4, 5, 6]


def test_facts_that_others_act_on_are_seen_only_once_flushed(cluster, disk):
    with open_backend(cluster.url) as writer, open_backend(cluster.url) as reader:
        lease = owned_run(writer)
        owners = {CancelRequested(): None, Own("saved"): lease, RunEnded("cancelled"): lease}
        for fact, owner in owners.items():
            with disk.stalled(cluster.url) as pool:
                append = pool.submit(writer.journal.append, lease.run_id, [fact], lease=owner)
                disk.until_appends_wait(1)
                assert fact not in facts_of(reader, lease.run_id)
            append.result()
            assert fact in facts_of(reader, lease.run_id)


def test_step_whose_answer_was_lost_before_its_flush_still_waits_for_one(cluster, disk):
    with open_backend(cluster.url) as writer:
        lease = owned_run(writer)
        [(lane,)] = writer.db._lane.query("SELECT pg_backend_pid()")
        with disk.stalled(cluster.url) as pool:
            commit = pool.submit(
                writer.journal.append, lease.run_id, [Committed(STEP)], lease=lease
            )
            disk.until_appends_wait(1)
            assert writer.db.query("SELECT pg_terminate_backend(?::int, 60000)", (lane,)) == [
                (True,)
            ]
            eventually(lambda: commit.done() or disk.waiting() == 2)
            assert not commit.done()

        assert commit.result().count == 2
        assert facts_of(writer, lease.run_id) == [Committed(STEP)]


def test_nothing_is_notified_while_no_store_listens(location, backend):
    run_id = new_run(backend)
    with connect(location) as eavesdropper:
        eavesdropper.execute(f"LISTEN {backend.schema}")
        backend.journal.append(run_id, [Noted("a")])
        backend.close()
        eavesdropper.execute(f"NOTIFY {backend.schema}, 'the end'")

        assert next(eavesdropper.notifies(timeout=PATIENCE_S)).payload == "the end"


def test_writer_that_closes_at_once_still_wakes_a_tail(location, backend):
    run_id = new_run(backend)
    backend.journal.wait(0, 0)
    listening = "SELECT 1 FROM pg_locks WHERE classid = 1802658938 AND objid = hashtext(?)::oid"
    eventually(lambda: backend.db.query(listening, (backend.schema,)))
    with connect(location) as tail:
        tail.execute(f"LISTEN {backend.schema}")
        with open_backend(location) as writer:
            writer.journal.append(run_id, [Noted("a")])

        assert next(tail.notifies(timeout=PATIENCE_S)).channel == backend.schema


def test_processes_that_store_the_same_new_values_in_any_order_never_deadlock(location, caplog):
    def write(number):
        with open_backend(location) as writer:
            lease = owned_run(writer)
            for turn in range(15):
                values = [blob(Random(f"{turn} {n}").randbytes(9000)) for n in range(4)]
                Random(number).shuffle(values)
                facts = [Committed(derive_id(each.pointer.ref), each.pointer) for each in values]
                writer.journal.append(lease.run_id, facts, blobs=values, lease=lease)

    with caplog.at_level("DEBUG", "kortecx"):
        at_once(4, write)

    assert "deadlock" not in caplog.text
    with open_backend(location) as backend:
        assert backend.journal.head() == 4 * (1 + 15 * 4)
        assert verify(backend).ok
