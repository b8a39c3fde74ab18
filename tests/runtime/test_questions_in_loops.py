"""A question whose words do not say which item of a loop it is about."""

import pytest

APP = """
import asyncio, os

@step
def draft(name):
    return f"Dear {name}"

@step(effect=True)
def send(text):
    log(text)

def confirm():
    return kortecx.ask("Send it?") == "yes"

def directly(drafts):
    for text in drafts:
        if kortecx.ask("Send it?") == "yes":
            send(text)

def through_a_helper(drafts):
    for kind, mail in [("mail", {"text": text}) for text in drafts]:
        if confirm():
            send(mail["text"])

def in_a_comprehension(drafts):
    [send(text) for text in drafts if confirm()]

def in_a_task(drafts):
    async def ask_each():
        for text in drafts:
            if await kortecx.aask("Send it?") == "yes":
                send(text)

    asyncio.run(ask_each())

def with_an_item_of_this_process(drafts):
    for text, _ in [(text, os.getpid()) for text in drafts]:
        if confirm():
            send(text)

@workflow
def flow():
    drafts = [draft(name) for name in ("ann", "bob")]
    <BODY>
"""
ANSWER = """
    for pending in store.journal.pending("approval"):
        store.approve(pending.approval_id, answer={!r})
    run = store.run(flow, key="k")
    print(store.load(run.state.paused.detail) if run.state.paused else run.status)
"""


def deploy(deployment, body):
    deployment.deploy(APP.replace("<BODY>", body))


def answer(deployment, word):
    return deployment.do(ANSWER.format(word))


@pytest.mark.parametrize(
    "loop", ["directly", "through_a_helper", "in_a_comprehension", "in_a_task"]
)
def test_an_answer_is_not_given_to_the_item_that_an_edit_put_in_its_place(deployment, loop):
    deploy(deployment, f"{loop}(drafts)")
    deployment.do("store.run(flow, key='k')")
    deploy(deployment, f"{loop}(drafts[::-1])")
    assert deployment.do("print(store.check()[0].verdict)") == "asks_again"
    assert "another item" in answer(deployment, "yes")
    assert "another item" not in answer(deployment, "no")
    assert (answer(deployment, "yes"), deployment.log) == ("finished", ["Dear ann"])


def test_an_answer_stands_after_an_edit_that_leaves_its_item_in_place(deployment):
    deploy(deployment, "directly(drafts)")
    deployment.do("store.run(flow, key='k')")
    deploy(deployment, "directly(drafts[:1])")
    assert (answer(deployment, "yes"), deployment.log) == ("finished", ["Dear ann"])


def test_items_that_differ_in_each_process_do_not_hold_up_unchanged_code(deployment):
    deploy(deployment, "with_an_item_of_this_process(drafts)")
    deployment.do("store.run(flow, key='k')")
    answer(deployment, "yes")
    assert (answer(deployment, "no"), deployment.log) == ("finished", ["Dear ann"])
