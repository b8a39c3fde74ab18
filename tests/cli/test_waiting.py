"""Messages, edits, delayed starts, retries and following."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

import kortecx
from kortecx.testing import ManualClock
from tests.support.processes import ROOT

FLAKY = """
import os, kortecx

@kortecx.workflow
def flaky():
    if os.path.exists("outage"):
        raise ConnectionError("the provider is down")
"""


@pytest.fixture
def desk(kx, monkeypatch):
    monkeypatch.setenv("KX_APP", str(ROOT / "examples" / "returns_desk.py"))
    return kx


def test_a_run_is_taken_through_its_waits(desk):
    assert "runs send" in (ran := desk("run returns broken --key 1042", code=3)).out + ran.err
    assert "message until " in desk("runs list").row("returns")
    assert desk("runs show latest").row("waits for  ").startswith("waits for message parcel until")
    send = """runs send 1042 parcel '{"condition": "dented"}' --workflow returns --key scan-1"""
    assert [desk.json(send)["duplicate"] for _ in range(2)] == [False, True]
    run = desk.json("runs resume latest", code=3)
    approve = f"approvals approve {run['pause']['approval_id']} --set amount="
    assert "argument amount must be int" in desk.refuses(f"{approve}forty")
    show = f"runs show {run['instance_id']}"
    assert "waits for approval" in desk(show).row("paused for")
    assert "edited to" in desk(f"{approve}40").out
    assert desk(show).row("paused for").endswith("has been decided")
    desk(f"runs resume {run['instance_id']}")
    assert desk(f"runs follow {run['instance_id']}").row("patience").endswith("$40 is on its way.")
    assert "child of" in desk(f"runs list --parent {run['instance_id']}").row("follow_up")
    assert "has ended" in desk.refuses(f"runs send {run['instance_id']} parcel")


def test_a_start_is_delayed_to_a_time_with_a_zone(desk):
    desk("run follow_up --at 2999-01-01T09:00+01:00")
    assert "start until 2999-01-01" in desk("runs list").row("follow_up")
    assert "has no zone" in desk.refuses("run follow_up --at 2999-01-01T09:00", code=2)


def test_the_runs_that_an_outage_failed_are_retried_together(kx, folder, monkeypatch):
    Path("flaky.py").write_text(FLAKY)
    monkeypatch.setenv("KX_APP", "flaky.py")
    Path("outage").touch()
    long_ago = ManualClock(datetime(2020, 1, 1, tzinfo=UTC))
    with kortecx.open(folder / "store", app="flaky.py", clock=long_ago) as store:
        old = store.run("flaky").id
        began_long_ago = store.start("flaky").id
    kx(f"runs resume {began_long_ago}", code=1)
    recent = kx.new_run("run flaky", code=1)
    Path("outage").unlink()
    queued = kx.json("runs retry --status failed --since 1h")["runs"]
    assert [(run["instance_id"], run["status"]) for run in queued] == [
        (began_long_ago, "queued"),
        (recent, "queued"),
    ]
    assert kx.json(f"runs retry {old}")["status"] == "finished"
    assert "only a failed run" in kx.refuses(f"runs retry {old}")
    assert "Give a run" in kx.refuses("runs retry", code=2)
