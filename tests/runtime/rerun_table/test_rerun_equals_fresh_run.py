"""For every row of the table, a re-run in a new process gives what a fresh run gives."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
HEAD = """
import dataclasses, functools, json, os
from pathlib import Path
import kortecx
from kortecx import current, step, workflow
"""
FLOW = "\n@workflow\ndef flow(): return work('x')\n"


def tables(kind):
    """The rows of one kind, by file. `KX_ROW=text` leaves only those whose names have the text."""
    found = {}
    for path in sorted(HERE.glob("rows_*.py")):
        table = getattr(importlib.import_module(f"tests.runtime.rerun_table.{path.stem}"), kind, {})
        if rows := {name: table[name] for name in table if os.getenv("KX_ROW", "") in name}:
            found[path.stem] = rows
    return found


CHANGED = tables("CHANGED")
UNCHANGED = tables("UNCHANGED")


def write(folder, row, value):
    app = HEAD + textwrap.dedent(row.app)
    if not re.search(r"^((async )?def flow\b|flow =)", app, re.MULTILINE):
        app += FLOW
    for name, text in {"app.py": app, **row.files}.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if text := textwrap.dedent(text).replace("@@", value):
            path.write_text(text)


def job(kind, folder, row, value, source=None):
    env = {name: text.replace("@@", value) for name, text in row.env.items()}
    return {
        "kind": kind,
        "folder": str(folder),
        "report": f"{folder}.{kind}.json",
        "env": {name: text for name, text in env.items() if text},
        "args": {name: text.replace("@@", value) for name, text in row.args.items()},
        "source": source,
    }


def run_all(jobs, root, seed):
    (root / "jobs.json").write_text(json.dumps(list(jobs.values())))
    env = os.environ | {"PYTHONHASHSEED": seed, "UNRELATED": seed}
    command = [sys.executable, "-B", HERE / "running.py", root / "jobs.json"]
    subprocess.run(command, env=env, check=True)
    return {key: json.loads(Path(each["report"]).read_text()) for key, each in jobs.items()}


def three_runs(rows, root):
    """For each row, the reports of its first run, its re-run and its fresh run."""
    folders = {name: root / str(number) for number, name in enumerate(rows)}
    jobs = {}
    for name, row in rows.items():
        write(folders[name], row, row.before)
        jobs[name] = job("source", folders[name], row, row.before)
    sources = run_all(jobs, root, seed="1")
    jobs = {}
    for name, row in rows.items():
        folder = folders[name]
        write(folder, row, row.after)
        copy = shutil.copytree(folder, f"{folder}-fresh", ignore=shutil.ignore_patterns("store"))
        jobs[name, "rerun"] = job("rerun", folder, row, row.after, sources[name].get("id"))
        jobs[name, "fresh"] = job("fresh", copy, row, row.after)
    later = run_all(jobs, root, seed="2")
    return {name: (sources[name], later[name, "rerun"], later[name, "fresh"]) for name in rows}


def difference(source, rerun, fresh):
    for run in (source, fresh, rerun):
        if "error" in run:
            return run["error"]
    if rerun["result"] != fresh["result"]:
        return f"the re-run gave {rerun['result']}, and a fresh run {fresh['result']}"
    return None


def listed(faults):
    return "".join(f"\n{name}: {fault}" for name, fault in faults.items())


@pytest.mark.parametrize("file", CHANGED)
def test_an_edit_that_reaches_a_step_shows_in_the_rerun(tmp_path, file):
    faults = {}
    for name, (source, rerun, fresh) in three_runs(CHANGED[file], tmp_path).items():
        why = CHANGED[file][name].why
        if fault := difference(source, rerun, fresh):
            faults[name] = fault
        elif fresh["result"] == source["result"]:
            faults[name] = "the edit does not change the result, so the row shows nothing"
        elif why and not any(why in str(given) for _, given in rerun["why"]):
            faults[name] = f"the reasons given are {rerun['why']}"
    assert not faults, listed(faults)


@pytest.mark.parametrize("file", UNCHANGED)
def test_ordinary_steps_that_an_edit_does_not_reach_are_reused(tmp_path, file):
    runs = three_runs(UNCHANGED[file], tmp_path)
    faults = {name: fault for name in runs if (fault := difference(*runs[name]))}
    assert not faults, listed(faults)
    executed = {}
    for name, (_, rerun, _) in runs.items():
        if needless := [(step, why) for step, why in rerun["why"] if "edited" not in step]:
            executed[name] = needless
    # The other rows are what the manual promises, so none of them may execute.
    allowed = 0 if file in ("rows_ordinary", "rows_libraries") else len(runs) // 10
    assert len(executed) <= allowed, listed(executed)
