import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import kortecx
from tests.support.waiting import approval_of, work


class Chat:
    """An agent that says how many turns it saw before it, and notices any overlap."""

    def __init__(self):
        self.alone = threading.Lock()
        self.entered = threading.Event()
        self.may_answer = threading.Event()
        self.may_answer.set()

        @kortecx.step
        def think(history: list) -> int:
            assert self.alone.acquire(blocking=False)
            self.entered.set()
            self.may_answer.wait()
            self.alone.release()
            return len(history) // 2

        @kortecx.agent
        def chat(message: str) -> int:
            if message == "ask":
                kortecx.ask("Sure?")
            return think(kortecx.history())

        self.agent = chat


@pytest.fixture
def chat():
    return Chat()


def test_queued_turns_execute_in_order_on_several_workers(deploy, chat):
    stores = [deploy(chat.agent) for _ in range(3)]
    runs = [stores[0].start("chat", {"message": "m"}, session="s") for _ in range(6)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, stores))
    assert [stores[0].get(run.id).result() for run in runs] == [0, 1, 2, 3, 4, 5]


def test_turns_that_callers_execute_wait_in_order_of_arrival(deploy, chat):
    store = deploy(chat.agent)
    chat.may_answer.clear()
    registered = threading.Semaphore(0)

    def listener(_, fact):
        if isinstance(fact, kortecx.facts.RunRegistered):
            registered.release()

    with ThreadPoolExecutor(3) as pool:
        turns = []
        for _ in range(3):
            turns.append(
                pool.submit(store.run, "chat", {"message": "m"}, session="s", listener=listener)
            )
            registered.acquire()
        chat.may_answer.set()
        assert [turn.result().result() for turn in turns] == [0, 1, 2]


def test_a_caller_executes_the_queued_turns_ahead_of_its_own(deploy, chat):
    store = deploy(chat.agent)
    store.start("chat", {"message": "m"}, session="s")
    assert store.run("chat", {"message": "m"}, session="s").result() == 1


def test_a_turn_that_waits_for_a_person_or_its_start_steps_aside(deploy, chat):
    store = deploy(chat.agent)
    store.run("chat", {"message": "ask"}, session="s")
    store.start("chat", {"message": "m"}, session="s", at=timedelta(days=1))
    assert work(store, store.start("chat", {"message": "m"}, session="s")).result() == 0


def test_a_delayed_turn_follows_all_that_was_said_until_it_began(deploy, clock):
    @kortecx.agent
    def talk(message: str) -> list[str]:
        return [each["content"] for each in kortecx.history() if each["role"] == "user"]

    store = deploy(talk)
    store.run(talk, {"message": "hello"}, session="s")
    delayed = store.start(talk, {"message": "follow up"}, session="s", at=timedelta(days=1))
    store.run(talk, {"message": "solved"}, session="s")
    clock.advance(timedelta(days=1))
    assert work(store, delayed).result() == ["hello", "solved"]
    store.run(talk, {"message": "bye"}, session="s")
    assert store.rerun(delayed.id, redo=["history"]).result() == ["hello", "solved"]


def test_an_answered_turn_waits_for_the_one_that_is_executing(deploy, chat):
    store = deploy(chat.agent)
    asking = store.run("chat", {"message": "ask"}, session="s")
    chat.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        later = pool.submit(store.run, "chat", {"message": "m"}, session="s")
        chat.entered.wait()
        store.approve(approval_of(store, asking), answer="yes")
        assert work(deploy(chat.agent), asking).status == "paused"
        chat.may_answer.set()
        assert later.result().status == "finished"
    assert work(store, asking).status == "finished"


def test_sessions_do_not_hold_each_other_up(deploy):
    both = threading.Barrier(2, timeout=60)
    store = deploy(kortecx.workflow(lambda: both.wait(), name="meet"))
    runs = [store.start("meet", session=session) for session in "ab"]
    work(store)
    assert sorted(store.get(run.id).result() for run in runs) == [0, 1]


def test_a_turn_can_execute_a_run_in_its_own_session(deploy):
    store = deploy(kortecx.workflow(lambda: "inner", name="inner"))

    @kortecx.step
    def delegate() -> str:
        return store.run("inner", session="s").result()

    outer = kortecx.workflow(lambda: delegate(), name="outer")
    assert store.run(outer, session="s").result() == "inner"
