"""A sidecar may be deleted or damaged at any time. No run is the worse for it."""

import random
import shutil
from pathlib import Path

import pytest

from kortecx.facts import ModelUsed
from kortecx.storage import open_backend
from kortecx.storage.sidecars import feedback, telemetry
from kortecx.storage.upkeep import backup, erase, prune, verify
from tests.support.written import Written, sql

CALL = ModelUsed(model="m", input_tokens=10, output_tokens=1)


def used(backend):
    run = Written(backend).step("answer")
    run.add(CALL)
    feedback(backend).submit(run.id, "up", submitted_by="ann", comment="good")
    assert telemetry(backend).summary().complete
    return run.end()


def test_deleted_telemetry_comes_back_empty_says_so_and_can_be_rebuilt(on_disk):
    old = used(on_disk)
    Path(on_disk.folder, "telemetry.db").unlink()

    page = telemetry(on_disk).list()
    assert (page.rows, page.complete) == ([], False)

    new = Written(on_disk)
    new.add(CALL)
    assert telemetry(on_disk).summary().rows[0].count == 1
    assert not telemetry(on_disk).summary(run_id=old.id).complete
    assert telemetry(on_disk).summary(run_id=new.id).complete

    assert telemetry(on_disk).rebuild().row_count == 2
    summary = telemetry(on_disk).summary()
    assert (summary.rows[0].total_input_tokens, summary.complete) == (20, True)


def test_reading_feedback_creates_no_file(on_disk):
    assert feedback(on_disk).list().rows == []
    assert not Path(on_disk.folder, "feedback.db").exists()


def scramble_pages(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + random.Random(0).randbytes(len(data) - 4096))


HARM = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "not a database": lambda path: path.write_text("hello " * 999),
    "scrambled": scramble_pages,
}
USES = {
    "list": lambda backend, run, _: (telemetry(backend).list(), feedback(backend).list()),
    "erase": lambda backend, run, _: erase(backend, run_id=run.id),
    "prune": lambda backend, run, _: prune(backend, older_than_s=3600),
    "backup": lambda backend, run, spare: backup(backend, spare),
}


@pytest.mark.parametrize("first_use", USES)
@pytest.mark.parametrize("harm", HARM)
def test_lost_sidecars_change_no_digest_and_break_nothing(tmp_path, harm, first_use):
    with open_backend(tmp_path / "store", durability="process") as backend:
        Written(backend).end(days_ago=1)
        run = used(backend)
        digest = run.state().digest
    for name in ("telemetry.db", "feedback.db"):
        HARM[harm](tmp_path / "store" / name)

    with open_backend(tmp_path / "store", durability="process") as backend:
        USES[first_use](backend, run, tmp_path / "spare")

        assert run.state(backend).digest == digest
        assert verify(backend).ok
        assert not telemetry(backend).summary().complete
        assert telemetry(backend).rebuild().row_count == 1
        feedback(backend).submit("new", "down", submitted_by="bob")
        assert [row.message_id for row in feedback(backend).list().rows] == ["new"]


def test_damaged_feedback_is_kept_aside_and_an_erasure_points_to_it(tmp_path, caplog):
    with open_backend(tmp_path) as backend:
        run = used(backend)
    (tmp_path / "feedback.db").write_text("what is left of a comment")

    with open_backend(tmp_path) as backend:
        [warning] = erase(backend, run_id=run.id).warnings

    [aside] = tmp_path.glob("*.damaged")
    assert aside.read_text() == "what is left of a comment"
    assert str(aside) in warning
    assert str(aside) in caplog.text


def test_telemetry_follows_a_journal_that_was_put_back_from_a_backup(tmp_path):
    with open_backend(tmp_path / "store") as backend:
        run = used(backend)
        backup(backend, tmp_path / "kept")
        run.add(ModelUsed(model="lost"))
        assert len(telemetry(backend).summary().rows) == 2
    shutil.copy(tmp_path / "kept" / "journal.db", tmp_path / "store")

    with open_backend(tmp_path / "store") as backend:
        Written(backend).add(CALL, CALL)

        assert [(r.model_id, r.count) for r in telemetry(backend).summary().rows] == [("m", 3)]


def test_dropping_the_tables_on_postgres_is_like_deleting_the_files(postgres_location):
    with open_backend(postgres_location) as backend:
        used(backend)
        sql(backend, "DROP TABLE telemetry_meta, telemetry_calls, telemetry_totals")
        sql(backend, "DROP TABLE feedback_meta, feedback_rows")

        page = telemetry(backend).list()

        assert (page.rows, page.complete, feedback(backend).list().rows) == ([], False, [])
        assert telemetry(backend).rebuild().row_count == 1
        assert verify(backend).ok
