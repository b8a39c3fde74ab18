"""Experiments through the clients, in pandas and in a notebook."""

import html

import pandas as pd
import pytest

import kortecx
from kortecx.errors import InvalidInput, NotFound
from tests.experiments import desk
from tests.support.gateway import serving

SMALL = {"model": "small"}


@pytest.fixture
def store():
    with kortecx.open(":memory:", app=desk) as opened:
        for ticket in (6, 7):
            opened.run(desk.reply, {"ticket": ticket}, tags=["a", "b"])
        yield opened


@pytest.fixture(params=["local", "http"])
def kx(request, store):
    if request.param == "local":
        yield kortecx.KxClient(store)
        return
    with serving(store, concurrency=0) as url, kortecx.KxClient(url) as client:
        yield client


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


def test_list_of_runs_is_taken_whole_or_not_at_all(store):
    kx = kortecx.KxClient(store)
    with pytest.raises(InvalidInput, match="not the whole list"):
        store.experiment(kx.runs.list(limit=1), SMALL)
    assert store.experiment(kx.runs.list(contains="ticket 7"), SMALL).changed == 1


def test_pandas_takes_the_rows_as_they_are(store):
    kx = kortecx.KxClient(store)
    page = kx.runs.list(usage=True, brief=True)
    runs = pd.DataFrame(page.rows())
    assert runs["cost_usd"].sum() == pytest.approx(0.036)
    assert runs["started"].dt.year.min() >= 2025
    assert list(runs["tags"]) == ["a, b", "a, b"]
    spans = pd.DataFrame(kx.runs.trace("latest").rows())
    assert spans.groupby("name")["input_tokens"].sum()["prepare"] == 80
    steps = pd.DataFrame(store.get(runs["run_id"][0]).rows())
    assert list(steps["step_id"]) == list(spans["step_id"])
    rows = pd.DataFrame(store.experiment(runs["run_id"], SMALL, scorers=["length"]).rows())
    assert list(rows[rows["changed"]]["length_after"]) == [3]


def test_notebook_shows_text_as_text(store):
    markup = "<img src=x onerror=alert(1)>"
    run = store.run(desk.letter, {"ticket": 1, "name": markup}, tags=[markup])
    report = store.experiment([run], SMALL | {"ticket": 7}, scorers={markup: desk.short})
    for thing in (run, report, kortecx.KxClient(store).runs.list()):
        shown = thing._repr_html_().lower()
        assert html.escape(markup) in shown
        assert "<img" not in shown
    assert "<td>letterhead</td>" in run._repr_html_()
    assert "1 of 1 run: 1 changed" in repr(report)
