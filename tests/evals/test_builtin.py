"""The built-in suite, in a copy of the project that each test damages."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ROOT / "kortecx", tmp_path / "kortecx")


def gate(copy, *options):
    ran = subprocess.run(
        [sys.executable, "-m", "kortecx_cli", "eval", "run", "--json", *options],
        cwd=copy.parent,
        env={**os.environ, "PYTHONPATH": str(copy.parent)},
        capture_output=True,
    )
    return ran.returncode, json.loads(ran.stdout)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_committed_baseline_is_perfect_and_is_met(copy):
    code, report = gate(copy)
    assert (code, report["ok"], report["regressions"]) == (0, True, [])
    assert [(it["per_mille"], it["baseline_per_mille"]) for it in report["gates"]] == [
        (1000, 1000)
    ] * 5


@pytest.mark.parametrize(
    ("file", "old", "new", "metric"),
    [
        ("_loop.py", "self.turn >= self.max_turns", "self.turn > self.max_turns", "task_success"),
        ("_loop.py", "self.fired += len(fired)", "pass", "tool_call_f1"),
        ("_loop.py", "arguments in planned:", "arguments in planned[::-1]:", "task_success"),
        ("_messages.py", '"content": text}', '"content": text + "0"}', "groundedness"),
        (
            "_rerank.py",
            "sorted(reply) == list(range(count))",
            "len(reply) == count",
            "task_success",
        ),
    ],
)
def test_breaking_the_loop_fails_the_gate(copy, file, old, new, metric):
    edit(copy / "agents" / file, old, new)
    code, report = gate(copy)
    assert (code, report["ok"], report["baseline"]) == (1, False, "matches")
    assert metric in [it["metric_id"] for it in report["regressions"]]


def test_editing_the_corpus_fails_the_gate_until_the_baseline_is_captured_again(copy):
    edit(copy / "evals" / "builtin" / "one-tool.json", "How many bolts", "What number of bolts")
    code, report = gate(copy, "--tolerance", "1000")
    assert (code, report["baseline"], report["regressions"]) == (1, "other_corpus", [])
    assert gate(copy, "--update-baseline")[0] == 0
    assert gate(copy)[0] == 0
