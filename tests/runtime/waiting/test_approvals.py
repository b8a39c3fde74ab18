import json
from dataclasses import dataclass
from typing import Literal

import pytest

import kortecx
from kortecx.errors import Conflict, InvalidInput
from kortecx.runtime.runs import _edits
from tests.support.waiting import DAY, approval_of, work


@dataclass
class Payee:
    name: str
    country: Literal["DE", "FR"] = "DE"

    def __post_init__(self):
        if not self.name:
            raise ValueError("a payee has a name")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @kortecx.step(effect=True, approval=True, expires_s=DAY)
    def pay(amount: int, to: Payee, memo="") -> int:
        paid.append((amount, to, memo))
        return amount

    @kortecx.workflow
    def refund(catch: bool = True):
        try:
            return pay(100, Payee("Ann"))
        except kortecx.Rejected as refusal:
            if not catch:
                raise
            return str(refusal)

    return refund


@pytest.fixture
def without_the_code(monkeypatch):
    monkeypatch.setattr(_edits, "find_step", lambda *_: None)


def test_a_late_approval_pays_nothing_even_if_no_worker_saw_the_deadline(
    deploy, clock, refund, paid
):
    store = deploy(refund)
    run = store.run(refund)
    approval_id = approval_of(store, run)
    clock.advance(DAY)
    with pytest.raises(Conflict, match="expired at 2030-01-02 00:00:00 UTC"):
        store.approve(approval_id)
    assert "expired before anybody decided" in work(store, run).result()
    with pytest.raises(Conflict, match="expired"):
        store.approve(approval_id)
    assert (paid, store.journal.pending("approval")) == ([], [])
    assert store.replay(run.id).result() == store.get(run.id).result()


def test_an_approval_in_time_stands_however_late_the_worker(deploy, clock, refund):
    store = deploy(refund)
    run = store.run(refund)
    clock.advance(DAY - 1)
    store.approve(approval_of(store, run))
    clock.advance(DAY)
    assert work(store, run).result() == 100


def test_an_approval_that_lands_as_the_expiry_is_written_is_the_one_decision(
    deploy, clock, refund, monkeypatch
):
    store = deploy(refund)
    run = store.run(refund)
    behind = deploy(clock=kortecx.testing.ManualClock())
    append = store.journal.append

    def approve_first(run_id, facts, **options):
        if getattr(facts[0], "expired", False):
            behind.approve(approval_of(store, run))
        return append(run_id, facts, **options)

    monkeypatch.setattr(store.journal, "append", approve_first)
    clock.advance(DAY)
    assert work(store, run).result() == 100
    assert len(store.journal.read(run_id=run.id, kinds=["approval_decided"])) == 1


def test_a_question_expires(deploy, clock):
    @kortecx.workflow
    async def flow():
        return await kortecx.aask("Which colour?", expires_s=60)

    store = deploy(flow)
    run = store.run(flow)
    clock.advance(60)
    assert work(store, run).state.ended.error_type == "Rejected"


def test_retrying_a_run_that_an_expiry_failed_asks_again(deploy, clock, refund):
    store = deploy(refund)
    run = store.run(refund, {"catch": False})
    clock.advance(DAY)
    assert work(store, run).status == "failed"
    assert store.retry(run.id).status == "paused"
    store.approve(approval_of(store, run))
    assert work(store, run).result() == 100


@pytest.mark.usefixtures("without_the_code")
def test_the_step_gets_the_edits_in_their_types_and_both_sets_are_kept(deploy, refund, paid):
    store = deploy(refund)
    run = store.run(refund)
    edits = {"amount": 10, "to": {"name": "Bo", "country": "FR"}}
    store.approve(approval_of(store, run), arguments=edits)
    run = work(store, run)
    assert (run.result(), paid) == (10, [(10, Payee("Bo", "FR"), "")])
    [step] = run.state.steps.values()
    assert store.load(step.proposed.input)["amount"] == 100
    assert json.dumps(store.load(step.decision.edits)) == json.dumps(edits)
    assert store.replay(run.id).result() == 10


@pytest.mark.usefixtures("without_the_code")
@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ({"amount": "ten"}, "argument amount must be int, not str 'ten'"),
        ({"amount": 1.5}, "must be int"),
        ({"amount": True}, "must be int"),
        ({"amout": 1}, "no argument 'amout' to edit. It has amount, memo, to"),
        ({"to": {"name": "Bo", "country": "XX"}}, "must be one of 'DE', 'FR'"),
        ({"to": {}}, "name.* is missing"),
        ({"memo": 5}, "argument memo must be str"),
        ([10], "in a dict"),
    ],
)
def test_an_ill_typed_edit_is_refused_without_the_code(memory, refund, edits, complaint):
    run = memory.run(refund)
    with pytest.raises(InvalidInput, match=complaint):
        memory.approve(approval_of(memory, run), arguments=edits)
    assert memory.state(run.id).seq == run.state.seq


@pytest.mark.usefixtures("without_the_code")
def test_an_edit_that_only_the_code_can_fault_is_asked_about_again(deploy, refund, paid):
    store = deploy(refund)
    run = store.run(refund)
    store.approve(approval_of(store, run), arguments={"to": {"name": ""}})
    with pytest.raises(kortecx.RunNotFinished, match="a payee has a name"):
        work(store, run).result()
    store.approve(approval_of(store, run))
    assert (work(store, run).result(), paid) == (100, [(100, Payee("Ann"), "")])


def test_an_idempotent_effect_fires_again_with_its_edits(deploy):
    amounts = []

    @kortecx.step(effect=True, idempotent=True, approval=True)
    def pay(amount: int) -> None:
        amounts.append(amount)
        if len(amounts) == 1:
            raise KeyboardInterrupt

    store = deploy()
    run = store.run(kortecx.workflow(lambda: pay(100), name="flow"))
    store.approve(approval_of(store, run), arguments={"amount": 10})
    with pytest.raises(KeyboardInterrupt):
        store.resume(run.id)
    assert (store.resume(run.id).status, amounts) == ("finished", [10, 10])


def test_an_expiry_needs_an_approval():
    with pytest.raises(InvalidInput, match="Add approval=True"):
        kortecx.step(expires_s=5)(lambda: None)
