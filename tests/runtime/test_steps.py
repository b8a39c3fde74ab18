import asyncio
import dataclasses
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import kortecx
from kortecx import RunNotFinished, current, step, workflow
from kortecx.errors import Conflict, InvalidInput, NotFound, Unencodable, WorkflowError
from tests.runtime.reading import kinds, run_of, said


@dataclasses.dataclass
class Doc:
    title: str
    pages: tuple[int, ...] = ()


@step
def shout(text: str, times: int = 1) -> str:
    return text.upper() * times


@step
async def ashout(text: str) -> str:
    await anyio.sleep(0)
    return text.upper()


@workflow
def greet(name: str, times: int = 1) -> str:
    return shout(f"hello {name}", times)


def test_a_run_is_its_facts(store):
    run = store.run(greet, {"name": "sea"})
    assert (run.status, run.result(), run.executed, run.reused) == ("finished", "HELLO SEA", 1, 0)
    assert kinds(store, run) == ["run_registered", "proposed", "committed", "run_ended"]
    assert run.state == store.state(run.id)
    assert store.get(run.id).result() == "HELLO SEA"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_workflows_run_on_either_event_loop(store, backend):
    @workflow
    async def both():
        found = {}

        async def one(text):
            found[text] = await ashout(text)

        async with anyio.create_task_group() as group:
            for text in "abc":
                group.start_soon(one, text)
        return sorted(found.values())

    assert anyio.run(store.arun, both, backend=backend).result() == ["A", "B", "C"]


def test_sync_and_async_callers_can_each_run_the_other_kind(memory):
    @workflow
    async def later():
        return await ashout("x")

    async def main():
        return (await memory.arun(greet, {"name": "a"})).result(), memory.run(later).result()

    assert memory.run(later).result() == "X"
    assert asyncio.run(main()) == anyio.run(main) == ("HELLO A", "X")


def test_the_event_loop_turns_while_storage_is_locked(tmp_path):
    import sqlite3

    store = kortecx.open(tmp_path)
    (file,) = [p for p in tmp_path.iterdir() if p.name.startswith("journal") and "-" not in p.name]
    other = sqlite3.connect(file, isolation_level=None)

    @workflow
    async def flow():
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.2, other.execute, "COMMIT")
        kortecx.now()
        current().note("kind", "said while locked")
        return await ashout("x")

    assert asyncio.run(store.arun(flow)).result() == "X"
    other.close()
    store.close()


def test_outside_a_run_a_step_is_its_function():
    @step
    def reports(n):
        current().usage(model="m", input_tokens=n)
        current().emit("token")
        with kortecx.scope("any"):
            return n + 1

    assert (reports(1), shout("a"), greet("b"), asyncio.run(ashout("c"))) == (
        2,
        "A",
        "HELLO B",
        "C",
    )
    assert current().run_id is None


def test_a_step_passes_for_its_function():
    assert inspect.iscoroutinefunction(ashout)
    assert not inspect.iscoroutinefunction(shout)
    assert str(inspect.signature(shout)) == "(text: str, times: int = 1) -> str"
    assert pickle.loads(pickle.dumps(shout)) is shout


def test_identity_comes_from_arguments_by_name_and_not_from_position(memory):
    one = run_of(memory, lambda: [shout("a", 2), shout("b"), shout("b")])
    other = run_of(memory, lambda: [shout("b"), shout("z"), shout(times=2, text="a"), shout("b")])
    assert len(one.state.steps) == 3
    assert set(one.state.steps) < set(other.state.steps)


def test_equal_values_of_other_types_are_other_calls(memory):
    echo = step(lambda value: value, name="echo")
    runs = [run_of(memory, lambda v=v: echo(v)) for v in (1, True, 1.0, "1", b"1")]
    assert len({step_id for run in runs for step_id in run.state.steps}) == 5


def test_a_scope_tells_identical_calls_apart(memory):
    def flow(names):
        for name in names:
            with kortecx.scope(name):
                shout("same")

    forward, backward = (memory.run(workflow(flow), {"names": n}) for n in (["a", "b"], ["b", "a"]))
    assert list(forward.state.steps) == list(backward.state.steps)[::-1]


def test_an_argument_that_cannot_be_stored_suggests_ignore(memory):
    class Client:
        @step(ignore=("self",))
        def fetch(self, url):
            return f"{url}!"

    uses = step(lambda client: 1, name="uses")
    assert run_of(memory, lambda: Client().fetch("u")).result() == "u!"
    with pytest.raises(RunNotFinished, match=r'ignore=\("client",\)'):
        run_of(memory, lambda: uses(Client())).result()


def test_the_workflow_gets_the_decoded_result_the_first_time_too(memory):
    original = [Doc("a", (1, 2))]

    @step
    def docs() -> list[Doc]:
        return original

    @workflow
    def flow(seed: Doc) -> Doc:
        got = docs()
        assert got == original
        assert got[0] is not original[0]
        return Doc(seed.title + got[0].title, got[0].pages)

    run = memory.run(flow, {"seed": Doc("s")})
    assert run.result() == memory.replay(run.id).result() == Doc("sa", (1, 2))


def test_an_argument_that_would_come_back_changed_is_refused(memory):
    with pytest.raises(Unencodable, match="argument doc"):
        memory.run(workflow(lambda doc: 1), {"doc": Doc("a")})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"nam": "a"}, "Did you mean name"),
        ({}, "needs the argument name"),
        ({"name": "a", "times": "2"}, "times"),
        (["a"], "dict"),
    ],
)
def test_bad_arguments_are_refused_before_a_run_starts(memory, args, message):
    with pytest.raises(InvalidInput, match=message):
        memory.run(greet, args)
    assert memory.journal.head() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": True, "retries": 1}, "idempotent=True"),
        ({"idempotent": True}, "effect=True"),
        ({"nd_class": "odd"}, "nd_class"),
        ({"effect": True, "nd_class": "pure"}, "cannot have"),
        ({"ignore": ("nobody",)}, "nobody"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"raises": (int,)}, "exception classes"),
        ({"raises": StopIteration}, "cannot be made again"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        step(**options)(lambda: None)


def test_a_generator_is_refused():
    def pieces():
        yield 1

    with pytest.raises(InvalidInput, match="generator"):
        step(pieces)


def test_edges_follow_data_and_otherwise_order(memory):
    def flow():
        first = shout("some long text")
        shout(first)
        shout(f"Quoting {first}.")
        flag = step(lambda: True, name="flag")()
        step(lambda value: value, name="last")(flag)

    a, b, c, flag, last = (s.proposed for s in run_of(memory, flow).state.steps.values())
    assert (a.uses, a.after, b.uses) == ((), None, (a.step,))
    assert a.step in c.uses
    assert (last.uses, last.after) == ((), flag.step)


def test_threads_join_a_run_with_bind(store):
    def flow():
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(kortecx.bind(shout), "abcdefgh"))

    run = run_of(store, flow)
    assert (run.result(), run.executed) == (list("ABCDEFGH"), 8)


def test_a_key_returns_its_run_and_refuses_other_arguments(store):
    first = store.run(greet, {"name": "a", "times": 2}, key="k")
    again = store.run(greet, {"times": 2, "name": "a"}, key="k")
    assert (again.id, again.result(), again.executed) == (first.id, first.result(), 0)
    assert store.start(greet, {"name": "a", "times": 2}, key="k").id == first.id
    spelled_out = store.run(greet, {"name": "a", "times": 1}, key="other")
    assert store.run(greet, {"name": "a"}, key="other").id == spelled_out.id
    assert store.run(workflow(lambda: 1, name="other"), key="k").id != first.id
    for call in (store.run, store.start):
        with pytest.raises(Conflict, match="other arguments"):
            call(greet, {"name": "b"}, key="k")


def test_unknown_names_and_ids_are_said_plainly(memory):
    with pytest.raises(NotFound, match="--app"):
        memory.run("nothing")
    with pytest.raises(InvalidInput, match=r"@kortecx\.workflow"):
        memory.run(len)
    for call in (memory.resume, memory.rerun, memory.replay, memory.cancel, memory.get):
        with pytest.raises(NotFound, match="no run"):
            call("f" * 32)


def test_deps_come_from_the_call_or_the_factory(tmp_path):
    flow = workflow(lambda: current().deps["name"], name="flow")
    with kortecx.open(tmp_path, deps=lambda: {"name": "made"}) as store:
        assert store.run(flow).result() == "made"
        assert store.run(flow, deps={"name": "given"}).result() == "given"
    with kortecx.open(tmp_path, deps=lambda: 1 / 0) as store, pytest.raises(WorkflowError):
        store.run(flow)


def test_a_listener_gets_facts_and_deltas_and_cannot_fail_the_run(memory):
    heard = []
    talks = step(lambda: current().emit("piece"), name="talks")
    run = run_of(memory, lambda: talks(), listener=lambda _, item: heard.append(item))
    assert [type(item).__name__ for item in heard] == [
        *("RunRegistered", "Proposed", "Delta", "Committed", "RunEnded")
    ]
    assert b"piece" not in b"".join(f.data for f in memory.journal.stored(run_id=run.id))
    assert run_of(memory, lambda: talks(), listener=lambda *_: 1 / 0).status == "finished"


def test_a_tool_step_reports_its_use(memory):
    run = run_of(memory, lambda: step(lambda: 1, name="search", kind="tool")())
    assert [(use.tool, use.failed) for use in said(memory, run, "tool_used")] == [("search", False)]


def test_a_growing_history_does_not_make_facts_grow(memory):
    reply = step(lambda history: {"content": f"reply {len(history)}"}, name="reply")

    def chat():
        history = []
        for _ in range(50):
            history.append(reply(history))

    *_, before, last = run_of(memory, chat).state.steps.values()
    assert last.proposed.uses == (before.id,)
