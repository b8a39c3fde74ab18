"""Approvals, questions, effects in doubt, limits and alerts."""

import re

import pytest
from playwright.sync_api import expect

from kortecx import Limits, facts
from tests.server.console import app
from tests.support.gateway import eventually


def decision_in(store, run_id):
    [entry] = store.journal.read(run_id=run_id, kinds=["approval_decided"])
    return entry.fact


def approval_of(run):
    return run.state.steps[run.state.paused.step].request.approval_id


def test_the_approver_is_named_once_and_each_decision_takes_a_comment(visit, store):
    page = visit("approvals")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    small, large = (store.run("refund", {"amount": amount}) for amount in (15, 9000))
    expect(page.get_by_role("link", name="Approvals")).to_have_text("Approvals2")
    card = page.get_by_role("article").filter(has_text=small.id[:8])
    expect(card).to_contain_text("amount15")
    card.get_by_label("Your name").fill("on-call")
    card.get_by_label("Comment").fill("Within policy")
    card.get_by_role("button", name="Approve").click()
    expect(card.get_by_role("status")).to_have_text(
        re.compile("Approved by on-call.*Within policy")
    )
    page.reload()
    page.get_by_label("Comment").fill("Too much")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    eventually(lambda: store.state(small.id).status == store.state(large.id).status == "finished")
    assert app.fired == [15]
    assert store.get(large.id).result() == "refused: Too much"
    assert store.load(decision_in(store, small.id).comment) == "Within policy"
    assert all(decision_in(store, run.id).by.startswith("on-call") for run in (small, large))


def test_a_click_meant_for_a_card_that_was_just_decided_approves_no_other(visit, store):
    small, large = (store.run("refund", {"amount": amount}) for amount in (5, 90_000))
    page = visit("approvals")
    buttons = page.get_by_role("button", name="Approve")
    expect(buttons).to_have_count(2)
    places = [button.bounding_box() for button in buttons.all()]
    store.reject(approval_of(small), by="someone else")
    expect(page.get_by_text("Rejected by someone else.")).to_be_visible()
    assert [button.bounding_box() for button in buttons.all()] == places
    page.mouse.click(places[0]["x"] + 5, places[0]["y"] + 5)
    page.get_by_role("button", name="Clear decided").click()
    expect(page.get_by_role("article")).to_have_count(1)
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert not decision_in(store, large.id).approved


def test_a_reject_that_loses_to_an_approve_says_so(visit, store, expected_errors):
    expected_errors.append("status of 409")
    run = store.run("refund", {"amount": 5})
    page = visit("approvals")

    def approve_first(route):
        store.approve(approval_of(run), by="someone else")
        route.continue_()

    page.route("**/reject", approve_first)
    page.get_by_role("button", name="Reject").click()
    card = page.get_by_role("article")
    expect(card.get_by_role("status")).to_have_text("Approved by someone else.")
    expect(card.get_by_role("alert")).to_contain_text("already approved by someone else")


def test_a_long_queue_keeps_what_was_typed_and_is_never_called_empty(visit, store):
    def ask_for(count):
        with store.record("batch") as run:
            asked = [run.step(f"pay {n}").request_approval() for n in range(count)]
            run.pause("approval")
        return asked

    queue = ask_for(21)
    page = visit("approvals")
    cards = page.get_by_role("article")
    expect(cards).to_have_count(20)
    cards.first.get_by_label("Comment").fill("Half a thou")
    queue += ask_for(1)
    for approval_id in queue[2:21]:
        store.approve(approval_id)
    expect(cards).to_have_count(22)
    expect(cards.first.get_by_label("Comment")).to_have_value("Half a thou")
    expect(cards.first.get_by_role("button", name="Approve")).to_be_enabled()
    expect(page.get_by_text("Nothing is waiting")).to_have_count(0)
    ask_for(20)
    page.get_by_role("button", name="Show more").click()
    expect(cards).to_have_count(42)


def test_a_waiting_run_is_approved_from_its_own_page(visit, store):
    page = visit(f"runs/{store.run('refund', {'amount': 15}).id}")
    expect(page.get_by_text("Waiting for approval.")).to_be_visible()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("region", name="Output")).to_contain_text("paid 15")


@pytest.mark.parametrize(
    ("meant_as", "typed", "answer"),
    [("Text", "3.10", "3.10"), ("JSON", f"[7, 2.0, {2**53 + 1}]", [7, 2.0, 2**53 + 1])],
)
def test_a_question_takes_an_answer_as_it_was_typed(visit, store, meant_as, typed, answer):
    with store.record("interview") as run:
        run.step("ask", kind="question").request_approval("How many?", question=True)
        run.pause("question")
    page = visit("approvals")
    expect(page.get_by_role("article")).to_contain_text("How many?")
    expect(page.get_by_role("button", name="Text", pressed=True)).to_be_visible()
    page.get_by_role("button", name=meant_as).click()
    page.get_by_label("Answer").fill(typed)
    page.get_by_label("Comment").fill("I counted twice")
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert repr(store.load(decision_in(store, run.id).answer)) == repr(answer)
    expect(visit(f"runs/{run.id}/record").get_by_role("tabpanel")).to_contain_text("counted twice")


def test_an_effect_that_happened_is_settled_with_its_result(visit, store):
    run = store.run("transfer", {"amount": 40})
    page = visit("alerts")
    expect(page.get_by_role("article", name="wire")).to_contain_text("the bank did not answer")
    expect(page.get_by_role("link", name="Alerts")).to_have_text("Alerts1")
    page.get_by_label("Its result").fill("receipt A7")
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_role("article").get_by_role("status")).to_have_text("It happened.")
    eventually(lambda: store.state(run.id).status == "finished")
    assert (store.get(run.id).result(), app.fired) == ("receipt A7", [40])


def test_the_result_of_an_effect_is_typed_as_its_annotation_says(visit, store):
    page = visit(f"runs/{store.run('booking').id}")
    page.get_by_label("Its result int").fill("many")
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_role("alert")).to_have_text("Its result must be a whole number.")
    page.get_by_label("Its result").fill(str(2**53 + 1))
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_role("region", name="Output")).to_have_text(f"Output{2**53 + 1}")


@pytest.mark.parametrize(
    ("choice", "outcome", "status", "fired"),
    [
        ("Accept the difference", "Accepted", "paused", ["first", "second"]),
        ("Cancel the run", "Cancelled", "cancelled", ["first"]),
    ],
)
def test_a_diverged_run_waits_among_the_approvals(request, store, choice, outcome, status, fired):
    run = store.run("campaign")
    app.wording["notice"] = "second"
    store.approve(approval_of(run))
    assert store.resume(run.id).state.paused.reason == "diverged"
    page = request.getfixturevalue("visit")("approvals")  # only now, or its worker would resume
    card = page.get_by_role("article", name="diverged")
    expect(card).to_contain_text("announce")
    card.get_by_role("button", name=choice).click()
    expect(card.get_by_role("status")).to_contain_text(outcome)
    eventually(lambda: (app.fired, store.state(run.id).status) == (fired, status))


def test_an_effect_that_did_not_happen_fires_again(visit, store):
    page = visit(f"runs/{store.run('transfer', {'amount': 40}).id}")
    page.get_by_role("button", name="It did not happen").click()
    expect(page.get_by_role("region", name="Output")).to_contain_text("wired")
    assert app.fired == [40, 40]


def test_a_run_paused_at_its_limits_goes_on_once_each_is_raised(visit, store):
    run = store.run("essay", {"topic": "tides"}, limits=Limits(tokens=100, cost_usd=0.005))
    page = visit(f"runs/{run.id}")
    dialog = page.get_by_role("dialog")

    def raise_limit(reached, label, before, after):
        expect(page.get_by_text(reached)).to_be_visible()
        page.get_by_role("button", name="Raise limits").click()
        expect(dialog.get_by_label(label)).to_have_value(before)
        dialog.get_by_label(label).fill(after)
        dialog.get_by_role("button", name="Resume").click()
        expect(dialog).to_have_count(0)

    raise_limit("used 120 tokens", "Tokens", "100", "5000")
    raise_limit("cost $0.01", "Cost in USD", "0.005", "0.25")
    expect(page.get_by_role("region", name="Output")).to_contain_text("in 2 parts")
    assert store.state(run.id).limits == Limits(tokens=5000, cost_usd=0.25)


def test_an_alert_leads_to_the_moment_its_run_broke(visit, store):
    page = visit("alerts")
    expect(page.get_by_text("No run has failed")).to_be_visible()
    run = store.run("doomed")
    row = page.get_by_role("row").filter(has_text="ValueError: cannot digest An outline of tides")
    row.get_by_role("link").click()
    expect(page.get_by_role("button", name="explode, failed", pressed=True)).to_be_visible()
    expect(page.get_by_role("region", name="Step")).to_contain_text("cannot digest")
    at = int(page.url.partition("at=")[2].partition("&")[0])
    [broke] = store.journal.read(run_id=run.id, since=at - 1, limit=1)
    assert isinstance(broke.fact, facts.Failed | facts.RunEnded)
    expect(page.locator(".slider output")).to_contain_text(f"seq {at}")
