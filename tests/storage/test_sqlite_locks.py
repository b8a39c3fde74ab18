"""A folder's files beside a host that opens and closes them, and beside other writers."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing, suppress

import pytest

from kortecx.errors import StorageError
from kortecx.facts import Noted
from kortecx.storage import open_backend
from kortecx.storage.sqlite import _faults
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import facts_of, new_run
from tests.support.processes import output_of, python

FILES = ["journal", "telemetry", "feedback"]
DATABASE = """
    import sys
    from kortecx.storage import open_backend
    folder, name = sys.argv[1:]
    backend = open_backend(folder)
    db = backend.db if name == "journal" else backend._sidecar_database(name)
"""


def database(backend, name):
    db = backend.db if name == "journal" else backend._sidecar_database(name)
    db.write(lambda tx: tx.execute("CREATE TABLE probe (n INTEGER, padding BLOB)"))
    return db


def insert(db, n):
    db.write(lambda tx: tx.execute("INSERT INTO probe VALUES (?, zeroblob(3000))", (n,)))


def read_every_file(folder):
    for path in folder.rglob("*"):
        with suppress(IsADirectoryError):
            path.read_bytes()


def copy_the_folder(folder):
    shutil.copytree(folder, folder.with_name("copied"))


def query_and_read(folder):
    for path in folder.glob("*.db"):
        with closing(sqlite3.connect(path)) as own:
            own.execute("SELECT * FROM sqlite_master").fetchall()
    read_every_file(folder)


def open_another_store_and_read(folder):
    with open_backend(folder) as second:
        new_run(second)
    read_every_file(folder)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "meddle", [read_every_file, copy_the_folder, query_and_read, open_another_store_and_read]
)
def test_commits_outlast_a_host_that_opens_and_closes_the_files(folder, name, meddle):
    visitor = """
    import sqlite3, sys
    visit = sqlite3.connect(sys.argv[1])
    print(visit.execute("SELECT count(*) FROM probe").fetchone()[0])
    visit.close()
    """
    with open_backend(folder) as backend:
        db = database(backend, name)
        insert(db, 1)
        meddle(folder)
        assert output_of(visitor, folder / f"{name}.db") == "1"
        insert(db, 2)
        assert output_of(visitor, folder / f"{name}.db") == "2"


def test_write_stays_exclusive_when_the_files_are_closed_in_the_middle_of_it(folder):
    rival = f"""{DATABASE}
    from kortecx.errors import StorageError
    from kortecx.storage.sqlite import _faults
    _faults.BUSY_S_MAX = 0.05
    for attempt in (lambda: db.write(lambda tx: None), lambda: db.compact([])):
        try:
            attempt()
        except StorageError as error:
            print(error)
    """

    def meddling(tx):
        read_every_file(folder)
        return output_of(rival, folder, "journal")

    with open_backend(folder) as backend:
        refusals = backend.db.write(meddling)
    assert refusals.count(f"locked by another process (pid {os.getpid()})") == 2


def test_snapshot_holds_when_the_files_are_closed_in_the_middle_of_it(folder):
    rewriter = f"""{DATABASE}
    for _ in range(4):  # each time enough pages for a checkpoint
        db.write(lambda tx: tx.execute("UPDATE probe SET n = n + 1"))
    """

    def meddling(snapshot):
        snapshot.query("SELECT 1 FROM runs")
        read_every_file(folder)
        output_of(rewriter, folder, "journal")
        return snapshot.query("SELECT DISTINCT n FROM probe")

    with open_backend(folder) as backend:
        db = database(backend, "journal")
        rows = [()] * 1500
        db.write(lambda tx: tx.many("INSERT INTO probe VALUES (0, zeroblob(3000))", rows))
        assert db.read(meddling) == [(0,)]
        assert db.query("SELECT DISTINCT n FROM probe") == [(4,)]


def test_writers_that_keep_reading_the_folder_and_reopening_it_lose_nothing(folder):
    writer = """
    import os, pathlib, sys, threading
    from contextlib import suppress
    from kortecx.facts import Noted, blob
    from kortecx.storage import open_backend
    folder, run_id = sys.argv[1:]
    def search():
        while True:
            for path in pathlib.Path(folder).iterdir():
                with suppress(OSError):
                    open(path, "rb").close()
    threading.Thread(target=search, daemon=True).start()
    for _ in range(10):
        with open_backend(folder) as backend:
            for _ in range(10):
                backend.journal.append(run_id, [Noted("a")], blobs=[blob(os.urandom(900))])
    """
    with open_backend(folder) as backend:
        run_id = new_run(backend)
    with python(writer, folder, run_id) as first, python(writer, folder, run_id) as second:
        assert [first.wait(), second.wait()] == [0, 0]
    with open_backend(folder) as backend:
        assert len(facts_of(backend, run_id)) == 200
        assert verify(backend).ok


@pytest.mark.parametrize(
    "holder",
    [
        DATABASE + '    db.write(lambda tx: input("writing\\n"))',
        """
    import sqlite3, sys
    other = sqlite3.connect(sys.argv[1] + "/journal.db")
    other.execute("BEGIN IMMEDIATE")
    input("writing\\n")
    """,
    ],
    ids=["kortecx", "another program"],
)
def test_writer_frozen_in_a_commit_is_named_and_its_death_frees_the_store(
    folder, monkeypatch, holder
):
    with open_backend(folder) as backend:
        run_id = new_run(backend)
        with python(holder, folder, "journal") as frozen, monkeypatch.context() as patch:
            frozen.stdout.readline()
            frozen.send_signal(signal.SIGSTOP)
            patch.setattr(_faults, "BUSY_S_MAX", 0.05)
            with pytest.raises(StorageError, match=rf"another process \(pid {frozen.pid}\)"):
                backend.journal.append(run_id, [Noted("refused")])
            assert facts_of(backend, run_id) == []
        backend.journal.append(run_id, [Noted("later")])
        assert facts_of(backend, run_id) == [Noted("later")]


def test_closed_store_leaves_no_log_and_no_descriptor(folder):
    open_backend(folder.with_name("first")).close()
    before = len(os.listdir("/dev/fd"))
    with open_backend(folder) as backend:
        facts_of(backend, new_run(backend))
    assert len(os.listdir("/dev/fd")) <= before
    assert not list(folder.glob("*-wal"))


@pytest.mark.parametrize("location", [":memory:", "folder"])
def test_sqlite_that_is_too_old_is_refused_by_name(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(StorageError, match=r"has SQLite 3\.31\.1, and kortecx needs 3\.35"):
        open_backend(location)
    assert not list(tmp_path.iterdir())
