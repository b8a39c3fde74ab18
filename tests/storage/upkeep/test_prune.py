from pathlib import Path

import pytest

from kortecx import facts
from kortecx.errors import Conflict, InvalidInput, StorageError
from kortecx.storage import open_backend
from kortecx.storage.protocols import KeyRow, RunQuery
from kortecx.storage.sidecars import feedback, telemetry
from kortecx.storage.upkeep import erase, prune, verify
from tests.support.written import DAY_S, Written, prose, ref

WEEK_S = 7 * DAY_S


def listed(backend):
    return {row.run_id for row in backend.journal.runs(RunQuery())}


def test_only_families_that_have_wholly_ended_long_enough_ago_go(backend):
    old = Written(backend, tags=("t",)).step("old").end(days_ago=30)
    old.rerun().step("old again").end("failed", days_ago=20)
    source = Written(backend).step("reused").end(days_ago=30)
    recent = source.rerun().step("reused").end(days_ago=1)
    before_waiting = Written(backend).step("before").end(days_ago=30)
    waiting = before_waiting.rerun()
    waiting.add(facts.ApprovalRequested("a" * 64, "approval"), facts.RunPaused("approval"))
    staying = [source, recent, before_waiting, waiting, Written(backend).step("unended")]

    report = prune(backend, older_than_s=WEEK_S)

    assert (report.families, report.runs, report.facts, report.families_kept) == (1, 2, 8, 2)
    assert listed(backend) == {run.id for run in staying}
    assert all(run.is_whole() for run in staying)
    assert backend.content.get_many(old.values) == {}
    assert [pending.run_id for pending in backend.journal.pending("approval")] == [waiting.id]
    assert verify(backend).problems == []


def test_values_and_chunks_that_a_later_run_shares_stay(backend):
    old = Written(backend).step("same").step(prose(1) + prose(2)).end(days_ago=30)
    new = Written(backend).step("same").step(prose(1) + prose(3)).end()

    prune(backend, older_than_s=WEEK_S)

    assert new.is_whole()
    assert backend.content.get_many(old.values).keys() == {ref("same")}
    assert verify(backend).ok


def test_keys_totals_and_the_head_outlive_it(backend):
    run = Written(backend, args="question", key="ticket")
    run.add(facts.Failed("a" * 64, reason_class="timeout"))
    run.end("failed", days_ago=30)
    totals, head = backend.journal.totals(), backend.journal.head()

    prune(backend, older_than_s=WEEK_S)

    assert listed(backend) == set()
    assert backend.journal.totals() == totals
    assert (backend.journal.head(), backend.journal.pruned_through()) == (head, head)
    assert backend.journal.key("job", "ticket") == KeyRow(run.id, ref("question"), pruned=True)
    with pytest.raises(Conflict):
        Written(backend, key="ticket")
    assert backend.journal.run(Written(backend).id).registered_seq > head


def test_an_erased_runs_key_keeps_no_hash_of_its_arguments(backend):
    run = Written(backend, args="guessable", key="ticket").end(days_ago=30)
    erase(backend, run_id=run.id)

    prune(backend, older_than_s=WEEK_S)

    assert backend.journal.key("job", "ticket") == KeyRow(run.id, None, pruned=True)


def test_a_pruned_runs_telemetry_and_feedback_go_with_it(backend):
    runs = [Written(backend), Written(backend)]
    for run, age in zip(runs, (30, 0), strict=True):
        run.add(facts.ModelUsed(model="m", input_tokens=age + 1))
        feedback(backend).submit(run.end(days_ago=age).id, "up", submitted_by="ann")
    feedback(backend).submit("foreign", "up", submitted_by="ann", run_id="f" * 32)
    assert telemetry(backend).summary().rows[0].total_input_tokens == 32

    prune(backend, older_than_s=WEEK_S)

    summary = telemetry(backend).summary()
    assert (summary.rows[0].total_input_tokens, summary.complete) == (1, True)
    assert [row.message_id for row in feedback(backend).list().rows] == ["foreign", runs[1].id]


def test_a_dry_run_counts_what_a_real_one_removes_across_pages(backend):
    first = Written(backend).end(days_ago=30)
    for _ in range(210):
        first.rerun().end(days_ago=30)
    Written(backend).end(days_ago=30)

    planned = prune(backend, older_than_s=WEEK_S, dry_run=True)
    assert len(listed(backend)) == 212
    done = prune(backend, older_than_s=WEEK_S)

    assert (planned.families, planned.runs, planned.facts) == (2, 212, 424)
    assert (done.families, done.runs, done.facts) == (2, 212, 424)


def test_an_end_with_no_time_is_old_only_when_everything_is(on_disk):
    Written(on_disk).add(facts.RunEnded("finished"))

    assert prune(on_disk, older_than_s=1).runs == 0
    assert prune(on_disk, older_than_s=1e300).runs == 0
    assert prune(on_disk, older_than_s=0).runs == 1


def size_of(on_disk):
    return sum(path.stat().st_size for path in Path(on_disk.folder).glob("journal.db*"))


def test_the_files_shrink(on_disk):
    Written(on_disk).step(prose(1, 3_000_000)).end(days_ago=30)

    report = prune(on_disk, older_than_s=WEEK_S)

    assert report.bytes_returned > 2_500_000
    assert size_of(on_disk) < 500_000


def test_the_tables_shrink_on_postgres(postgres_location):
    size = "SELECT pg_total_relation_size('chunks')"
    with open_backend(postgres_location) as backend:
        Written(backend).step(prose(1, 1_000_000)).end(days_ago=30)
        assert backend.db.query(size)[0][0] > 900_000

        prune(backend, older_than_s=WEEK_S)

        assert backend.db.query(size)[0][0] < 100_000


def test_pruning_again_finishes_one_that_a_fault_cut_short_and_then_rewrites_nothing(
    on_disk, monkeypatch
):
    def full(tables):
        raise StorageError("The disk is full.")

    Written(on_disk).step(prose(1, 3_000_000)).end(days_ago=30)
    with monkeypatch.context() as patch:
        patch.setattr(on_disk.db, "compact", full)
        with pytest.raises(StorageError):
            prune(on_disk, older_than_s=WEEK_S)

    prune(on_disk, older_than_s=WEEK_S)

    assert size_of(on_disk) < 500_000
    monkeypatch.setattr(on_disk.db, "compact", full)
    assert prune(on_disk, older_than_s=WEEK_S).runs == 0


@pytest.mark.parametrize("age", [-1, float("nan"), float("inf"), "30d"])
def test_an_age_that_is_no_duration_is_refused(on_disk, age):
    with pytest.raises(InvalidInput, match="0 s or more"):
        prune(on_disk, older_than_s=age)
