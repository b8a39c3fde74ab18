"""Lost connections, lost answers, and a server that restarts or crashes."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kortecx.errors import LeaseLost, StorageError
from kortecx.facts import Committed, Noted, RunEnded, RunResumed, blob
from kortecx.storage import open_backend
from kortecx.storage.postgres import _database
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import (
    LONG_S,
    PATIENCE_S,
    STEP,
    eventually,
    facts_of,
    new_id,
    new_run,
    owned_run,
    row,
)
from tests.support.relay import Relay


def create(backend, breaking):
    breaking()
    lease = owned_run(backend)
    assert backend.journal.append(lease.run_id, [Noted("a")], lease=lease).count == 2


def commit(backend, breaking):
    lease, value = owned_run(backend), blob(os.urandom(20))
    fact = Committed(STEP, value.pointer)
    breaking()
    appended = backend.journal.append(lease.run_id, [fact], blobs=[value], lease=lease)
    assert facts_of(backend, lease.run_id) == [fact]
    assert (appended.seq, appended.count) == (backend.journal.head(), 2)


def end(backend, breaking):
    lease = owned_run(backend)
    breaking()
    backend.journal.append(lease.run_id, [RunEnded("finished")], lease=lease)
    assert facts_of(backend, lease.run_id) == [RunEnded("finished")]


def acquire(backend, breaking):
    run_id = new_run(backend)
    breaking()
    assert backend.leases.acquire(run_id, LONG_S).epoch == 1


def claim(backend, breaking):
    name = new_id()
    first, second = new_run(backend, name=name), new_run(backend, name=name)
    breaking()
    assert [lease.run_id for lease in backend.leases.claim([name], LONG_S, 1)] == [first]
    assert not row(backend, second).held


@pytest.mark.parametrize("delivered", [True, False], ids=["answer lost", "request lost"])
@pytest.mark.parametrize("operation", [create, commit, end, acquire, claim])
def test_write_happens_once_wherever_its_connection_breaks(location, operation, delivered):
    with closing(Relay(location)) as relay, open_backend(relay.url) as backend:
        relay.delivered = delivered
        for message in itertools.count(1):
            operation(backend, lambda message=message: setattr(relay, "countdown", message))
            if relay.countdown > 0:
                break
        relay.countdown = 0
        assert message > 1
        assert verify(backend).ok


def test_owner_and_tail_carry_on_after_a_restart(cluster):
    with open_backend(cluster.url) as backend, ThreadPoolExecutor(2) as pool:
        lease, journal = owned_run(backend), backend.journal
        waiting = pool.submit(journal.wait, journal.head(), PATIENCE_S)
        cluster.stop()
        appending = pool.submit(journal.append, lease.run_id, [Noted("a")], lease=lease)
        cluster.start()
        assert appending.result().seq == waiting.result() == 2
        eventually(lambda: row(backend, lease.run_id).held)


def test_restart_gives_owners_a_moment_to_return_before_their_runs_are_taken(cluster):
    with open_backend(cluster.url) as gone:
        lease = owned_run(gone)
    cluster.restart("immediate")
    with open_backend(cluster.url) as backend:
        [(restarted,)] = backend.db.query("SELECT pg_postmaster_start_time()")
        [taken] = eventually(lambda: backend.leases.claim(["flow"], LONG_S, 1))
        [(now,)] = backend.db.query("SELECT now()")
    assert taken.run_id == lease.run_id
    assert (now - restarted).total_seconds() >= 5


def test_crash_loses_no_flushed_append_and_reuses_no_seq(cluster):
    with open_backend(cluster.url) as backend:
        lease, append = owned_run(backend), backend.journal.append
        append(lease.run_id, [Noted("flushed")], lease=lease)
        # With the WAL writer stopped, what is not flushed stays in memory and dies there.
        sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        [(wal_writer,)] = backend.db.query(sql)
        eventually(lambda: backend.db.query(f"{sql} AND wait_event_type = 'Activity'"))
        os.kill(wal_writer, signal.SIGSTOP)
        try:
            seen = append(lease.run_id, [Noted("lost")], lease=lease, flush=False).seq
        finally:
            os.kill(wal_writer, signal.SIGKILL)
        eventually(lambda: facts_of(backend, lease.run_id) == [Noted("flushed")])

        with pytest.raises(LeaseLost, match="lost the latest unflushed facts"):
            append(lease.run_id, [Noted("after a hole")], lease=lease)
        backend.leases.release(lease)
        lease = backend.leases.acquire(lease.run_id, LONG_S)
        assert append(lease.run_id, [RunResumed()], lease=lease).seq > seen
        assert verify(backend).ok


def test_long_outage_is_one_sentence_and_the_store_works_again_after(cluster, monkeypatch, caplog):
    password = cluster.url.split(":")[2].partition("@")[0]
    with open_backend(cluster.url) as backend:
        run_id = new_run(backend)
        cluster.stop()
        with monkeypatch.context() as patch, caplog.at_level("DEBUG"):
            patch.setattr(_database, "OUTAGE_S_MAX", 0)
            with pytest.raises(StorageError, match=r"cannot be reached \(.*\); check") as fault:
                backend.journal.append(run_id, [Noted("refused")])
        cluster.start()
        backend.journal.append(run_id, [Noted("later")])
        assert facts_of(backend, run_id) == [Noted("later")]
    assert caplog.text
    assert password not in f"{fault.value}{fault.value.__cause__}{caplog.text}"
