"""Time, messages, decisions, retries, cancellations and crashes in any order, against a model."""

from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import kortecx
from kortecx.errors import Conflict
from kortecx.runtime._waiting.messages import _Receipt
from kortecx.storage import open_backend, upkeep
from kortecx.storage.protocols import RunQuery
from kortecx.testing import ManualClock
from kortecx.testing._process import Died, Process

WAIT_S = 10
crashes = st.none() | st.tuples(st.sampled_from(["before", "after"]), st.integers(1, 6))


@kortecx.step(effect=True, idempotent=True, approval=True, expires_s=WAIT_S)
def refund(amount: int) -> int:
    return amount


@kortecx.step(throttle=kortecx.Throttle("post", concurrent=1))
def post() -> str:
    if kortecx.current().deps.outage:
        raise ConnectionError
    return "posted"


@kortecx.workflow
def ship() -> str:
    return post()


@kortecx.workflow
def order() -> list:
    kortecx.sleep(WAIT_S)
    try:
        paid = kortecx.receive("paid", timeout_s=WAIT_S)
    except TimeoutError:
        paid = "unpaid"
    try:
        refunded = refund(100)
    except kortecx.Rejected:
        refunded = "expired"
    return [paid, refunded, kortecx.spawn(ship).result()]


class Model:
    """The order, as the docs describe it. Time passes only between passes."""

    def __init__(self):
        self.now = 0
        self.stage = "start"
        self.deadline = WAIT_S
        self.mailbox = []
        self.keys = set()
        self.approved = None
        self.result = []
        self.outage = True

    def go_on(self):
        while outcome := self._outcome():
            self.stage, *gave = outcome
            self.result += gave
            self.deadline = self.now + WAIT_S

    def _outcome(self):
        is_due = self.now >= self.deadline
        match self.stage:
            case "start" if is_due:
                return ["timer"]
            case "timer" if is_due:
                return ["message"]
            case "message" if self.mailbox and self.mailbox[0][0] < self.deadline:
                return ["approval", self.mailbox[0][1]]
            case "message" if is_due:
                return ["approval", "unpaid"]
            case "approval" if self.approved or is_due:
                return ["child", self.approved or "expired"]
            case "child":
                return ["failed"] if self.outage else ["finished", "posted"]
        return None

    @property
    def has_ended(self):
        return self.stage in ("finished", "failed", "cancelled")


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model = Model()
        self.clock = ManualClock()
        self.backend = open_backend(":memory:")
        self.options = {"app": [order, ship], "clock": self.clock, "hold_s": 0}
        self.store = kortecx.open(self.backend, deps=lambda: self.model, **self.options)
        self.run = self.store.start(order, at=self.clock.now().replace(second=WAIT_S))

    def teardown(self):
        assert upkeep.verify(self.backend).problems == []
        self.backend.close()

    @rule(seconds=st.sampled_from([1, WAIT_S - 1, WAIT_S, 3 * WAIT_S]))
    def time_passes(self, seconds):
        self.clock.advance(seconds)
        self.model.now += seconds

    @rule(seconds=st.sampled_from([0, WAIT_S]), crash=crashes)
    def work(self, seconds, crash):
        """A process resumes each run and may die at a write. A worker then does what is left."""
        self.time_passes(seconds)
        writes = iter(range(1, 1000))
        for row in self.store.journal.runs(RunQuery()):
            process = Process(
                self.backend,
                lambda _: crash[0] if crash and next(writes) == crash[1] else None,
                deps=lambda: self.model,
                **self.options,
            )
            with suppress(Died):
                process.store.resume(row.run_id)
        self.store.worker().run_until_idle()
        self.model.go_on()

    @rule(key=st.sampled_from("ab"))
    def send(self, key):
        model = self.model
        if model.has_ended and key not in model.keys:
            with pytest.raises(Conflict):
                self.store.send(self.run.id, "paid", key, key=key)
            return
        assert self.store.send(self.run.id, "paid", key, key=key) == (key not in model.keys)
        if key not in model.keys:
            model.keys.add(key)
            model.mailbox.append((model.now, key))

    @precondition(lambda self: self.model.stage == "approval" and not self.model.approved)
    @rule(edits=st.sampled_from([{}, {"amount": 5}]))
    def approve(self, edits):
        [pending] = self.store.journal.pending("approval")
        if self.model.now >= self.model.deadline:
            with pytest.raises(Conflict, match="expired"):
                self.store.approve(pending.approval_id, arguments=edits)
        else:
            self.store.approve(pending.approval_id, arguments=edits)
            self.model.approved = edits.get("amount", 100)

    @precondition(lambda self: self.model.stage == "failed")
    @rule(outage=st.booleans())
    def retry(self, outage):
        self.store.retry(self.run.id, wait=False)
        self.model.outage = outage
        self.model.stage = "child"

    @precondition(lambda self: self.model.stage == "child")
    @rule()
    def cancel(self):
        self.store.cancel(self.run.id)
        self.model.stage = "cancelled"

    @invariant()
    def the_run_stands_as_promised(self):
        run = self.store.get(self.run.id)
        waits = [wait.kind for wait in kortecx.fold.open_waits(run.state)]
        if self.model.has_ended:
            assert run.status == self.model.stage, "status"
        elif self.model.stage != "child" and not self.model.approved:
            assert waits == [self.model.stage], "waits"
        if run.status == "finished":
            assert run.result() == self.model.result, "result"
        assert len(self.store.journal.runs(RunQuery(name="ship"))) <= 1, "children"


def test_waiting_runs_behave_as_the_model():
    run_state_machine_as_test(Machine, settings=settings(max_examples=30, stateful_step_count=25))


def test_a_planted_bug_that_takes_late_messages_is_found(monkeypatch):
    monkeypatch.setattr(_Receipt, "_message", lambda it: it.waits.mailbox.first_on("paid"))
    machine = Machine()
    for _ in range(2):
        machine.work(WAIT_S, None)
    machine.time_passes(WAIT_S)
    machine.send("a")
    machine.model.outage = False
    for _ in range(2):
        machine.work(WAIT_S, None)
    with pytest.raises(AssertionError, match="result"):
        machine.the_run_stands_as_promised()
    machine.teardown()
