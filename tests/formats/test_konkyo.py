import json

import msgspec
import pytest

from kortecx import views
from kortecx.facts import notes
from tests.support.traces import import_bytes, imported, jsonl, konkyo


def test_a_line_comes_back_as_the_same_trace_line(backend):
    line = konkyo(
        "verify_0",
        "queried_zetaris",
        agent="verifier",
        second=9,
        model="acme/m",
        tokens={"input": 9, "output": 2},
        latencyMs=700,
        sqlHash="0123456789ab",
        rowsReturned=0,
        verdict="1/3 quotes found",
        detail={"missing": []},
    )
    run = imported(backend, line)
    (back,) = views.trace_lines(run.entries, run.load)
    assert json.loads(msgspec.json.encode(back)) == line | {"runId": run.id}


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        (konkyo("done", "answered", agent="system"), "finished"),
        (konkyo("draft", "not_in_library", verdict="not_found"), "finished"),
        (konkyo("error", "failed", agent="system", detail={"message": ""}), "failed"),
        (konkyo("verify_0", "rejected_to_writer", verdict="rejected"), None),
    ],
)
def test_the_outcome_follows_from_the_last_action(backend, last, outcome):
    assert imported(backend, konkyo("plan", "planned"), last).record.outcome == outcome


def test_a_line_after_the_ending_is_still_a_step(backend):
    run = imported(backend, konkyo("draft", "not_in_library"), konkyo("offer", "offered_scout"))
    assert (run.state.status, run.step("offer").state) == ("finished", "committed")


def test_only_lines_with_tokens_are_model_calls(backend):
    run = imported(
        backend,
        konkyo("support", "escalated_to_fallback", model="small", detail={"from": "big"}),
        konkyo("screen", "markovian_run", detail={"tokensUsed": 6569}, toolCalls=["openalex"]),
        konkyo("plan", "planned", model="big", tokens={"output": 4}),
    )
    assert [(row.model, row.input_tokens, row.output_tokens) for row in run.receipt.models] == [
        ("big", None, 4)
    ]
    assert views.trace_lines(run.entries, run.load)[0].model == "small"
    assert run.notes(notes.EVENT) == [{"name": "toolCalls", "attributes": {"tools": ["openalex"]}}]


def test_a_rejection_sits_above_the_revision_and_is_no_error(backend):
    run = imported(
        backend,
        konkyo(
            "verify_0", "rejected_to_writer", verdict="rejected", detail={"reasons": ["a", "b"]}
        ),
        konkyo("revise", "revised_sentences"),
    )
    verify, revise = (step.runs[0] for step in run.record.steps)
    assert verify.outcome == "committed"
    assert [(k.sender, k.reason) for k in revise.kickbacks] == [("verify_0", "a\nb")]
    assert [(check.verdict, check.ok) for check in run.receipt.checks] == [("rejected", False)]


def test_overlapping_latencies_are_not_added_up(backend):
    run = imported(
        backend,
        konkyo("precheck", "queried_zetaris", second=5, latencyMs=4000),
        konkyo("draft", "not_in_library", second=6, latencyMs=5000),
    )
    assert run.receipt.duration_ms == 5000


def test_interleaved_runs_are_told_apart_by_their_id(backend):
    lines = [konkyo("a", "b", run=run) for run in ("x", "y", "x")]
    first, second = import_bytes(backend, jsonl(*lines)).runs
    assert first.facts_added > second.facts_added
