"""Langfuse's downloads, API pages and table exports."""

import json
import re

import pytest

from kortecx.formats import import_runs
from tests.support.traces import T0_MS, TRACE, Read, import_bytes, imported, jsonl


def at(second):
    return f"2027-01-15T08:00:{second:02}.000Z"


def observation(number, kind, parent=None, **more):
    return {
        "id": f"{number:016x}",
        "traceId": TRACE,
        "parentObservationId": parent and f"{parent:016x}",
        "type": kind,
        "name": f"span {number}",
        "startTime": at(number),
        "endTime": at(20 - number),
        "level": "DEFAULT",
        "input": None,
        "output": None,
        "usageDetails": {},
        "inputUsage": 0,
        "totalCost": 0,
        **more,
    }


ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"}]
ABOUT = {
    "id": TRACE,
    "name": "forecast",
    "timestamp": at(0),
    "sessionId": "s1",
    "tags": ["dev"],
    "public": False,
    "input": json.dumps(json.dumps(ASKED)),
    "output": None,
}
OBSERVATIONS = [
    observation(1, "AGENT", usageDetails={"input": 44, "output": 180}),
    observation(
        2,
        "GENERATION",
        1,
        model="m",
        usageDetails={"input": 9, "output": 4, "total": 13},
        input=json.dumps(ASKED),
        output={"role": "assistant", "content": "Yes."},
    ),
    observation(3, "TOOL", 1, level="ERROR", statusMessage="no signal"),
    observation(4, "EVENT", 1, endTime=None),
]


def snake(row):
    text = json.dumps({re.sub("([A-Z])", r"_\1", key).lower(): row[key] for key in row})
    return json.loads(re.sub(r"(\d)T(\d\d:\d\d:\d\d\.\d+)Z", r"\1 \g<2>000", text))


EMPTIED = [row | {"input": None, "output": None} for row in OBSERVATIONS]
SHAPES = {
    "a download": [{"trace": ABOUT | {"observations": EMPTIED}, "observations": OBSERVATIONS}],
    "the API's trace": [ABOUT | {"observations": OBSERVATIONS}],
    "a session": [{"id": "s1", "traces": [ABOUT | {"observations": OBSERVATIONS}]}],
    "the API's pages": [
        {"data": [ABOUT | {"observations": ["1", "2"]}], "meta": {"page": 1}},
        {"data": OBSERVATIONS, "meta": {"page": 1}},
    ],
    "rows": [snake(row) for row in (ABOUT, *OBSERVATIONS)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_run(backend, shape):
    run = imported(backend, *SHAPES[shape])
    first = run.state.registered
    assert (run.id, first.name, first.session, first.tags) == (TRACE, "forecast", "s1", ("dev",))
    assert (first.at_ms, run.state.ended.at_ms) == (T0_MS, T0_MS + 19_000)
    assert (run.load(first.args), run.receipt.answer.value) == ("Rain?", "Yes.")
    assert +run.totals == {"model_calls": 1, "input_tokens": 9, "output_tokens": 4, "tool_calls": 1}
    assert run.load(run.step("span 3").failure.error) == "no signal"
    assert run.step("span 4").state == "committed"
    assert import_bytes(backend, jsonl(*SHAPES[shape])).runs[0].facts_added == 0
    run.open_every_view()


def test_scheduled_export_is_joined_across_its_folders(backend, tmp_path):
    score = {"id": "x", "timestamp": at(9), "trace_id": TRACE, "project_id": "p", "value": 1}
    tables = {
        "observations": OBSERVATIONS,
        "scores": [score],
        "traces": [ABOUT | {"output": "No."}],
    }
    for name, rows in tables.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "day.jsonl").write_bytes(jsonl(*map(snake, rows)))
    report = import_runs(backend, tmp_path)
    run = Read(backend, TRACE)
    assert (len(report.runs), report.errors, run.state.status) == (1, [], "finished")
    assert (run.totals["input_tokens"], run.receipt.answer.value) == (9, "No.")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"usageDetails": {"input": 5, "input_cached_tokens": 20, "output": 4}}, (25, 20, 4)),
        (
            {"usageDetails": {"input": 25, "input_cache_read": 20, "output": 4, "total": 29}},
            (25, 20, 4),
        ),
        (
            {"usageDetails": {"input": 5, "cache_creation_input_tokens": 20, "output": 4}},
            (25, 0, 4),
        ),
        ({"usageDetails": {"input": 5, "output": 4, "output_reasoning": 30}}, (5, 0, 34)),
        ({"usageDetails": {"input": 25, "prompt_details.cache_read": 20}}, (25, 20, 0)),
        ({"usage": {"input": 5, "output": 4, "unit": "TOKENS"}}, (5, 0, 4)),
        ({"usage": {"input": 5, "output": 4, "unit": "CHARACTERS"}}, (0, 0, 0)),
        ({"promptTokens": 5, "completionTokens": 4}, (5, 0, 4)),
        ({"metadata": '{"attributes": {"gen_ai.usage.input_tokens": "5"}}'}, (5, 0, 0)),
        ({}, (0, 0, 0)),
    ],
)
def test_each_token_is_counted_once_whichever_bucket_it_is_in(backend, given, expected):
    usage = imported(backend, observation(1, "GENERATION", **given)).state.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == expected
    assert (usage.calls, usage.calls_without_tokens) == (1, not any(expected))


@pytest.mark.parametrize(
    ("provided", "expected"), [({}, (0.5, True)), ({"total": 0.25}, (0.25, False))]
)
def test_cost_from_langfuses_own_table_is_an_estimate(backend, provided, expected):
    costs = {"costDetails": {"total": 0.5}, "providedCostDetails": provided}
    usage = imported(backend, observation(1, "GENERATION", **costs)).receipt.usage
    assert (usage.cost_usd, usage.cost_estimated) == expected


def test_older_trace_has_ids_of_any_form_and_no_root_observation(backend):
    uuid = "0d5e8a52-7b1c-4f3e-9a6d-2c4b8e1f7a90"
    rows = [
        observation(1, "SPAN", id="first step", traceId=uuid, endTime=None),
        observation(2, "GENERATION", id=uuid, traceId=uuid, parentObservationId="first step"),
    ]
    run = imported(backend, ABOUT | {"id": uuid, "output": '"Yes."', "observations": rows})
    assert (run.id, run.receipt.answer.value) == (uuid.replace("-", ""), "Yes.")
    assert run.step("span 2").proposed.parent == run.step("span 1").id
    assert run.step("span 1").state == "running"


def test_failed_root_observation_fails_the_run(backend):
    root = observation(1, "SPAN", level="ERROR", statusMessage="boom")
    run = imported(backend, {"trace": ABOUT, "observations": [root]})
    assert (run.state.status, run.receipt.error) == ("failed", "boom")
