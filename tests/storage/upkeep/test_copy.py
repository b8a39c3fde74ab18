from itertools import count

import pytest

from kortecx import facts
from kortecx.errors import Conflict, Corrupt, InvalidInput
from kortecx.storage import open_backend
from kortecx.storage.protocols import RunQuery
from kortecx.storage.sidecars import feedback, telemetry
from kortecx.storage.upkeep import copy, erase, prune, verify
from tests.support.written import DAY_S, Written, prose, sql


def fill(backend):
    """One of everything that a store can hold."""
    Written(backend, key="pruned").step("old").end(days_ago=30)
    prune(backend, older_than_s=DAY_S)
    erase(backend, run_id=Written(backend).step("private").end().id)
    Written(backend, mode="durable", queued=True, park=True)
    Written(backend, mode="durable").add(
        facts.ApprovalRequested("a" * 64, "approval"), facts.RunPaused("approval")
    )
    run = Written(backend, "na\\me", key="k", session="s", tags=("t",)).step(prose(1))
    run.add(facts.ModelUsed(model="m", input_tokens=3), *[facts.Noted("tick")] * 1100)
    run.end().rerun().step(prose(1) + "more").end("failed")
    backend.content.upload(b"upload", "ann")
    feedback(backend).submit(run.id, "up", submitted_by="ann", comment="good \0")
    return run


def everything(backend):
    journal = backend.journal
    return {
        "facts": journal.stored(),
        "runs": journal.runs(RunQuery()),
        "tagged": journal.runs(RunQuery(tag="t")),
        "keys": (journal.key("job", "pruned"), journal.key("na\\me", "k")),
        "approvals": journal.pending("approval"),
        "totals": (journal.totals(), journal.pruned_through()),
        "values": sorted(backend.db.query("SELECT ref FROM contents")),
        "uploaded": backend.content.uploaded_by(facts.blob(b"upload").pointer.ref, "ann"),
        "telemetry": telemetry(backend).summary(),
        "comments": [(row.message_id, row.comment) for row in feedback(backend).list().rows],
    }


@pytest.fixture
def target(tmp_path):
    with open_backend(tmp_path / "target", durability="process") as opened:
        yield opened


def test_to_postgres_and_back_changes_nothing(on_disk, postgres_location, target):
    run = fill(on_disk)
    steps = []
    with open_backend(postgres_location) as server:
        report = copy(on_disk, server, progress=steps.append)
        copy(server, target)

        for copied in (server, target):
            assert everything(copied) == everything(on_disk)
            assert run.state(copied).digest == run.state().digest
            assert verify(copied, expect_head=verify(on_disk).head).ok
            assert copied.leases.claim(["job"], 30, 10) == []
            assert copied.journal.run(Written(copied).id).registered_seq > report.seq

    assert (report.runs, report.uploads, report.feedback, report.resumed) == (5, 1, 1, False)
    of_facts = [(step.done, step.total) for step in steps if step.phase == "facts"]
    assert of_facts == [(1000, report.facts), (report.facts, report.facts)]


@pytest.mark.parametrize("phase", ["content", "facts", "runs", "feedback", "checking"])
def test_one_that_is_stopped_shows_no_half_run_and_goes_on_from_there(target, location, phase):
    def stop(progress):
        if progress.phase == phase and (phase != "content" or next(pages) == 3):
            raise KeyboardInterrupt

    source, pages = target, count()
    fill(source)
    with open_backend(location) as copied:
        with pytest.raises(KeyboardInterrupt):
            copy(source, copied, progress=stop)
        assert copied.journal.runs(RunQuery()) in ([], source.journal.runs(RunQuery()))
        there = len(copied.journal.stored())

        report = copy(source, copied)

        assert (report.resumed, report.facts) == (True, len(source.journal.stored()) - there)
        assert everything(copied) == everything(source)


def test_copying_again_brings_new_facts_and_erasures(backend, target):
    run = fill(backend)
    copy(backend, target)
    Written(backend).step("new").end()
    erase(backend, run_id=run.id)

    assert copy(backend, target).facts == 6

    assert everything(target) == everything(backend)
    assert target.db.query("SELECT id FROM chunks") == []


def test_ratings_given_at_the_destination_are_kept(on_disk, target):
    feedback(on_disk).submit("both", "down", submitted_by="ann")
    copy(on_disk, target)
    for message_id in ("both", "own"):
        feedback(target).submit(message_id, "up", submitted_by="ann")

    assert copy(on_disk, target).feedback == 2

    assert [row.rating for row in feedback(target).list().rows] == ["up", "up"]


def test_a_run_that_is_executing_is_copied_without_its_owner_and_a_warning(on_disk, target):
    run = Written(on_disk, mode="durable", lease_s=600)

    [warning] = copy(on_disk, target).warnings

    assert "Stop the source's writers" in warning
    assert not target.journal.run(run.id).held


@pytest.mark.parametrize("pruned", [False, True])
def test_a_destination_with_history_of_its_own_is_left_alone(on_disk, target, pruned):
    Written(on_disk).step("source").end()
    Written(target).step("destination").end()
    if pruned:
        prune(target, older_than_s=0)
    before = everything(target)

    with pytest.raises(Conflict, match="Copy into an empty store"):
        copy(on_disk, target)

    assert everything(target) == before


def test_a_store_is_not_copied_onto_itself(location):
    with open_backend(location) as one, open_backend(location) as same:
        Written(one)
        with pytest.raises(InvalidInput, match="the same store"):
            copy(one, same)
        assert verify(one).runs == 1


def test_damage_in_the_source_is_not_passed_off_as_a_good_copy(on_disk, target):
    Written(on_disk).step("text")
    sql(on_disk, "UPDATE contents SET data = ?", b"next")

    with pytest.raises(Corrupt, match="does not verify"):
        copy(on_disk, target)
