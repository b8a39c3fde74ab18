"""Commit order, tails and shared flushes on a real server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from kortecx.errors import Gone
from kortecx.facts import Committed, Noted, blob
from kortecx.storage import open_backend
from kortecx.storage.postgres import _database
from kortecx.testing.contract._given import PATIENCE_S, STEP, eventually, facts_of, new_run
from tests.support.postgres import connect


class RolledBack(Exception):
    pass


@contextmanager
def slow_writer(location, run_id, *, commits=True):
    """Another process's append, which has its seq and does not end until the block does."""
    begun, go_on = threading.Event(), threading.Event()

    def work(tx):
        other.journal.append_in(tx, run_id, [Noted("slow")])
        begun.set()
        go_on.wait(PATIENCE_S)
        if not commits:
            raise RolledBack

    with open_backend(location) as other, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(other.db.write, work)
        assert begun.wait(PATIENCE_S)
        try:
            yield
        finally:
            go_on.set()
        with suppress(RolledBack):
            writing.result()


def is_waiting_for_the_journal(backend):
    sql = "SELECT 1 FROM pg_locks WHERE NOT granted AND objid = hashtext(current_schema())::oid"
    return backend.db.query(sql)


@pytest.mark.parametrize("commits", [True, False], ids=["slow", "rolled back"])
def test_tail_neither_skips_nor_stalls_behind_a_writer(location, backend, commits):
    journal, slow, quick = backend.journal, new_run(backend), new_run(backend)
    with ThreadPoolExecutor(1) as pool:
        with slow_writer(location, slow, commits=commits):
            overtaking = pool.submit(journal.append, quick, [Noted("quick")])
            eventually(lambda: overtaking.done() or is_waiting_for_the_journal(backend))
            tail = journal.read()
        assert journal.wait(tail[-1].seq, PATIENCE_S) > tail[-1].seq
    tail += journal.read(since=tail[-1].seq)
    assert tail == journal.read()
    assert [entry.fact.kind for entry in tail[2:]] == ["slow"] * commits + ["quick"]


def test_idle_transaction_holds_up_nothing(location, backend):
    run_id = new_run(backend)
    with connect(location) as idle, idle.transaction():
        idle.execute("SELECT pg_current_xact_id(), count(*) FROM facts")
        appended = backend.journal.append(run_id, [Noted("a")])
        assert backend.journal.wait(appended.seq - 1, PATIENCE_S) == appended.seq


def test_writer_frozen_in_its_transaction_is_cut_off(location, backend, monkeypatch):
    monkeypatch.setattr(_database, "FROZEN_S_MAX", 1)
    run_id = new_run(backend)
    with slow_writer(location, run_id):
        backend.journal.append(run_id, [Noted("quick")])
    assert facts_of(backend, run_id) == [Noted("quick"), Noted("slow")]


@pytest.mark.parametrize("by", ["notification", "polling"])
def test_either_notification_or_polling_alone_wakes_a_tail(location, backend, by):
    run_id = new_run(backend)
    if by == "polling":
        backend.db.listen = lambda on_news: None
    else:
        backend.journal.poll_s = 2 * PATIENCE_S
    with open_backend(location) as other, ThreadPoolExecutor(1) as pool:
        for _ in range(2):  # the first may be woken by the listener's start
            waiting = pool.submit(backend.journal.wait, backend.journal.head(), 2 * PATIENCE_S)
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
            appended = other.journal.append(run_id, [Noted("a")])
            assert waiting.result(PATIENCE_S) == appended.seq


def arriving_together(location, backend, batches):
    """The futures of appends, each to a run of its own, that all queue behind one slow writer."""
    runs = [new_run(backend) for _ in batches]
    [queue] = backend.journal._queues.values()
    with ThreadPoolExecutor(len(runs)) as pool, slow_writer(location, runs[0], commits=False):
        futures = [pool.submit(backend.journal.append, runs[0], batches[0])]
        eventually(lambda: is_waiting_for_the_journal(backend))
        for run_id, batch in zip(runs[1:], batches[1:], strict=True):
            futures.append(pool.submit(backend.journal.append, run_id, batch))
        eventually(lambda: len(queue.waiting) == len(runs))
    return futures


def test_concurrent_appends_share_a_commit(location, backend):
    futures = arriving_together(location, backend, [[Committed(STEP)]] * 16)
    assert len({future.result().seq for future in futures}) == 16
    sql = "SELECT count(DISTINCT xmin::text) FROM facts WHERE kind = 'committed'"
    assert backend.db.query(sql) == [(2,)]


def test_refused_append_does_not_harm_those_that_came_with_it(location, backend):
    ending = [b'{"type":"run_ended","status":"finished"}']
    batches = [
        [Noted("a")],
        ending,
        [Committed(STEP, blob(b"absent").pointer)],
        ending,
        [Noted("a")],
    ]
    outcomes = [future.exception() for future in arriving_together(location, backend, batches)]
    assert [outcome and type(outcome) for outcome in outcomes] == [None, None, Gone, None, None]
    assert backend.journal.totals().by_kind == {"run_registered": 5, "noted": 2, "run_ended": 2}
