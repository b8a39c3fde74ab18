import json

import msgspec
import pytest

from kortecx import facts, views
from kortecx.errors import NotFound
from kortecx.facts import notes
from tests.support.given import Given


def agent_run():
    run = Given()
    turn = run.start("turn", {"q": "tides"}, agent="scout")
    run.add(facts.ModelUsed(turn, "m", "local", input_tokens=10, output_tokens=2, cost_usd=0.5))
    run.note(notes.TRACE, {"action": "planned", "sql_hash": "ab", "rows_returned": 8}, turn)
    run.note(notes.TRACE, {"detail": {"thought": "look it up"}}, turn)
    run.note(notes.VERDICT, {"verdict": "approved", "ok": True}, turn)
    run.note(notes.GUARDRAIL, {"rule": "no-pii", "blocked": False}, turn)
    run.note(notes.EVENT, {"name": "cache_miss", "attributes": {"n": 1}}, turn)
    other = run.start("other")
    tool = run.start("search", {"query": "tides"}, kind="tool", parent=turn)
    run.add(facts.ToolUsed(tool, "search"))
    run.commit(tool, ["hit"])
    run.add(facts.Failed(other, "KeyError", run.value("nope")))
    run.commit(turn, "answer")
    run.finish()
    return run, turn


def test_spans_are_depth_first_with_usage_and_chips():
    tree = views.trace(agent_run()[0].entries)
    turn, search, other = tree.spans
    assert [(s.name, s.depth) for s in tree.spans] == [("turn", 0), ("search", 1), ("other", 0)]
    assert (turn.model, turn.usage.input_tokens, turn.guardrails, turn.events) == ("m", 10, 1, 1)
    assert (search.tool_calls, search.has_output, search.usage) == (1, True, None)
    assert (other.state, other.errors) == ("failed", 1)
    assert (tree.duration_ms, tree.usage.cost_usd) == (140, 0.5)


def test_deep_nesting_does_not_overflow():
    run, parent = Given(), None
    for _ in range(5_000):
        parent = run.start("down", parent=parent)
    tree = views.trace(run.entries)
    assert tree.spans[-1].depth == 4_999
    assert msgspec.json.decode(msgspec.json.encode(tree), type=views.Trace) == tree


def test_late_missing_and_circular_parents_each_show_once():
    run = Given(mode="imported")
    a, b, child, root = (letter * 64 for letter in "abcd")
    run.add(
        facts.Proposed(child, "child", parent=root),
        facts.Proposed(root, "root", parent="e" * 64, agent="planner"),
        facts.Proposed(a, "a", parent=b),
        facts.Proposed(b, "b", parent=a),
    )
    assert [(s.name, s.depth, s.agent) for s in views.trace(run.entries).spans] == [
        ("root", 0, "planner"),
        ("child", 1, "planner"),
        ("a", 0, None),
        ("b", 1, None),
    ]


def test_span_detail_fills_every_tab():
    run, turn = agent_run()
    detail = views.span_detail(run.entries, turn[:8], run.load)
    assert (detail.thought, detail.action) == ("look it up", "planned")
    assert (detail.models[0].provider, detail.checks[0].ok) == ("local", True)
    assert (detail.input.value, detail.output.value) == ({"q": "tides"}, "answer")
    assert [(c.tool, c.arguments.value, c.result.value) for c in detail.tool_calls] == [
        ("search", {"query": "tides"}, ["hit"])
    ]
    assert detail.guardrails[0].rule == "no-pii"
    assert [(e.name, e.attributes) for e in detail.events] == [("cache_miss", {"n": 1})]
    assert (detail.raw[0].kind, detail.raw[-1].kind) == ("proposed", "committed")


@pytest.mark.parametrize("huge", ["x" * 20_000_000, list(range(300_000))], ids=["text", "list"])
def test_a_huge_output_is_previewed(huge):
    run = Given()
    step = run.step("big", result=huge)
    detail = views.span_detail(run.entries, step, run.load)
    assert detail.output.truncated
    assert len(msgspec.json.encode(detail)) < 400_000


def test_an_unknown_step_is_not_found():
    with pytest.raises(NotFound, match="has no step whose id starts with 'zz'"):
        views.span_detail(Given().entries, "zz")


def test_trace_lines_have_the_documented_fields():
    run, _ = agent_run()
    lines = [json.loads(msgspec.json.encode(x)) for x in views.trace_lines(run.entries, run.load)]
    assert [line["action"] for line in lines] == ["committed", "failed", "planned", "finished"]
    assert (lines[0]["runName"], lines[3]["runStatus"]) == (lines[3]["runName"], "finished")
    assert lines[1]["detail"] == {"errorType": "KeyError", "message": "nope"}
    assert lines[2] == {
        "ts": "2023-11-14T22:13:20.140Z",
        "runId": run.run_id,
        "agent": "scout",
        "step": "turn",
        "action": "planned",
        "model": "m",
        "tokens": {"input": 10, "output": 2},
        "latencyMs": 120,
        "sqlHash": "ab",
        "rowsReturned": 8,
        "verdict": "approved",
        "detail": {"thought": "look it up"},
    }


def test_the_live_feed_gives_the_same_lines_as_each_step_settles():
    run, _ = agent_run()
    feed = views.TraceFeed(run.run_id, run.load)
    fed = {entry.seq: line for entry in run.entries if (line := feed.feed(entry.fact))}
    assert list(fed) == [12, 13, 14, 15]
    assert list(fed.values()) == views.trace_lines(run.entries, run.load)


def test_a_step_with_no_end_still_has_a_line():
    run = Given()
    run.start("hung")
    assert views.trace_lines(run.entries, live=True)[0].action == "running"
    assert views.trace_lines(run.entries, live=False)[0].action == "no_end_recorded"
