"""What the runtime makes of a store that has been erased from, pruned or copied."""

import pytest

import kortecx
from kortecx.errors import Gone
from kortecx.storage import upkeep
from kortecx.storage.sidecars import telemetry
from tests.support.written import files_with, prose

SECRET = "the-private-sentence"


@kortecx.step(kind="model")
def draft(topic: str) -> str:
    kortecx.current().deps.append("draft")
    kortecx.current().usage(model="m", input_tokens=10, output_tokens=1)
    return f"{prose(1)} {topic}"


@kortecx.step()
def check(topic: str) -> None:
    raise ValueError(f"cannot check {topic}")


@kortecx.step(effect=True, approval=True)
def publish(text: str) -> str:
    kortecx.current().deps.append("publish")
    return "published"


@kortecx.workflow
def article(topic: str, then: str = "stop") -> str:
    text = draft(topic)
    if then == "check":
        check(topic)
    return publish(text) if then == "publish" else text


def test_an_erased_run_is_in_no_file_and_never_silently_runs_again(tmp_path):
    executed, args = [], {"topic": SECRET, "then": "check"}
    with kortecx.open(tmp_path / "store", app=[article], trace_dir=tmp_path / "logs") as store:
        run = store.run(article, args, key="k", deps=executed)
        assert f"{run.id}.jsonl" in files_with(SECRET, tmp_path)

        upkeep.erase(store.backend, run_id=run.id)

        assert files_with(SECRET, tmp_path) == []
        assert store.state(run.id).erased
        for again in (store.rerun, store.replay):
            with pytest.raises(Gone):
                again(run.id, deps=executed)
        assert store.run(article, args, key="k", deps=executed).id == run.id
        assert executed == ["draft"]
        assert upkeep.verify(store.backend).ok


def test_a_paused_run_that_was_erased_does_not_resume_and_can_be_cancelled_and_pruned(store):
    executed = []
    run = store.run(article, {"topic": SECRET, "then": "publish"}, deps=executed)
    upkeep.erase(store.backend, run_id=run.id)

    with pytest.raises(Gone):
        store.resume(run.id, deps=executed)

    assert executed == ["draft"]
    assert store.cancel(run.id, by="ann").status == "cancelled"
    assert upkeep.prune(store.backend, older_than_s=0).runs == 1


def test_a_prune_spares_a_waiting_rerun_and_all_that_it_reused(store):
    executed = []
    unrelated = store.run(article, {"topic": "tides"}, key="done", deps=executed)
    source = store.run(article, {"topic": "tides"}, deps=executed)
    waiting = store.rerun(source.id, {"then": "publish"}, deps=executed)

    assert upkeep.prune(store.backend, older_than_s=0).runs == 1

    with pytest.raises(Gone, match=unrelated.id[:8]):
        store.run(article, {"topic": "tides"}, key="done", deps=executed)
    store.approve(store.journal.pending("approval")[0].approval_id, by="ann")
    assert store.resume(waiting.id, deps=executed).result() == "published"
    assert executed == ["draft", "draft", "publish"]
    assert upkeep.verify(store.backend).ok


def test_a_run_pauses_on_sqlite_is_approved_on_postgres_and_ends_on_sqlite(
    tmp_path, postgres_location
):
    executed = []
    with (
        kortecx.open(tmp_path / "here", app=[article]) as here,
        kortecx.open(postgres_location) as server,
    ):
        run = here.run(article, {"topic": "tides", "then": "publish"}, deps=executed)
        upkeep.copy(here.backend, server.backend)
        server.approve(server.journal.pending("approval")[0].approval_id, by="ann")
        assert upkeep.copy(server.backend, here.backend).facts == 1

        assert here.resume(run.id, deps=executed).result() == "published"
        assert executed == ["draft", "publish"]
        assert telemetry(here.backend).summary().rows[0].total_input_tokens == 10
