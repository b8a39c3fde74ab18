"""Every release opens the stores of every earlier format. Mend the code, never the store."""

import json
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

import kortecx
from kortecx.storage import open_backend, sidecars, upkeep
from tests.golden import app


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def golden(request):
    return request.param


@pytest.fixture
def expected(golden):
    return json.loads((golden / "expected.json").read_text())


@pytest.fixture(params=["as it is", "copied to postgres"])
def store(request, golden, tmp_path):
    location = shutil.copytree(golden, tmp_path / "golden")
    if request.param != "as it is":
        url = request.getfixturevalue("postgres_location")
        with open_backend(location, create=False) as source, open_backend(url) as destination:
            upkeep.copy(source, destination)
        location = url
    with kortecx.open(location, app=app, create=False) as opened:
        yield opened


def test_it_verifies_and_its_runs_fold_to_the_same_digests(store, expected):
    assert upkeep.verify(store.backend, expect_head=expected["head"]).problems == []
    for run in expected["runs"].values():
        state = store.state(run["id"])
        assert (state.status, state.digest) == (run["status"], run["digest"])


def test_its_finished_run_and_its_rerun_replay_with_their_values(store, expected):
    for part, lines in (("finished", 400), ("rerun", 401)):
        draft = store.replay(expected["runs"][part]["id"]).result()

        assert draft.text.endswith(f"\n{lines - 1}: more on tides\n")
        assert draft.facts == {
            "on": date(2026, 1, 2),
            "price": Decimal("1.50"),
            7: (b"\0", {2**70}, "\udc00"),
        }


def test_its_paused_run_resumes_and_repeats_no_step(store, expected):
    [waiting] = store.journal.pending("approval")
    store.approve(waiting.approval_id, by="test")

    run = store.resume(expected["runs"]["paused"]["id"])

    assert run.result() == "published 34 characters"
    usage = sidecars.telemetry(store.backend).list(run_id=run.id)
    assert len(usage.rows) == 1
    assert upkeep.verify(store.backend, expect_head=expected["head"]).ok


def test_its_keys_still_name_their_runs(store, expected):
    again = store.run(app.report, {"topic": "tides", "lines": 400}, key="k")

    assert again.id == expected["runs"]["finished"]["id"]
    assert store.journal.key("report", "pruned").run_id == expected["pruned"]


def test_its_sidecars_are_read(store):
    summary = sidecars.telemetry(store.backend).summary()

    assert (summary.complete, summary.rows[0].total_output_tokens) == (True, 3 + 400 + 401 + 2)
    assert [row.comment for row in sidecars.feedback(store.backend).list().rows] == ["good"]


def test_migrating_it_gives_the_tables_of_a_new_store(golden, tmp_path):
    """This fails when a format is edited in place, instead of being followed by another."""
    layout = """SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c
        UNION SELECT t.name, c.name, c.seqno FROM sqlite_master t, pragma_index_info(t.name) c"""
    with (
        open_backend(shutil.copytree(golden, tmp_path / "golden")) as old,
        open_backend(tmp_path / "new") as new,
    ):
        assert old.db.query(layout) == new.db.query(layout)
