"""Experiments in pandas and in a notebook."""

import html

import pandas as pd
import pytest

import kortecx
from kortecx.errors import InvalidInput
from tests.experiments import desk

SMALL = {"model": "small"}


@pytest.fixture
def store():
    with kortecx.open(":memory:", app=desk) as opened:
        for ticket in (6, 7):
            opened.run(desk.reply, {"ticket": ticket}, tags=["a", "b"])
        yield opened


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
