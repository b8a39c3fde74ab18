import pytest

from kortecx import views
from tests.support.traces import Read, import_bytes, imported, jsonl, obversa

START = [
    obversa("monitor", url="http://127.0.0.1:1/"),
    obversa("run:start", recordPath="/runs/1.jsonl"),
    obversa("dag:start", "docs", nodes=["write", "review"]),
]


def node(name, phase, status=None, *, path=("docs",), outcome=(), **more):
    ended = {"outcome": {"status": status, **dict(outcome)}} if status else {}
    return obversa("dag:node", *path, node=name, phase=phase, **ended, **more)


def call(*path, tokens=10, kind="reported", **more):
    usage = {"kind": kind, "inputTokens": tokens, "outputTokens": 1}
    return obversa("engine:usage", *path, model="m", usage=usage, **more)


def outcomes(run):
    return {step.name: [one.outcome for one in step.runs] for step in run.record.steps}


SENT_BACK = [
    *START,
    node("write", "start"),
    obversa("job:start", "docs", "write", label="write"),
    obversa("engine:tool", "docs", "write", name="Edit", phase="use", target="a.md"),
    obversa("engine:tool", "docs", "write", name="tool", phase="result"),
    call("docs", "write"),
    node("write", "done", "pass", outcome={"summary": "Wrote it"}, usage={"inputTokens": 10}),
    node("review", "start", needs=["write"]),
    node("review", "done", "fail", outcome={"summary": "weak", "revision": {"reason": "weak"}}),
    node("publish", "done", "aborted"),
    obversa(
        "dag:kickback", "docs", to="write", reason="weak", count=1, limit=3, **{"from": "review"}
    ),
    node("write", "start", attempt=2),
    call("docs", "write", tokens=5),
]


def test_attempts_kickbacks_and_tools_of_a_killed_run(backend):
    run = imported(backend, *SENT_BACK)
    assert (run.record.name, run.record.outcome) == ("docs", None)
    assert outcomes(run) == {
        "write": ["committed", None],
        "review": ["failed"],
        "publish": ["skipped"],
    }
    first, second = run.record.steps[0].runs
    assert (first.said, [(t.name, t.count, t.targets) for t in first.tools]) == (
        "Wrote it",
        [("Edit", 1, ["a.md"])],
    )
    assert [(k.sender, k.reason, k.count, k.limit) for k in second.kickbacks] == [
        ("review", "weak", 1, 3)
    ]
    assert [call.input_tokens for call in first.model_calls + second.model_calls] == [10, 5]
    assert run.step("review").proposed.uses == (first.mote_id,)


def test_a_record_imported_line_by_line_is_the_same_run(backend, other):
    for length in range(3, len(SENT_BACK) + 1):
        grown = imported(backend, *SENT_BACK[:length])
    assert (
        other.journal.run(imported(other, *SENT_BACK).id).head == backend.journal.run(grown.id).head
    )


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("pass", "finished"), ("fail", "failed"), ("exhausted", "failed"), ("aborted", "cancelled")],
)
def test_the_end_gives_the_outcome_and_its_totals_are_not_added(backend, status, outcome):
    end = obversa("run:end", ms=9, outcome={"status": status}, usage={"inputTokens": 15})
    report = import_bytes(backend, jsonl(*SENT_BACK, end))
    run = Read(backend, report.runs[0].instance_id)
    assert (run.record.outcome, run.totals["input_tokens"], report.warnings) == (outcome, 15, [])


def test_an_end_that_disagrees_with_the_calls_is_pointed_out(backend):
    end = obversa("run:end", outcome={"status": "pass"}, usage={"inputTokens": 99})
    (warning,) = import_bytes(backend, jsonl(*SENT_BACK, end)).warnings
    assert "claims 99 input tokens, but its calls add up to 15" in warning


def test_a_paused_attempt_that_is_answered_in_a_later_session_is_one_attempt(backend):
    paused = [
        *START,
        node("approve", "start"),
        node("approve", "done", "paused", outcome={"summary": "Ship it?"}),
        obversa("run:end", outcome={"status": "paused"}),
    ]
    run = imported(backend, *paused)
    assert (run.state.status, run.receipt.pause_detail) == ("paused", "Ship it?")
    assert backend.journal.pending("approval") == []
    run = imported(
        backend,
        *paused,
        obversa("monitor", ms=5, session=2),
        obversa("run:start", ms=5, session=2),
        node("approve", "start"),
        node("approve", "done", "pass"),
        obversa("run:end", outcome={"status": "pass"}),
    )
    assert (run.state.status, outcomes(run)) == ("finished", {"approve": ["committed"]})
    assert "Ship it?" in views.render_record(run.entries, run.load)


def test_a_limit_pauses_the_run_with_its_reason(backend):
    run = imported(backend, *START, obversa("limit:pause", code="quota", reason="Out of credit"))
    assert (run.receipt.pause_reason, run.receipt.pause_detail) == ("limit", "Out of credit")


def test_what_is_deeper_than_the_outermost_graph_belongs_to_its_step(backend):
    outer, inner = ("loop", "docs"), ("loop", "docs", "write", "inner")
    run = imported(
        backend,
        obversa("run:start", runId="nightly"),
        obversa("job:start", label="wrapper"),
        obversa("dag:start", *outer),
        node("write", "start", path=outer),
        obversa("dag:start", *inner),
        node("spell", "start", path=inner),
        call(*inner, "spell"),
        node("spell", "done", "fail", path=inner),
        node("write", "done", "pass", path=outer),
        node("extra", "skip", path=outer),
    )
    assert (run.record.name, outcomes(run)) == (
        "nightly",
        {"write": ["committed"], "extra": ["skipped"]},
    )
    write = run.record.steps[0].runs[0]
    assert (len(write.model_calls), [line.kind for line in write.lines]) == (1, ["dag:node"] * 2)


def test_without_a_graph_the_jobs_are_the_steps(backend):
    one_round = [
        obversa("job:start", "fix", label="edit"),
        call("fix"),
        obversa("job:end", "fix", label="edit", outcome={"status": "pass"}),
        obversa("loop:review", "fix", outcome={"status": "fail", "summary": "not yet"}),
    ]
    run = imported(backend, obversa("run:start"), obversa("loop:start", "fix"), *one_round * 2)
    assert (run.record.name, outcomes(run)) == ("fix", {"edit": ["committed"] * 2})
    assert [len(one.model_calls) for one in run.record.steps[0].runs] == [1, 1]
    assert [(check.verdict, check.ok) for check in run.receipt.checks] == [("fail", False)] * 2


def test_usage_that_was_not_reported_is_unknown(backend):
    run = imported(backend, *START, call(kind="unknown", cost=3), call(cost={"usd": 0.5}))
    usage = run.record.usage
    assert (usage.calls_without_tokens, usage.input_tokens, usage.cost_usd) == (1, 10, 0.5)


def test_usage_from_before_it_had_a_kind_is_counted(backend):
    early = obversa("engine:usage", model="m", usage={"inputTokens": 7, "outputTokens": 2})
    assert imported(backend, *START, early).totals["input_tokens"] == 7


def test_a_tool_event_of_an_unknown_phase_is_pointed_out(backend):
    report = import_bytes(backend, jsonl(obversa("engine:tool", name="Read", phase="USE")))
    assert '`phase` is "USE", so it is not counted' in report.warnings[0]


def test_unknown_kinds_are_shown_by_name_and_never_pass_for_our_own(backend):
    kinds = ("telepathy:ping", "error", "raw")
    events = [*START, *(obversa(kind, message="hello") for kind in kinds)]
    run = imported(backend, *events)
    assert [line.kind for line in run.record.lines] == ["monitor", *kinds[:2], "obversa:raw"]
    assert import_bytes(backend, jsonl(*events)).runs[0].facts_added == 0


def test_records_that_were_joined_stay_separate_runs(backend, other):
    second = [obversa("monitor", ms=7), obversa("run:start", ms=7, recordPath="/runs/2.jsonl")]
    second += [obversa("monitor", ms=8)]
    joined = import_bytes(backend, jsonl(*SENT_BACK, *second)).runs
    assert joined == [import_bytes(other, jsonl(*part)).runs[0] for part in (SENT_BACK, second)]
