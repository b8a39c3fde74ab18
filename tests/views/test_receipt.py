import pytest

from kortecx import facts, views
from kortecx.facts import notes
from kortecx.views import words
from tests.support.given import Given


def test_receipt_shows_the_answer_and_what_it_rests_on():
    run = Given()
    check = run.start("verify")
    run.note(notes.SOURCES, [{"title": "first draft's"}])
    run.add(facts.KickedBack("verify", "draft", run.value("Quote 2 is not there")))
    run.note(notes.SOURCES, [{"title": "heapq", "quote": "Heaps are arrays"}])
    run.note(notes.VERDICT, {"verdict": "3/3 quotes found", "ok": True}, check)
    run.add(facts.WriteProposed(check, "refund", run.value({"amount": 10}), via="billing"))
    run.note(notes.TRACE_PATH, "logs/a.jsonl")
    run.finish("Use a heap.")

    receipt = views.receipt(run.entries, run.load)

    assert (receipt.answer.value, receipt.message_id) == ("Use a heap.", run.run_id)
    assert receipt.sources == [views.Source("heapq", "Heaps are arrays", None)]
    assert receipt.sent_back[0].reason == "Quote 2 is not there"
    assert [(c.step_name, c.verdict, c.ok) for c in receipt.checks] == [
        ("verify", "3/3 quotes found", True)
    ]
    assert [(w.operation, w.arguments.value, w.via) for w in receipt.proposed_writes] == [
        ("refund", {"amount": 10}, "billing")
    ]
    assert receipt.trace_path == "logs/a.jsonl"


def test_an_erased_run_shows_a_tombstone_even_if_another_run_holds_the_bytes():
    run = Given()
    run.finish("secret")
    run.add(facts.Erased())
    answer = views.receipt(run.entries, run.load).answer
    assert (answer.erased, answer.value) == (True, None)


def test_usage_is_grouped_by_provider_model_and_role_with_most_tokens_first():
    run = Given()
    run.add(
        facts.ModelUsed(None, "small", "p", "judge", 5, 1, cost_usd=0.1),
        facts.ModelUsed(None, "small", "p", "judge", 5, 1, cost_usd=0.2),
        facts.ModelUsed(None, "small", "p", "writer", 50, 1),
        facts.ModelUsed(None, "silent"),
    )
    assert [
        (row.model, row.role, row.calls, row.input_tokens, row.cost_usd)
        for row in views.usage_by_model(run.entries)
    ] == [
        ("small", "writer", 1, 50, None),
        ("small", "judge", 2, 10, 0.3),
        ("silent", None, 1, None, None),
    ]
    assert words.usage_words(views.receipt(run.entries).usage) == (
        "60 tokens in, 3 out (and 1 call of unknown size); cost at least $0.3000"
    )


@pytest.mark.parametrize(("mode", "tokens"), [("durable", 0), ("imported", None)])
def test_no_model_calls_is_zero_only_where_we_did_the_recording(mode, tokens):
    assert views.receipt(Given(mode=mode).entries).usage.input_tokens == tokens


def test_chain_links_nest_under_the_link_that_led_to_them():
    run = Given("triage")
    link = {"status": "success", "depth": 1, "via": "triage"}
    skipped = {"status": "skipped", "reason": "cycle"}
    run.note(notes.CHAIN_LINK, {"agent": "triage", "depth": 2, "via": "billing", **skipped})
    run.note(notes.CHAIN_LINK, {"agent": "billing", **link}, run.step("billing"))
    run.note(notes.CHAIN_LINK, {"agent": "survey", "duration_ms": 7, **link})
    assert [
        (link.agent, link.depth, link.reason, link.duration_ms)
        for link in views.chain_links(run.entries, run.load)
    ] == [("billing", 1, None, 10), ("triage", 2, "cycle", None), ("survey", 1, None, 7)]


def test_each_follow_up_comes_under_the_link_that_led_to_it():
    run = Given()
    for agent, depth, via, status, reason in [
        ("legal", 1, "front", "skipped", "condition_false"),
        ("archive", 2, "legal", "skipped", "cut_before"),
        ("mail", 3, "archive", "skipped", "cut_before"),
        ("mail", 3, "archive", "success", None),
        ("archive", 2, "billing", "success", None),
        ("billing", 1, "front", "success", None),
    ]:
        fields = {"agent": agent, "depth": depth, "via": via, "status": status, "reason": reason}
        run.note("chain_link", fields)
    links = views.chain_links(run.entries, run.load)
    assert [(link.agent, link.status) for link in links] == [
        ("legal", "skipped"),
        ("archive", "skipped"),
        ("mail", "skipped"),
        ("billing", "success"),
        ("archive", "success"),
        ("mail", "success"),
    ]
