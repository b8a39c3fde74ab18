import asyncio
from dataclasses import dataclass, make_dataclass

import pytest

import kortecx
from kortecx.runtime.runs import _decisions
from kortecx.storage.protocols import RunQuery
from tests.runtime.reading import approve_all
from tests.support.waiting import DAY, work


@dataclass
class Square:
    value: int


@kortecx.workflow
def square(n: int) -> Square:
    if n < 0:
        raise ValueError("no negative numbers")
    return Square(n * n)


@kortecx.workflow
def total(numbers: list[int], scale: int = 1) -> int:
    children = [kortecx.spawn(square, {"n": n}) for n in numbers]
    return scale * sum(child.result().value for child in children)


@kortecx.workflow
def chain(depth: int) -> None:
    if depth:
        kortecx.spawn(chain, {"depth": depth - 1}).result()
    kortecx.sleep(DAY)


def children_of(store, run):
    return store.journal.runs(RunQuery(parent_run=run.id))


def statuses(store):
    return [row.status for row in store.journal.runs(RunQuery())]


def test_a_parent_holds_no_place_of_the_worker_that_its_children_need(deploy):
    store = deploy(total, square, hold_s=DAY)
    run = store.start(total, {"numbers": [1, 2, 2]})
    store.worker(concurrency=1).run_until_idle()
    assert store.get(run.id).result() == store.replay(run.id).result() == 9
    assert len(children_of(store, run)) == 3
    assert kortecx.KxClient(store).store.verify().ok


def test_another_worker_executes_the_children(deploy):
    @kortecx.workflow
    async def flow() -> list[int]:
        children = [await kortecx.aspawn(square, {"n": n}) for n in (2, 3)]
        return [each.value for each in await asyncio.gather(*(c.aresult() for c in children))]

    store = deploy()
    run = store.run(flow)
    assert run.state.paused.reason == "child"
    work(deploy(square))
    assert work(store, run).result() == [4, 9]


def test_a_childs_failure_is_raised_in_its_parent(deploy):
    store = deploy(total, square)
    ended = work(store, store.start(total, {"numbers": [-1]})).state.ended
    assert (ended.error_type, store.load(ended.error)) == ("ValueError", "no negative numbers")


def test_retrying_a_parent_retries_every_child_that_failed(deploy):
    outage = [True]

    @kortecx.workflow
    def child(n: int) -> int:
        if outage:
            raise ConnectionError
        return n

    @kortecx.workflow
    def parent() -> list[int]:
        return [each.result() for each in [kortecx.spawn(child, {"n": n}) for n in (1, 2)]]

    store = deploy(parent, child)
    run = work(store, store.start(parent))
    outage.clear()
    store.retry(run.id, wait=False)
    assert (work(store, run).result(), statuses(store)) == ([1, 2], ["finished"] * 3)


def test_cancelling_a_parent_cancels_all_below_it(deploy):
    store = deploy(chain)
    run = work(store, store.start(chain, {"depth": 2}))
    store.cancel(run.id)
    assert statuses(store) == ["cancelled"] * 3


def test_a_cancelled_child_fails_its_parents_wait(deploy):
    store = deploy(chain)
    run = work(store, store.start(chain, {"depth": 1}))
    store.cancel(children_of(store, run)[0].run_id)
    assert work(store, run).state.ended.error_type == "Cancelled"


@pytest.mark.parametrize("who_ends", ["parent", "child"])
def test_a_worker_finishes_what_a_process_died_before_announcing(deploy, monkeypatch, who_ends):
    store = deploy(chain)
    run = work(store, store.start(chain, {"depth": 1}))
    with monkeypatch.context() as dying:
        dying.setattr(_decisions, "announce", lambda *_: None)
        store.cancel(run.id if who_ends == "parent" else children_of(store, run)[0].run_id)
    assert "paused" in statuses(store)
    work(store)
    assert statuses(store) == ["cancelled", "cancelled" if who_ends == "parent" else "failed"]


def test_a_rerun_takes_its_sources_children_and_asks_before_it_spawns_another(deploy):
    store = deploy(total, square)
    run = work(store, store.start(total, {"numbers": [2]}))
    assert store.rerun(run.id, {"scale": 10}).result() == 40
    assert store.rerun(run.id, {"numbers": [3]}).state.paused.reason == "approval"
    assert len(store.journal.runs(RunQuery(name="square"))) == 1


def test_a_child_is_no_turn_of_its_parents_session(deploy):
    @kortecx.agent
    def helper(message: str) -> str:
        return "helped"

    @kortecx.agent
    def chat(message: str) -> list:
        kortecx.spawn(helper, {"message": "inner"}).result()
        return [each["content"] for each in kortecx.history() if each["role"] == "user"]

    store = deploy(chat, helper)
    runs = [store.start(chat, {"message": m}, session="s") for m in "ab"]
    work(store)
    assert [store.get(run.id).result() for run in runs] == [[], ["a"]]


def test_bad_arguments_spawn_nothing(deploy):
    store = deploy()
    run = store.run(kortecx.workflow(lambda: kortecx.spawn(square, {"n": "x"}), name="flow"))
    assert (run.state.ended.error_type, children_of(store, run)) == ("InvalidInput", [])


def test_erasing_a_run_erases_all_below_it(deploy):
    store = deploy(chain)
    other, run = (work(store, store.start(chain, {"depth": depth})) for depth in (0, 2))
    kortecx.KxClient(store).store.erase(instance_id=run.id)
    rows = store.journal.runs(RunQuery())
    assert (len(rows), [row.run_id for row in rows if not row.erased]) == (4, [other.id])


def test_a_parent_gets_the_result_of_a_child_that_has_been_pruned(deploy):
    store = deploy(total)
    run = store.run(total, {"numbers": [3]})
    work(deploy(square))
    assert kortecx.KxClient(store).store.prune(older_than_s=0).runs == 1
    assert work(store, run).result() == 9


@dataclass
class Loan:
    rate: float = 0


def test_a_child_takes_an_argument_whose_default_is_of_another_numeric_type(deploy):
    @kortecx.workflow
    def interest(loan: Loan) -> float:
        return loan.rate

    parent = kortecx.workflow(lambda: kortecx.spawn(interest, {"loan": Loan()}).result(), name="p")
    store = deploy(parent, interest)
    run = store.start(parent)
    work(store)
    assert store.get(run.id).result() == 0


def quoting(quote_class, *args):
    @kortecx.workflow
    def quote() -> quote_class:
        return quote_class(*args)

    @kortecx.workflow
    def buy():
        child = kortecx.spawn(quote)
        kortecx.sleep(DAY)
        return repr(child.result())

    return buy, quote


def test_a_childs_result_whose_class_has_changed_since_stops_its_parent(deploy, clock):
    before = quoting(make_dataclass("Quote", [("cur", str, "USD")]), "GBP")
    store = deploy(*before)
    run = store.start(before[0])
    work(store)
    clock.advance(2 * DAY)
    store = deploy(*quoting(make_dataclass("Quote", [("currency", str, "USD")])))
    work(store)
    assert store.get(run.id).state.paused.reason == "diverged"
    approve_all(store)
    work(store)
    assert store.get(run.id).status == "failed"
