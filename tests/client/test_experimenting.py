"""Experiments and forks through the clients."""

import pytest

import kortecx
from kortecx.errors import InvalidInput, NotFound
from tests.experiments import desk

SMALL = {"model": "small"}


@pytest.fixture
def store(location):
    with kortecx.open(location, app=desk) as opened:
        for ticket in (6, 7):
            opened.run(desk.reply, {"ticket": ticket})
        yield opened


def test_client_runs_lists_and_reads_an_experiment(kx):
    ids = [run.instance_id[:8] for run in kx.runs.list().runs]
    with pytest.raises(NotFound, match="no scorer"):
        kx.experiments.run(ids, SMALL, scorers=["os.system"])
    report = kx.experiments.run(ids, SMALL, scorers=["short"])
    assert [row["short_after"] for row in report.rows()] == [True, False]
    assert kx.experiments.get(report.experiment_id[:8]) == report
    assert kx.experiments.get("latest") == report
    [listed] = kx.experiments.list().experiments
    assert (listed.name, listed.done, listed.changed) == ("model", 2, 1)
    with pytest.raises(NotFound, match="no experiment"):
        kx.experiments.get(ids[0])


def test_experiment_goes_on_after_the_calls_timeout(kx):
    ids = [run.instance_id for run in kx.runs.list().runs]
    experiment_id = kx.experiments.run(ids, SMALL, timeout_s=0).experiment_id
    assert kx.runs.wait(experiment_id).status == "finished"
    assert kx.experiments.get(experiment_id).done == 2


def test_client_forks_a_run(kx):
    with pytest.raises(InvalidInput, match="answer must be"):
        kx.runs.rerun("latest", results={"answer": 3})
    fork = kx.runs.rerun("latest", results={"answer": "Yes."}, effects="propose")
    assert fork.result == "Yes."
    assert kx.runs.receipt(fork.instance_id).edited == ["answer"]
