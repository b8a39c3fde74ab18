import time

import pytest

from kortecx import facts
from kortecx.errors import InvalidInput, LeaseLost, NotFound, RunHeld, StorageError
from kortecx.storage import open_backend
from kortecx.storage.sidecars import feedback, telemetry
from kortecx.storage.upkeep import Remaining, erase, verify
from tests.support.postgres import connect
from tests.support.written import Written, files_with, prose, ref, sql

SECRET = "the-private-sentence"


def private_run(backend, **registered):
    run = Written(backend, args=f"ask {SECRET}", **registered)
    run.step(f"{prose(1)} {SECRET} {prose(2)}").add(facts.ModelUsed(model="m", input_tokens=5))
    for comment in (f"first {SECRET}", f"second {SECRET}"):
        feedback(backend).submit("answer", "up", submitted_by="ann", run_id=run.id, comment=comment)
    return run.end()


def traced(backend, path):
    run = Written(backend)
    path = path(run.id)
    run.add(facts.Noted(facts.notes.TRACE_PATH, None, run.value(str(path))))
    path.write_text(SECRET)
    return run.end(), path


def test_content_and_comments_go_while_history_chain_and_totals_stay(backend):
    run, other = private_run(backend), Written(backend).step("public").end()
    feedback(backend).submit(other.id, "up", submitted_by="bob", comment="stays")
    digest, head = run.state().digest, verify(backend).head

    report = erase(backend, run_id=run.id, by="ann")

    assert (report.runs, report.values_removed, report.comments_removed) == ([run.id], 2, 1)
    assert (report.remaining, report.warnings) == ([], [])
    assert backend.content.get_many(run.values) == {}
    assert backend.db.query("SELECT id FROM chunks") == []
    assert other.is_whole()
    assert [row.comment for row in feedback(backend).list().rows] == ["stays", ""]
    assert (run.state().digest, run.state().erased) == (digest, True)
    assert backend.journal.read(run_id=run.id)[-1].fact.by == "ann"
    assert verify(backend, expect_head=head).ok
    assert telemetry(backend).summary().rows[0].total_input_tokens == 5


def test_the_text_is_in_no_file_though_another_handle_keeps_the_logs_open(on_disk):
    with open_backend(on_disk.folder) as other:
        run = private_run(other)
        telemetry(other).summary()
        assert {"journal.db-wal", "feedback.db-wal"} <= set(files_with(SECRET, on_disk.folder))

        erase(on_disk, run_id=run.id)

        assert files_with(SECRET, on_disk.folder) == []
        assert Written(other).step("more").is_whole()


def test_the_text_is_in_no_table_file_of_postgres(cluster):
    with open_backend(cluster.url + "?schema=erasing") as backend:
        run = private_run(backend)
        with connect(cluster.url + "?schema=erasing") as server:
            server.execute("ANALYZE; CHECKPOINT")
            assert files_with(SECRET, cluster.folder / "data" / "base")

            erase(backend, run_id=run.id)

            server.execute("CHECKPOINT")
        assert files_with(SECRET, cluster.folder / "data" / "base") == []


def test_a_run_takes_its_family_and_a_session_takes_each_of_its_families(backend):
    first = Written(backend, session="s\\").step("a").end()
    again = first.rerun().step("b").end()
    second = Written(backend, session="s\\").step("c").end()
    stranger = Written(backend, session="other").step("d").end()

    assert erase(backend, run_id=again.id, dry_run=True).runs == [first.id, again.id]
    assert erase(backend, session="s\\").runs == [first.id, again.id, second.id]

    assert [run.is_whole() for run in (first, again, second, stranger)] == [False] * 3 + [True]


def test_it_says_what_remains_because_others_hold_it_also_when_asked_again(backend):
    run = Written(backend).step("shared").step("uploaded").step("own").end()
    holder = Written(backend).step("shared").end()
    backend.content.upload(b"uploaded", "ann")
    expected = [Remaining(ref("shared"), [holder.id], False), Remaining(ref("uploaded"), [], True)]
    expected.sort(key=lambda each: each.content_ref)

    first, second = erase(backend, run_id=run.id), erase(backend, run_id=run.id)

    assert (first.values_removed, first.values_remaining, first.remaining) == (1, 2, expected)
    assert (second.values_removed, second.remaining) == (0, expected)
    assert len(backend.journal.read(kinds=["erased"])) == 1
    assert holder.is_whole()
    assert not backend.content.held_by(ref("shared"), run.id)
    assert erase(backend, run_id=holder.id).values_removed == 1


def test_it_names_the_runs_whose_values_quote_an_erased_one(backend):
    run = Written(backend).step(prose(1)).end()
    quoting = Written(backend).step(prose(2, 90_000) + prose(1)[5000:15_000] + prose(3)).end()
    Written(backend).step(prose(4)).end()

    report = erase(backend, run_id=run.id)

    assert (report.values_removed, report.sharing_runs) == (1, [quoting.id])
    assert quoting.id in report.warnings[0]
    assert quoting.is_whole()


def test_a_dry_run_reports_the_same_and_changes_nothing(backend):
    run = private_run(backend)
    head = backend.journal.head()

    planned = erase(backend, run_id=run.id, dry_run=True)

    assert (planned.dry_run, planned.values_removed, planned.comments_removed) == (True, 2, 1)
    assert run.is_whole()
    assert backend.journal.head() == head
    assert SECRET in feedback(backend).list().rows[0].comment


def test_the_trace_file_goes_too(backend, tmp_path):
    run, path = traced(backend, lambda run_id: tmp_path / f"app-{run_id}.jsonl")

    assert erase(backend, run_id=run.id, dry_run=True).traces_removed == [str(path)]
    assert path.exists()
    assert erase(backend, run_id=run.id).traces_removed == [str(path)]
    assert not path.exists()


def test_a_stored_path_cannot_make_it_delete_some_other_file(on_disk, tmp_path):
    run, path = traced(on_disk, lambda _: tmp_path / "thesis.jsonl")

    [warning] = erase(on_disk, run_id=run.id).warnings

    assert path.exists()
    assert str(path) in warning


def test_a_trace_that_is_not_on_this_machine_is_reported(on_disk, tmp_path):
    run, path = traced(on_disk, lambda run_id: tmp_path / f"{run_id}.jsonl")
    path.unlink()

    assert "no such file is on this machine" in erase(on_disk, run_id=run.id).warnings[0]


def test_nothing_is_erased_while_a_run_of_the_family_executes(backend):
    run = Written(backend).step("text").end()
    live = run.rerun(lease_s=600)

    with pytest.raises(RunHeld, match=live.id):
        erase(backend, run_id=run.id)

    assert run.is_whole()
    assert not run.state().erased


def test_an_erased_run_is_continued_by_no_worker_and_no_thawed_owner(backend):
    frozen = Written(backend, mode="durable", lease_s=0.001)
    while backend.journal.run(frozen.id).held:
        time.sleep(0.001)

    [warning] = erase(backend, run_id=frozen.id).warnings

    assert "cannot go on" in warning
    assert backend.leases.claim(["job"], 30, 10) == []
    with pytest.raises(LeaseLost):
        frozen.step(SECRET)


def test_erasing_again_finishes_one_that_a_fault_cut_short(on_disk, monkeypatch):
    def full(tables):
        raise StorageError("The disk is full.")

    run = private_run(on_disk)
    with monkeypatch.context() as patch:
        patch.setattr(on_disk.db, "compact", full)
        with pytest.raises(StorageError, match="may still be on disk"):
            erase(on_disk, run_id=run.id)
    assert files_with(SECRET, on_disk.folder)

    erase(on_disk, run_id=run.id)

    assert files_with(SECRET, on_disk.folder) == []


def test_a_run_with_a_damaged_fact_can_still_be_erased(backend):
    run = private_run(backend)
    sql(backend, "UPDATE facts SET data = ? WHERE kind = 'committed'", b"{")

    assert erase(backend, run_id=run.id).values_removed == 2


def test_it_needs_exactly_one_subject_that_exists(on_disk):
    run = Written(on_disk, session="s").end()
    for subject in ({}, {"run_id": run.id, "session": "s"}):
        with pytest.raises(InvalidInput, match="either a run or a session"):
            erase(on_disk, **subject)
    with pytest.raises(NotFound, match="no session"):
        erase(on_disk, session="")
    with pytest.raises(NotFound, match="no run"):
        erase(on_disk, run_id="f" * 32)


def test_without_a_rewrite_the_values_go_and_the_file_is_left_as_long_as_it_was(on_disk):
    run, other = private_run(on_disk), Written(on_disk).step(prose(3)).end()
    [(pages,)] = on_disk.db.query("PRAGMA page_count")

    erase(on_disk, run_id=run.id, rewrite=False)

    assert on_disk.db.query("PRAGMA page_count") == [(pages,)]
    assert on_disk.db.query("PRAGMA freelist_count") != [(0,)]
    assert files_with(SECRET, on_disk.folder) == []
    assert other.is_whole()
    assert verify(on_disk).ok


def test_runs_that_an_erased_one_started_are_named(backend):
    parent = private_run(backend)
    child = Written(backend, parent_run=parent.id).end()
    [warning] = erase(backend, run_id=parent.id).warnings
    assert child.id in warning


def test_role_that_may_not_rewrite_the_tables_is_told_so(cluster):
    url = cluster.url + "?schema=borrowed"
    with open_backend(url) as owner, connect(url) as server:
        run = private_run(owner)
        server.execute(
            """CREATE ROLE clerk LOGIN PASSWORD 'clerk'; GRANT USAGE ON SCHEMA borrowed TO clerk;
            GRANT ALL ON ALL SEQUENCES IN SCHEMA borrowed TO clerk;
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA borrowed TO clerk"""
        )
        with open_backend(url + "&user=clerk&password=clerk") as clerk:
            [warning] = erase(clerk, run_id=run.id).warnings
        assert "did not rewrite the tables contents, chunks" in warning
        assert erase(owner, run_id=run.id).warnings == []
