import io
import json
import re
import threading
from itertools import islice
from pathlib import Path

import pytest

import kortecx
from kortecx import KxClient, errors, facts
from kortecx.operations import table


def test_suite_calls_every_operation():
    suite = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert {each.id for each in table()} <= set(re.findall(r"\bkx\.(\w+\.\w+)", suite))


def test_every_view_of_a_run(kx, store):
    run = store.run("essay", {"topic": "tides"}, session="s", tags=["a", "b"])

    detail = kx.runs.get(run.id[:8].upper())
    assert (detail.instance_id, detail.session, detail.tags) == (run.id, "s", ["a", "b"])
    assert (detail.args["topic"], detail.step_count) == ("tides", 2)
    assert (detail.digest, detail.usage.cost_usd) == (run.state.digest, 0.25)

    looked, drafted = kx.runs.projection("latest").motes
    assert [(edge.parent_id, edge.edge_kind) for edge in drafted.parents] == [
        (looked.mote_id, "data")
    ]
    earlier = kx.runs.projection(run.id, at_seq=looked.committed_seq)
    assert (earlier.status, earlier.motes) == ("running", [looked])

    assert [step.name for step in kx.runs.record(run.id).steps] == ["look_up", "draft"]
    assert [span.kind for span in kx.runs.trace(run.id).spans] == ["tool", "model"]
    assert "small" in [line.model for line in kx.runs.trace_lines(run.id)]
    assert kx.runs.span(run.id, drafted.mote_id[:8]).output.value == run.result()
    assert kx.runs.receipt(run.id).answer.value == run.result()

    other = store.rerun(run.id, {"count": 3})
    assert [step.name for step in kx.runs.diff(run.id, other.id).steps] == ["look_up", "draft"]


def test_runs_are_filtered(kx, store):
    done = store.run("essay", {"topic": "tides"}, tags=["x"])
    rerun = store.rerun(done.id, {"count": 3})
    queued = store.start("echo", {"value": 1}, session="s")

    def found(**filters):
        return [run.instance_id for run in kx.runs.list(**filters).runs]

    assert found() == [queued.id, rerun.id, done.id]
    assert found(name="echo") == found(status="queued") == found(session="s") == [queued.id]
    assert found(status="running") == found(name="nobody") == []
    assert found(source_run=done.id) == [rerun.id]
    assert found(tag="x")[-1] == done.id
    assert [run.usage.output_tokens for run in kx.runs.list(usage=True).runs] == [0, 30, 20]


def test_reasoning_trail_and_score(kx, store):
    with store.record("loop") as run:
        for turn, branch in enumerate(["tool", "rejected", "answer"]):
            with run.step("think") as step:
                step.turn(turn, branch, tools=["search"] * (turn < 2), max_turns=6)
        with run.step("think elsewhere") as step:
            step.turn(0, "answer", chain="second")
            step.reranked("reranked", 3, model="small", permutation=[2, 0, 1])

    elsewhere, *turns = kx.react.list(run.id).turns
    assert [turn.branch for turn in turns] == ["answer", "rejected", "tool"]
    assert kx.react.list(run.id, chain=elsewhere.chain).turns == [elsewhere]
    assert [turn.permutation for turn in kx.rerank.list(run.id).turns] == [[2, 0, 1]]
    score = kx.eval.score_run(run.id)
    assert (score.terminal, score.reached_answer) == (True, True)
    assert (score.turns_used, score.rejections) == (4, 1)


def test_telemetry_and_feedback(kx, store):
    first, _ = (store.run("essay", {"topic": "tides", "count": count}) for count in (1, 2))
    model, tool = kx.telemetry.list(instance_id=first.id).rows
    assert (model.model_id, model.output_tokens, tool.tool_id) == ("small", 10, "look_up")
    assert kx.telemetry.list(instance_id=first.id, mote_id=model.mote_id[:8]).rows == [model]
    [totals] = kx.telemetry.summary().rows
    assert (totals.count, totals.total_output_tokens) == (2, 30)
    assert kx.telemetry.rebuild().row_count == 4

    kx.feedback.submit("answer-1", "up")
    kx.feedback.submit("answer-1", "down", instance_id=first.id, comment="<b>thin</b>")
    [row] = kx.feedback.list(instance_id=first.id).rows
    assert (row.rating, row.comment) == ("down", "<b>thin</b>")
    assert row.submitted_by == kx.store.health().party
    assert kx.feedback.list().rows == [row]


def test_content_is_read_only_in_its_scope(kx, store):
    mine, other = (store.run("echo", {"value": value}) for value in (b"\x00mine", b"other"))
    ref = kx.runs.get(mine.id).result_ref
    assert kx.content.get(ref, instance_id=mine.id) == b"\x00mine"
    uploaded = kx.content.put(io.BytesIO(b"\xff" * 300_000))
    assert uploaded == kx.content.put(b"\xff" * 300_000)
    assert kx.content.get(uploaded.content_ref) == b"\xff" * uploaded.len

    refusals = set()
    for asked, scope in [
        (ref, None),
        (ref, other.id),
        (ref, "f" * 32),
        ("0" * 64, mine.id),
        (uploaded.content_ref, mine.id),
    ]:
        with pytest.raises(errors.NotFound) as refusal:
            kx.content.get(asked, instance_id=scope)
        refusals.add((refusal.type, str(refusal.value)))
    assert len(refusals) == 1


def test_export_is_imported_once(kx, store):
    with kortecx.open(":memory:") as elsewhere:
        with elsewhere.record("visitor") as run, run.step("ask") as step:
            step.commit("hello")
        exported = KxClient(elsewhere).runs.export(run.id)

    [imported] = kx.runs.import_file(exported).runs
    assert (imported.instance_id, imported.created) == (run.id, True)
    assert kx.runs.import_file(io.BytesIO(exported)).runs[0].facts_added == 0
    assert kx.runs.export(run.id) == exported
    assert "resourceSpans" in json.loads(kx.runs.export(run.id, format="otlp"))
    with pytest.raises(errors.InvalidInput, match=r"notes\.txt"):
        kx.runs.import_file(b"not a trace\n", name="notes.txt")


def test_verify_erase_and_prune(kx, store):
    private, old = (store.run("essay", {"topic": topic}) for topic in ("my address", "tides"))
    detail = kx.runs.get(private.id)
    assert kx.store.verify(instance_id=private.id, expect_head=detail.head).ok
    assert not kx.store.verify(instance_id=private.id, expect_head="0" * 64).ok

    assert kx.store.erase(instance_id=private.id).runs == [private.id]
    assert kx.runs.get(private.id).args is None
    assert kx.runs.receipt(private.id).answer.erased
    with pytest.raises(errors.NotFound):
        kx.content.get(detail.result_ref, instance_id=private.id)
    assert kx.store.verify().ok

    assert kx.store.prune(0, dry_run=True).runs == 2
    assert kx.store.prune(0).runs == 2
    with pytest.raises(errors.NotFound, match="pruned"):
        kx.runs.get(old.id)
    assert "pruned" in kx.events.list(since=1).gap
    assert next(kx.events.tail(since=1)).kind == "gap"


def test_events_are_paged_filtered_and_tailed(kx, store):
    first, second = (store.run("essay", {"topic": topic}) for topic in ("tides", "nothing"))
    everything = kx.events.list()
    assert [event.seq for event in everything.events] == [e.seq for e in store.journal.read()]
    assert (everything.has_more, everything.next_seq) == (False, store.journal.head())

    start = kx.events.list(limit=3)
    assert start.has_more
    assert start.events + kx.events.list(since=start.next_seq).events == everything.events
    endings = kx.events.list(second.id, kinds=["committed", "failed"]).events
    assert [(event.kind, event.name) for event in endings] == [("failed", "look_up")]

    tail = kx.events.tail(kinds=["run_ended"])
    assert [event.instance_id for event in islice(tail, 2)] == [first.id, second.id]
    third = store.run("echo", {"value": 1})
    assert next(tail).instance_id == third.id
    tail.close()
    with pytest.raises(errors.InvalidInput, match="committed"):
        next(kx.events.tail(kinds=["comitted"]))


def test_paging_visits_each_row_once_beside_a_writer(kx, store):
    def write():
        with store.record("work") as run:
            run.usage(model="small", output_tokens=1)
            run.fail("gave up")
        return run.id

    def keep_writing():
        while not stop.wait(0.005):
            write()

    def visit(list_page, rows, cursor):
        seen, before_seq = [], None
        while True:
            write()
            page = list_page(limit=4, before_seq=before_seq)
            seen += [row.instance_id for row in getattr(page, rows)]
            if not page.has_more:
                return seen
            before_seq = getattr(getattr(page, rows)[-1], cursor)

    there_at_the_start, stop = [write() for _ in range(9)][::-1], threading.Event()
    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        visits = [
            visit(kx.runs.list, "runs", "registered_seq"),
            visit(kx.alerts.list, "alerts", "seq"),
            visit(kx.telemetry.list, "rows", "seq"),
        ]
    finally:
        stop.set()
        writer.join()
    for seen in visits:
        assert len(set(seen)) == len(seen)
        assert seen[-9:] == there_at_the_start


def test_bad_parameters_are_refused_in_a_sentence(kx):
    for call, error, said in [
        (lambda: kx.runs.get("latest"), errors.NotFound, "no runs yet"),
        (lambda: kx.runs.get("abc"), errors.NotFound, "no run abc"),
        (lambda: kx.runs.get("../health"), errors.InvalidInput, "32 hex digits"),
        (lambda: kx.runs.get("abc\n"), errors.InvalidInput, "32 hex digits"),
        (lambda: kx.runs.list(limit=1001), errors.InvalidInput, "from 1 to 1000"),
        (lambda: kx.runs.list(before_seq=-1), errors.InvalidInput, "before_seq"),
        (lambda: kx.runs.list(status="done"), errors.InvalidInput, "finished"),
        (lambda: kx.events.list(kinds="failed"), errors.InvalidInput, "kinds"),
        (lambda: kx.feedback.submit("m", "sideways"), errors.InvalidInput, "up"),
        (lambda: kx.content.put("text"), errors.InvalidInput, "bytes"),
        (lambda: kx.content.put(io.StringIO("text")), errors.InvalidInput, "binary"),
        (lambda: kx.runs.list(colour="red"), TypeError, "colour"),
    ]:
        with pytest.raises(error, match=said):
            call()


def test_runs_are_paged_by_when_they_started(kx, store):
    for number, at_ms in enumerate([30, 10, 40, 10, 20]):
        started = facts.RunRegistered(f"run {number}", mode="imported", tags=("t",), at_ms=at_ms)
        store.journal.create(f"{number:032x}", [started])
    for filters in ({}, {"tag": "t"}):
        first = kx.runs.list(by_time=True, limit=4, **filters).runs
        rest = kx.runs.list(by_time=True, before_seq=first[-1].registered_seq, **filters).runs
        assert [run.name[-1] for run in first + rest] == list("20431")


def test_cursor_past_the_head_is_refused_and_not_taken_for_caught_up(kx, store):
    store.run("essay", {"topic": "tides"})
    head = store.journal.head()
    assert kx.events.list(since=head).events == []
    with pytest.raises(errors.Conflict, match=f"Seq 512 is past the end .* at seq {head}"):
        kx.events.list(since=512)
    with pytest.raises(errors.Conflict, match="past the end"):
        next(kx.events.tail(since=head + 1))
