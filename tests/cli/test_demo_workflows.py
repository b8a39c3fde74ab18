import heapq
import json

import pytest

from kortecx import KxClient
from kortecx.runtime import Delta
from kortecx_cli.demo import _library
from tests.support.processes import output_of


def receipt(store, run):
    return KxClient(store).runs.receipt(run.id)


def executed(run):
    return [step.name for step in run.state.steps.values() if not step.reused_from]


def test_research_quotes_real_docstrings_and_sends_a_bad_draft_back(store):
    run = store.run("demo-research", {"topic": "heap push pop", "count": 3})
    it = receipt(store, run)
    quoted = [source for source in it.sources if source.title.startswith("heapq.")]
    assert (len(it.sources), bool(quoted)) == (3, True)
    for source in quoted:
        text = {p["title"]: p["text"] for p in _library.passages("heapq")}[source.title]
        assert hasattr(heapq, source.title.partition(".")[2])
        assert source.quote in text
        assert source.quote in run.result()
    assert [check.ok for check in it.checks] == [False, True, True, True]
    assert [(back.sender, back.to) for back in it.sent_back] == [("check_quote", "draft")]
    assert {model.model for model in it.models} == {"stand-in"}
    assert KxClient(store).alerts.list().alerts == []


@pytest.mark.parametrize(
    ("topic", "count"),
    [
        *[(topic, 2) for topic in ("", "qqqzzz", "(.*[\\", "潮汐 🌊", "\x00\udc00 file", "[1]")],
        ("sort list " * 10_000, 2),
        *[("json", count) for count in (0, -1, 10**30)],
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_any_topic_and_count_finish(store, topic, count):
    run = store.run("demo-research", {"topic": topic, "count": count})
    assert "stand-in" in run.result()
    assert all(step.state == "committed" for step in run.state.steps.values())


def test_a_rerun_executes_only_what_the_change_reaches(store):
    run = store.run("demo-research")
    assert executed(store.rerun(run.id, {"count": 2})) == ["compose"]
    assert executed(store.rerun(run.id, {"count": 5})) == ["draft", "check_quote", "compose"]
    other = store.rerun(run.id, {"topic": "temporary files"})
    assert (other.reused > 0, "tempfile" in other.result()) == (True, True)
    same = store.rerun(run.id)
    assert (same.id, same.executed) == (run.id, 0)


def test_searching_imports_none_of_the_modules_that_it_reads():
    searched = output_of("""
        import json, sys
        from kortecx_cli.demo import _library
        before = set(sys.modules)
        count = sum(len(_library.passages(name)) for name in ("antigravity", "this", "smtplib"))
        best = _library.best_modules("smtp", 1)
        print(json.dumps([count > 0, best, [*set(sys.modules) - before]]))
    """)
    assert json.loads(searched) == [True, ["smtplib"], []]


def say(store, message, **options):
    return store.run("demo-chat", {"message": message}, **options)


def test_chat_narrates_then_streams_its_answer(store):
    items = []
    run = say(store, "how do I wrap text?", listener=lambda _, item: items.append(item))
    narration, *tokens = [item for item in items if isinstance(item, Delta)]
    assert narration.kind == "narration"
    assert len(tokens) > 3
    assert "".join(token.text for token in tokens) == run.result()
    assert [(link.agent, link.status, link.reason) for link in receipt(store, run).chain_links] == [
        ("demo-linker", "success", None),
        ("demo-triage", "skipped", "condition_false"),
        ("demo-notifier", "skipped", "cut_before"),
    ]


def test_chat_remembers_its_own_session_only(store):
    say(store, "hello", session="a")
    assert "hello" in say(store, "what did I ask?", session="a").result()
    assert "hello" not in say(store, "what did I ask?", session="b").result()


@pytest.mark.parametrize(
    ("message", "via"), [("save a note: milk", None), ("open nothing", "demo-notifier")]
)
def test_chat_proposes_writes_itself_and_through_a_follow_up(store, message, via):
    [write] = receipt(store, say(store, message)).proposed_writes
    assert (write.operation, write.via) == ("save_note", via)


def test_chat_sees_a_connection_and_stores_no_credential(store):
    erp = {"base_url": "https://user:pa55word@erp.example.com/v1", "token": "t0ken-value"}
    run = say(store, "hello", connections={"erp": erp})
    assert "erp at erp.example.com" in run.result()
    export = KxClient(store).runs.export(run.id)
    assert b"t0ken-value" not in export
    assert b"pa55word" not in export


@pytest.mark.parametrize("message", ["", "qqqzzz", "\udc00 [", "open this", "note"], ids=ascii)
def test_chat_answers_any_message(store, message):
    assert say(store, message).result()


@pytest.mark.parametrize(("decide", "said"), [("approve", "Approved"), ("reject", "Not posted")])
def test_publishing_waits_for_a_person(store, decide, said):
    run = store.run("demo-publish")
    [asked] = KxClient(store).approvals.list().approvals
    getattr(store, decide)(asked.approval_id, by="ops")
    assert (run.status, store.resume(run.id).result().startswith(said)) == ("paused", True)
