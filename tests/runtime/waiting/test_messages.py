import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kortecx
from kortecx.errors import Conflict, InvalidInput, NotFound, TooLarge, WorkflowError
from kortecx.runtime._recorded.mailbox import MESSAGES_MAX
from tests.support.waiting import DAY, HOUR, kinds, work


@kortecx.workflow
def order(note: str = ""):
    try:
        return kortecx.receive("paid", timeout_s=HOUR)
    except TimeoutError:
        return "unpaid"


@kortecx.workflow
def collect(count: int) -> list:
    return [kortecx.receive("part") for _ in range(count)]


def test_a_message_wakes_its_run_and_one_on_another_topic_does_not(deploy):
    store = deploy(order)
    run = store.run(order)
    assert run.state.paused.reason == "message"
    deploy().send(run.id, "shipped")
    assert "run_resumed" not in kinds(store, work(store, run))
    deploy().send(run.id, "paid", {"amount": 10})
    assert work(store, run).result() == {"amount": 10}


def test_messages_sent_early_or_twice_arrive_once_and_in_order(deploy):
    store = deploy(collect)
    run = store.start(collect, {"count": 3}, key="A-1")
    sent = [store.send((collect, "A-1"), "part", body, key=body) for body in "abab"]
    assert sent == [True, True, False, False]
    assert work(store, run).status == "paused"
    store.send(("collect", "A-1"), "part", "c")
    assert work(store, run).result() == ["a", "b", "c"]
    assert store.send(run.id, "part", "a", key="a") is False


def test_senders_that_race_with_one_key_deliver_once(deploy):
    run = deploy().start(collect, {"count": 1})
    senders = [deploy() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda store: store.send(run.id, "part", 1, key="k"), senders))
    assert sorted(sent) == [False, False, False, True]


def test_one_key_serves_on_each_topic(deploy):
    store = deploy()
    run = store.start(order)
    assert [store.send(run.id, topic, key="order-7") for topic in ("paid", "sent")] == [True, True]


@pytest.mark.parametrize(("after_s", "outcome"), [(HOUR - 0.001, "cash"), (HOUR, "unpaid")])
def test_the_time_of_sending_settles_a_race_however_late_the_worker(
    deploy, clock, after_s, outcome
):
    store = deploy(order)
    run = store.run(order)
    clock.advance(after_s)
    store.send(run.id, "paid", "cash")
    clock.advance(DAY)
    assert work(store, run).result() == outcome
    assert store.replay(run.id).result() == outcome
    assert store.rerun(run.id, {"note": "again"}).result() == outcome


def test_a_rerun_of_a_fork_does_not_take_an_edit_for_a_message(deploy):
    store = deploy(order)
    run = store.run(order)
    store.send(run.id, "paid", "cash")
    assert work(store, run).result() == "cash"
    fork = store.rerun(run.id, results={"receive": "card"})
    assert fork.result() == "card"
    assert store.rerun(fork.id, {"note": "again"}).state.paused.reason == "message"


def test_a_wait_that_timed_out_takes_no_later_message_on_a_resume(deploy, clock):
    @kortecx.workflow
    def flow():
        first = order.fn()
        return first, kortecx.receive("paid")

    store = deploy(flow)
    run = store.run(flow)
    clock.advance(HOUR)
    assert work(store, run).status == "paused"
    store.send(run.id, "paid", "late")
    assert list(work(store, run).result()) == ["unpaid", "late"]


def test_a_message_that_arrives_as_the_run_pauses_is_not_missed(deploy, monkeypatch):
    store = deploy(order)
    append = store.journal.append

    def send_first(run_id, facts, **options):
        if isinstance(facts[-1], kortecx.facts.RunPaused):
            deploy().send(run_id, "paid", "just in time")
        return append(run_id, facts, **options)

    monkeypatch.setattr(store.journal, "append", send_first)
    run = store.run(order)
    assert work(store, run).result() == "just in time"


def test_a_short_wait_gets_its_message_without_pausing(deploy):
    waiting = threading.Event()
    store = deploy(order, hold_s=2 * HOUR)

    def listener(run_id, fact):
        if isinstance(fact, kortecx.facts.WaitStarted):
            waiting.set()

    with ThreadPoolExecutor() as pool:
        running = pool.submit(store.run, order, key="k", listener=listener)
        waiting.wait()
        deploy().send((order, "k"), "paid", "cash")
        assert running.result().result() == "cash"


def test_the_loser_of_a_race_leaves_its_message_in_the_mailbox(deploy, clock):
    @kortecx.workflow
    async def flow():
        tasks = [asyncio.create_task(kortecx.areceive(topic)) for topic in "ab"]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await asyncio.wait(pending)
        return [done.pop().result(), await kortecx.areceive("a")]

    store = deploy(flow)
    run = store.run(flow)
    store.send(run.id, "b", "first")
    clock.advance(1)
    store.send(run.id, "a", "second")
    assert work(store, run).result() == store.replay(run.id).result() == ["first", "second"]


def test_a_message_that_could_not_be_received_is_refused(deploy):
    store = deploy(order)
    ended = store.cancel(store.run(order).id)
    with pytest.raises(Conflict, match="has ended: it is cancelled"):
        store.send(ended.id, "paid")
    with pytest.raises(NotFound, match="no run with the key 'nope'"):
        store.send((order, "nope"), "paid")
    with pytest.raises(NotFound, match="has no run"):
        store.send("0" * 32, "paid")
    with pytest.raises(InvalidInput, match="A topic must be"):
        store.send(ended.id, "")
    with store.record("loop") as recorded, pytest.raises(InvalidInput, match="no workflow"):
        store.send(recorded.id, "paid")
    with pytest.raises(WorkflowError, match="outside a run"):
        kortecx.receive("paid")


def test_a_full_mailbox_takes_no_more_until_the_run_has_received_one(deploy):
    @kortecx.workflow
    def flow():
        kortecx.receive("part")
        kortecx.receive("end")

    store = deploy(flow)
    run = store.start(flow)
    store.journal.append(run.id, [kortecx.facts.MessageSent("part")] * MESSAGES_MAX)
    with pytest.raises(TooLarge, match="holds 1,000 messages"):
        store.send(run.id, "end")
    work(store)
    store.send(run.id, "end")
    assert work(store, run).status == "finished"
