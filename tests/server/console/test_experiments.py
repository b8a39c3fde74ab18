"""The report of an experiment."""

import re

from playwright.sync_api import expect


def test_a_report_plots_each_score_and_links_each_row_to_its_diff(visit, store):
    sources = [store.run("essay", {"topic": "tides", "count": count}).id for count in (2, 2, 5)]
    page = visit("experiments")
    expect(page.get_by_text("No experiments yet")).to_be_visible()
    scorers = {"five": lambda run: "5 parts" in run.result()}
    store.experiment(sources, {"count": 5}, scorers=scorers, name="longer")
    page.get_by_role("link", name="longer").click()

    expect(page.locator(".tiles")).to_contain_text("Answers changed2 of 3")
    plot = page.get_by_role("figure", name="five")
    expect(plot).to_contain_text(re.compile(r"0.333 → 1.*\+0.667 \(95%: .*2 better, 0 worse"))
    better, same = (plot.get_by_label(name) for name in ("2 runs: 0 → 1", "1 run: 1 → 1"))
    assert better.bounding_box()["x"] < same.bounding_box()["x"]

    rows = page.get_by_role("table", name="Runs").locator("tbody tr")
    expect(rows).to_have_count(3)
    page.get_by_role("button", name="Changed or failed only").click()
    expect(rows).to_have_count(2)
    page.get_by_role("link", name=sources[0][:8]).click()
    result = page.get_by_role("region", name="Result")
    expect(result.locator("del, ins")).to_have_text(["in 2 parts", "in 5 parts"])
