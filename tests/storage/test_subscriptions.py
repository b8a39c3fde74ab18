"""A subscription may repeat an entry after a fault, and never skips one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import anyio
import pytest

import kortecx
from kortecx.errors import Conflict, Gone, InvalidInput, NotFound
from kortecx.facts import Own, RunEnded, blob
from kortecx.storage import upkeep
from kortecx.testing.contract._given import at_once
from tests.support.own import Dropped, ListLog, Saved, recorded
from tests.support.processes import ROOT


@pytest.fixture
def quick():
    with kortecx.open(":memory:") as opened:
        yield opened


def saved(store, keys):
    return recorded(store, *map(Saved, keys))


def taken(store, name="mailer", kinds=(Saved,), limit=None):
    with store.subscribe(name, kinds=kinds) as feed:
        return "".join(entry.fact.key for entry in feed.poll(limit))


def test_each_name_goes_on_where_it_left_off_after_a_restart(location):
    with kortecx.open(location) as store:
        saved(store, "abc")
        assert taken(store, limit=2) == "ab"
    with kortecx.open(location) as store:
        saved(store, "d")
        assert [taken(store), taken(store), taken(store, "auditor")] == ["cd", "", "abcd"]


def test_without_kinds_it_reads_the_whole_journal_across_pages(quick):
    saved(quick, "a" * 1200)
    with quick.subscribe("all") as feed:
        assert [entry.seq for entry in feed.poll()] == list(range(1, 1203))
        assert list(feed.poll()) == []


def test_a_poll_ends_at_the_head_that_it_began_with(quick):
    run_id = saved(quick, "a")
    with quick.subscribe("echo", kinds=[Saved]) as feed:
        for entry in feed.poll():
            quick.append(run_id, Saved(entry.fact.key.upper()))
        assert [entry.fact.key for entry in feed.poll()] == ["A"]


def test_the_entry_in_hand_at_an_error_or_a_break_comes_again(store):
    saved(store, "abcd")
    with pytest.raises(ZeroDivisionError), store.subscribe("mailer", kinds=[Saved]) as feed:  # noqa: PT012
        for entry in feed.poll():
            1 / (entry.fact.key != "b")
    with store.subscribe("mailer", kinds=[Saved]) as feed:
        assert [entry.fact.key for entry in islice(feed.poll(), 2)] == ["b", "c"]
    assert taken(store) == "cd"


def test_a_list_that_was_taken_and_not_handled_comes_again_from_its_last_ack(quick):
    saved(quick, "abc")
    with pytest.raises(ZeroDivisionError), quick.subscribe("mailer", kinds=[Saved]) as feed:  # noqa: PT012
        batch = list(feed.poll())
        feed.ack(batch[0])
        raise ZeroDivisionError
    assert taken(quick) == "bc"


def test_a_fact_that_cannot_be_read_stops_it_and_loses_nothing(quick):
    run_id = saved(quick, "ab")
    fields = blob(b"{}", "json")
    quick.journal.append(run_id, [Own("test.saved", fields.pointer, version=9)], blobs=[fields])
    with quick.subscribe("mailer", kinds=[Saved]) as feed, pytest.raises(kortecx.KortecxError):
        list(feed.poll())
    assert taken(quick, limit=2) == "ab"


def test_after_a_kill_it_goes_on_with_the_entry_that_was_in_hand(location):
    program = """
import os, signal, sys
import kortecx
from tests.support.own import Saved

with kortecx.open(sys.argv[1]).subscribe("mailer", kinds=[Saved]) as feed:
    for entry in feed:
        if entry.fact.key == "c":
            os.kill(os.getpid(), signal.SIGKILL)
"""
    with kortecx.open(location) as store:
        saved(store, "abcd")
        assert subprocess.run([sys.executable, "-c", program, location], cwd=ROOT).returncode == -9
        assert taken(store) == "cd"


def test_following_beside_many_writers_gets_every_entry_once_and_in_order(store):
    runs = [recorded(store) for _ in range(4)]
    with store.subscribe("mailer", kinds=[Saved]) as feed, ThreadPoolExecutor(1) as pool:
        follower = pool.submit(lambda: [entry.seq for entry in islice(feed, 80)])
        written = at_once(4, lambda n: [store.append(runs[n], Saved("a")) for _ in range(20)])
        assert follower.result() == sorted(seq for seqs in written for seq in seqs)


def test_closing_it_from_another_thread_ends_the_loop(quick):
    saved(quick, "a")
    with quick.subscribe("mailer", kinds=[Saved]) as feed, ThreadPoolExecutor(1) as pool:
        following = iter(feed)
        next(following)
        rest = pool.submit(list, following)
        feed.close()
        assert rest.result() == []


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_async_code_polls_follows_and_can_be_cancelled(quick, loop):
    run_id = saved(quick, "ab")

    async def main():
        async with quick.subscribe("mailer", kinds=[Saved]) as feed:
            got = [entry.fact.key async for entry in feed.apoll()]
            quick.append(run_id, Saved("c"))
            with anyio.CancelScope() as scope:
                async for entry in feed:
                    got.append(entry.fact.key)
                    if entry.fact.key == "c":
                        quick.append(run_id, Saved("d"))
                    else:
                        scope.cancel()
                        await anyio.sleep_forever()
        return "".join(got)

    assert anyio.run(main, backend=loop) == "abcd"
    assert taken(quick) == "d"


def test_a_prune_keeps_what_a_subscription_has_yet_to_read(store):
    saved(store, "a")
    assert taken(store) == "a"
    recorded(store, Dropped("not its kind"))
    saved(store, "b")

    report = upkeep.prune(store.backend, older_than_s=0)

    assert (report.runs, report.families_unread) == (2, 1)
    assert taken(store) == "b"
    assert upkeep.prune(store.backend, older_than_s=0).runs == 1
    saved(store, "c")
    assert taken(store) == "c"


def test_one_that_is_removed_holds_nothing_back(quick):
    taken(quick)
    saved(quick, "a")
    client = kortecx.KxClient(quick)
    [row] = client.subscriptions.list().subscriptions
    assert (row.name, row.kinds, row.seq) == ("mailer", ["test.saved"], 0)
    assert client.subscriptions.remove("mailer").subscriptions == []
    assert upkeep.prune(quick.backend, older_than_s=0).runs == 1
    with pytest.raises(NotFound, match="no subscription"):
        quick.unsubscribe("mailer")
    with pytest.raises(Gone, match="pruned"), quick.subscribe("late", since=1):
        pass


def test_changing_its_kinds_neither_repeats_nor_skips(quick):
    recorded(quick, Saved("a"), Dropped("b"), Saved("c"))
    assert taken(quick, kinds=[Saved]) == "ac"
    recorded(quick, Saved("d"))
    assert taken(quick, kinds=[Dropped]) == "b"
    assert taken(quick, kinds=[Saved, Dropped]) == "d"
    with quick.subscribe("mailer") as feed:
        assert [entry.kind for entry in feed.poll()] == ["run_registered", "run_ended"] * 2
    with quick.subscribe("mailer", kinds=[RunEnded]) as feed:
        assert list(feed.poll()) == []


def test_since_places_only_a_new_subscription(quick):
    saved(quick, "a")
    for expected in ("", "b"):
        with quick.subscribe("mailer", kinds=[Saved], since=quick.journal.head()) as feed:
            assert "".join(entry.fact.key for entry in feed.poll()) == expected
        saved(quick, "b")


def test_a_second_reader_takes_over_and_the_first_is_refused(store):
    saved(store, "ab")
    with store.subscribe("mailer", kinds=[Saved]) as first:
        assert taken(store, limit=1) == "a"
        with pytest.raises(Conflict, match="opened elsewhere"):
            list(first.poll())
    assert taken(store) == "b"


def test_its_place_is_in_a_backup_and_in_a_log(tmp_path):
    log = ListLog()
    with kortecx.open(log) as store:
        saved(store, "ab")
        taken(store, limit=1)
        upkeep.backup(store.backend, tmp_path / "backup")
    for location in (log, tmp_path / "backup"):
        with kortecx.open(location) as store:
            assert taken(store) == "b"


def test_misuse_is_refused(quick):
    run_id = saved(quick, "a")
    with pytest.raises(InvalidInput, match="name"):
        quick.subscribe("")
    with pytest.raises(InvalidInput, match="not a fact of your own"):
        quick.subscribe("mailer", kinds=[dict])
    with quick.subscribe("mailer") as feed, pytest.raises(InvalidInput, match="not given out"):
        feed.ack(quick.entries(run_id)[-1])
    with pytest.raises(InvalidInput, match="closed"):
        list(feed.poll())
