"""`store.experiment`."""

import asyncio
import subprocess
import sys
import threading

import pytest

import kortecx
from kortecx.errors import Conflict, InvalidInput, NotFound, RunHeld
from tests.experiments import desk
from tests.support.processes import ROOT

SMALL = {"model": "small"}


@pytest.fixture
def store(tmp_path):
    with kortecx.open(tmp_path / "store", app=desk, durability="process") as opened:
        yield opened


def recorded(store, tickets, workflow=desk.reply):
    ids = [store.run(workflow, {"ticket": ticket}).id for ticket in tickets]
    desk.executed.clear()
    desk.sent.clear()
    return ids


def answered():
    return sorted(ticket for name, ticket in desk.executed if name == "answer")


def test_over_200_runs_only_the_reached_step_executes_and_no_effect_fires(store):
    ids = recorded(store, range(200))
    report = store.experiment(ids, SMALL, scorers={"short": desk.short})
    assert sorted(desk.executed) == [("answer", ticket) for ticket in range(200)]
    assert desk.sent == []
    rows = report.rows()
    assert [row["source_id"] for row in rows] == ids
    assert [row["source_id"] for row in rows if row["changed"]] == ids[::7]
    assert rows[7] == {
        "source_id": ids[7],
        "run_id": rows[7]["run_id"],
        "changed": True,
        "short_before": False,
        "short_after": True,
        "cost_before_usd": 0.018,
        "cost_after_usd": 0.01,
        "spent_usd": 0.002,
        "executed": 1,
        "reused": 8,
        "proposed": 1,
        "status": "finished",
        "error": None,
    }
    assert store.get(rows[7]["run_id"]).result() == "No."
    assert (report.status, report.done, report.changed, report.failed) == ("finished", 200, 29, 0)
    assert (report.cost_before_usd, report.cost_after_usd) == (3.6, 2.0)
    assert (report.spent_usd, report.saved_usd) == (0.4, 1.6)
    [score] = report.scores
    assert (score.before, score.after, score.better, score.worse) == (0, 0.145, 29, 0)
    assert 0 < score.low < 0.145 < score.high


def test_scorer_that_raises_fails_its_row_by_name_and_no_other(store):
    report = store.experiment(recorded(store, range(4)), SMALL, scorers=[desk.fussy, desk.short])
    assert [row.status for row in report.results] == ["finished", "finished", "failed", "finished"]
    row = report.rows()[2]
    assert "scorer fussy raised KeyError on the re-run: 'About ticket 2.'" in row["error"]
    assert (row["fussy_after"], row["short_after"]) == (None, False)
    assert [score.pairs for score in report.scores] == [3, 4]
    assert report.status == "finished"


@pytest.mark.parametrize("given", [None, "1", float("nan"), float("inf"), [1]])
def test_what_is_no_score_fails_its_row(store, given):
    [row] = store.experiment(recorded(store, [1]), SMALL, scorers={"odd": lambda _: given}).results
    assert row.status == "failed"
    assert "scorer odd" in row.error


def test_record_keeps_no_text_of_the_runs(store):
    report = store.experiment(recorded(store, [2]), SMALL, scorers=["fussy"])
    [row] = kortecx.KxClient(store).experiments.get(report.experiment_id).results
    assert "fussy raised KeyError" in row.error
    assert "ticket" not in row.error


def test_rerun_that_fails_is_a_changed_and_failed_row_without_a_score(store):
    report = store.experiment(recorded(store, [-1, 1]), SMALL, scorers=["short"])
    row = report.results[0]
    assert (row.status, row.changed, row.after) == ("failed", True, {"short": None})
    assert row.error == "The re-run failed with ValueError: no answer to -1"
    assert report.scores[0].pairs == 1


def test_run_that_cannot_be_rerun_is_refused_alone(store):
    with store.record("own loop") as own:
        pass
    report = store.experiment([own.id, *recorded(store, [1])], SMALL)
    assert [row.status for row in report.results] == ["refused", "finished"]
    assert "recorded by a host" in report.results[0].error


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"changes": {"modle": "small"}}, InvalidInput, "modle"),
        ({"changes": {"model": 3}}, InvalidInput, "model"),
        ({"changes": ["model"]}, InvalidInput, "changes maps"),
        ({"redo": ["answr"]}, InvalidInput, "not a step"),
        ({"scorers": ["shrt"]}, NotFound, "Its scorers are short"),
        ({"scorers": {"short": 1}}, InvalidInput, "must be a function"),
        ({"scorers": [lambda _: 1, lambda _: 2]}, InvalidInput, "Two scorers"),
        ({"concurrency": 0}, InvalidInput, "concurrency"),
        ({"max_cost_usd": float("nan")}, InvalidInput, "max_cost_usd"),
        ({"run_ids": []}, InvalidInput, "at least one"),
        ({"run_ids": "0" * 32}, InvalidInput, "a list"),
        ({"run_ids": ["0" * 32]}, NotFound, "no run"),
    ],
)
def test_mistake_is_refused_before_anything_is_written(store, options, error, words):
    given = {"run_ids": recorded(store, [1]), "changes": SMALL} | options
    head = store.journal.head()
    with pytest.raises(error, match=words):
        store.experiment(**given)
    assert store.journal.head() == head


def test_change_that_reaches_nothing_starts_no_run_and_spends_nothing(store):
    ids = recorded(store, range(3))
    report = store.experiment(ids, scorers=["length"])
    assert [(row.run_id, row.changed, row.spent_usd) for row in report.results] == [
        (run_id, False, 0) for run_id in ids
    ]
    assert desk.executed == []
    client = kortecx.KxClient(store)
    assert [run.instance_id for run in client.runs.list().runs] == ids[::-1]
    assert client.runs.get("latest").instance_id == ids[-1]


def test_same_request_after_an_edit_is_a_new_experiment_on_the_new_code(store, monkeypatch):
    ids = recorded(store, [1, 2])
    first = store.experiment(ids, SMALL)
    again = store.experiment(ids, SMALL)
    assert [row.run_id for row in again.results] == [row.run_id for row in first.results]
    assert (answered(), again.spent_usd) == ([1, 2], 0)
    monkeypatch.setenv("DESK_GREETING", "Hello. ")
    assert store.experiment(ids, SMALL).changed == 2
    assert kortecx.KxClient(store).experiments.get(first.experiment_id).changed == 0


def test_redo_executes_in_each_experiment(store):
    ids = recorded(store, [1])
    store.experiment(ids, redo=["answer"])
    store.experiment(ids, redo=["answer"])
    assert answered() == [1, 1]


def test_steps_are_taken_from_other_reruns_of_the_same_run(store):
    ids = recorded(store, [1, 2], desk.letter)
    store.experiment(ids, SMALL)
    desk.executed.clear()
    report = store.experiment(ids, SMALL | {"name": "Ann"}, concurrency=1)
    assert [name for name, _ in desk.executed] == ["letterhead", "sign", "sign"]
    assert [store.get(row.run_id).result() for row in report.results] == [
        "About ticket 1. ANN",
        "About ticket 2. ANN",
    ]
    assert (report.cost_after_usd, report.spent_usd) == (0.004, 0)


def test_rows_share_no_sample_of_a_model(store):
    store.experiment(recorded(store, [1, 1]), SMALL, concurrency=1)
    assert answered() == [1, 1]


def test_cost_limit_stops_it_and_a_higher_one_carries_on(store):
    ids = recorded(store, range(12))
    stopped = store.experiment(ids, SMALL, scorers=["short"], max_cost_usd=0.009)
    assert (stopped.status, stopped.spent_usd) == ("stopped", 0.01)
    assert "limit is $0.009" in stopped.stopped_because
    assert stopped.done == 5
    assert store.experiment(ids, SMALL, scorers=["short"], max_cost_usd=0.009).done == 5
    report = store.experiment(ids, SMALL, scorers=["short"], max_cost_usd=1)
    assert report.experiment_id == stopped.experiment_id
    assert (report.status, report.spent_usd) == ("finished", 0.024)
    assert answered() == list(range(12))


def test_cost_limit_pauses_a_rerun_halfway(store):
    ids = recorded(store, [1])
    stopped = store.experiment(ids, redo=["prepare"], max_cost_usd=0.003)
    assert (stopped.results[0].status, stopped.spent_usd) == ("pending", 0.003)
    store.worker().run_until_idle()
    assert len(desk.executed) == 3
    report = store.experiment(ids, redo=["prepare"])
    assert report.results[0].run_id == stopped.results[0].run_id
    assert (len(desk.executed), report.spent_usd) == (8, 0.008)


def test_cost_limit_that_cannot_be_kept_stops_it(store):
    report = store.experiment(recorded(store, range(5)), {"model": "unpriced"}, max_cost_usd=1)
    assert "no price" in report.stopped_because
    assert len(answered()) == 1
    assert report.spent_usd is None


def interrupted_after(rows):
    def progress(so_far):
        if so_far.done == rows:
            raise KeyboardInterrupt

    return progress


scored = []


def counted(run):
    scored.append(run.id)
    return 1


def test_interrupted_experiment_repeats_no_step_and_no_score(store):
    ids = recorded(store, range(8))
    scored.clear()
    with pytest.raises(KeyboardInterrupt):
        store.experiment(ids, SMALL, scorers=[counted], progress=interrupted_after(3))
    [listed] = kortecx.KxClient(store).experiments.list().experiments
    assert listed.status == "stopped"
    report = store.experiment(ids, SMALL, scorers=[counted])
    assert (report.experiment_id, report.done) == (listed.experiment_id, 8)
    assert answered() == list(range(8))
    assert len(scored) == len(set(scored)) == 16


@pytest.mark.parametrize(("key", "changed"), [(None, 4), ("k", 2)])
def test_edit_between_passes_redoes_finished_rows_unless_there_is_a_key(
    store, monkeypatch, key, changed
):
    ids = recorded(store, range(1, 5))
    with pytest.raises(KeyboardInterrupt):
        store.experiment(ids, SMALL, key=key, concurrency=1, progress=interrupted_after(2))
    monkeypatch.setenv("DESK_GREETING", "Hello. ")
    assert store.experiment(ids, SMALL, key=key).changed == changed


asked = []


@kortecx.step
def ask_the_model(ticket: int, model: str) -> int:
    asked.append((ticket, model))
    return len(asked)


@kortecx.workflow
def with_state(ticket: int, model: str = "large") -> int:
    return ask_the_model(ticket, model)


def test_rows_stand_although_their_steps_change_what_they_read(store):
    ids = recorded(store, range(4), with_state)
    asked.clear()
    with pytest.raises(KeyboardInterrupt):
        store.experiment(ids, SMALL, concurrency=1, progress=interrupted_after(2))
    assert store.experiment(ids, SMALL, concurrency=1).status == "finished"
    assert asked == [(ticket, "small") for ticket in range(4)]


def test_key_stands_for_one_experiment(store):
    ids = recorded(store, [1, 2])
    report = store.experiment(ids, SMALL, key="k")
    assert store.experiment(ids, SMALL, key="k") == report
    with pytest.raises(Conflict, match="belongs to experiment"):
        store.experiment(ids[:1], SMALL, key="k")


KILLED = """
import os, sys, kortecx
from tests.experiments import desk

def progress(so_far):
    if so_far.done == 3:
        os._exit(9)

with kortecx.open(sys.argv[1], app=desk) as store:
    store.experiment(sys.argv[2:], {"model": "small"}, concurrency=1, progress=progress)
"""


def test_killed_experiment_is_carried_on_by_another_process(store, tmp_path):
    ids = recorded(store, range(5))
    command = [sys.executable, "-c", KILLED, tmp_path / "store", *ids]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == 9
    report = store.experiment(ids, SMALL)
    assert answered() == [3, 4]
    assert (report.done, report.spent_usd) == (5, 0.01)


def test_experiment_under_way_is_not_started_twice_and_can_be_cancelled(store):
    ids = recorded(store, range(4))

    def progress(so_far):
        if so_far.done == 1:
            with pytest.raises(RunHeld, match="under way"):
                store.experiment(ids, SMALL)
            store.cancel(so_far.experiment_id)

    report = store.experiment(ids, SMALL, concurrency=1, progress=progress)
    assert (report.status, report.stopped_because, report.done) == (
        "stopped",
        "It was cancelled.",
        1,
    )


def test_rerun_that_asks_a_person_waits_and_is_carried_on(store):
    def answer_all():
        for approval in kortecx.KxClient(store).approvals.list().approvals:
            store.approve(approval.approval_id, answer="yes")

    [source] = recorded(store, [7], desk.checked)
    answer_all()
    store.resume(source)
    waiting = store.experiment([source], SMALL)
    assert (waiting.status, waiting.results[0].status) == ("stopped", "paused")
    answer_all()
    report = store.experiment([source], SMALL)
    assert (report.status, report.results[0].run_id) == ("finished", waiting.results[0].run_id)


def test_just_as_many_rows_as_asked_are_under_way(store):
    meeting = threading.Barrier(3, timeout=60)
    threads = set()

    def meets(run):
        threads.add(threading.current_thread())
        return meeting.wait()

    report = store.experiment(recorded(store, range(3)), SMALL, scorers=[meets], concurrency=3)
    assert (report.failed, len(threads)) == (0, 3)
    threads.clear()
    meeting = threading.Barrier(1)
    store.experiment(recorded(store, range(6)), SMALL, scorers=[meets], concurrency=2)
    assert len(threads) <= 2


async def loop_of_scorer(run):
    return id(asyncio.get_running_loop()) == run.result()


def test_async_workflows_and_scorers_share_one_loop(store):
    ids = recorded(store, range(4), desk.on_a_loop)
    report = store.experiment(ids, SMALL, scorers={"same": loop_of_scorer})
    assert [row.after for row in report.results] == [{"same": True}] * 4


def test_aexperiment_uses_the_callers_loop_and_raises_plain_errors(store):
    ids = recorded(store, range(2), desk.on_a_loop)

    async def main():
        with pytest.raises(InvalidInput):
            await store.aexperiment(ids, {"modle": "small"})
        report = await store.aexperiment(ids, SMALL)
        loops = {store.get(row.run_id).result() for row in report.results}
        assert loops == {id(asyncio.get_running_loop())}

    asyncio.run(main())


def test_it_works_on_every_kind_of_store(location):
    with kortecx.open(location, app=desk) as store:
        ids = recorded(store, [6, 7])
        assert store.experiment(ids, SMALL, max_cost_usd=0.001).status == "stopped"
        assert [row.changed for row in store.experiment(ids, SMALL).results] == [False, True]
        assert kortecx.KxClient(store).store.verify().ok
