"""Messages, deadlines, edited approvals, retries and streamed text."""

from datetime import date

from playwright.sync_api import expect

import kortecx
from kortecx.testing import ManualClock
from tests.server.console import app
from tests.server.console.acts import lose_next_reply, open_chat, say
from tests.support.gateway import eventually, serving


def test_a_run_says_what_it_waits_for_and_gets_a_message_once(tab, store):
    run = store.run("checkout")
    with serving(store, concurrency=0) as url:
        tab.goto(url)
        expect(tab.get_by_role("table")).to_contain_text("for a message until")
        tab.get_by_role("link", name="checkout").click()
        expect(tab.get_by_text("Waiting for a message on paid until")).to_be_visible()
        tab.get_by_role("button", name="Send a message").click()
        expect(tab.get_by_label("Topic")).to_have_value("paid")
        tab.get_by_label("Body").fill("3.10")
        lose_next_reply(tab, "/messages")
        send = tab.get_by_role("dialog").get_by_role("button", name="Send")
        send.click()
        expect(tab.get_by_role("alert")).to_be_visible()
        send.click()
        expect(tab.get_by_role("dialog")).to_have_count(0)
        tab.goto("about:blank")
    assert len(store.journal.read(run_id=run.id, kinds=["message_sent"])) == 1
    assert store.resume(run.id).result() == "'3.10'"


def test_a_step_is_approved_with_edited_arguments(visit, store):
    store.run("complaint")
    page = visit("approvals")
    page.get_by_role("button", name="Edit the arguments").click()
    expect(page.get_by_label("due")).to_have_value("2031-05-04")
    page.get_by_label("amount").fill("10")
    page.get_by_role("button", name="Approve with these").click()
    expect(page.get_by_role("article").get_by_role("status")).to_contain_text('with {"amount":10}')
    eventually(lambda: app.fired == [(10, date(2031, 5, 4))])


def test_an_approval_that_expires_stays_in_place_and_says_so(tab, location):
    clock = ManualClock()
    with kortecx.open(location, app=app, clock=clock) as store, serving(store) as url:
        store.run("complaint")
        tab.goto(f"{url}/#/approvals")
        card = tab.get_by_role("article")
        expect(card).to_contain_text("Expires")
        clock.advance(86_401)
        expect(card.get_by_role("status")).to_have_text("Nobody decided in time.")
        expect(card.get_by_role("button", name="Approve")).to_be_disabled()
        tab.goto("about:blank")


def test_a_failed_turn_is_retried_from_its_run_and_gets_its_answer(visit):
    chat = open_chat(visit, "unlucky")
    say(chat, "hello")
    expect(chat.get_by_role("alert")).to_contain_text("the provider is down")
    visit("runs/latest").get_by_role("button", name="Retry").click()
    expect(chat.locator(".answer")).to_have_text("back up")
    expect(visit("alerts").get_by_text("No run has failed")).to_be_visible()


def test_a_retrys_text_replaces_the_failed_attempts_in_the_chat_and_on_the_runs_page(visit):
    chat = open_chat(visit, "greeter")
    say(chat, "hi")
    expect(chat.locator(".answer")).to_have_text("Hello wrld")
    both = visit("runs/latest").locator(".answer")
    expect(both).to_have_text(["Hello wrld", "Hello wrld"])
    app.release()
    expect(both).to_have_text(["Hello world", "Hello world"])


def test_a_run_is_started_for_later(visit):
    page = visit("workflows")
    page.get_by_role("article", name="bulletin").get_by_role("button", name="Run").click()
    page.get_by_text("Later").click()
    page.get_by_label("Not before").fill("2099-01-02T03:04")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_text("its start time until Jan 2, 2099, 03:04:00.")).to_be_visible()
    assert app.fired == []
