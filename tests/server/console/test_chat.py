"""Talking to an agent in the console panel."""

import re

import pytest
from playwright.sync_api import expect

from kortecx.storage.protocols import RunQuery
from tests.server.console import app
from tests.server.console.acts import IN_A_FOLDER, lose_next_reply, open_chat, paste, say
from tests.support.gateway import GatewayProcess, eventually


def ask(chat, message):
    say(chat, message)
    expect(chat.locator(".answer").last).to_contain_text(f"Here is the answer to {message}")


def runs(store):
    return store.journal.runs(RunQuery(name="helper"), 10)[::-1]


def test_tool_calls_narration_and_tokens_stream_and_give_way_to_the_answer(visit):
    chat = open_chat(visit)
    say(chat, "orders, slowly")
    lookup, stock = (chat.locator(".tool-call", has_text=name) for name in ("lookup", "stock"))
    expect(lookup).to_have_attribute("data-state", "running")
    expect(chat.get_by_text("I should look that up.")).to_have_css("font-style", "italic")
    app.release()
    expect(lookup).to_have_attribute("data-state", "committed")
    expect(lookup.locator("summary")).to_contain_text("3 orders match")
    expect(stock).to_have_attribute("data-state", "failed")
    expect(stock.locator("summary")).to_contain_text("the warehouse is offline")
    expect(chat.locator(".answer")).to_have_text("Here is")
    app.release()
    expect(chat.locator(".answer")).to_have_text("Here is the answer to orders, slowly")
    expect(chat.get_by_text("I should look that up.")).to_have_count(0)


def test_an_answer_shows_its_steps_writes_chain_and_models(visit):
    chat = open_chat(visit)
    ask(chat, "orders")
    chat.get_by_role("button", name=re.compile(r"\d steps · .*s · 1,200 in · 30 out")).click()
    expect(chat.get_by_role("list", name="Steps")).to_contain_text(
        re.compile("lookup.*stock.*reply")
    )
    expect(chat.get_by_role("region", name="Proposed writes")).to_contain_text(
        "apicreate_ticketcrm · via triage · not executedtitleorders"
    )
    chain = chat.get_by_role("region", name="Chain")
    expect(chain.locator(".link:not(.skipped)")).to_have_text(
        re.compile(r"successauditor.*saudited")
    )
    expect(chain.locator(".link.skipped")).to_have_text("did not runescalatorcondition false")
    expect(chat.get_by_role("table", name="By model").get_by_role("cell")).to_have_text(
        ["acme", "large", "writer", "1", "1,200", "200", "30", "$0.0200"]
    )


def test_view_trace_splits_the_panel_with_the_chat_above(visit, store):
    chat = open_chat(visit)
    ask(chat, "orders")
    chat.get_by_role("button", name="View Trace").click()
    trace = chat.get_by_role("region", name="Trace")
    expect(trace).to_contain_text(re.compile(f"{runs(store)[0].run_id[:8]}.*1,200 in.*\\$0.0200"))
    trace.get_by_role("treeitem", name="ERR stock").click()
    expect(trace.get_by_role("tabpanel")).to_contain_text("the warehouse is offline")
    assert chat.get_by_role("log").bounding_box()["y"] < trace.bounding_box()["y"]
    trace.get_by_role("button", name="Close trace").click()
    expect(trace).to_have_count(0)


def test_a_session_is_added_up_and_lasts_until_it_is_reset(visit, store):
    chat = open_chat(visit)
    ask(chat, "one")
    ask(chat, "two")
    expect(chat.locator(".totals")).to_contain_text("2 messages2,400 in · 60 out")
    chat.get_by_label("Agent").select_option("auditor")
    expect(chat.locator(".turn")).to_have_count(0)
    chat.get_by_label("Agent").select_option("helper")
    expect(chat.locator(".turn")).to_have_count(2)
    chat.get_by_role("button", name="New session").click()
    expect(chat.locator(".totals")).to_contain_text("0 messages")
    ask(chat, "three")
    first, second, third = (row.session for row in runs(store))
    assert first == second != third


def test_stop_cancels_the_run(visit, store):
    chat = open_chat(visit)
    say(chat, "slowly")
    expect(chat.locator(".tool-call")).to_be_visible()
    chat.get_by_role("button", name="Stop").click()
    expect(chat.get_by_text("Stopped.")).to_be_visible()
    [run] = runs(store)
    eventually(lambda: store.state(run.run_id).cancel_requested)
    app.release()
    eventually(lambda: store.state(run.run_id).status == "cancelled")
    ask(chat, "again")
    assert len(runs(store)) == 2


@pytest.mark.parametrize(
    "behave",
    [
        pytest.param(lambda socket: socket.on_message(lambda _: socket.close()), id="closes"),
        pytest.param(lambda socket: socket.on_message(socket.send), id="only echoes"),
    ],
)
def test_a_socket_that_does_not_stream_falls_back_to_http(visit, tab, store, behave):
    tab.route_web_socket("**/v1/ws/agent/*", behave)
    ask(open_chat(visit), "orders")
    assert len(runs(store)) == 1


@IN_A_FOLDER
def test_connections_go_over_http_cannot_be_stopped_and_are_kept_nowhere(visit, tab, tmp_path):
    sockets, secret = [], "hunter2-0123456789"
    tab.on("websocket", lambda socket: sockets.append(socket))
    chat = open_chat(visit)
    chat.locator("summary", has_text="Connections (JSON)").click()
    chat.get_by_label("Connections (JSON)").fill("{crm")
    say(chat, "slowly")
    expect(chat.get_by_role("alert")).to_contain_text("must be a JSON object")
    expect(chat.get_by_label("Message")).to_have_value("slowly")
    chat.get_by_label("Connections (JSON)").fill(
        f'{{"crm": {{"base_url": "crm.test", "token": "{secret}"}}}}'
    )
    say(chat, "slowly")
    expect(chat.get_by_role("button", name="Stop")).to_be_disabled()
    app.release(2)
    expect(chat.locator(".answer")).to_have_text("Here is the answer to slowly via crm")
    assert sockets == []
    assert secret not in tab.evaluate("JSON.stringify([localStorage, sessionStorage, location])")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    assert not any(secret.encode() in path.read_bytes() for path in files)


def test_an_answer_that_waits_for_approval_arrives_once_it_is_given(visit):
    chat = open_chat(visit, "cashier")
    say(chat, "25")
    chat.get_by_role("button", name="Approve").click()
    expect(chat.locator(".answer")).to_have_text("paid 25")


def test_a_failed_run_shows_its_error(visit):
    chat = open_chat(visit, "cashier")
    say(chat, "not a number")
    expect(chat.get_by_role("alert")).to_contain_text("ValueError")


def fill_connections(chat):
    chat.locator("summary", has_text="Connections (JSON)").click()
    chat.get_by_label("Connections (JSON)").fill('{"shop": {"token": "hunter2-0123456789"}}')


def test_a_double_click_on_send_does_not_stop_the_message(visit):
    chat = open_chat(visit)
    chat.get_by_label("Message").fill("slowly")
    chat.get_by_role("button", name="Send").dblclick(delay=100)
    expect(chat.locator(".tool-call")).to_be_visible()
    app.release(2)
    expect(chat.locator(".answer")).to_have_text("Here is the answer to slowly")


def test_the_footer_counts_a_stopped_answer_and_never_calls_unknown_zero(visit):
    chat = open_chat(visit, "parrot")
    say(chat, "hello")
    expect(chat.locator(".totals")).to_contain_text("1 messagetokens unknown")
    say(chat, "counted, slowly")
    expect(chat.locator(".tool-call[data-state=running]")).to_be_visible()
    chat.get_by_role("button", name="Stop").click()
    expect(chat.locator(".totals")).to_contain_text("2 messages≥ 70 in · 5 out")


def test_a_message_with_connections_goes_on_once_it_is_approved(visit):
    chat = open_chat(visit, "buyer")
    fill_connections(chat)
    say(chat, "nails")
    expect(chat.get_by_text("Its connections are never stored")).to_be_visible()
    chat.get_by_role("button", name="Approve").click()
    expect(chat.locator(".answer")).to_have_text("ordered nails via shop")


def test_a_run_that_needs_connections_is_resumed_with_them_from_its_page(visit, store):
    run = store.run("buyer", {"message": "nails"}, connections={"shop": {}})
    page = visit(f"runs/{run.id}")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Decided, and waiting to be resumed.")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Connections (JSON)").fill('{"depot": {}}')
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.get_by_role("region", name="Output")).to_contain_text("ordered nails via depot")


def test_an_effects_row_follows_it_through_its_approval(visit):
    chat = open_chat(visit, "buyer")
    say(chat, "nails")
    expect(chat.locator(".tool-call")).to_have_attribute("data-state", "waiting")
    chat.get_by_role("button", name="Approve").click()
    expect(chat.locator(".tool-call")).to_have_attribute("data-state", "committed")
    expect(chat.locator(".tool-call summary")).to_contain_text("ordered nails")


def test_a_message_whose_reply_was_lost_finds_its_answer(visit, tab, store):
    chat = open_chat(visit)
    fill_connections(chat)
    lose_next_reply(tab, "/helper/run")
    ask(chat, "orders")
    expect(chat.get_by_role("alert")).to_have_count(0)
    assert len(runs(store)) == 1


def test_a_turn_gets_its_answer_after_the_gateway_restarts(tab, store, location, expected_errors):
    expected_errors += ["net::ERR_", "WebSocket"]
    with GatewayProcess(location, app=app.__name__) as gateway:
        tab.goto(f"{gateway.url}/#/agents")
        chat = open_chat(lambda _: tab)
        say(chat, "slowly")
        expect(chat.locator(".tool-call")).to_be_visible()
    expect(chat.get_by_role("alert")).to_be_visible()
    [run] = runs(store)
    eventually(lambda: not store.journal.run(run.run_id).held)
    app.release(2)
    store.resume(run.run_id)
    with GatewayProcess(location, app=app.__name__, port=gateway.port):
        expect(chat.locator(".answer")).to_have_text("Here is the answer to slowly")
        expect(chat.get_by_role("alert")).to_have_count(0)


def test_an_answer_is_rendered_as_markdown_with_no_html_and_no_remote_image(visit, tab, url):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    chat = open_chat(visit, "parrot")
    paste(
        chat.get_by_label("Message"),
        f"# Tides\n**High** &amp; `low`\n\n- one\n- two\n\n| a |\n|--:|\n| 1 |\n\n{app.MARKUP}\n\n"
        f"![chart]({url}/chart.png) [run](javascript:alert(1)) [here](#/approvals)",
    )
    chat.get_by_role("button", name="Send").click()
    answer = chat.locator(".answer")
    expect(answer.get_by_role("heading")).to_have_text("Tides")
    expect(answer.locator("strong, code, li, td")).to_have_text(["High", "low", "one", "two", "1"])
    expect(answer).to_contain_text("High & low")
    expect(answer).to_contain_text(app.MARKUP)
    expect(answer.locator("a, img, b")).to_have_text(["Image: chart"])
    assert not any("chart.png" in address for address in asked)
