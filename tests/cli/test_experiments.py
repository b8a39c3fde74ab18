"""`kx experiment`, `kx experiments` and `kx runs rerun --result`."""

import pytest

import kortecx
from tests.experiments import desk
from tests.support.gateway import serving


@pytest.fixture
def store(folder):
    with kortecx.open(folder / "store", app=desk) as opened:
        yield opened


@pytest.fixture
def ids(store, monkeypatch):
    monkeypatch.setenv("KX_APP", desk.__name__)
    return [store.run(desk.reply, {"ticket": n}, tags=["old"]).id for n in (2, 6, 7)]


@pytest.fixture(params=["store", "gateway"])
def either(request, kx, store, ids, monkeypatch):
    if request.param == "store":
        yield kx
        return
    with serving(store) as url:
        monkeypatch.setenv("KX_ENDPOINT", url)
        yield kx


def test_report_names_the_changed_runs_with_scores_and_cost(either, ids):
    shown = either("experiment --tag old --set model=small --scorer short,length")
    assert "3 of 3 runs: 1 changed" in shown.out
    assert "short: 0 -> 0.3333 (+0.333, 95% interval" in shown.out
    assert "cost: $0.0540 -> $0.0300; spent $0.0060, saved $0.0240" in shown.out
    assert "changed 0 -> 1 15 -> 3 $0.0180 -> $0.0100" in shown.row(ids[2][:8])
    assert ids[1][:8] not in shown.out
    assert f"kx diff {ids[2][:8]}" in shown.err
    assert either("experiments show latest").out == shown.out
    assert "3 of 3" in either("experiments list").row("model")
    # The re-runs have the tag too, and are not chosen.
    assert either.json("experiment --tag old")["total"] == 3


def test_status_says_whether_it_stopped_or_a_row_failed(either, ids):
    line = "experiment --name reply --set model=small --scorer fussy"
    stopped = either.json(f"{line} --max-cost 0.001", code=3)
    report = either.json(line, code=1)
    assert report["experiment_id"] == stopped["experiment_id"]
    assert [row["source_id"] for row in report["results"] if row["error"]] == [ids[0]]


def test_mistakes_get_one_sentence(kx, ids):
    assert "Either name the runs" in kx.refuses("experiment --set model=small", code=2)
    assert "No ended run" in kx.refuses("experiment --tag new")
    assert "modle" in kx.refuses("experiment latest --set modle=small")
    assert "no scorer" in kx.refuses("experiment latest --scorer shrt")
    assert kx.json("experiments list")["experiments"] == []


def test_terminal_gets_a_bar(kx, ids):
    assert "########] 3/3, spent $0.0060" in kx.on_terminal(
        "experiment --tag old --set model=small"
    )


def test_fork_shows_its_edit(either, ids):
    assert "answer must be" in either.refuses("runs rerun latest --result answer=3 --wait")
    shown = either("runs rerun latest --result answer=Yes. --effects propose --wait")
    assert "Edited results" in shown.out
    assert "✎ answer  edited" in shown.out
    for view in ("trace latest", "projection latest"):
        assert "edited" in either(view).row("edited").partition("answer")[2]
    assert "edited in B" in either(f"diff {ids[2]} latest").out
