"""Which code a run goes on with, and with which arguments."""

import itertools
import signal
import sys

import pytest

import kortecx
from kortecx import step, workflow
from kortecx.errors import InvalidInput
from kortecx.storage.protocols import RunQuery
from tests.runtime.reading import approve_all

gate = step(lambda: None, name="gate", approval=True)


def test_two_modules_cannot_bring_one_name(tmp_path):
    for name in ("billing_app", "cleanup_app"):
        (tmp_path / f"{name}.py").write_text("import kortecx\n@kortecx.workflow\ndef main(): ...\n")
    files = [tmp_path / "billing_app.py", tmp_path / "cleanup_app.py"]
    with (
        kortecx.open(":memory:", app=files) as store,
        pytest.raises(InvalidInput, match=r"named main .*billing_app and cleanup_app"),
    ):
        store.start("main")
    with (
        kortecx.open(":memory:", app=files[0]) as store,
        pytest.raises(InvalidInput, match="named main"),
    ):
        store.run(sys.modules["cleanup_app"].main)


def test_a_factory_cannot_bring_one_name_twice():
    def made(team):
        return workflow(lambda: team, name="report")

    with (
        kortecx.open(":memory:", app=[made("sales"), made("legal")]) as store,
        pytest.raises(InvalidInput, match="named report"),
    ):
        store.run("report")


class Bot:
    def __init__(self, greeting):
        self.greeting = greeting

    @workflow
    def greet(self, name: str) -> str:
        gate()
        return f"{self.greeting}, {name}"


def test_a_method_is_a_workflow_and_its_instance_is_not_stored():
    bot = Bot("Hello")
    with kortecx.open(":memory:", app=[bot.greet]) as store:
        run = store.run(bot.greet, {"name": "Ada"})
        assert store.load(run.state.registered.args) == {"name": "Ada"}
        approve_all(store)
        store.worker().run_until_idle()
        assert store.get(run.id).result() == store.replay(run.id).result() == "Hello, Ada"
        with pytest.raises(InvalidInput, match="which instance"):
            store.run(Bot("Hi").greet, {"name": "Ada"})


def test_a_run_never_goes_on_with_another_instance(memory):
    bots = {"a": Bot("Hello"), "b": Bot("Hi")}
    runs = [memory.run(bot.greet, {"name": "Ada"}, key=key) for key, bot in bots.items()]
    approve_all(memory)
    with pytest.raises(InvalidInput, match="several instances"):
        memory.resume(runs[0].id)
    assert memory.run(bots["a"].greet, {"name": "Ada"}, key="a").result() == "Hello, Ada"


def test_a_method_nests_as_a_child(memory):
    run = memory.run(workflow(lambda: Bot("Hello").greet("Ada"), name="outer"))
    approve_all(memory)
    assert memory.resume(run.id).result() == "Hello, Ada"


def defaulting(rate, key):
    @workflow
    def quote(amount: int, rate: float = rate, api_key: str = key, log=print) -> list:
        gate()
        return [amount * rate, api_key == key, log is print]

    return quote


def test_a_run_keeps_its_defaults_but_no_credential(store):
    run = store.run(defaulting(0.5, "sk-first-key-1234"), {"amount": 10}, key="k")
    assert store.load(run.state.registered.defaults) == {"rate": 0.5}
    approve_all(store)
    deployed = defaulting(0.9, "sk-second-key-1234")
    assert store.run(deployed, {"amount": 10}, key="k").result() == [5.0, True, True]
    again = store.rerun(run.id)
    approve_all(store)
    assert store.resume(again.id).result() == [9.0, True, True]


@pytest.mark.parametrize("is_async", [False, True])
def test_ctrl_c_at_any_moment_lets_go_of_the_run(tmp_path, is_async):
    fired = []
    send = step(lambda: fired.append(1), name="send", effect=True, idempotent=True)

    async def aflow():
        return send()

    flow = workflow(aflow if is_async else lambda: send(), name="flow")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with kortecx.open(tmp_path, durability="process") as store:
        store.run(flow)  # so that everything is imported
        for moment in itertools.count(0, 7):
            calls = itertools.count()

            def interrupt(frame, event, _, calls=calls, moment=moment):
                is_ours = event == "call" and "kortecx" in frame.f_code.co_filename
                if is_ours and next(calls) == moment:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)

            try:
                sys.setprofile(interrupt)
                store.run(flow, key=str(moment))
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            assert not any(row.held for row in store.journal.runs(RunQuery(), 2)), moment
            assert store.run(flow, key=str(moment)).status == "finished", moment
            if next(calls) <= moment:
                break
    signal.signal(signal.SIGINT, before)
    assert moment > 50
