"""Leases when the database's clock jumps ahead."""

import time

import pytest

from kortecx.errors import RunHeld
from kortecx.storage import open_backend
from kortecx.testing.contract._given import eventually, new_run, row


@pytest.fixture
def jump(backend, monkeypatch):
    """Moves the clock by which leases end, and not the monotonic one, an hour ahead."""

    def on_postgres():
        later = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint + 3600000"
        sql = f"CREATE OR REPLACE FUNCTION now_ms() RETURNS bigint LANGUAGE sql AS '{later}'"
        backend.db.write(lambda tx: tx.execute(sql))

    def on_sqlite():
        real = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: real() + 3600 * 10**9)

    return on_postgres if backend.db.dialect == "postgres" else on_sqlite


def test_live_run_is_not_taken_when_the_clock_jumps_past_its_lease(location, backend, jump):
    run_id, queued = new_run(backend), new_run(backend)
    [lease] = backend.leases.claim(["flow"], 600, 1)
    with open_backend(location) as other:
        assert other.leases.claim(["another flow"], 600, 1) == []
        jump()
        assert not row(backend, run_id).held

        assert [taken.run_id for taken in backend.leases.claim(["flow"], 600, 5)] == [queued]
        assert other.leases.claim(["flow"], 600, 5) == []
        with pytest.raises(RunHeld):
            other.leases.acquire(run_id, 600)
    assert backend.leases.renew([lease], 600).keys() == {run_id}


def test_owner_that_does_not_renew_after_a_jump_still_loses_its_run(backend, jump):
    run_id = new_run(backend)
    backend.leases.acquire(run_id, 600)
    jump()
    [lease] = eventually(lambda: backend.leases.claim(["flow"], 0.2, 1))
    assert (lease.run_id, lease.epoch) == (run_id, 2)
