"""The check before a deploy says what a resume would do, and does none of it."""

import asyncio
import dataclasses

import pytest

import kortecx
from kortecx import step, workflow
from kortecx.errors import InvalidInput
from tests.runtime.reading import waiting

done = []
draft = step(lambda prompt: done.append("draft") or f"from {prompt}", name="draft")
charge = step(lambda text: done.append("charge"), name="charge", effect=True)
renamed = step(lambda text: done.append("renamed"), name="charge_card", effect=True)
refund = step(lambda amount: done.append("refund"), name="refund", effect=True, approval=True)


@step(name="lookup")
def lookup() -> dict:
    done.append("lookup")
    return {"plan": "gold"}


def ask():
    return kortecx.ask("Go on?")


def deployed():
    return [charge(draft("v1")), ask()]


def checked(store, before, after):
    """The check's finding, and what a resume then really does."""
    run = store.run(workflow(before, name="flow"))
    for pending in waiting(store):
        store.approve(pending.approval_id, answer="yes")
    new = kortecx.open(store.backend, app=[workflow(after, name="flow")])
    head, effects = store.journal.head(), len(done)
    (found,) = new.check()
    assert (store.journal.head(), len(done), found.instance_id) == (head, effects, run.id)
    resumed = new.resume(run.id)
    return found, resumed.state.paused.reason if resumed.state.paused else resumed.status


def test_unchanged_code_goes_on(store):
    found, outcome = checked(store, deployed, deployed)
    assert (found.verdict, found.served, outcome) == ("goes_on", ["draft", "charge"], "finished")
    assert found.executes_again == found.stale_answers == found.diverging_effects == []


def test_an_inserted_step_executes_and_strands_nothing(memory):
    found, outcome = checked(memory, deployed, lambda: [lookup(), *deployed()])
    assert (found.verdict, found.executes, outcome) == ("goes_on", ["lookup"], "finished")


def test_a_renamed_effect_diverges(memory):
    found, outcome = checked(memory, deployed, lambda: [renamed(draft("v1")), ask()])
    assert (found.verdict, found.diverging_effects, outcome) == ("stranded", ["charge"], "diverged")
    assert "charge_card" in found.problem


def test_a_removed_effect_diverges(memory):
    found, outcome = checked(memory, deployed, lambda: [draft("v1"), ask()])
    assert (found.verdict, found.diverging_effects, outcome) == ("stranded", ["charge"], "diverged")


def test_an_effect_that_depends_on_redone_work_diverges(memory):
    found, outcome = checked(memory, deployed, lambda: [charge(draft("v2")), ask()])
    assert (found.verdict, found.executes_again, outcome) == ("stranded", ["draft"], "diverged")
    assert found.diverging_effects == ["charge"]


def test_an_answer_to_redone_work_goes_stale(memory):
    found, outcome = checked(memory, lambda: [draft("v1"), ask()], lambda: [draft("v2"), ask()])
    assert (found.verdict, found.stale_answers, outcome) == ("asks_again", ["Go on?"], "question")


def test_an_approval_of_other_arguments_goes_stale(memory):
    found, outcome = checked(memory, lambda: refund(10), lambda: refund(1000))
    assert (found.verdict, found.stale_answers, outcome) == ("asks_again", ["refund"], "approval")


def test_a_rejected_step_is_not_said_to_execute(memory):
    memory.run(workflow(lambda: refund(10), name="flow"))
    memory.reject(waiting(memory)[0].approval_id)
    (found,) = memory.check()
    assert (found.verdict, found.executes) == ("goes_on", [])


def test_a_step_that_each_attempt_is_served_is_listed_once(memory):
    failures = []

    @step(retries=1, backoff_s=0)
    def order():
        charge("once")
        if failures:
            raise failures.pop()
        ask()

    memory.run(workflow(order, name="flow"))
    failures.append(ConnectionError())
    (found,) = memory.check()
    assert (found.served, failures) == (["charge"], [])


def test_code_that_would_fail_strands_the_run(memory):
    found, _ = checked(memory, lambda: [draft("v1"), ask()], lambda: draft("v1")["text"])
    assert (found.verdict, "TypeError" in found.problem) == ("stranded", True)


def test_what_cannot_be_seen_past_is_reported_and_not_passed(memory):
    found, _ = checked(memory, deployed, lambda: [lookup()["plan"], *deployed()])
    assert (found.verdict, "the new step lookup" in found.problem) == ("stranded", True)


def test_concurrent_branches_are_checked_whole(memory):
    @step(effect=True, approval=True, name="pay")
    async def pay(who): ...

    async def flow():
        return await asyncio.gather(pay("a"), pay("b"), return_exceptions=True)

    found, outcome = checked(memory, flow, flow)
    assert (found.verdict, found.executes, outcome) == ("goes_on", ["pay", "pay"], "finished")


def test_a_run_whose_workflow_is_gone_is_stranded_and_an_ended_one_is_left_out(memory):
    paused = memory.run(workflow(lambda: refund(1), name="old"))
    ended = memory.run(workflow(lambda: None, name="other"))
    new = kortecx.open(memory.backend, app=[workflow(lambda: None, name="other")])
    (found,) = new.check()
    assert (found.instance_id, "no code" in found.problem) == (paused.id, True)
    with pytest.raises(InvalidInput, match="has ended"):
        new.check(ended.id)


def paying(fields, **options):
    receipt = dataclasses.make_dataclass("Receipt", fields)

    def pay():
        return receipt(*fields)

    pay.__annotations__["return"] = receipt
    paid = step(pay, name="pay", **options)
    return lambda: [dataclasses.astuple(paid()), charge("later"), ask()]


@pytest.mark.parametrize("effect", [False, True])
def test_a_result_that_no_longer_fits_is_named_as_the_resume_names_it(memory, effect):
    before = paying(["id"], effect=effect)
    found, outcome = checked(memory, before, paying(["id", "tax"], effect=effect))
    assert (found.verdict, found.served, outcome) == ("stranded", [], "diverged")
    assert found.diverging_effects == ["pay"] * effect
    assert found.problem.startswith("The stored result of pay no longer fits Receipt")
    assert memory.load(memory.state(found.instance_id).paused.detail).startswith(found.problem)


def test_an_effect_that_needs_a_result_strands_its_run_until_it_has_one(memory):
    before = paying(["id"], effect=True)
    after = paying(["id", "tax"], effect=True)
    found, _ = checked(memory, before, after)
    memory.approve(waiting(memory)[0].approval_id)
    new = kortecx.open(memory.backend, app=[workflow(after, name="flow")])
    for _ in range(2):
        assert "pay has happened, but needs a result that fits" in new.check()[0].problem
        pause = new.resume(found.instance_id).state.paused
    new.settle(found.instance_id, pause.step, happened=True, result={"id": "id", "tax": 1})
    assert new.check()[0].verdict == "goes_on"
