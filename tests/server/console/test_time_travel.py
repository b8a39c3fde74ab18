"""The step graph and its slider."""

import re

from playwright.sync_api import expect

from kortecx import KxClient, facts, views
from tests.server.console import app
from tests.support.gateway import GatewayProcess, serving
from tests.support.own import Saved


def steps(page):
    return page.get_by_role("group", name="Step graph").get_by_role("button")


def labels(page):
    return steps(page).evaluate_all("all => all.map(step => step.ariaLabel)")


def test_each_stop_of_the_slider_shows_the_fold_up_to_that_fact(visit, store):
    with store.record("mine") as run:
        for name in ("first", "second"):
            with run.step(name) as step, store.record("another run, which takes seqs too"):
                step.commit(name)
    entries = store.journal.read(run_id=run.id)
    page = visit(f"runs/{run.id}")
    slider = page.get_by_role("slider", name="Time")
    expect(slider).to_have_attribute("max", str(len(entries) - 1))
    places = [step.bounding_box() for step in steps(page).all()]
    for entry in reversed(entries[:-1]):
        slider.press("ArrowLeft")
        expect(page.get_by_role("heading", name=f"At seq {entry.seq}", exact=True)).to_be_visible()
        states = {m.name: m.state for m in views.projection(entries, at_seq=entry.seq).motes}
        assert labels(page) == [
            f"{name}, {states.get(name, 'not started yet')}" for name in ("first", "second")
        ]
        assert [step.bounding_box() for step in steps(page).all()] == places
    page.get_by_role("button", name="Back to now").click()
    expect(page.get_by_role("button", name="second, committed")).to_be_visible()


def test_dragging_goes_back_and_playing_comes_forward(visit, store):
    page = visit(f"runs/{store.run('essay', {'topic': 'tides'}).id}")
    expect(page.get_by_role("button", name="expand, committed")).to_be_visible()
    track = page.get_by_role("slider", name="Time").bounding_box()
    page.mouse.move(track["x"] + track["width"] - 8, track["y"] + 30)
    page.mouse.down()
    page.mouse.move(track["x"], track["y"] + 30, steps=10)
    page.mouse.up()
    expect(page.get_by_role("button", name="outline, not started yet")).to_be_visible()
    expect(page.get_by_role("region", name="Output")).to_have_count(0)
    page.get_by_role("button", name="Play the run").click()
    expect(page.get_by_role("region", name="Output")).to_contain_text("in 2 parts")


def test_a_step_at_a_moment_has_an_address_and_hides_its_future(visit, store):
    run = store.run("essay", {"topic": "tides"})
    expand = list(run.state.steps.values())[1]
    page = visit("runs/latest")
    page.get_by_role("button", name="expand, committed").click()
    detail = page.get_by_role("region", name="Step")
    expect(detail).to_contain_text("in 2 parts")
    for _ in range(2):
        page.get_by_role("button", name="Previous fact").click()
    page.wait_for_url(f"**/#/runs/{run.id}?step={expand.id}&at={expand.proposed_seq}")
    page.reload()
    expect(detail).to_contain_text("running")
    expect(detail).not_to_contain_text("in 2 parts")
    page.get_by_role("button", name="Previous fact").click()
    expect(page.get_by_text("Move the slider on")).to_be_visible()


def test_steps_are_drawn_inside_their_caller_and_below_what_they_use(visit, store):
    with store.record("nested") as run:
        with run.step("outer") as outer, outer.step("inner") as inner:
            inner.commit("found")
        with run.step("later", uses=[inner]):
            pass
    page = visit(f"runs/{run.id}")
    outer, inner, later = (
        page.locator(".step", has_text=name).bounding_box() for name in ("outer", "inner", "later")
    )
    assert outer["y"] < inner["y"] < inner["y"] + inner["height"] < outer["y"] + outer["height"]
    assert later["y"] > outer["y"] + outer["height"]
    expect(page.locator(".drawing path.data")).to_have_count(1)


def test_spans_without_edges_are_ordered_by_time(visit, store):
    written = [facts.RunRegistered("imported", mode="imported")]
    for name, began, ended in [("late", 50, 60), ("left", 10, 40), ("right", 20, 30)]:
        step = facts.derive_id(name)
        written += [facts.Proposed(step, name, at_ms=began), facts.Committed(step, at_ms=ended)]
    store.journal.create("a" * 32, written)
    page = visit("runs/latest")
    late, left, right = (
        page.locator(".step", has_text=name).bounding_box()["y"]
        for name in ("late", "left", "right")
    )
    assert left == right < late


def test_a_tangle_of_edges_is_thinned_and_says_so(visit, store):
    with store.record("chat") as run:
        earlier = []
        for number in range(100):
            with run.step(f"turn {number}", uses=earlier) as step:
                earlier.append(step)
    page = visit(f"runs/{run.id}")
    expect(steps(page)).to_have_count(100)
    expect(page.get_by_text(re.compile("long edges not drawn"))).to_be_visible()


def test_a_running_step_shows_at_once_and_the_graph_follows_it(visit, store):
    page = visit(f"runs/{store.start('slow').id}")
    expect(page.get_by_role("button", name="hang, running")).to_be_visible()
    expect(page.get_by_role("region", name="Now")).to_contain_text("Current stephang")
    app.release()
    expect(page.get_by_role("button", name="hang, committed")).to_be_visible()
    expect(page.get_by_role("region", name="Output")).to_contain_text("let go")


def test_a_hung_step_whose_process_is_killed_reads_no_end_recorded(tab, store, location):
    with (
        serving(store, concurrency=0) as url,
        GatewayProcess(location, app=app.__name__) as owner,
    ):
        tab.goto(f"{url}/#/runs/{store.start('slow').id}")
        expect(tab.get_by_role("button", name="hang, running")).to_be_visible()
        owner.kill()
        expect(tab.get_by_role("button", name="hang, no end recorded")).to_be_visible()
        app.release()
        tab.get_by_role("button", name="Resume").click()
        expect(tab.get_by_role("region", name="Output")).to_contain_text("let go")
        tab.goto("about:blank")


def test_own_facts_show_up_to_the_chosen_moment_until_they_are_erased(visit, store):
    with store.record("memory") as run:
        run.append(Saved("tide", "high at noon"))
        run.append(Saved("wind", "from the west"))
    page = visit(f"runs/{run.id}")
    shown = page.get_by_role("region", name="Own facts").get_by_role("listitem")
    expect(shown).to_have_text([re.compile("from the west"), re.compile("high at noon")])
    page.get_by_label("Projection").select_option("memory")
    folded = page.get_by_role("region", name="Folded state").locator("dd")
    expect(folded).to_have_text(["high at noon", "from the west"])
    for _ in range(2):
        page.get_by_role("button", name="Previous fact").click()
    expect(shown).to_have_text([re.compile("high at noon")])
    expect(folded).to_have_text(["high at noon"])
    KxClient(store).store.erase(instance_id=run.id)
    expect(shown).to_have_text([re.compile("Its fields were erased")])
    expect(folded).to_have_count(0)
