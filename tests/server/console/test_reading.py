"""The trace, the record, the receipt and the usage charts."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import kortecx
from kortecx import KxClient
from tests.server.console.acts import IN_A_FOLDER
from tests.support.browser import ROWS
from tests.support.long_run import write_long_run

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Why tides?"}]},
]


@pytest.fixture
def answered(store):
    with store.record("answer", args={"q": "tides"}) as run:
        with run.step("plan", agent="planner") as plan:
            with plan.step("draft", kind="model", input={"messages": MESSAGES}) as draft:
                draft.usage(
                    model="m-1", provider="acme", input_tokens=900, output_tokens=80, cost_usd=0.5
                )
                draft.note("event", {"name": "thinking", "attributes": {"thought": "The moon."}})
                draft.guardrail("no-pii", blocked=False, direction="output")
                draft.tool("grep", target="notes.txt")
                draft.commit({"role": "assistant", "content": "Gravity."})
            plan.commit("planned")
        with run.step("verify") as verify:
            verify.verdict("1 of 2 quotes found", ok=False)
            verify.kickback("draft", "A quote is missing.")
            verify.fail(KeyError("quote"))
        run.step("draft").commit("Gravity, says the almanac.")
        run.sources(
            [{"title": "Almanac", "quote": "The moon pulls.", "url": "https://example.com/"}]
        )
        run.finish("Gravity, says the almanac.")
    return run.id


def test_the_waterfall_marks_each_span_under_the_totals(visit, answered):
    page = visit(f"runs/{answered}/trace")
    expect(page.locator(".run-head")).to_contain_text(
        re.compile(f"{answered[:8]}.*Duration.*s.*900 in · 80 out.*\\$0.5000")
    )
    expect(page.get_by_role("treeitem")).to_have_text(
        [
            re.compile("OKplanoutput"),
            re.compile("OKdraft1 guardrail1 tool call1 eventoutput"),
            re.compile("ERRverify1 error"),
            re.compile("OKdraftoutput"),
        ]
    )


def test_the_tree_is_walked_and_folded_with_the_keyboard(visit, answered):
    page = visit(f"runs/{answered}/trace")
    tree, title = page.get_by_role("tree"), page.get_by_role("region", name="Step").locator("h2")
    tree.press("ArrowDown")
    expect(title).to_have_text("draft")
    tree.press("ArrowUp")
    tree.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    tree.press("ArrowDown")
    expect(title).to_have_text("verify")


def test_a_span_has_seven_tabs_and_shows_messages_as_messages(visit, answered):
    page = visit(f"runs/{answered}/trace")
    page.get_by_role("treeitem").nth(1).click()
    detail = page.get_by_role("region", name="Step")
    body = detail.get_by_role("tabpanel")
    expect(body).to_contain_text(re.compile(r"m-1.*acme.*Latency.*\$0.5000.*ThoughtThe moon"))
    detail.get_by_role("tab", name="Input").click()
    expect(body.get_by_role("article")).to_have_text(["systemBe brief.", "userWhy tides?"])
    for name, shown in {
        "Output": "assistantGravity.",
        "Tool Calls": "notes.txt",
        "Guardrails": "passedno-pii",
        "Events": "thinking",
        "Raw": '"kind": "model_used"',
    }.items():
        page.keyboard.press("ArrowRight")
        expect(detail.get_by_role("tabpanel", name=name)).to_contain_text(shown)


def test_the_record_says_why_a_step_ran_again(visit, answered):
    again = visit(f"runs/{answered}/record").get_by_role("listitem").filter(has_text="run 2 of 2")
    expect(again).to_contain_text("sent backby verify · A quote is missing.")


def test_the_receipt_backs_the_answer_and_takes_a_rating(visit, store, answered):
    page = visit(f"runs/{answered}/receipt")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("says the almanac")
    expect(page.get_by_role("link", name="Almanac")).to_have_attribute(
        "href", "https://example.com/"
    )
    expect(page.get_by_role("region", name="Checks")).to_contain_text("failed1 of 2 quotes found")
    page.get_by_role("button", name="Good answer").click()
    page.get_by_label("Comment on the answer").fill("Too short")
    page.get_by_role("button", name="Bad answer").click()
    expect(page.get_by_role("button", name="Bad answer", pressed=True)).to_be_visible()
    page.reload()
    expect(page.get_by_label("Comment on the answer")).to_have_value("Too short")
    [row] = KxClient(store).feedback.list(instance_id=answered).rows
    assert (row.rating, row.comment) == ("down", "Too short")


def test_the_receipt_names_only_a_trace_file_that_could_be_written(visit, location, tmp_path):
    (tmp_path / "blocked").write_text("a file, where a folder should be")
    for folder, lines in [("logs", 1), ("blocked", 0)]:
        with (
            kortecx.open(location, trace_dir=tmp_path / folder) as store,
            store.record(folder) as run,
        ):
            run.finish(f"for {folder}")
        page = visit(f"runs/{run.id}/receipt")
        expect(page.get_by_role("region", name="Answer")).to_contain_text(f"for {folder}")
        expect(page.get_by_text("Trace file")).to_have_count(lines)


def test_an_erased_run_shows_its_shape_and_none_of_its_content(visit, store, answered):
    page = visit(f"runs/{answered}/receipt")
    expect(page.get_by_text("says the almanac")).to_be_visible()
    KxClient(store).store.erase(instance_id=answered)
    expect(page.get_by_text("This value was erased.")).to_be_visible()
    expect(page.get_by_role("main")).not_to_contain_text("almanac")


def test_an_export_can_be_imported_elsewhere(visit, answered):
    page = visit(f"runs/{answered}")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    with KxClient(":memory:") as elsewhere:
        imported = elsewhere.runs.import_file(Path(download.value.path()).read_bytes())
    assert [run.instance_id for run in imported.runs] == [answered]


def test_usage_is_charted_by_model_as_calls_are_made(visit, store):
    page = visit("usage")
    expect(page.get_by_text("No model calls yet")).to_be_visible()
    with store.record("calls") as run:
        for wall_ms in (100, 200, 900):
            run.usage(model="big", input_tokens=300, output_tokens=100, cost_usd=1, wall_ms=wall_ms)
        run.usage(model="tiny", input_tokens=300, output_tokens=100, wall_ms=50)
    for chart, rows in {
        "Tokens": ["big1,200", "tiny400"],
        "Cost": ["big$3.00", "tiny–"],
        "Latency of recent calls": ["big200 ms · 900 ms", "tiny50 ms · 50 ms"],
    }.items():
        expect(page.get_by_role("figure", name=chart).locator(".bar-row")).to_have_text(rows)
    big, tiny = page.get_by_role("figure", name="Tokens").locator(".bar .series-0").all()
    assert big.bounding_box()["width"] == pytest.approx(3 * tiny.bounding_box()["width"], abs=1)
    expect(page.locator(".tiles")).to_contain_text("≥ $3.00")
    expect(visit("runs").get_by_role("table", name="Runs")).to_contain_text("≥ $3.00")


@IN_A_FOLDER
def test_deleted_telemetry_is_flagged_and_rebuilt(visit, answered, tmp_path):
    for file in (tmp_path / "store").glob("telemetry*"):
        file.unlink()
    page = visit("usage")
    page.get_by_role("button", name="Rebuild").click()
    expect(page.get_by_role("table", name="By model")).to_contain_text("m-1")
    expect(page.get_by_role("button", name="Rebuild")).to_have_count(0)


def test_fifty_thousand_steps_and_a_huge_output_stay_under_500_rows(visit, store):
    page = visit(f"runs/{write_long_run(store)}")

    def shows(locator):
        expect(locator).to_be_visible()
        assert page.locator(ROWS).count() < 500
        assert len(page.content()) < 1_000_000

    shows(page.get_by_role("button", name="report, committed"))
    shows(page.get_by_role("region", name="Output").get_by_text("Only the start is shown."))
    page.get_by_role("slider", name="Time").fill("50000")
    shows(page.get_by_role("button", name="fetch 25000, committed"))
    page.get_by_role("tab", name="Trace").click()
    page.get_by_role("tree").press("End")
    shows(page.get_by_role("treeitem", name="report"))
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all").click()
    assert Path(download.value.path()).stat().st_size == 20_000_000
    page.get_by_role("tab", name="Record").click()
    shows(page.get_by_text("1–40 of 50,000"))


def test_the_cost_chart_has_the_dearest_model_however_seldom_it_is_called(visit, store):
    with store.record("calls") as run:
        for number in [*range(9), *range(9)]:
            run.usage(model=f"cheap-{number}", cost_usd=0.01)
        run.usage(model="dearest", cost_usd=40)
    chart = visit("usage").get_by_role("figure", name="Cost")
    expect(chart.locator(".bar-row").first).to_have_text("dearest$40.00")
    expect(chart).to_contain_text("2 more in the table")


def test_a_search_of_the_trace_keeps_the_matches_and_what_they_are_inside(visit, answered):
    page = visit(f"runs/{answered}/trace")
    search = page.get_by_label("Search the spans")
    search.fill("M-1 draft")
    expect(page.get_by_role("treeitem").locator("strong")).to_have_text(["plan", "draft"])
    expect(page.get_by_text("1 of 4 spans")).to_be_visible()
    search.fill("error")
    search.press("Enter")
    expect(page.get_by_role("region", name="Step").locator("h2")).to_have_text("verify")


def test_a_kickback_shows_on_the_graph_and_the_slider(visit, store, answered):
    page = visit(f"runs/{answered}")
    expect(page.locator(".drawing .kickback")).to_have_text("kickback 1")
    expect(page.locator(".step", has_text="sent back to draft")).to_contain_text("verify")
    expect(page.locator(".step", has_text="again, for verify")).to_contain_text("draft")
    expect(page.locator(".ticks .kickback")).to_be_visible()
    [sent] = store.journal.read(run_id=answered, kinds=["kicked_back"])
    visit(f"runs/{answered}?at={sent.seq}")
    expect(page.locator(".slider output")).to_contain_text("verify sent work back to draft")
    page.get_by_role("button", name="Previous fact").click()
    expect(page.locator(".drawing .kickback")).to_have_count(0)


def test_the_record_numbers_different_calls_as_calls(visit, store):
    with store.record("crawl") as run:
        for page in ("a", "b"):
            run.step("fetch", input=page).commit(page)
    items = visit(f"runs/{run.id}/record").get_by_role("listitem")
    expect(items).to_have_text([re.compile("call 1 of 2"), re.compile("call 2 of 2")])


def test_a_skipped_links_follow_ups_hang_under_it(visit, store):
    with store.record("front") as run:
        for agent, depth, via, status, reason in [
            ("legal", 1, "front", "skipped", "condition_false"),
            ("archive", 2, "legal", "skipped", "cut_before"),
            ("billing", 1, "front", "success", None),
        ]:
            link = {"agent": agent, "depth": depth, "via": via, "status": status, "reason": reason}
            run.note("chain_link", link)
    links = visit(f"runs/{run.id}/receipt").locator(".link")
    expect(links.locator("strong")).to_have_text(["legal", "archive", "billing"])
    expect(links.nth(1)).to_contain_text("after legal")


def test_nothing_spills_over_a_phones_width_and_an_approver_sees_what_waits(
    visit, tab, store, answered
):
    tab.set_viewport_size({"width": 375, "height": 740})
    waiting = store.run("refund", {"amount": 5}).id
    for address, shown in {
        "runs": tab.get_by_label("Tag"),
        "approvals": tab.get_by_role("button", name="Approve"),
        f"runs/{waiting}": tab.get_by_role("button", name="Re-run"),
        f"runs/{answered}/trace": tab.get_by_role("treeitem").get_by_text("verify"),
        "usage": tab.get_by_role("figure", name="Tokens"),
    }.items():
        visit(address)
        expect(shown).to_be_in_viewport(ratio=1)
        assert shown.bounding_box()["width"] > 30
        assert tab.get_by_role("main").evaluate("main => main.scrollWidth") <= 375
    count = tab.get_by_role("link", name="Approvals").locator(".count")
    expect(count).to_be_in_viewport(ratio=1)
    expect(count).to_have_css("clip-path", "none")
