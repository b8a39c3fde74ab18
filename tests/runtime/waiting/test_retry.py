import asyncio

import pytest

import kortecx
from kortecx.errors import Conflict
from tests.support.waiting import approval_of, work


class Provider:
    def __init__(self):
        self.down = True
        self.calls = []

    def call(self, what):
        self.calls.append(what)
        if self.down:
            raise ConnectionError("the provider is down")
        return what.upper()


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
def chat(provider):
    @kortecx.step(effect=True)
    def log_it(message: str) -> None:
        provider.calls.append("logged")

    @kortecx.step
    def think(message: str, history: list) -> str:
        return f"{provider.call(message)} after {len(history) // 2}"

    @kortecx.agent
    def chat(message: str) -> str:
        log_it(message)
        return think(message, kortecx.history())

    return chat


def test_a_retried_turn_keeps_its_id_enters_the_history_and_leaves_the_alerts(
    deploy, chat, provider
):
    store = deploy(chat)
    failed = store.run(chat, {"message": "a"}, key="k", session="s")
    assert [row.run_id for row in store.journal.failed_runs(limit=5)] == [failed.id]
    provider.down = False
    retried = store.retry(failed.id)
    assert (retried.id, retried.result()) == (failed.id, "A after 0")
    assert provider.calls == ["logged", "a", "a"]
    assert store.journal.failed_runs(limit=5) == []
    assert store.run(chat, {"message": "a"}, key="k", session="s").id == failed.id
    assert store.run(chat, {"message": "b"}, session="s").result() == "B after 1"
    assert store.replay(failed.id).result() == "A after 0"
    assert kortecx.KxClient(store).store.verify().ok


def test_a_retry_can_be_queued_and_can_fail_again(deploy, chat, provider):
    store = deploy(chat)
    run = store.run(chat, {"message": "a"})
    assert deploy().retry(run.id, wait=False).state.queued
    assert work(store, run).status == "failed"
    provider.down = False
    assert store.retry(run.id).status == "finished"
    assert provider.calls == ["logged", "a", "a", "a"]


def test_only_a_failed_run_is_retried(deploy, chat, provider):
    provider.down = False
    store = deploy(chat)
    for run in (store.run(chat, {"message": "a"}), store.start(chat, {"message": "b"})):
        with pytest.raises(Conflict, match="only a failed run can be retried"):
            store.retry(run.id)


def test_a_failure_that_the_code_handled_still_stands(deploy, provider):
    sent = []

    @kortecx.step
    def ask_model(what: str) -> str:
        return provider.call(what)

    @kortecx.step(effect=True)
    def send(text: str) -> None:
        sent.append(text)

    @kortecx.workflow
    def flow() -> str:
        try:
            greeting = ask_model("hello")
        except kortecx.StepFailed:
            greeting = "fallback"
        send(greeting)
        return ask_model("bye")

    store = deploy(flow)
    run = store.run(flow)
    provider.down = False
    assert (store.retry(run.id).result(), sent) == ("BYE", ["fallback"])


def test_failures_in_branches_and_inside_parents_are_all_tried_again(deploy, provider):
    @kortecx.step(retries=1, backoff_s=0)
    async def ask_model(what: str) -> str:
        return provider.call(what)

    @kortecx.step
    async def research(what: str) -> str:
        return await ask_model(what)

    @kortecx.workflow
    async def flow() -> list[str]:
        return list(await asyncio.gather(*map(research, "abc")))

    store = deploy(flow)
    run = store.run(flow)
    provider.down = False
    assert store.retry(run.id).result() == ["A", "B", "C"]


def test_a_retried_run_that_pauses_goes_on_later_without_its_old_failure(deploy, provider):
    @kortecx.step
    def ask_model() -> str:
        return provider.call("x")

    @kortecx.workflow
    def flow() -> list[str]:
        return [ask_model(), kortecx.ask("Good?")]

    store = deploy(flow)
    run = store.run(flow)
    provider.down = False
    store.retry(run.id)
    store.approve(approval_of(store, run), answer="yes")
    assert (work(store, run).result(), provider.calls) == (["X", "yes"], ["x", "x"])


def test_a_replay_expects_no_step_that_only_the_failed_attempt_called(memory, provider):
    ask_model = kortecx.step(lambda: provider.call("x"), name="ask_model")

    @kortecx.workflow
    def flow() -> str:
        for _ in range(2):
            try:
                return ask_model()
            except kortecx.StepFailed:
                kortecx.sleep(0)
        raise RuntimeError("gave up")

    run = memory.run(flow)
    provider.down = False
    assert memory.retry(run.id).result() == memory.replay(run.id).result() == "X"
