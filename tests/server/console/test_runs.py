"""The list of runs, and starting, re-running and cancelling them."""

import re

from playwright.sync_api import expect

from kortecx.facts import Limits
from tests.server.console import app
from tests.support.gateway import eventually


def test_an_empty_list_fills_as_runs_happen(visit, store):
    page = visit()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    run = store.start("slow")
    row = page.get_by_role("row").filter(has_text=run.id[:8])
    expect(row).to_contain_text("running")
    app.release()
    expect(row).to_contain_text("finished")
    expect(row).to_contain_text("100 in · 20 out")
    expect(row).to_contain_text("$0.0100")
    row.click()
    expect(page.get_by_role("heading", name="slow")).to_be_visible()


def test_filters_narrow_the_list_and_live_in_the_address(visit, store):
    store.run("essay", {"topic": "a"}, tags=["nightly"])
    store.run("essay", {"topic": "b"}, session="s-1")
    store.run("doomed")
    page = visit()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(3)
    page.get_by_label("Status").select_option("failed")
    expect(rows).to_have_text([re.compile("doomed")])
    page.wait_for_url("**/#/runs?status=failed")
    page.get_by_label("Name").fill("essay")
    page.get_by_role("link", name="Clear the filters").click()
    expect(rows).to_have_count(3)
    page.get_by_label("Tag").fill("nightly")
    expect(rows).to_have_text([re.compile("nightly")])
    expect(visit("runs?session=s-1").get_by_label("Session")).to_have_value("s-1")
    expect(rows).to_have_count(1)


def test_older_runs_are_a_page_away(visit, store):
    for number in range(52):
        with store.record(f"job {number}"):
            pass
    page = visit()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody a")).to_have_text(["job 1", "job 0"])
    page.get_by_role("button", name="Newer").click()
    expect(page.locator("tbody a").first).to_have_text("job 51")


def test_a_workflow_is_started_with_typed_arguments_and_listed_as_launched(visit, store):
    store.run("doomed")
    page = visit("workflows")
    page.get_by_role("article", name="essay").get_by_role("button", name="Run").click()
    page.get_by_label("topic").fill("42")
    page.get_by_label("count").fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Output")).to_contain_text("An outline of 42")
    run_id = page.url.rpartition("/")[2]
    assert store.load(store.state(run_id).registered.args) == {"topic": "42", "count": 3}
    page.get_by_role("link", name="Workflows").click()
    launched = page.get_by_role("region", name="Launched in this session").locator("tbody tr")
    expect(launched).to_have_text([re.compile(f"essay.*finished.*{run_id[:8]}")])


def test_arguments_that_do_not_fit_are_refused_in_the_dialog(visit, store, expected_errors):
    expected_errors.append("status of 400")
    page = visit("workflows")
    page.get_by_role("article", name="refund").get_by_role("button", name="Run").click()
    for text, complaint in [("plenty", "amount"), (str(2**53 + 1), "would round")]:
        page.get_by_label("amount").fill(text)
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    assert store.journal.head() == 0


def test_a_rerun_marks_what_it_reused_and_shows_the_difference(visit, store):
    source = store.run("essay", {"topic": "tides"})
    page = visit(f"runs/{source.id}")
    page.get_by_role("button", name="Re-run").click()
    expect(page.get_by_label("topic")).to_have_value("tides")
    page.get_by_label("count").fill("5")
    page.get_by_role("dialog").get_by_role("button", name="Re-run").click()
    expect(page.get_by_role("button", name="outline, reused")).to_be_visible()
    expect(page.get_by_role("button", name="expand, committed")).to_be_visible()
    page.get_by_role("tab", name="Diff").click()
    result = page.get_by_role("region", name="Result")
    expect(result.locator("del")).to_have_text("in 2 parts")
    expect(result.locator("ins")).to_have_text("in 5 parts")
    assert result.locator("del").bounding_box()["y"] == result.locator("ins").bounding_box()["y"]
    expect(page.locator("[data-change=same]")).to_contain_text("outline")
    expect(page.locator("[data-change=changed]")).to_contain_text("expand")


def test_an_unchanged_rerun_says_that_the_result_stands(visit, store):
    source = store.run("essay", {"topic": "tides"})
    page = visit(f"runs/{source.id}")
    page.get_by_role("button", name="Re-run").click()
    expect(page.get_by_label("topic")).to_be_visible()
    page.get_by_role("dialog").get_by_role("button", name="Re-run").click()
    expect(page.get_by_text("Nothing differs")).to_be_visible()


def test_any_two_runs_of_a_workflow_can_be_compared(visit, store):
    first, second = (store.run("essay", {"topic": topic}) for topic in ("tides", "waves"))
    page = visit(f"runs/{second.id}/diff")
    page.get_by_label("Compare with").select_option(first.id)
    expect(page.get_by_role("region", name="Arguments").locator("del")).to_contain_text("tides")


def test_a_run_is_cancelled_after_a_confirmation(visit, store):
    run = store.run("refund", {"amount": 5})
    page = visit(f"runs/{run.id}")
    page.get_by_role("button", name="Cancel run").click()
    assert store.state(run.id).status == "paused"
    page.get_by_role("dialog").get_by_role("button", name="Cancel run").click()
    expect(page.locator(".run-head")).to_contain_text("cancelled")
    eventually(lambda: store.state(run.id).status == "cancelled")


def test_a_run_paused_at_its_limit_says_why(visit, store):
    run = store.run("essay", {"topic": "tides"}, limits=Limits(tokens=10))
    expect(visit(f"runs/{run.id}").locator(".run-head")).to_contain_text("Paused: limit.")
