"""Real files from other tools, against counts that a separate script made of them."""

import json
from collections import Counter

import pytest

from kortecx import facts
from kortecx.facts import notes
from kortecx.formats import export_otlp, export_run, import_runs
from tests.support.samples import samples_folder
from tests.support.traces import Read, import_bytes

SAMPLES = samples_folder()
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
every_sample = pytest.mark.parametrize("name", EXPECTED)


def runs_of(backend, name):
    report = import_runs(backend, SAMPLES / name)
    return [Read(backend, run.instance_id) for run in report.runs]


def assert_totals(runs, expected):
    for key in runs[0].totals:
        assert sum(run.totals[key] for run in runs) == expected[key], key


@every_sample
def test_counts_and_totals_match(backend, name):
    runs, expected = runs_of(backend, name), EXPECTED[name]
    assert len(runs) == (expected.get("runs") or expected["traces"] or 1)
    assert_totals(runs, expected)
    for trace_id, of_trace in expected.get("by_trace", {}).items():
        run = Read(backend, trace_id)
        assert_totals([run], of_trace)
        assert len(run.state.steps) == len(run.notes(notes.RAW)) == of_trace["spans"]
        assert len(run.facts(facts.Failed)) == of_trace["errors"]
    by_model = {}
    for row in (row for run in runs for row in run.receipt.models):
        keys = ("calls", "input_tokens", "output_tokens", "cached_tokens")
        by_model.setdefault(row.model, Counter()).update({k: getattr(row, k) or 0 for k in keys})
    assert {model: dict(sums) for model, sums in by_model.items()} == expected.get("by_model", {})
    links = [link.status for run in runs for link in run.receipt.chain_links]
    assert len(links) == expected.get("chain_links", 0)
    assert links.count("error") == expected.get("chain_link_errors", 0)
    for run in runs:
        run.open_every_view()


@pytest.mark.parametrize("name", [name for name in EXPECTED if "records" in EXPECTED[name]])
def test_every_line_is_kept_as_it_came(backend, name):
    (run,) = runs_of(backend, name)
    lines = (SAMPLES / name).read_bytes().splitlines()
    assert run.notes(notes.RAW) == [json.loads(line) for line in lines]


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("konkyo")])
def test_konkyo_outcomes_agents_and_rejections_match(backend, name):
    (run,), expected = runs_of(backend, name), EXPECTED[name]
    assert run.state.status == ("failed" if expected["errors"] else "finished")
    assert run.state.registered.origin_id == expected["run_id"]
    assert len(run.receipt.sent_back) == expected["rejections"]
    assert Counter(s.proposed.agent for s in run.state.steps.values()) == expected["by_agent"]


def test_obversa_record_has_each_attempt_with_its_times_tools_and_kickbacks(backend):
    name = "obversa/public-docs-writer.record.jsonl"
    record = runs_of(backend, name)[0].record
    assert (record.name, record.outcome) == ("public-docs-writer", None)
    assert record.started_unix_ms == 1790525353006
    words = {"committed": "pass", "failed": "fail", "skipped": "aborted", None: None}
    steps = [
        (step.name, run.number, run.started_unix_ms, run.ended_unix_ms, words[run.outcome], tools)
        for step in record.steps
        for run in step.runs
        for tools in [{tool.name: tool.count for tool in run.tools}]
    ]
    attempts = EXPECTED[name]["steps"].items()
    assert steps == [(step, *run.values()) for step, runs in attempts for run in runs]
    kickbacks = [[(k.sender, k.count, k.limit) for k in r.kickbacks] for r in record.steps[0].runs]
    assert kickbacks == [[], [("route", 1, 6)], [("route", 2, 6)]]


@every_sample
def test_saved_with_a_bom_crlf_and_blank_lines_it_is_the_same_run(backend, other, name):
    runs = runs_of(backend, name)
    resaved = b"\xef\xbb\xbf\r\n" + (SAMPLES / name).read_bytes().replace(b"\n", b"\r\n\r\n")
    import_bytes(other, resaved)
    for run in runs:
        assert other.journal.run(run.id).head == backend.journal.run(run.id).head
    assert not any(run.facts_added for run in import_bytes(backend, resaved).runs)


@every_sample
@pytest.mark.parametrize("export", [export_run, export_otlp])
def test_an_export_imports_back_to_the_same_totals(backend, other, name, export):
    for run in runs_of(backend, name):
        data = b"".join(export(backend, run.id))
        import_bytes(other, data)
        copy = Read(other, run.id)
        assert (copy.totals, copy.state.status) == (run.totals, run.state.status)
        assert import_bytes(backend, data).runs[0].facts_added == 0


def test_the_whole_folder_imports(backend):
    report = import_runs(backend, SAMPLES)
    assert report.files == len(EXPECTED)
    assert any("expected.json: skipped" in warning for warning in report.warnings)
