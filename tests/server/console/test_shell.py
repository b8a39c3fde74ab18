"""Signing in, losing the gateway, themes, the palette, the activity log, and hostile text."""

import re
import signal

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from kortecx.storage.sidecars import feedback
from kortecx_server import Token
from tests.server.console import app
from tests.server.console.acts import SECRET, sign_in
from tests.server.console.app import MARKUP
from tests.support.gateway import GatewayProcess, serving

READER_SECRET = "a-secret-for-reading"
TOKENS = [Token("ops", SECRET), Token("viewer", READER_SECRET, read_only=True)]


def chat_with_auditor(page):
    page.get_by_role("button", name="Console").click()
    page.get_by_label("Agent", exact=True).select_option("auditor")
    page.get_by_label("Message").fill("hello")
    with page.expect_websocket() as socket:
        page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("audited")
    return socket.value.url


def test_a_token_signs_in_for_requests_the_tail_and_the_socket(tab, store, expected_errors):
    expected_errors.append("status of 401")
    with serving(store, tokens=TOKENS) as url:
        tab.goto(url)
        sign_in(tab, "not-a-secret-it-knows")
        expect(tab.get_by_role("alert")).to_have_text("The gateway does not know that token.")
        sign_in(tab, SECRET)
        expect(tab.get_by_text("No runs yet")).to_be_visible()
        tab.reload()
        expect(tab.get_by_role("navigation")).to_contain_text("ops")
        assert SECRET not in chat_with_auditor(tab)
        expect(tab.get_by_role("table", name="Runs")).to_contain_text("auditor")
        tab.get_by_role("button", name="Sign out").click()
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
        assert SECRET not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_a_read_only_token_is_offered_no_writes(tab, store, expected_errors):
    expected_errors.append("status of 401")
    run = store.run("refund", {"amount": 5})
    with serving(store, tokens=TOKENS) as url:
        tab.goto(f"{url}/#/runs/{run.id}")
        sign_in(tab, READER_SECRET)
        for name in ("Approve", "Reject", "Re-run", "Cancel run"):
            expect(tab.get_by_role("button", name=name)).to_be_disabled()
        tab.goto("about:blank")


def test_it_works_mounted_under_a_prefix_and_asks_for_nothing_outside_it(tab, store):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    with serving(store, wrap=lambda gateway: Starlette(routes=[Mount("/ops/kx", gateway)])) as url:
        tab.goto(f"{url}/ops/kx")
        assert "/ops/kx/v1/ws/" in chat_with_auditor(tab)
        expect(tab.get_by_role("table", name="Runs")).to_contain_text("auditor")
        assert [each for each in asked if not each.startswith(f"{url}/ops/kx")] == []
        tab.goto("about:blank")


def test_a_lost_gateway_is_announced_and_caught_up_with(tab, store, location, expected_errors):
    expected_errors.append("net::ERR_")
    store.run("essay", {"topic": "tides"})
    with GatewayProcess(location) as gateway:
        tab.goto(gateway.url)
        expect(tab.get_by_role("table")).to_contain_text("essay")
    expect(tab.get_by_text("Disconnected.")).to_be_visible()
    expect(tab.get_by_role("table")).to_contain_text("essay")
    store.run("doomed")
    with GatewayProcess(location, port=gateway.port):
        expect(tab.get_by_role("table")).to_contain_text("doomed")
        expect(tab.get_by_text("Disconnected.")).to_have_count(0)
        store.run("refund", {"amount": 1})
        expect(tab.get_by_role("table")).to_contain_text("refund")


def test_the_activity_log_is_filtered_searched_and_marks_errors(visit, expected_errors):
    expected_errors.append("status of 404")
    page = visit("runs/abcdef")
    expect(page.get_by_role("alert")).to_contain_text("There is no run abcdef")
    page.get_by_role("button", name="Activity").click()
    log = page.get_by_role("region", name="Activity")
    rows = log.get_by_role("listitem")
    expect(log.locator(".bad").first).to_contain_text(re.compile("404.*runs.get.*There is no run"))
    log.get_by_label("Type").select_option("store")
    expect(rows).to_have_text([re.compile("GET200store.health/v1/health")])
    log.get_by_label("Type").select_option("")
    log.get_by_label("Search").fill("TAIL")
    expect(rows).to_have_text([re.compile("events.tail")])
    log.get_by_role("button", name="Errors only").click()
    expect(rows).to_have_count(0)


def test_the_palette_reaches_the_console_pages_and_runs_by_keyboard(visit, store):
    run = store.run("essay", {"topic": "tides"})
    page = visit("nowhere")
    expect(page.get_by_text("There is no such page")).to_be_visible()

    def command(text, *keys):
        page.keyboard.press("Control+k")
        expect(page.get_by_role("combobox", name="Command")).to_be_focused()
        page.keyboard.type(text)
        for key in keys:
            page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_have_count(0)

    command("go to", "ArrowDown", "Enter")
    expect(page.get_by_role("heading", name="Agents")).to_be_visible()
    command(run.id[:6], "Enter")
    expect(page.get_by_role("heading", name="essay")).to_be_visible()
    command("anything", "Escape")
    command("toggle console", "Enter")
    expect(page.get_by_label("Message")).to_be_focused()


@pytest.mark.parametrize("leave", ["dialog.requestClose()", "dialog.querySelector('li').click()"])
def test_the_palette_opens_again_in_the_frame_that_closed_it(visit, leave):
    page = visit()
    page.get_by_role("button", name="Commands").click()
    page.get_by_role("dialog").evaluate(
        f"""async (dialog) => {{
          const closed = new Promise((done) => dialog.addEventListener("close", done));
          {leave};
          await null; // The page renders, but no frame passes.
          dispatchEvent(new KeyboardEvent("keydown", {{ key: "k", ctrlKey: true }}));
          await closed;
        }}"""
    )
    expect(page.get_by_role("combobox", name="Command")).to_be_visible()


def test_the_theme_follows_the_system_until_one_is_chosen(visit):
    page = visit()
    body, white = page.locator("body"), "rgb(255, 255, 255)"
    expect(body).to_have_css("background-color", white)
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    page.get_by_role("button", name="Switch theme").click()
    page.reload()
    expect(body).to_have_css("background-color", white)


def test_markup_shows_as_text_everywhere(visit, store):
    with store.record(MARKUP, args={MARKUP: MARKUP}, tags=[MARKUP], session=MARKUP) as run:
        chat = [{"role": MARKUP, "content": MARKUP}]
        with run.step(MARKUP, agent=MARKUP, kind=MARKUP, input=chat) as step:
            step.usage(model=MARKUP, provider=MARKUP, input_tokens=1)
            step.tool(MARKUP, target=MARKUP)
            step.guardrail(MARKUP, blocked=True, reason=MARKUP)
            step.note(MARKUP, {MARKUP: [MARKUP]})
            step.commit(MARKUP)
        run.sources([{"title": MARKUP, "url": "javascript:alert(1)"}])
        run.fail(MARKUP)
    with store.record("waits") as waits:
        store.approve(waits.step("done").request_approval(), by=MARKUP, comment=MARKUP)
        waits.step(MARKUP, input=MARKUP).request_approval(MARKUP)
        waits.pause(MARKUP, MARKUP)

    def check(place):
        expect(place).to_contain_text(MARKUP)
        expect(place.page.locator("img[src=x], b, a[href^=javascript]")).to_have_count(0)

    for address in ("runs", "alerts", "approvals", "usage"):
        page = visit(address)
        expect(page.get_by_role("heading", name=address.title(), exact=True)).to_be_visible()
        check(page.get_by_role("main"))
    check(visit(f"runs/{waits.id}/record").get_by_role("listitem").first)
    for view in ("Graph", "Record", "Receipt", f"Diff?with={waits.id}", "Trace"):
        check(
            visit(f"runs/{run.id}/{view.lower()}").get_by_role("tabpanel", name=view.split("?")[0])
        )
    for name in ("Overview", "Input", "Output", "Tool Calls", "Guardrails", "Events", "Raw"):
        page.get_by_role("tab", name=name).click()
        check(page.get_by_role("tabpanel", name=name))
    page.get_by_role("button", name="Console").click()
    page.get_by_label("Agent", exact=True).select_option(app.helper.name)
    page.get_by_label("Message").fill(MARKUP)
    page.keyboard.press("Enter")
    check(page.get_by_role("region", name="Proposed writes"))
    check(page.locator(".answer"))


def test_the_page_runs_no_inline_script(visit, expected_errors):
    expected_errors.append("Content Security Policy")
    page = visit()
    page.evaluate(
        "document.head.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )
    assert page.evaluate("typeof ran") == "undefined"


def test_a_frozen_gateway_does_not_read_as_live(tab, location, expected_errors):
    expected_errors.append("net::ERR_")
    with GatewayProcess(location) as gateway:
        tab.goto(gateway.url)
        sidebar = tab.get_by_role("navigation")
        expect(sidebar).to_contain_text("Live")
        gateway.process.send_signal(signal.SIGSTOP)
        expect(sidebar).to_contain_text("Offline")
        gateway.process.send_signal(signal.SIGCONT)
        expect(sidebar).to_contain_text("Live")


def test_a_revoked_token_leaves_nothing_for_the_next_person(tab, location, expected_errors):
    expected_errors += ["status of 401", "net::ERR_"]
    with GatewayProcess(location, app=app.__name__, tokens=[f"ops:{SECRET}"]) as gateway:
        tab.goto(gateway.url)
        sign_in(tab, SECRET)
        chat_with_auditor(tab)
        tab.locator("summary", has_text="Connections (JSON)").click()
        tab.get_by_label("Connections (JSON)").fill('{"crm": {"token": "hunter2"}}')
    successor = [f"next:{READER_SECRET}"]
    with GatewayProcess(location, app=app.__name__, tokens=successor, port=gateway.port):
        sign_in(tab, READER_SECRET)
        expect(tab.get_by_role("navigation")).to_contain_text("next")
        tab.get_by_role("button", name="Console").click()
        tab.get_by_label("Agent", exact=True).select_option("auditor")
        expect(tab.get_by_text("Write to auditor")).to_be_visible()
        expect(tab.get_by_label("Connections (JSON)")).to_have_value("")


def test_each_person_has_a_rating_of_their_own(tab, store, expected_errors):
    expected_errors.append("status of 401")
    run = store.run("essay", {"topic": "tides"})
    ratings = feedback(store.backend)
    ratings.submit(run.id, "up", submitted_by="editor", comment="Reads well")
    with serving(store, tokens=TOKENS) as url:
        tab.goto(f"{url}/#/runs/{run.id}/receipt")
        sign_in(tab, SECRET)
        expect(tab.get_by_role("list", name="Other ratings")).to_have_text("editor Reads well")
        tab.get_by_role("button", name="Bad answer").click()
        expect(tab.get_by_label("Comment on the answer")).to_have_value("")
        tab.goto("about:blank")
    assert [(row.submitted_by, row.rating, row.comment) for row in ratings.list().rows] == [
        ("ops", "down", ""),
        ("editor", "up", "Reads well"),
    ]
