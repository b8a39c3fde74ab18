"""Approvals, questions, effects in doubt, limits and alerts."""

from playwright.sync_api import expect

from kortecx import Limits, facts
from tests.server.console import app
from tests.support.gateway import eventually


def decision_in(store, run_id):
    [entry] = store.journal.read(run_id=run_id, kinds=["approval_decided"])
    return entry.fact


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
    expect(card).to_have_count(0)
    page.reload()
    page.get_by_label("Comment").fill("Too much")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    eventually(lambda: store.state(small.id).status == store.state(large.id).status == "finished")
    assert app.fired == [15]
    assert store.get(large.id).result() == "refused: Too much"
    assert store.load(decision_in(store, small.id).comment) == "Within policy"
    assert all(decision_in(store, run.id).by.startswith("on-call") for run in (small, large))


def test_a_double_click_approves_only_the_card_that_it_began_on(visit, store):
    first, second = (store.run("refund", {"amount": amount}) for amount in (1, 2))
    page = visit("approvals")
    page.get_by_role("button", name="Approve").first.click()
    expect(page.get_by_role("article")).to_have_count(1)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("article")).to_have_count(0)
    assert [decision_in(store, run.id).approved for run in (first, second)] == [True, False]


def test_a_waiting_run_is_approved_from_its_own_page(visit, store):
    page = visit(f"runs/{store.run('refund', {'amount': 15}).id}")
    expect(page.get_by_text("Waiting for approval.")).to_be_visible()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("region", name="Output")).to_contain_text("paid 15")


def test_a_question_takes_an_answer(visit, store):
    with store.record("interview") as run:
        run.step("ask", kind="question").request_approval("How many?", question=True)
        run.pause("question")
    page = visit("approvals")
    expect(page.get_by_role("article")).to_contain_text("How many?")
    page.get_by_label("Answer").fill("7")
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert store.load(decision_in(store, run.id).answer) == 7


def test_an_effect_that_happened_is_settled_with_its_result(visit, store):
    run = store.run("transfer", {"amount": 40})
    page = visit("alerts")
    expect(page.get_by_role("article", name="wire")).to_contain_text("the bank did not answer")
    page.get_by_label("Its result").fill("receipt A7")
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_role("article")).to_have_count(0)
    eventually(lambda: store.state(run.id).status == "finished")
    assert (store.get(run.id).result(), app.fired) == ("receipt A7", [40])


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
