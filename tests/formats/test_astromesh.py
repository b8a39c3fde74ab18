import pytest

from kortecx import facts, views
from kortecx.errors import InvalidInput
from kortecx.facts import notes
from tests.support.traces import Read, import_bytes, imported, jsonl


def span(number, name, parent=1, *, status="ok", events=(), **attributes):
    ended = status != "unset"
    return {
        "name": name,
        "span_id": f"{number:016x}",
        "parent_span_id": f"{parent:016x}" if parent else None,
        "status": status,
        "attributes": attributes,
        "events": list(events),
        "start_time": 1_800_000_000.5 + number,
        "end_time": 1_800_000_100.75 - number if ended else None,
        "duration_ms": 100_250 - 2000 * number if ended else None,
    }


def trace(*spans, agent="sales"):
    return {"trace_id": "c" * 32, "agent": agent, "session_id": "s-1", "spans": list(spans)}


ROOT = span(1, "agent.run", None, agent="sales", query="Is it in stock?")
TURN = {"name": "orch_step", "attributes": {"thought": "Look it up", "action": "stock"}}
MODEL = span(
    3,
    "llm.complete",
    role="worker",
    resolved_role="planner",
    model="m",
    provider="p",
    input_tokens=30,
    output_tokens=4,
    cost=0.25,
    prompt="Be brief",
    input_messages="Is it in stock?",
    response="Yes",
)
TRACE = trace(
    ROOT,
    span(2, "orchestration", events=[TURN]),
    MODEL,
    span(4, "tool.call", tool="stock", tool_args={"sku": 7}, tool_result="{'left': 2}"),
    span(5, "tool.call", status="ERROR", tool="price", error_message="timed out"),
    span(6, "llm.complete", metadata={"usage": {"prompt_tokens": 8, "completion_tokens": 1}}),
)
RESPONSE = {
    "answer": "Two left",
    "steps": [TURN["attributes"]],
    "usage": {"tokens_in": 38, "tokens_out": 5},
    "trace": TRACE,
    "chain": {
        "links": [
            {
                "agent": "mail",
                "depth": 1,
                "status": "success",
                "answer": "Sent",
                "duration_ms": 8.2,
            },
            {"agent": "crm", "depth": 2, "via": "mail", "status": "skipped"}
            | {"reason": "upstream_stopped"},
        ]
    },
    "propuestas": [{"tipo": "api", "destino": "erp", "operacion": "hold", "argumentos": {"n": 1}}],
    "blocked": True,
    "guardrail": {"direction": "output", "rule": "pii", "reason": "an address"},
}


@pytest.mark.parametrize("record", [TRACE, {"traces": [TRACE]}, [TRACE], RESPONSE])
def test_a_trace_reads_the_same_however_it_arrives(backend, record):
    run = imported(backend, record)
    assert (run.state.name, run.state.status, run.receipt.duration_ms) == (
        "sales",
        "finished",
        98250,
    )
    assert run.state.registered.session == "s-1"
    assert [
        (m.provider, m.model, m.role, m.input_tokens, m.cost_usd) for m in run.receipt.models
    ] == [
        ("p", "m", "planner", 30, 0.25),
        (None, None, "default", 8, None),
    ]
    assert [(t.tool, t.failed) for t in run.facts(facts.ToolUsed)] == [
        ("price", True),
        ("stock", False),
    ]
    spans = views.trace(run.entries).spans
    assert [(one.depth, one.agent) for one in spans] == [(0, "sales")] + [(1, "sales")] * 5
    assert run.load(run.state.steps[spans[2].mote_id].proposed.input) == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Is it in stock?"},
    ]
    assert run.load(run.step("price").failure.error) == "timed out"
    assert [turn.tool_id for turn in views.react_turns(run.entries)] == ["stock"]
    assert import_bytes(backend, jsonl(record)).runs[0].facts_added == 0


@pytest.mark.parametrize("before", [[], [TRACE]])
def test_a_response_brings_its_answer_chain_writes_and_guardrail(backend, before):
    for record in (*before, RESPONSE, *before):
        run = imported(backend, record)
    receipt = run.receipt
    assert (receipt.answer.value, receipt.usage.input_tokens) == ("Two left", 38)
    assert [(k.agent, k.status, k.reason, k.duration_ms) for k in receipt.chain_links] == [
        ("mail", "success", None, 8),
        ("crm", "skipped", "cut_before", None),
    ]
    assert [
        (w.kind, w.target, w.operation, w.arguments.value) for w in receipt.proposed_writes
    ] == [("api", "erp", "hold", {"n": 1})]
    assert [(rail.rule, rail.blocked) for rail in receipt.guardrails] == [("pii", True)]
    assert {key: RESPONSE[key] for key in RESPONSE if key != "trace"} in run.notes(notes.RAW)


def test_a_response_without_a_trace_keeps_its_steps_and_usage(backend):
    row = {"model": "m", "role": "default", "calls": 3, "tokens_in": 90, "tokens_out": 9, "cost": 1}
    run = imported(backend, RESPONSE | {"trace": None, "usage": {"by_model": [row]}})
    usage = run.receipt.usage
    assert (usage.calls, usage.input_tokens, usage.cost_usd) == (3, 90, 1)
    assert (run.state.status, run.step("stock").proposed.kind) == ("finished", "tool")


def test_an_unfinished_span_is_completed_by_a_later_copy(backend):
    early = trace(
        span(1, "agent.run", None, status="unset"), span(3, "llm.complete", status="unset")
    )
    run = imported(backend, early)
    assert (run.record.outcome, run.totals["model_calls_without_usage"]) == (None, 1)
    run = imported(backend, trace(ROOT, MODEL))
    assert (run.record.outcome, len(run.state.steps)) == ("finished", 2)
    assert (run.totals["model_calls"], run.totals["input_tokens"]) == (1, 30)


def test_a_sub_run_that_shares_the_trace_id_is_a_run_of_its_own(backend):
    sub_run = trace(span(9, "agent.run", None, status="error", error_message="no"), agent="helper")
    runs = [
        Read(backend, run.instance_id) for run in import_bytes(backend, jsonl(TRACE, sub_run)).runs
    ]
    assert [(run.state.name, run.state.status) for run in runs] == [
        ("sales", "finished"),
        ("helper", "failed"),
    ]


def test_spans_that_are_not_a_list_are_refused(backend):
    with pytest.raises(InvalidInput, match="line 1: `spans` must be a list of objects"):
        imported(backend, TRACE | {"spans": "none"})


def test_an_older_provider_reports_its_model_and_usage_in_metadata(backend):
    metadata = {"model": "old", "usage": {"prompt_tokens": 8, "completion_tokens": 2}}
    call = {"name": "llm.complete", "status": "ok", "attributes": {"metadata": metadata}}
    (row,) = imported(backend, {"trace_id": "t", "spans": [call]}).receipt.models
    assert (row.model, row.input_tokens, row.output_tokens) == ("old", 8, 2)
