"""Calls that the record cannot tell apart by their names and arguments."""

import contextvars
import dataclasses
import datetime
import os
import queue
import time
import types
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import kortecx
from kortecx import step, workflow
from tests.runtime.reading import answered, approve_all, pause_detail, waiting

serving = contextvars.ContextVar("serving")


class Account:
    paid = None

    def __init__(self, name, **more):
        self.name = name
        vars(self).update(more)

    @step(ignore="self")
    def statement(self):
        return f"statement of {self.name}"

    @step(ignore="self", effect=True)
    def pay(self, cents):
        Account.paid.append(self.name)


@pytest.fixture(autouse=True)
def paid(monkeypatch):
    monkeypatch.setattr(Account, "paid", [])
    return Account.paid


@dataclasses.dataclass(slots=True)
class Customer:
    name: str


@step(ignore="customer")
def statement_for(customer):
    return f"statement of {customer.name}"


def by_a_closure(name):
    customer = {"name": name}
    return step(lambda: f"statement of {customer['name']}", name="statement")()


@pytest.mark.parametrize(
    "statement",
    [
        lambda name: Account(name).statement(),
        lambda name: statement_for(Customer(name)),
        by_a_closure,
    ],
    ids=["self", "slots", "closure"],
)
@pytest.mark.parametrize("names_after", ["cba", "bdc", "b"])
def test_reordered_calls_keep_their_own_results(memory, statement, names_after):
    names = "abc"

    @workflow
    def flow():
        statements = {name: statement(name) for name in names}
        kortecx.ask("Mail them?")
        return statements

    run = memory.run(flow)
    names = names_after
    while waiting(memory):  # Work that is done anew is asked about anew.
        run = answered(memory, run)
    assert run.result() == {name: f"statement of {name}" for name in names}


def payroll(accounts):
    @workflow(name="payroll")
    def flow():
        for account in accounts():
            account.pay(500)
        kortecx.ask("Close the month?")

    return flow


def test_a_call_that_was_put_ahead_pauses_the_run_before_anyone_is_paid_twice(memory, paid):
    names = "ab"
    run = memory.run(payroll(lambda: map(Account, names)))
    names = "cab"
    run = answered(memory, run)
    assert "may have been given another's outcome" in pause_detail(memory, run)
    while waiting(memory):
        run = answered(memory, run)
    assert (run.status, paid) == ("finished", ["a", "b", "c"])


def test_objects_that_differ_from_pass_to_pass_go_by_their_order(memory, paid):
    flow = payroll(lambda: [Account(name, made_ns=time.monotonic_ns()) for name in "ab"])
    assert answered(memory, memory.run(flow)).status == "finished"
    assert paid == ["a", "b"]


def test_an_object_that_its_steps_change_goes_by_the_order_of_its_calls(memory):
    class Toggle:
        position = 0

        @step(ignore="self")
        def flip(self):
            self.position = 1 - self.position
            return time.monotonic_ns()

    passes = []

    @workflow
    def flow():
        toggle = Toggle()
        toggle.position = 0
        passes.append([toggle.flip() for _ in range(4)])
        kortecx.ask("Go on?")

    assert answered(memory, memory.run(flow)).status == "finished"
    assert passes[1] == passes[0]


def test_objects_that_have_come_to_look_alike_pause_the_run(memory):
    requests_made = [5, 0]
    lookup = step(lambda client: time.monotonic_ns(), name="lookup", ignore="client")
    passes = []

    @workflow
    def flow():
        got = [lookup(Account("client", requests=n)) for n in requests_made]
        passes.append(got)
        kortecx.ask("Go on?")

    run = memory.run(flow)
    requests_made = [0, 0]
    run = answered(memory, run)
    assert run.state.paused.reason == "diverged"
    approve_all(memory)
    assert memory.resume(run.id).status == "finished"
    assert passes == [passes[0]] * 2


def test_reordered_calls_keep_their_own_outcomes_after_a_key_is_rotated(memory):
    names, key = "ab", "sk-old"
    statements = []

    @workflow
    def flow():
        statements.extend(Account(name, api_key=key).statement() for name in names)
        kortecx.ask("Mail them?")

    run = memory.run(flow)
    names, key = "ba", "sk-new"
    assert answered(memory, run).status == "finished"
    assert statements == [f"statement of {name}" for name in "abba"]


def client(**options):
    return httpx.Client(transport=httpx.MockTransport(print), **options)


def far_down(nth):
    found = f"tenant {nth}"
    for _ in range(6):
        found = types.SimpleNamespace(inner=found)
    return found


@pytest.mark.parametrize(
    "make",
    [
        lambda nth: client(base_url=f"http://localhost/{nth}"),
        lambda nth: client(headers={"Authorization": f"Bearer of-tenant-{nth}"}),
        lambda nth: client(params={"tenant": nth}),
        lambda nth: Account("the same", day=datetime.date(2030, 1, 1 + nth)),
        lambda nth: Account("the same", rate=nth / 2),
        lambda nth: f"tenant {nth}",
        far_down,
    ],
    ids=["url", "header", "query", "date", "float", "text", "far down"],
)
@pytest.mark.parametrize("order_after", [(1, 0), (2, 0, 1)])
def test_whatever_sets_two_objects_apart_keeps_their_effects_apart(memory, make, order_after):
    order = (0, 1)

    @step(effect=True, ignore="client")
    def charge(client):
        Account.paid.append(serving.get())
        return serving.get()

    @workflow
    def flow():
        receipts = {}
        for nth in order:
            serving.set(nth)
            receipts[nth] = charge(make(nth))
        kortecx.ask("Close the month?")
        return receipts

    run = memory.run(flow)
    order = order_after
    while waiting(memory):
        run = answered(memory, run)
    assert run.result() == {nth: nth for nth in order}
    assert sorted(Account.paid) == sorted(order)


def by_a_captured_string(name):
    step(lambda: Account.paid.append(name), name="pay", effect=True)()


def with_a_session(name):
    Account(name, session_id=os.urandom(4).hex()).pay(500)


def with_a_counter(name):
    Account(name, client=Account("client", calls=len(Account.paid))).pay(500)


def by_one_name(name):
    @step(effect=True, ignore="account")
    def pay(account):
        Account.paid.append("abc"[int(account.rate)])

    pay(Account("the same", rate=float("abc".index(name))))


@pytest.mark.parametrize("pay", [by_a_captured_string, with_a_session, with_a_counter, by_one_name])
@pytest.mark.parametrize(("before", "after"), [("a", "ba"), ("ab", "ba"), ("ab", "cba")])
def test_in_another_order_everyone_is_paid_once(memory, paid, pay, before, after):
    names = before

    @workflow
    def flow():
        for name in names:
            pay(name)
        kortecx.ask("Close the month?")

    run = memory.run(flow)
    names = after
    while waiting(memory):
        run = answered(memory, run)
    assert (run.status, sorted(paid)) == ("finished", sorted(after))


def test_a_variable_that_a_step_assigns_does_not_tell_its_calls_apart(memory):
    passes = []

    @workflow
    def flow():
        side = 0

        @step
        def flip():
            nonlocal side
            side = 1 - side
            return time.monotonic_ns()

        passes.append([flip() for _ in range(4)])
        kortecx.ask("Go on?")

    assert answered(memory, memory.run(flow)).status == "finished"
    assert passes[1] == passes[0]


def test_workers_that_get_each_others_items_pay_nobody_twice(memory, paid):
    """A `SimpleQueue` is written in C, so nothing records who took what."""
    names, order = "ab", [0, 1, 2]

    @workflow
    def flow():
        items = queue.SimpleQueue()
        for name in [*names, None]:
            items.put(name)

        def worker(nth):
            time.sleep(0.05 * order.index(nth))
            if name := items.get():
                Account(name).pay(500)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(worker, range(3)))
        kortecx.ask("Close the month?")

    run = memory.run(flow)
    names, order = "abc", [2, 1, 0]
    while waiting(memory):
        run = answered(memory, run)
    assert (run.status, sorted(paid)) == ("finished", ["a", "b", "c"])


def test_a_question_that_is_put_ahead_does_not_take_the_answer_to_its_like(memory):
    done = []
    do = step(done.append, name="do", effect=True)
    is_edited = False

    @workflow
    def flow():
        if is_edited and kortecx.ask("Proceed?"):
            do("wipe")
        if kortecx.ask("Proceed?"):
            do("ship")

    run = memory.run(flow)
    is_edited = True
    run = answered(memory, run)
    assert (run.state.paused.reason, done) == ("question", [])
