"""What erasing, pruning and copying do to the search index."""

import pytest

import kortecx
from kortecx.errors import StorageError
from kortecx.storage import upkeep
from kortecx.storage.upkeep import _erase

SECRET = "qzxjvkwqz"


def answered(store, answer, **labels):
    with store.record("chat", **labels) as run:
        run.finish(answer)
    return run.id


def found(store, text):
    return [run.instance_id for run in kortecx.KxClient(store).runs.list(contains=text).runs]


def passages(store):
    index = store.backend.sidecar("search", [()])
    return "\n".join(text for (text,) in index.query("SELECT text FROM search_passages"))


def test_erased_text_is_in_no_row_and_what_another_run_also_said_is_still_found(store):
    shared = "the terms of the offer " * 20
    erased = answered(store, [f"my code is {SECRET}", shared])
    other = answered(store, ["hello", shared])
    assert found(store, SECRET) == [erased]

    upkeep.erase(store.backend, run_id=erased)

    assert SECRET not in passages(store)
    assert found(store, SECRET) == []
    assert found(store, "terms of the offer") == found(store, "chat") == [other]


def test_no_trigram_of_erased_text_is_in_any_file(tmp_path):
    def in_files(text):
        return [path.name for path in tmp_path.glob("*.db*") if text.encode() in path.read_bytes()]

    secret = "機密漢字暗号"
    with kortecx.open(tmp_path) as store:
        runs = []
        for number in range(12):  # Each search leaves the index a segment of its own.
            runs.append(answered(store, f"{secret if number == 5 else 'plain'} {number}"))
            found(store, "plain")
        assert any(name.startswith("search.db") for name in in_files(secret))

        upkeep.erase(store.backend, run_id=runs[5])

        assert [character for character in secret if in_files(character)] == []
        assert len(found(store, "plain")) == 11


def test_an_erasure_that_was_cut_short_is_not_found_and_a_repeat_cleans_the_index(
    store, monkeypatch
):
    erased = answered(store, SECRET)
    assert found(store, SECRET) == [erased]

    def full_disk(*args, **options):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(_erase, "after_erase", full_disk)
        with pytest.raises(StorageError, match="erase them again"):
            upkeep.erase(store.backend, run_id=erased)
    assert SECRET in passages(store)
    upkeep.erase(store.backend, run_id=erased)
    assert SECRET not in passages(store)
    assert found(store, SECRET) == []


def test_a_later_turn_that_quoted_the_erased_one_keeps_only_its_own_words(store):
    @kortecx.workflow
    def chat(message: str) -> str:
        return f"{len(kortecx.history())} earlier messages"

    first = store.run(chat, {"message": f"my code is {SECRET}"}, session="s")
    second = store.run(chat, {"message": "what about zebras"}, session="s")
    assert found(store, SECRET) == [second.id, first.id]

    assert upkeep.erase(store.backend, run_id=first.id).quoting_runs == [second.id]

    assert SECRET not in passages(store)
    assert found(store, SECRET) == []
    assert found(store, "zebras") == [second.id]


def test_a_pruned_run_leaves_the_index(store):
    answered(store, SECRET)
    assert len(found(store, SECRET)) == 1
    upkeep.prune(store.backend, older_than_s=0)
    assert SECRET not in passages(store)
    later = answered(store, SECRET)
    assert found(store, SECRET) == [later]


def test_copying_again_takes_an_erasure_to_the_copys_index(tmp_path):
    with kortecx.open(":memory:") as source, kortecx.open(tmp_path) as copy:
        erased = answered(source, SECRET)
        upkeep.copy(source.backend, copy.backend)
        assert found(copy, SECRET) == [erased]
        upkeep.erase(source.backend, run_id=erased)
        upkeep.copy(source.backend, copy.backend)
        assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.glob("*.db*"))


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_text("x" * 999)]
)
def test_a_lost_index_fills_itself_again(tmp_path, harm):
    with kortecx.open(tmp_path) as store:
        run_id = answered(store, "zebra")
        found(store, "zebra")
    harm(tmp_path / "search.db")
    with kortecx.open(tmp_path) as store:
        assert found(store, "zebra") == [run_id]


def test_upkeep_makes_no_index_for_a_store_that_was_never_searched(tmp_path):
    with kortecx.open(tmp_path) as store:
        upkeep.erase(store.backend, run_id=answered(store, SECRET))
        upkeep.prune(store.backend, older_than_s=0)
    assert {path.name for path in tmp_path.glob("*.db")} == {"journal.db", "telemetry.db"}
