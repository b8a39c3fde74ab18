"""Real files of Langfuse, Jaeger and the Python SDK, against counts made by a separate script."""

import json
from collections import Counter

import pytest

from kortecx.formats import import_runs
from tests.support.samples import samples_folder
from tests.support.traces import Read

TRACES = samples_folder().with_name("traces")
EXPECTED = json.loads((TRACES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_match_and_each_run_has_its_question_and_answer(backend, name):
    report = import_runs(backend, TRACES / name)
    runs = [Read(backend, run.instance_id) for run in report.runs]
    totals = sum((run.totals for run in runs), Counter(runs=len(runs)))
    assert ({key: totals[key] for key in EXPECTED[name]}, report.warnings) == (EXPECTED[name], [])
    for run in runs:
        assert type(run.load(run.state.registered.args)) is type(run.receipt.answer.value) is str
        run.open_every_view()
