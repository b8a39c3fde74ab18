import shutil
from itertools import count

import pytest

import kortecx
from kortecx import facts
from kortecx.client import KxClient
from kortecx.errors import Conflict, InvalidInput, StorageError
from kortecx.storage import open_backend
from kortecx.storage.sidecars import feedback, telemetry
from kortecx.storage.upkeep import backup, copy, verify
from kortecx.testing import ManualClock
from tests.support.written import Written, meanwhile, prose


def test_a_backup_is_a_store_with_the_same_runs_and_sidecars(backend, tmp_path):
    run = Written(backend).step(prose(1))
    run.add(facts.ModelUsed(model="m", input_tokens=3))
    feedback(backend).submit(run.id, "up", submitted_by="ann", comment="good")

    report = backup(backend, tmp_path / "new" / "kept")

    assert (report.runs, report.seq) == (1, backend.journal.head())
    with open_backend(report.destination, create=False) as kept:
        assert verify(kept, expect_head=verify(backend).head).ok
        assert run.is_whole(kept)
        assert telemetry(kept).summary() == telemetry(backend).summary()
        assert feedback(kept).list() == feedback(backend).list()


def test_beside_a_writer_it_is_the_store_at_one_moment(backend, tmp_path):
    run, seeds = Written(backend, mode="durable", lease_s=600), count()

    with meanwhile(lambda: run.step(prose(next(seeds), 3000))) as one_more_step:
        reports = [one_more_step() or backup(backend, tmp_path / f"kept{n}") for n in range(3)]

    assert reports[0].seq < reports[2].seq
    for report in reports:
        with open_backend(report.destination, create=False) as kept:
            assert verify(kept).problems == []
            assert kept.journal.read() == backend.journal.read(until=report.seq)
            assert kept.leases.acquire(run.id, 30).epoch == 2


def test_only_its_owner_can_read_it(backend, tmp_path):
    feedback(backend).submit(Written(backend).id, "up", submitted_by="ann")
    kept = tmp_path / "kept"
    kept.mkdir(mode=0o777)

    backup(backend, kept)

    modes = {path.name: path.stat().st_mode & 0o077 for path in [kept, *kept.rglob("*")]}
    assert modes.keys() >= {"journal.db", "feedback.db", "telemetry.db"}
    assert set(modes.values()) == {0}


def test_it_overwrites_nothing(on_disk, tmp_path):
    (tmp_path / "file").write_text("mine")

    for taken in (tmp_path / "file", tmp_path, on_disk.folder):
        with pytest.raises(Conflict, match="name a new folder"):
            backup(on_disk, taken)
    with pytest.raises(StorageError, match="a file is in the way"):
        backup(on_disk, tmp_path / "file" / "kept")
    with pytest.raises(InvalidInput, match="kx copy"):
        backup(on_disk, "postgresql://")
    assert (tmp_path / "file").read_text() == "mine"


def test_one_that_fails_leaves_nothing_behind(on_disk, tmp_path):
    on_disk.close()

    with pytest.raises(StorageError, match="No backup was made"):
        backup(on_disk, tmp_path / "backups" / "kept")

    assert list((tmp_path / "backups").iterdir()) == []


def test_restored_runs_that_had_not_ended_wait_for_a_person(backend, tmp_path):
    fired = []
    charge = kortecx.step(lambda: fired.append(1), name="charge", effect=True)
    flow = kortecx.workflow(lambda: charge(), name="flow")
    live = kortecx.open(backend, app=[flow])
    run = live.start(flow)
    assert backup(backend, tmp_path / "backup").runs_parked == 1
    live.worker().run_until_idle()

    with kortecx.open(tmp_path / "backup", app=[flow]) as restored:
        restored.worker().run_until_idle()
        assert fired == [1]
        assert restored.resume(run.id).status == "finished"


def grown(store):
    """The store's head, after some more runs."""
    for _ in range(3):
        with store.record("chat"):
            pass
    return store.journal.head()


@pytest.mark.parametrize("by_copy", [False, True])
def test_a_cursor_from_a_lost_time_is_refused_however_far_the_journal_grows(
    backend, tmp_path, by_copy
):
    live = kortecx.open(backend)
    kept = grown(live)
    backup(backend, tmp_path / "backup")
    lost = [grown(live)]

    # The second restore also loses all that followed the first.
    for folder in (tmp_path / "first", tmp_path / "second"):
        if by_copy:
            with open_backend(tmp_path / "backup") as source, open_backend(folder) as empty:
                copy(source, empty)
        else:
            shutil.copytree(tmp_path / "backup", folder)
        with kortecx.open(folder) as restored:
            events = KxClient(restored).events
            with pytest.raises(Conflict), restored.subscribe("early", since=lost[0]):
                pass
            head = grown(restored)
            grown(restored)
            for cursor in lost:
                with pytest.raises(Conflict, match=f"Go on from seq {kept}"):
                    events.list(since=cursor)
                with pytest.raises(Conflict), restored.subscribe("new", since=cursor) as feed:
                    list(feed.poll())
            since_restore = events.list(since=kept).events
            assert len(since_restore) == 12
            assert events.list(since=since_restore[0].seq - 1).events == since_restore
            assert len(events.list(since=head).events) == 6
            assert verify(restored.backend).ok
        lost.append(head)


def test_a_subscription_is_behind_by_its_unread_facts_however_far_seq_skips(backend, tmp_path):
    def behind(store):
        return {row.name: row.behind for row in KxClient(store).subscriptions.list().subscriptions}

    live = kortecx.open(backend)
    grown(live)
    for name, kinds in {"all": None, "ends": ["run_ended"], "widened": ["run_ended"]}.items():
        with live.subscribe(name, kinds=kinds) as feed:
            list(feed.poll(limit=2))
    with live.subscribe("widened"):
        assert behind(live) == {"all": 4, "ends": 1, "widened": 4}
    backup(backend, tmp_path / "backup")

    with kortecx.open(tmp_path / "backup") as restored:
        grown(restored)
        assert behind(restored) == {"all": 10, "ends": 4, "widened": 10}
        with restored.subscribe("widened") as feed:
            assert len(list(feed.poll())) == 10
        assert behind(restored)["widened"] == 0


def test_a_restored_schedule_does_not_fire_a_slot_of_the_lost_time(backend, tmp_path):
    fired = []
    charge = kortecx.step(lambda: fired.append(1), name="charge", effect=True)
    flow = kortecx.workflow(lambda: charge(), name="flow", cron="0 * * * *")
    clock = ManualClock()
    worker = kortecx.open(backend, app=[flow], clock=clock).worker()
    clock.advance(1)
    worker.run_until_idle()
    backup(backend, tmp_path / "backup")
    clock.advance(3600)
    worker.run_until_idle()
    assert fired == [1]

    with kortecx.open(tmp_path / "backup", app=[flow], clock=clock) as restored:
        restored.worker().run_until_idle()
        assert fired == [1]
        clock.advance(3600)
        restored.worker().run_until_idle()
        assert fired == [1, 1]
