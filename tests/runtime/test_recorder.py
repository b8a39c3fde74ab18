import json
import logging
import threading

import anyio
import pytest

import kortecx
from kortecx import facts
from kortecx.errors import Conflict, InvalidInput, StorageError, Unencodable, WorkflowError
from tests.runtime.reading import kinds, said


def test_a_host_records_its_own_loop(store):
    with store.record("answer", args={"q": "why"}) as run:
        with run.step("draft", agent="writer", kind="model", input="prompt") as step:
            assert store.state(run.id).steps[step.id].state == "running"
            step.usage(model="m", input_tokens=900, output_tokens=80)
            step.commit("text")
        run.finish("done")
    state = store.state(run.id)
    assert kinds(store, run) == [
        "run_registered",
        "proposed",
        "model_used",
        "committed",
        "run_ended",
    ]
    assert (store.load(state.steps[step.id].result), store.get(run.id).result()) == ("text", "done")
    assert not store.journal.run(run.id).held


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_branches_nest_under_their_own_steps(store, backend):
    async def branch(run, name):
        async with run.step(name):
            await anyio.sleep(0.01)
            async with run.step(f"{name}-inner") as inner:
                inner.commit(name)

    async def main():
        async with store.record("both") as run, anyio.create_task_group() as group:
            for name in "ab":
                group.start_soon(branch, run, name)
        return store.state(run.id)

    state = anyio.run(main, backend=backend)
    inner = {s.name: state.steps[s.parent].name for s in state.steps.values() if s.parent}
    assert (state.status, inner) == ("finished", {"a-inner": "a", "b-inner": "b"})


def test_an_exception_fails_the_step_and_the_run_and_reaches_the_host(memory):
    with pytest.raises(KeyError), memory.record("r") as run, run.step("s"):
        raise KeyError("door")
    assert (memory.state(run.id).status, said(memory, run, "failed")[0].error_type) == (
        "failed",
        "KeyError",
    )


def test_every_kind_of_fact_that_a_host_can_know_has_a_method(memory):
    with memory.record("r", key="k") as run:
        with run.step("flaky", kind="tool") as step:
            step.fail("busy", retry=True)
            step.stage("key", idempotent=True)
            step.usage(model="m")
            step.turn(0, "answer")
            step.reranked("reranked", 2, permutation=[1, 0])
            step.propose_write("create", {"a": 1})
            step.guardrail("pii", blocked=False)
        run.step("optional").skip("not needed")
        assert [run.kickback("flaky", "again", limit=1) for _ in range(2)] == [True, False]
        approval_id = run.step("send").request_approval("May I?")
        run.pause("approval")
    memory.approve(approval_id)
    with memory.record("r", key="k") as again:
        memory.cancel(again.id)
        assert again.cancel_requested
        again.cancel()
    assert set(facts.KINDS) - set(kinds(memory, run)) == {
        *("reused", "effect_settled", "erased", "quotes_erased", "run_interrupted"),
        *("abandoned", "cancel_received", "timer_fired", "overtaken", "served"),
        *("wait_started", "message_sent", "message_received", "run_retried"),
        *("child_spawned", "child_ended", "end_announced"),
        "own",  # filed under the tag of its class
    }
    with pytest.raises(Conflict, match="cannot be recorded further"), memory.record("r", key="k"):
        pass


def test_misuse_is_refused_and_writes_nothing(memory):
    with memory.record("r") as run, run.step("s") as step:
        with pytest.raises(Unencodable):
            step.commit(threading.Lock())
        with pytest.raises(InvalidInput, match="input_tokens"):
            step.usage(input_tokens=-1)
    with pytest.raises(WorkflowError, match="not open"):
        run.step("late")
    assert kinds(memory, run) == ["run_registered", "proposed", "committed", "run_ended"]


@pytest.fixture
def outage(store, monkeypatch):
    """While the list is not empty, the journal refuses to write."""
    down = []
    for name in ("create", "append"):

        def write(*args, real=getattr(store.journal, name), **kwargs):  # noqa: B008
            if down:
                raise StorageError("The disk is away.")
            return real(*args, **kwargs)

        monkeypatch.setattr(store.journal, name, write)
    return down


def test_best_effort_keeps_faults_from_the_host_and_marks_the_gap(store, outage, caplog):
    outage.append(True)
    with caplog.at_level(logging.WARNING), store.record("r", args="a", best_effort=True) as run:
        run.step("lost").commit(1)
        outage.clear()
        run.step("kept", input=threading.Lock()).commit(2)
    assert [s.name for s in store.state(run.id).steps.values()] == ["kept"]
    assert (run.lost, len(caplog.records)) == (3, 1)
    assert sum(store.load(note.ref)["lost"] for note in said(store, run, "noted")) == 3


def test_a_durable_run_stops_at_a_storage_fault_and_can_be_resumed(store, outage):
    first = [True]

    @kortecx.step
    def work():
        outage.extend(first)
        first.clear()
        return "done"

    @kortecx.workflow
    def flow():
        try:
            return work()
        except BaseException:
            return "swallowed"

    with pytest.raises(StorageError):
        store.run(flow, key="k")
    outage.clear()
    assert store.run(flow, key="k").result() == "done"


def test_a_price_table_fills_in_only_the_costs_that_it_knows():
    prices = {"m": {"input": 2, "output": 10, "cached": 1}}
    with kortecx.open(":memory:", prices=prices) as store:
        with store.record("r") as run:
            run.usage(model="m", input_tokens=1000, cached_tokens=400, output_tokens=100)
            run.usage(model="m", input_tokens=1, output_tokens=1, cost_usd=5.0)
            run.usage(model="other", input_tokens=1, output_tokens=1)
        assert [call.cost_usd for call in said(store, run, "model_used")] == [0.0026, 5.0, None]


def test_the_trace_is_written_as_the_run_goes_and_across_a_resume(tmp_path):
    lines = []
    look = kortecx.step(lambda: lines.append(path().read_text()), name="look", approval=True)
    parent = kortecx.step(lambda: [kortecx.step(lambda: 1, name="first")(), look()], name="parent")
    with kortecx.open(":memory:", trace_dir=tmp_path / "logs", trace_prefix="eval") as store:
        run = store.run(kortecx.workflow(lambda: parent()))

        def path():
            return tmp_path / "logs" / f"eval-{run.id}.jsonl"

        store.approve(store.journal.pending("approval")[0].approval_id)
        store.resume(run.id).result()
    assert json.loads(lines[0])["step"] == "first"
    steps = [json.loads(line)["step"] for line in path().read_text().splitlines()]
    assert steps == ["first", "look", "parent", "done"]


def test_a_trace_that_cannot_be_written_never_fails_the_run(tmp_path, caplog):
    (tmp_path / "logs").write_text("a file, where a folder should be")
    with kortecx.open(":memory:", trace_dir=tmp_path / "logs") as store:
        work = kortecx.step(lambda n: n, name="work")
        assert store.run(kortecx.workflow(lambda: work(1) + work(2))).result() == 3
        assert kortecx.KxClient(store).runs.receipt("latest").trace_path is None
    assert len(caplog.records) == 1


def test_best_effort_makes_do_with_any_label(memory):
    with memory.record("two\nlines", key=7, tags="one", best_effort=True) as run:
        pass
    registered = memory.state(run.id).registered
    assert (registered.name, registered.key, registered.tags) == ("two lines", "7", ("one",))
