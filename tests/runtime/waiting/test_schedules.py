import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import kortecx
from kortecx.errors import InvalidInput
from kortecx.storage.engine import restores
from kortecx.storage.protocols import RunQuery
from kortecx.testing import ManualClock
from tests.support.waiting import DAY, HOUR, work


def nightly(cron="0 2 * * *", zone=None, body=lambda: None):
    return kortecx.workflow(body, name="nightly", cron=cron, zone=zone)


def slots(store):
    rows = reversed(store.journal.runs(RunQuery(name="nightly")))
    return [store.state(row.run_id).registered.key for row in rows]


def test_three_workers_fire_a_slot_once(deploy, clock):
    stores = [deploy(nightly()) for _ in range(3)]
    for hours in (0, 2, 24):
        clock.advance(hours * HOUR)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, stores))
    assert slots(stores[0]) == ["2030-01-01T02:00:00Z", "2030-01-02T02:00:00Z"]


def test_a_new_schedule_fires_no_slot_from_before_it(deploy, clock):
    clock.advance(3 * HOUR)
    store = deploy(nightly())
    work(store)
    work(deploy(nightly("0 1 * * *")))
    assert slots(store) == []


def test_of_the_slots_that_were_missed_only_the_latest_fires(deploy, clock):
    work(deploy(nightly()))
    clock.advance(400 * DAY + 3 * HOUR)
    store = deploy(nightly())
    work(store)
    assert slots(store) == ["2031-02-05T02:00:00Z"]


def test_a_run_that_a_restore_holds_does_not_stop_its_schedule(deploy, clock):
    flow = nightly()
    store = deploy(flow)
    store.start(flow, key="before the restore", tags=["scheduled"])
    store.backend.db.write(restores.go_on_after_restore)
    for hours in (0, 3):
        clock.advance(hours * HOUR)
        work(store)
    assert slots(store) == ["before the restore", "2030-01-01T02:00:00Z"]


def test_a_slot_waits_for_the_run_before_it(deploy, clock):
    entered, may_end = threading.Event(), threading.Event()
    flow = nightly("* * * * *", body=lambda: entered.set() or may_end.wait())
    store, other = deploy(flow, lease_s=HOUR), deploy(flow, lease_s=HOUR)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work, store)
        entered.wait()
        for _ in range(2):
            clock.advance(60)
            work(other)
        assert len(slots(store)) == 1
        may_end.set()
        working.result()
    assert slots(store) == ["2030-01-01T00:00:00Z", "2030-01-01T00:02:00Z"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("eve", "expected"),
    [
        ((2030, 3, 30), ["2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"]),
        ((2030, 10, 26), ["2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"]),
    ],
    ids=["an hour is skipped", "an hour is repeated"],
)
def test_a_fixed_hour_fires_once_on_the_day_that_clocks_change(eve, expected, restarts):
    clock = ManualClock(datetime(*eve, 12, tzinfo=UTC))
    with kortecx.open(":memory:", app=nightly("30 2 * * *", "Europe/Berlin"), clock=clock) as store:
        worker = store.worker()
        for _ in range(40 * 4):
            (store.worker() if restarts else worker).run_until_idle()
            clock.advance(HOUR / 4)
        assert slots(store) == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cron": "61 * * * *"}, "bad cron line, '61 .*bad minute"),
        ({"cron": "every day"}, "bad cron line"),
        ({"cron": "0 0 30 2 *"}, "bad cron line"),
        ({"cron": 5}, "bad cron line"),
        ({"zone": "Berlin"}, "unknown time zone, 'Berlin'"),
        ({"zone": "Europe"}, "unknown time zone"),
        ({"cron": None, "zone": "UTC"}, "no cron line"),
        ({"body": lambda day: None}, "Give day a default"),
    ],
)
def test_a_bad_schedule_is_refused_where_it_is_declared(options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        nightly(**options)
