"""Files that compiled code opens: a step is reused until they change, and no longer."""

import contextlib
import ctypes
import os
import sqlite3
import subprocess
import sys

import pytest

import kortecx


@pytest.fixture
def store():
    with kortecx.open(":memory:") as opened:
        yield opened


def put(path, word, written_at):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '{word}' AS word")
    os.utime(path, (written_at, written_at))


def workflow_of(step):
    @kortecx.workflow
    def flow(n: int = 0):
        return step()

    return flow


@pytest.mark.parametrize("is_held", [True, False])
def test_a_step_is_reused_until_its_sqlite_file_changes(store, tmp_path, is_held):
    path = str(tmp_path / "kb.db")
    put(path, "one", written_at=1)
    held = sqlite3.connect(path) if is_held else None

    @kortecx.step
    def look_up():
        if held:
            return held.execute("SELECT word FROM t").fetchall()[0][0]
        with contextlib.closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT word FROM t").fetchall()[0][0]

    first = store.run(workflow_of(look_up))
    assert store.rerun(first.id, {"n": 1}).reused == 1
    put(path, "two", written_at=2)
    second = store.rerun(first.id, {"n": 2})
    assert second.result() == "two"
    assert [step.proposed.why for step in second.state.steps.values()] == ["kb.db changed"]
    if held:
        held.close()


def test_observing_a_sqlite_file_keeps_the_hosts_lock_on_it(store, tmp_path):
    path = str(tmp_path / "kb.db")
    put(path, "one", written_at=1)

    @kortecx.step
    def connect():
        sqlite3.connect(path).close()

    write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('DROP TABLE t')"
    with contextlib.closing(sqlite3.connect(path)) as host:
        host.execute("BEGIN EXCLUSIVE")
        assert store.run(workflow_of(connect)).status == "finished"
        other = subprocess.run([sys.executable, "-c", write, path], capture_output=True, text=True)
    assert "database is locked" in other.stderr


@pytest.mark.parametrize("names_its_files", [True, False])
def test_compiled_code_is_reused_only_if_the_step_names_its_files(store, tmp_path, names_its_files):
    index = tmp_path / "index.bin"
    index.write_text("one")

    @kortecx.step(depends=[index] if names_its_files else [])
    def search():
        return ctypes.sizeof(ctypes.c_int)

    first = store.run(workflow_of(search))
    assert store.rerun(first.id, {"n": 1}).reused == int(names_its_files)
