"""A store in a folder: power cuts, damage, permissions and full disks."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from kortecx.errors import Corrupt, NotFound, StorageError
from kortecx.facts import Committed, Noted, blob
from kortecx.storage import open_backend
from kortecx.storage.sqlite import _faults
from kortecx.storage.sqlite._file import RESERVED_SEQS
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import STEP, facts_of, new_run, owned_run
from tests.support.disk import Disk
from tests.support.processes import output_of
from tests.support.services import unavailable


@pytest.mark.parametrize("durability", ["full", "process"])
@pytest.mark.parametrize("unflushed", [1, RESERVED_SEQS])
def test_power_cut_loses_no_flushed_append_and_reuses_no_seq(folder, durability, unflushed):
    open_backend(folder).close()
    with open_backend(folder, durability=durability) as backend:
        backend.db.write(lambda tx: None)
        disk = Disk(backend, folder)
        lease, value = owned_run(backend), blob(b"result")
        run_id, append = lease.run_id, backend.journal.append
        append(run_id, [Noted("before")], lease=lease, flush=False)
        append(run_id, [Committed(STEP, value.pointer)], blobs=[value], lease=lease)
        append(run_id, [Noted("after")] * unflushed, lease=lease, flush=False)
        seen = append(run_id, [Noted("lost")], lease=lease, flush=False).seq

        with disk.after_power_cut(folder.with_name("after")) as after:
            assert Noted("lost") not in facts_of(after, run_id)
            if durability == "full":
                assert Committed(STEP, value.pointer) in facts_of(after, run_id)
                assert after.content.get(value.pointer.ref) == b"result"
            assert after.journal.append(run_id, [Noted("next")]).seq > seen
            assert verify(after).ok


def test_clean_restart_leaves_no_gap_in_seq(folder):
    for expected in (2, 4):
        with open_backend(folder) as backend:
            appended = backend.journal.append(new_run(backend), [Noted("a")], flush=False)
            assert appended.seq == expected


STEPS = """
import sys
from kortecx.facts import Committed, Proposed, RunRegistered, blob, derive_id
from kortecx.storage import open_backend
journal, run_id = open_backend(sys.argv[1], durability=sys.argv[2]).journal, "a" * 32
journal.create(run_id, [RunRegistered("flow")])
for n in range(1000):
    step, value = derive_id(n), blob(b"%200d" % n)
    journal.append(run_id, [Proposed(step, "step")], flush=False)
    journal.append(run_id, [Committed(step, value.pointer)], blobs=[value])
"""


@pytest.mark.parametrize(
    ("durability", "least", "most"), [("full", 1000, 1100), ("process", 1, 100)]
)
def test_step_takes_one_flush(folder, tmp_path, durability, least, most):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    log = tmp_path / "calls"
    tracer = ["strace", "-f", "--seccomp-bpf", "-o", log, "-e", "trace=fsync,fdatasync"]
    subprocess.run([*tracer, sys.executable, "-c", STEPS, folder, durability], check=True)
    assert least <= log.read_text().count("sync(") <= most


def test_files_are_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        with open_backend(folder) as backend:
            owned_run(backend)
            modes = {
                path: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))
            }
    finally:
        os.umask(umask)
    assert folder / "journal.db-wal" in modes
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}


def test_folder_may_have_any_name(tmp_path):
    folder = tmp_path / "a b?mode=ro#%41é" / "nested"
    with open_backend(folder) as backend:
        new_run(backend)
    assert (folder / "journal.db").stat().st_size


def test_reading_a_missing_store_makes_no_folder(folder):
    with pytest.raises(NotFound):
        open_backend(folder, create=False)
    assert not folder.exists()


def test_file_in_place_of_the_folder_is_left_alone(folder):
    folder.write_text("notes")
    with pytest.raises(StorageError, match="a file is in the way"):
        open_backend(folder)
    assert folder.read_text() == "notes"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 500,
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"CREATE TABLE facts", b"CREATE T\xc4BLE facts"),
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["foreign", "truncated", "schema", "pages"],
)
def test_damaged_file_is_reported_and_left_as_it_is(folder, damage):
    with open_backend(folder) as backend:
        new_run(backend)
    file = folder / "journal.db"
    file.write_bytes(damaged := damage(file.read_bytes()))
    with pytest.raises(Corrupt, match=r"is damaged .*; restore it from a backup"):
        open_backend(folder)
    assert file.read_bytes() == damaged


@pytest.mark.parametrize(
    ("size", "damage"),
    [
        (10, "UPDATE contents SET data = x'00'"),
        (50_000, "UPDATE chunks SET data = x'00' WHERE level = 0"),
        (50_000, "DELETE FROM chunks WHERE rowid = (SELECT max(rowid) FROM chunks)"),
        (50_000, "UPDATE chunks SET data = id WHERE level > 0"),
    ],
)
def test_damaged_content_is_never_returned(folder, size, damage):
    with open_backend(folder) as backend:
        ref = backend.content.upload(os.urandom(size), "someone")
        backend.db.write(lambda tx: tx.execute(damage))
        with pytest.raises(Corrupt, match="does not match its hash"):
            backend.content.get(ref)


def test_read_only_store_is_read_and_refuses_writes():
    reader = """
    import fcntl, os, sys
    from kortecx.errors import StorageError
    from kortecx.facts import Noted
    from kortecx.storage import open_backend
    if os.geteuid() == 0:
        os.setuid(65534)
    journal = open_backend(sys.argv[1]).journal
    [entry] = journal.read()
    try:
        journal.append(entry.run_id, [Noted("a")])
    except StorageError as error:
        print(error)
    """
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        with open_backend(name) as backend:
            new_run(backend)
        for path in (*Path(name).iterdir(), Path(name)):
            path.chmod(0o555)
        assert output_of(reader, name) == (
            f"The store at {name} is read-only; make it writable, or work on a copy."
        )


def test_full_disk_loses_nothing_and_the_store_carries_on_after(folder):
    with open_backend(folder) as backend:
        run_id, value = new_run(backend, Noted("kept")), blob(os.urandom(200_000))

        def allow(pages):
            backend.db.write(lambda tx: tx.query(f"PRAGMA max_page_count = {pages}"))

        allow(1)
        with pytest.raises(StorageError, match="full disk; free some space"):
            backend.journal.append(run_id, [Noted("refused")], blobs=[value])
        allow(100_000)
        backend.journal.append(run_id, [Noted("later")], blobs=[value])
        assert facts_of(backend, run_id) == [Noted("kept"), Noted("later")]
        assert verify(backend).ok


def test_write_that_the_system_cuts_short_loses_nothing_acknowledged(folder):
    writer = """
    import os, resource, sys
    from kortecx.errors import StorageError
    from kortecx.facts import Noted, blob
    from kortecx.storage import open_backend
    journal = open_backend(sys.argv[1]).journal
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
    try:
        for n in range(1000):
            journal.append(sys.argv[2], [Noted("a")], blobs=[blob(os.urandom(999))], flush=n % 2)
    except StorageError as error:
        print(n, error)
    """
    with open_backend(folder) as backend:
        run_id = new_run(backend)
    acknowledged, message = output_of(writer, folder, run_id).split(" ", 1)
    assert message.endswith("check the disk, its free space and any quota.")
    with open_backend(folder) as backend:
        assert len(facts_of(backend, run_id)) == int(acknowledged) > 0
        assert verify(backend).ok


def test_store_that_stays_locked_says_so_and_can_still_be_read(folder, monkeypatch):
    monkeypatch.setattr(_faults, "BUSY_S_MAX", 0.05)
    with open_backend(folder) as backend, closing(sqlite3.connect(folder / "journal.db")) as other:
        run_id = new_run(backend)
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="locked by another process"):
            backend.journal.append(run_id, [Noted("a")])
        assert facts_of(backend, run_id) == []
