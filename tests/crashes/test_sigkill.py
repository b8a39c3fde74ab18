"""Real SIGKILLs, judged by logs outside the store. KX_TEST_KILLS says how many are at random."""

import os
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

import kortecx
from kortecx import facts
from kortecx.storage.protocols import RunQuery
from kortecx.storage.upkeep import verify
from tests.crashes.killing import Log
from tests.support.processes import ROOT

KILLS = int(os.environ.get("KX_TEST_KILLS", 25))


def kill(location, logs, *count):
    command = [sys.executable, "-m", "tests.crashes.killing", location, logs, *map(str, count)]
    return int(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def assert_sound(store, logs):
    assert verify(store.backend).problems == []
    stored = Counter(
        (fact.run_id, facts.blob(fact.data).pointer.ref) for fact in store.journal.stored()
    )
    acknowledged = Counter(tuple(row) for row in Log(logs / "acknowledged").read())
    assert acknowledged
    assert not acknowledged - stored

    firings, committed = defaultdict(list), set()
    for run_id, step_id, name, key, result in Log(logs / "done").read():
        assert (run_id, step_id) not in committed, f"{name} ran again after its commit"
        if name == "committed":
            committed.add((run_id, step_id))
        else:
            firings[run_id, step_id].append((key, result))

    for row in store.journal.runs(RunQuery()):
        run, results = store.get(row.run_id), []
        for step in run.state.steps.values():
            fired = firings.pop((run.id, step.id))
            assert len({key for key, _ in fired}) == 1
            assert len(fired) == 1 or step.name in ("draft", "reserve")
            assert store.load(step.result) == fired[-1][1]
            results.append(fired[-1][1])
        assert sorted(run.result()) == sorted(results)
    assert not firings


def recoveries(store):
    """What the kills interrupted, to show that they did not all fall between runs."""
    seen = Counter()
    for entry in store.journal.read(kinds=["effect_settled", "proposed"]):
        if isinstance(entry.fact, facts.EffectSettled):
            seen["had fired" if entry.fact.happened else "had not fired"] += 1
        elif entry.fact.attempt > 1:
            seen[f"{entry.fact.name} again"] += 1
    return seen


@pytest.mark.timeout(300 + KILLS)
def test_writers_killed_at_random_lose_nothing_and_repeat_no_effect(location, tmp_path):
    kills = kill(location, tmp_path, KILLS)
    with kortecx.open(location) as store:
        assert_sound(store, tmp_path)
        counts = store.journal.totals().by_kind
        assert counts["run_resumed"] > counts["run_paused"], "no kill interrupted a run"
        print(kills, "kills:", counts, recoveries(store))


def test_kill_at_every_write_repeats_no_committed_step_and_no_effect(location, tmp_path):
    # Concurrent effects share a write or not, as timing has it, so the count varies above this.
    assert kill(location, tmp_path) > 30
    with kortecx.open(location) as store:
        assert_sound(store, tmp_path)
        assert recoveries(store).keys() >= {
            "had fired",
            "had not fired",
            "draft again",
            "reserve again",
        }
