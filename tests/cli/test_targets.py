"""Which store or gateway is used, serving one, and what is said when it cannot be."""

import contextlib
import json
import os
import resource
import signal
import socket
import sqlite3
import urllib.request
from pathlib import Path

import pytest

from kortecx.storage.sqlite._backends import JOURNAL_FILE
from tests.cli.driver import SHOP, read_until
from tests.support.gateway import eventually, serving

SERVE = "serve --listen 127.0.0.1:0 --json"
SECRET = "0123456789abcdef"
READS = [
    "runs list",
    "projection latest",
    "events --all",
    "telemetry summary",
    "alerts list",
    "feedback list",
    "approvals list",
    "export latest",
    "verify",
    "backup copy",
    "runs resume latest",
    "prune --older-than 1d",
]


def names(kx, options=""):
    return [run["name"] for run in kx.json(f"runs list {options}")["runs"]]


def test_options_come_before_variables_and_the_endpoint_before_the_store(shop, store, monkeypatch):
    shop("run quote tea")
    shop("run parrot hi --store second")
    shop("run binary --store .kortecx")
    assert names(shop) == ["quote"]
    with serving(store) as url:
        monkeypatch.setenv("KX_STORE", "second")
        assert (names(shop), names(shop, f"--endpoint {url}")) == (["parrot"], ["quote"])
        monkeypatch.setenv("KX_ENDPOINT", url)
        assert (names(shop), names(shop, "--store second")) == (["quote"], ["parrot"])
        assert "not both" in shop.refuses(f"runs list --store second --endpoint {url}", code=2)
        assert "own code" in shop.refuses("run quote tea --app", SHOP, code=2)
    monkeypatch.delenv("KX_ENDPOINT")
    monkeypatch.delenv("KX_STORE")
    assert names(shop) == ["binary"]


def test_a_served_folder_is_reached_through_its_gateway_while_that_lives(kx, monkeypatch):
    monkeypatch.delenv("KX_STORE")
    gateway = kx.spawn(f"{SERVE} --dev-allow-local --app {SHOP}")
    assert json.loads(gateway.stdout.readline())["location"].endswith(".kortecx")
    assert (
        kx.json("run quote tea")["result"] == "a fine tea for 5"
    )  # only the gateway has this code
    gateway.kill()
    gateway.wait()
    assert names(kx) == ["quote"]


def test_suggested_commands_keep_the_store_and_the_app(kx):
    said = kx("run refund --set amount=1 --store 'my store' --app", SHOP, code=3).err
    assert f"--store 'my store' --app {SHOP}" in said


@pytest.mark.parametrize("line", READS)
def test_reading_never_creates_a_store(kx, folder, line):
    assert "store" in kx.refuses(line)
    assert not list(folder.iterdir())


def test_an_empty_store_option_does_not_mean_the_default_store(shop):
    shop("run quote tea")
    assert "empty" in shop.refuses("prune --older-than 0 --yes --store ''", code=2)


@pytest.mark.parametrize(
    "line",
    ["projection", "trace", "record", "receipt", "runs resume", "runs rerun", "runs cancel",
     "replay", "eval score", "export", "events --run", "react list", "verify --run", "erase --run"],
)  # fmt: skip
def test_an_unknown_run_is_one_sentence(either, line):
    assert "There is no run 00112233" in either.refuses(f"{line} 00112233445566778899aabbccddeeff")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("projection --instance xyz", "'xyz'"),
        ("projection", "Name one run"),
        ("projection latest --at-seq -1", "--at-seq"),
        ("runs list --limit 0", "--limit"),
        ("runs list --before-seq 99999999999999999999", "--before-seq"),
        ("events --all --kind comitted", "committed"),
        ("run demo-research --set topic", "NAME=VALUE"),
        (f"run demo-research --set topic={'[' * 100_000}", "nested"),
        ("run demo-research --max-cost nan", "--max-cost"),
        ("run demo-research --timeout soon", "--timeout"),
        ("content get --ref abc", "64 digits"),
        ("telemetry list --mote abc", "64 digits"),
        ("feedback submit --rating meh --message-id m", "--rating"),
        ("demo --trace-dir logs --trace-prefix ../x", "--trace-prefix"),
        ("erase", "--session"),
        (SERVE, "--dev-allow-local"),
        (f"{SERVE} --token operator:short", "16"),
    ],
    ids=lambda text: text[:40],
)
def test_a_usage_error_exits_2_and_touches_nothing(kx, folder, line, named):
    assert named in kx.refuses(line, code=2)
    assert not list(folder.iterdir())


def test_a_corrupt_store_is_one_sentence_and_is_left_alone(shop):
    shop("run quote tea")
    journal = Path("store", JOURNAL_FILE)
    journal.write_bytes(junk := b"not a database" * 500)
    for line in ("runs list", "run quote tea"):
        assert "store" in shop.refuses(line)
    assert journal.read_bytes() == junk


def test_a_store_of_a_newer_format_is_refused(shop):
    shop("run quote tea")
    with contextlib.closing(sqlite3.connect(Path("store", JOURNAL_FILE))) as db, db:
        assert db.execute("UPDATE journal_meta SET value = 999 WHERE name = 'version'").rowcount
    assert "upgrade kortecx" in shop.refuses("runs list")


def test_a_read_only_store_can_be_read_and_refuses_a_run(shop, folder):
    run = shop.new_run("run quote tea")
    for path in (*Path("store").iterdir(), Path("store")):
        path.chmod(0o500)
    # Root ignores permissions until it gives up that capability.
    under = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert run in shop.spawn("runs list", under=under).communicate()[0]
    refused = shop.spawn("run quote coffee", under=under)
    [message] = refused.communicate()[1].splitlines()
    assert refused.returncode == 1
    assert "read-only" in message


def test_a_store_that_cannot_grow_is_one_sentence_and_loses_nothing(shop):
    run = shop.new_run("run quote tea")
    Path("big").write_bytes(os.urandom(2_000_000))
    limit = (resource.RLIMIT_FSIZE, (500_000, 500_000))
    refused = shop.spawn("content put big", preexec_fn=lambda: resource.setrlimit(*limit))
    [message] = refused.communicate()[1].splitlines()
    assert refused.returncode == 1
    assert message.startswith("Error: ")
    assert "space" in message
    assert shop.json("verify")["ok"]
    assert shop(f"content get --run {run}").out == "a fine tea for 5"


def test_a_gateway_that_is_not_there_is_one_sentence(kx):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"No gateway answers at {url}" in kx.refuses(f"runs list --endpoint {url}")


def test_serve_refuses_an_address_that_is_taken(kx):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = f"serve --dev-allow-local --listen 127.0.0.1:{taken.getsockname()[1]}"
        assert "Cannot listen" in kx.refuses(line)


def test_tokens_name_the_party_and_are_never_printed(kx, monkeypatch):
    Path("tokens").write_text(f"# who may call\noperator:{SECRET}\n")
    gateway = kx.spawn(
        f"serve --listen 127.0.0.1:0 --token-file tokens --token viewer:{SECRET}2:read-only"
    )
    monkeypatch.setenv("KX_ENDPOINT", gateway.stdout.readline().split()[-1])
    rate = "feedback submit --rating up --message-id m1"
    assert "needs a token" in kx.refuses(rate)
    assert "may only read" in kx.refuses(f"{rate} --token {SECRET}2")
    monkeypatch.setenv("KX_TOKEN", SECRET)
    assert kx(rate).out == "operator rated m1 up.\n"
    gateway.send_signal(signal.SIGINT)
    said = "".join(gateway.communicate())
    assert gateway.returncode == 0
    assert "Traceback" not in said
    assert SECRET not in said


def test_demo_open_serves_the_console_and_opens_the_run(kx, folder, monkeypatch):
    browser = folder / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opening && mv opening opened\n')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    demo = kx.spawn("demo --open --listen 127.0.0.1:0")
    page = read_until(demo.stderr, "The console is at").split()[-1]
    eventually(Path("opened").exists)
    assert Path("opened").read_text().strip() == page
    gateway, _, run = page.partition("/#/runs/")
    assert kx.json(f"runs show {run} --endpoint {gateway}")["status"] == "finished"
    with urllib.request.urlopen(gateway) as answer:
        assert answer.headers.get_content_type() == "text/html"
    demo.terminate()
    assert demo.wait() == 0


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("run no-such-workflow", 1),
        ("run demo-research --set colour=red", 1),
        ("run demo-research --out absent/result.txt", 1),
        ("run demo-research --app broken.py", 1),
        ("demo --set colour=red", 1),
        ("worker --until-idle --app broken.py", 1),
        ("import broken.py", 1),
        ("import damaged.jsonl", 1),
        ("serve --dev-allow-local --listen nonsense", 2),
        ("serve --dev-allow-local --listen 127.0.0.1:0 --tls-cert broken.py", 2),
        ("serve --dev-allow-local --listen 127.0.0.1:0 --app broken.py", 1),
        ("serve --dev-allow-local --listen {taken}", 1),
        ("serve --dev-allow-local --listen 127.0.0.1:0 --metrics-listen {taken}", 1),
    ],
)
def test_a_refused_command_leaves_no_store(kx, folder, line, code):
    (folder / "broken.py").write_text("def broken(:\n")
    (folder / "damaged.jsonl").write_text('{"kind": "note", "ts": 1}\nnot json\n{}\n')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        kx.refuses(line.format(taken=f"127.0.0.1:{taken.getsockname()[1]}"), code=code)
    assert not (folder / "store").exists()
