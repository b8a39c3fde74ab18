"""Verify, erase, prune, back up and copy."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from kortecx.storage.sqlite._backends import JOURNAL_FILE
from kortecx_cli import progress
from tests.cli.driver import SHOP


def test_verify_names_the_first_bad_fact(shop):
    shop("run quote tea")
    head = shop("verify").row("head ").split()[1]
    assert shop.json(f"verify --expect-head {head}")["ok"]
    assert not shop.json(f"verify --expect-head {'0' * 64}", code=1)["ok"]
    with contextlib.closing(sqlite3.connect(Path("store", JOURNAL_FILE))) as db, db:
        [data] = db.execute("SELECT data FROM facts WHERE seq = 2").fetchone()
        db.execute(
            "UPDATE facts SET data = ? WHERE seq = 2", [data.replace(b"describe", b"deScribe")]
        )
    lines = shop("verify --instance latest", code=1).out.splitlines()
    assert "seq 2" in lines[0]
    assert lines[-1].startswith("Damaged")


def test_a_long_check_shows_its_progress(kx, store, monkeypatch):
    with store.record("long") as run:
        for number in range(500):
            with run.step("count", input=number) as step:
                step.commit(number)
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    monkeypatch.setattr(progress, "_EVERY_S_IN_LOG", 0)
    checked = kx("verify --json")
    assert checked.err.startswith("Checking values: ")
    assert checked.err.endswith("Checking facts: 1,000\n")
    assert checked.json["ok"]


@pytest.mark.parametrize(
    "line", ["erase --instance latest", "erase --session s1", "prune --older-than 0s"]
)
def test_destructive_commands_ask_first(either, line):
    run = either.new_run("run quote tea --session s1")
    for answer in ("n\n", "\n", "yesterday\n", ""):
        asked = either(line, input=answer, code=1)
        assert "Would" in asked.err
        assert "[y/N]" in asked.err
    assert "--yes" in asked.err
    assert either(f"{line} --dry-run").out.startswith("Would")
    assert either(f"content get --run {run}").out == "a fine tea for 5"
    assert either(line, input="y\n").out.startswith(("Erased", "Pruned 1 run"))
    either.refuses(f"content get --run {run}")
    either("verify")


def test_erase_says_what_other_runs_still_hold(either):
    kept = either.new_run("run quote tea")
    either("run quote tea --set count=2")
    erased = either("erase --instance latest --yes")
    assert erased.err == ""
    assert f"run {kept[:8]}" in erased.out
    assert "[erased]" in either("receipt latest").out
    shown = either("record latest").out + either("runs show latest").out
    assert "tea" not in shown.replace(SHOP, "")  # The checkout's path may hold any word.
    assert "a fine tea" in either(f"receipt {kept}").out


def test_prune_spares_young_and_waiting_runs_and_a_cursor_notices_the_gap(either):
    waiting = either.new_run("run refund --set amount=1", code=3)
    either("run quote tea")
    assert either("prune --older-than 1d").out == "Nothing is old enough to prune.\n"
    assert either.json("prune --older-than 0 --yes")["runs"] == 1
    assert [run["instance_id"] for run in either.json("runs list")["runs"]] == [waiting]
    assert "pruned" in either("events --all --since 1").err
    assert either("events --all").err == ""
    assert "30d" in either.refuses("prune --older-than 30", code=2)


def test_a_backup_is_a_store(shop):
    shop("run quote tea")
    assert "Backed up 1 run" in shop("backup monday").out
    assert shop.json("projection latest --store monday") == shop.json("projection latest")
    assert "not an empty folder" in shop.refuses("backup monday")


def test_the_runs_that_a_backup_holds_are_listed_and_released(shop):
    run_id = shop.json("run refund --set amount=4", code=3)["instance_id"]
    shop("backup monday")
    assert shop("runs release --dry-run --store monday").out.split() == [run_id]
    assert shop.json("runs release --store monday")["instance_ids"] == [run_id]
    assert shop.json("runs release --store monday")["instance_ids"] == []


def test_a_paused_run_survives_a_copy(shop, location):
    approval = shop.json("run refund --set amount=4 --store first", code=3)["pause"]["approval_id"]
    assert "It verifies, and has 1 run" in shop("copy first", location).out
    assert shop.json("copy first", location)["facts"] == 0
    shop(f"approvals approve {approval} --store", location)
    assert shop.json("runs resume latest --store", location)["result"] == "paid 4"


def test_copying_a_missing_store_makes_nothing(kx, folder):
    assert "nowhere" in kx.refuses("copy nowhere somewhere")
    assert not list(folder.iterdir())


def test_erase_names_the_labels_that_stay_and_can_remove_them(either):
    kept = either.new_run("run quote coffee")
    either("run quote tea --session ann@example.com")
    assert "sessions: ann@example.com" in either("erase --instance latest --yes").out
    assert "ann@" not in either("erase --instance latest --labels --yes").out
    assert "ann@" not in either("runs list").out
    assert either("prune --erased --older-than 0s --yes").out.startswith("Pruned 1 run")
    assert kept in either("runs list").out
