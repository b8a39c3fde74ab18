"""The list of runs, and starting, re-running and cancelling them."""

import re
from datetime import date

from playwright.sync_api import expect

from kortecx.facts import Limits, RunRegistered
from kortecx.storage.protocols import RunQuery
from tests.server.console import app
from tests.server.console.acts import lose_next_reply, paste
from tests.support.gateway import eventually


def open_run_dialog(visit, workflow):
    page = visit("workflows")
    page.get_by_role("article", name=workflow).get_by_role("button", name="Run").click()
    return page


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


def test_a_run_is_found_by_what_it_said_when_it_ran_or_where_it_failed(visit, store):
    source = store.run("essay", {"topic": "zebra"})
    store.rerun(source.id, {"count": 3})
    store.run("doomed")
    page = visit()
    names = page.locator("tbody a")
    page.get_by_label("Containing").fill("zebra")
    expect(names).to_have_text(["essay", "essay"])
    page.get_by_role("button", name="More filters").click()
    page.get_by_role("button", name="Hide re-runs").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("zebra.*→ An outline of zebra")])
    page.get_by_label("Until").fill("2001-01-01T00:00")
    page.get_by_role("link", name="Clear the filters").click()
    expect(names).to_have_count(3)
    page.get_by_label("From").fill("2001-01-01T00:00")
    page.get_by_label("Failed step").fill("explode")
    expect(names).to_have_text(["doomed"])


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


def test_arguments_that_do_not_fit_are_refused_in_the_dialog(visit, store):
    page = open_run_dialog(visit, "refund")
    page.get_by_label("amount").fill("plenty")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_have_text("amount must be a whole number.")
    assert store.journal.head() == 0


def test_each_input_follows_its_type_and_changes_nothing(visit):
    page = open_run_dialog(visit, "parcel")
    page.get_by_label("zip_code").fill("90210")
    page.get_by_label("account").fill(str(2**53 + 1))
    expect(page.get_by_label("due")).to_have_value("2031-05-04")
    page.get_by_label("due").fill("2032-02-29")
    page.get_by_label("speed").select_option("fast")
    page.get_by_label("fragile").select_option("true")
    page.get_by_label("extras").fill("3.10")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("region", name="Output")).to_have_text("Outputbooked")
    assert app.fired == [("90210", 2**53 + 1, date(2032, 2, 29), "fast", True, "3.10")]
    expect(page.get_by_role("region", name="Arguments")).to_contain_text(
        f"account{2**53 + 1}due2032-02-29"
    )


def test_a_rerun_form_shows_values_exactly_and_keeps_the_types_around_an_edit(visit, store):
    extras = {"on": date(2030, 1, 2), "id": 2**70, "kg": 2.0, "size": (1, 2), "by": {3: "a"}}
    source = store.run("parcel", {"zip_code": "007", "account": 2**53 + 1, "extras": extras})
    page = visit(f"runs/{source.id}")
    expect(page.get_by_role("region", name="Arguments")).to_contain_text("2030-01-02")
    page.get_by_role("button", name="Re-run").click()
    expect(page.get_by_label("account")).to_have_value(str(2**53 + 1))
    shown = page.get_by_label("extras").input_value()
    assert "$kx" not in shown + page.get_by_role("main").inner_text()
    paste(page.get_by_label("extras"), shown.replace("2030", "2040").replace('"a"', '"b"'))
    page.get_by_role("dialog").get_by_role("button", name="None").first.click()
    page.get_by_role("dialog").get_by_role("button", name="Re-run").click()
    edited = extras | {"on": date(2040, 1, 2), "by": {3: "b"}}
    expected = (None, 2**53 + 1, date(2031, 5, 4), "slow", False, edited)
    eventually(lambda: repr(app.fired[-1]) == repr(expected))


def test_enter_twice_starts_one_run(visit, store):
    page = open_run_dialog(visit, "bulletin")
    held = []
    page.route("**/v1/queue", lambda route: held.append(route))
    with page.expect_request("**/v1/queue"):
        page.get_by_label("text").press("Enter")
    page.keyboard.press("Enter")
    page.unroute("**/v1/queue")
    expect(page.get_by_role("region", name="Output")).to_contain_text("news")
    assert (len(held), len(store.journal.runs(RunQuery())), app.fired) == (1, 1, ["news"])


def test_starting_again_after_a_lost_reply_opens_the_same_run(visit, store):
    page = open_run_dialog(visit, "bulletin")
    lose_next_reply(page, "/v1/queue")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_role("button", name="Close").click()
    for _ in range(2):  # The second time, a second run is meant.
        open_run_dialog(visit, "bulletin").get_by_role("button", name="Start").click()
        expect(page.get_by_role("region", name="Output")).to_contain_text("news")
    assert (len(store.journal.runs(RunQuery())), app.fired) == (2, ["news", "news"])


def test_rerunning_again_after_a_lost_reply_fires_the_effect_once(visit, store):
    page = visit(f"runs/{store.run('bulletin').id}")
    page.get_by_role("button", name="Re-run").click()
    page.get_by_label("text").fill("weather")
    page.get_by_text("More options").click()
    page.get_by_label("New effects").select_option("fire")
    lose_next_reply(page, "/rerun")
    page.get_by_role("dialog").get_by_role("button", name="Re-run").click()
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_role("dialog").get_by_role("button", name="Re-run").click()
    expect(page.get_by_role("region", name="Output")).to_contain_text("weather")
    assert (len(store.journal.runs(RunQuery())), app.fired) == (2, ["news", "weather"])


def test_back_returns_to_the_same_page_of_the_same_filter(visit, store):
    for number in range(52):
        with store.record(f"job {number}", tags=["nightly"]):
            pass
    page = visit()
    page.get_by_label("Tag").fill("nightly")
    page.get_by_role("button", name="Older").click()
    for leave in (page.go_back, page.locator(".crumb").click):
        page.get_by_role("link", name="job 0").click()
        expect(page.get_by_role("heading", name="job 0")).to_be_visible()
        leave()
        expect(page.locator("tbody a")).to_have_text(["job 1", "job 0"])
        expect(page.get_by_label("Tag")).to_have_value("nightly")


def test_an_imported_run_is_listed_where_it_started(visit, store):
    store.run("essay", {"topic": "tides"})
    store.journal.create("a" * 32, [RunRegistered("last year", mode="imported", at_ms=10**12)])
    expect(visit().locator("tbody a")).to_have_text(["essay", "last year"])


def test_a_diff_opens_where_the_runs_part(visit, store):
    ids = []
    for ending in ("old", "new"):
        with store.record("long") as run:
            for number in range(30):
                run.step(f"step {number}").commit(ending if number == 25 else "same")
        ids.append(run.id)
    page = visit(f"runs/{ids[1]}/diff?with={ids[0]}")
    expect(page.get_by_text("The runs first part at step 25.")).to_be_visible()
    expect(page.locator("[data-change=changed] ins")).to_be_in_viewport()
    page.get_by_role("button", name="Show 24 earlier steps").click()
    expect(page.locator("[data-change]").first).to_contain_text("step 0")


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
    expect(page.locator(".runs .card").last).to_contain_text("Cost$0.0100Spentnothing")


def test_a_steps_result_is_edited_to_fork_the_run(visit, store):
    source = store.run("essay", {"topic": "tides"})
    page = visit(f"runs/{source.id}")
    page.get_by_role("button", name="outline, committed").click()
    page.get_by_role("button", name="Edit the result").click()
    result = page.get_by_role("dialog").get_by_role("textbox")
    expect(result).to_have_value("An outline of tides")
    result.fill("3.10")
    page.get_by_role("button", name="Fork", exact=True).click()
    expect(page.get_by_role("button", name="outline, edited")).to_be_visible()
    expect(page.get_by_role("region", name="Output")).to_contain_text("3.10 in 2 parts")
    for tab in ("Trace", "Record", "Receipt", "Diff"):
        page.get_by_role("tab", name=tab).click()
        expect(page.get_by_role("tabpanel", name=tab)).to_contain_text("edited")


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
