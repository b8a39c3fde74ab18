"""Erasing one turn of a chat, and erasing the labels that say whose chat it was."""

from datetime import timedelta

import pytest

import kortecx
from kortecx.errors import Gone
from kortecx.facts import RunRegistered, encode, without_labels
from kortecx.formats import export_run, import_runs
from kortecx.storage import open_backend
from kortecx.storage.protocols import RunQuery
from kortecx.storage.upkeep import copy, erase, prune, verify
from kortecx.testing import ManualClock
from tests.support.written import Written, files_with, sql

CARD = 'my card is "4111-1111"'
ADDRESS = "ann@example.com"


@kortecx.step
def model(prompt: str) -> int:
    return len(prompt)


@kortecx.step
def weather() -> str:
    return "sunny"


@kortecx.agent
def chat(message: str) -> str:
    said = [each["content"] for each in kortecx.history() if each["role"] == "user"]
    model("\n".join(said))
    weather()
    if message == "wait":
        kortecx.ask("Go on?")
    return said[0] if message == "repeat" else f"answer number {len(said)}"


def turns(store, *messages):
    return [store.run(chat, {"message": message}, session="c7") for message in messages]


def exported(backend, run):
    return b"".join(export_run(backend, run.id))


def test_later_turns_lose_their_quotes_of_an_erased_turn_and_nothing_else(backend):
    store = kortecx.open(backend)
    before, erased, *later = turns(store, "hello", CARD, "forget that", "thanks")
    assert b"4111" in exported(backend, later[0])
    planned = erase(backend, run_id=erased.id, dry_run=True)

    report = erase(backend, run_id=erased.id)

    assert report.quoting_runs == planned.quoting_runs == [run.id for run in later]
    assert (report.runs, report.warnings) == ([erased.id], [])
    assert not any(b"4111" in data for (data,) in backend.db.query("SELECT data FROM contents"))
    for run in (before, *later):
        assert b"sunny" in exported(backend, run)
        assert store.get(run.id).result() == run.result()
    assert turns(store, "again")[0].result() == "answer number 3"
    assert verify(backend).ok
    with pytest.raises(Gone, match="quoted an erased turn"):
        store.rerun(later[0].id)


def test_delayed_turn_loses_its_quotes_of_a_turn_that_was_started_after_it(location):
    clock = ManualClock()
    with kortecx.open(location, app=[chat], clock=clock) as store:
        delayed = store.start(chat, {"message": "hello"}, session="c7", at=timedelta(days=1))
        [erased] = turns(store, CARD)
        clock.advance(timedelta(days=1))
        store.worker().run_until_idle()
        assert b"4111" in exported(store.backend, delayed)

        assert erase(store.backend, run_id=erased.id).quoting_runs == [delayed.id]

        contents = store.backend.db.query("SELECT data FROM contents")
        assert not any(b"4111" in data for (data,) in contents)


def test_turn_that_lost_its_quotes_can_be_exported_imported_and_copied(on_disk, tmp_path):
    erased, later = turns(kortecx.open(on_disk), CARD, "forget that")
    with open_backend(tmp_path / "copy") as copied, open_backend(":memory:") as imported:
        copy(on_disk, copied)
        erase(on_disk, run_id=erased.id)
        copy(on_disk, copied)
        (tmp_path / "run.jsonl").write_bytes(exported(on_disk, later))
        import_runs(imported, tmp_path / "run.jsonl")
        assert verify(imported).runs == 1
        assert verify(imported).ok
    assert files_with("4111-1111", tmp_path) == []


@pytest.mark.parametrize(("message", "why"), [("wait", "has not ended"), ("repeat", "repeats it")])
def test_turn_that_has_to_keep_a_copy_is_named(backend, message, why):
    erased, later = turns(kortecx.open(backend), CARD, message)
    [warning] = erase(backend, run_id=erased.id).warnings
    assert f"Run {later.id} read the erased text with history() and {why}" in warning


def labelled(backend):
    run = Written(backend, key=f"job-{ADDRESS}", session=ADDRESS, tags=(f"to:{ADDRESS}",))
    return run.step("said").end()


def test_labels_stay_unless_asked_for_and_the_report_names_them(backend):
    run = labelled(backend)
    assert erase(backend, session=ADDRESS).names_kept == {
        "workflows": ["job"],
        "sessions": [ADDRESS],
        "keys": [f"job-{ADDRESS}"],
        "tags": [f"to:{ADDRESS}"],
        "steps": ["work"],
    }
    assert backend.journal.run(run.id).session == ADDRESS


def test_labels_go_while_the_head_holds_and_the_key_stays_taken(backend):
    run, other = labelled(backend), Written(backend, session="bob", tags=("kept",)).end()
    head = verify(backend).head

    report = erase(backend, session=ADDRESS, labels=True)

    assert (report.names_kept, report.warnings) == ({"workflows": ["job"], "steps": ["work"]}, [])
    assert run.state().registered == RunRegistered("job")
    assert backend.journal.runs(RunQuery(session=ADDRESS), 5) == []
    assert backend.db.query("SELECT tag FROM run_tags") == [("kept",)]
    assert other.state().registered.session == "bob"
    assert backend.journal.key("job", f"job-{ADDRESS}").run_id == run.id
    assert verify(backend, expect_head=head).ok


def test_erased_labels_are_in_no_file_and_do_not_come_back_from_an_export(on_disk, tmp_path):
    run = labelled(on_disk)
    (earlier := tmp_path / "earlier.jsonl").write_bytes(exported(on_disk, run))
    with open_backend(tmp_path / "copy") as copied:
        copy(on_disk, copied)
        erase(on_disk, session=ADDRESS, labels=True)
        copy(on_disk, copied)
        import_runs(on_disk, earlier)
        assert files_with(ADDRESS, tmp_path) == ["earlier.jsonl"]


def test_labels_taken_from_a_run_that_was_not_erased_are_tampering(backend):
    run = labelled(backend)
    first = backend.journal.stored(run_id=run.id)[0]
    sql(backend, "UPDATE facts SET data = ? WHERE seq = ?", without_labels(first.data), first.seq)
    assert "was never erased" in verify(backend).problems[0].message


def test_labels_of_format_1_are_named_and_go_when_erased_runs_are_pruned(on_disk):
    run_id, other = "a" * 32, Written(on_disk).end()
    facts = [RunRegistered("job", session=ADDRESS), kortecx.facts.RunEnded("finished", at_ms=1)]
    on_disk.journal.create(run_id, [*map(encode, facts)])

    report = erase(on_disk, session=ADDRESS, labels=True)

    assert report.names_kept["sessions"] == [ADDRESS]
    assert "kx prune --erased" in report.warnings[0]
    assert prune(on_disk, older_than_s=0, erased=True).runs == 1
    assert files_with(ADDRESS, on_disk.folder) == []
    assert on_disk.journal.run(other.id)


def test_target_of_a_write_and_names_of_refused_calls_show_until_they_are_erased(backend):
    store = kortecx.open(backend)
    with store.record("loop") as run, run.step("think") as step:
        step.turn(1, "rejected", tools=["made_up"])
        step.propose_write("email", target=ADDRESS)

    def shown():
        kx = kortecx.KxClient(store)
        return kx.react.list(run.id).turns[0].tools, kx.runs.receipt(run.id).proposed_writes[
            0
        ].target

    assert shown() == (["made_up"], ADDRESS)
    erase(backend, run_id=run.id)
    assert shown() == ([], "[erased]")
