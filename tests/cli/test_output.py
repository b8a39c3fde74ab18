"""What reaches a terminal, a pipe and a program."""

import json
import math
import re
import signal
import sys

import pytest

from kortecx import facts, values
from kortecx_cli import progress
from kortecx_cli.render.common import tree_prefixes
from tests.cli.driver import read_until

NASTY = "a\x1b]0;title\x07\x1b[2J\x9b31m\rb\u202ec"
DRIVING = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
COLOUR = re.compile(r"\x1b\[\d+m")


def test_users_text_cannot_drive_the_terminal(shop, store):
    with store.record("job", args={NASTY: NASTY}) as run:
        with run.step(NASTY, input=NASTY, agent=NASTY) as step:
            step.usage(model=NASTY, provider=NASTY, role=NASTY, input_tokens=1)
            step.tool(NASTY, target=NASTY)
            step.verdict(NASTY, detail=NASTY)
            step.trace(NASTY, summary=NASTY)
            step.note(NASTY, NASTY)
            step.kickback(NASTY, NASTY)
            step.sources([{"title": NASTY, "quote": NASTY, "url": NASTY}])
            step.propose_write(NASTY, NASTY)
            step.commit(NASTY)
        run.finish(NASTY)
    with store.record("asks") as asking:
        asking.step("ask", input=NASTY).request_approval(NASTY)
        asking.pause("approval", NASTY)
    shown = [
        shop("run broken", NASTY, code=1),
        shop("feedback submit --rating up --message-id m --comment", NASTY),
    ]
    shown += [
        shop(f"{line} {run.id}") for line in ("receipt", "record", "runs show", "diff latest")
    ]
    shown += [shop(f"trace {run.id} --step {step.id}"), shop(f"receipt {asking.id}")]
    shown += [shop(f"{noun} list") for noun in ("alerts", "feedback", "approvals")]
    assert all("\\x1b" in result.out for result in shown[2:])
    shown += map(
        shop, (f"trace {run.id}", f"projection {run.id}", "events --all", "telemetry summary")
    )
    shown += [shop("record", NASTY, code=1), shop("runs list", NASTY, code=2)]
    for result in shown:
        assert not DRIVING.search(result.out + result.err), result


def test_raw_content_and_json_are_escaped_on_a_terminal_only(shop):
    shop("run parrot", NASTY)
    assert shop("content get --run latest").out == NASTY
    assert not DRIVING.search(shop.on_terminal("content get --run latest").replace("\r\n", "\n"))
    shown = shop.on_terminal("receipt latest --json")
    assert "\x9b" not in shown
    assert json.loads(shown)["answer"]["value"] == NASTY
    shop("run binary")
    assert "--out" in shop.on_terminal("content get --run latest")


def test_colour_is_only_for_a_terminal(shop):
    shop("run quote tea")
    plain, coloured = shop("runs list").out, shop.on_terminal("runs list")
    assert "\x1b[32mfinished" in coloured
    assert COLOUR.sub("", coloured).split() == plain.split()
    assert "\x1b" not in plain + shop.on_terminal("runs list", NO_COLOR="1")


def test_awkward_values_leave_as_strict_json(either):
    nul, surrogate, nan, inf, zero, big, raw = values.from_json(
        either.json("run awkward")["result"]
    )
    assert (nul, surrogate, inf, big, raw) == ("\x00", "\udc00", math.inf, 2**70, b"\xff")
    assert math.isnan(nan)
    assert math.copysign(1, zero) == -1
    for line in (
        "events --all --json",
        "trace latest --jsonl",
        "record latest --json",
        "receipt latest --json",
    ):
        assert either(line).json_lines
    assert "1180591620717411303424" in either("receipt latest").out


@pytest.fixture
def long_run(store):
    with store.record("long") as run:
        for number in range(1200):
            run.note("tick", number)
    return run.id


def test_events_come_whole_across_pages(either, long_run):
    assert [event["seq"] for event in either("events --run latest --json").json_lines] == [
        *range(1, 1203)
    ]


@pytest.mark.parametrize("line", ["events --all", "export latest", "record latest", "--help"])
def test_a_closed_pipe_is_quiet(kx, long_run, line):
    process = kx.spawn(line)
    process.stdout.close()
    assert process.stderr.read() == ""


def test_a_closed_pipe_does_not_stop_a_run(shop):
    process = shop.spawn("run quote tea")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)
    assert shop.json("runs show latest")["status"] == "finished"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it ends at the next event")
def test_an_idle_tail_ends_when_its_reader_does(either):
    either("run quote tea")
    process = either.spawn("events --all --follow")
    read_until(process.stdout, "run_ended")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_ctrl_c_ends_a_tail_quietly(either):
    either("run quote tea")
    process = either.spawn("events --all --follow")
    read_until(process.stdout, "run_ended")
    process.send_signal(signal.SIGINT)
    assert (process.stderr.read(), process.wait()) == ("", 130)


def test_progress_on_a_terminal_is_one_line_that_is_cleared(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.Progress() as shown:
        shown.show("Reading \x1b[2J.json", 1, 4)
    assert capsys.readouterr().err == "\rReading \\x1b[2J.json 25%\x1b[K\r\x1b[K"


def test_nested_steps_are_drawn_as_a_tree(kx, store):
    with store.record("job") as run, run.step("outer"):
        with run.step("first"), run.step("leaf"):
            pass
        with run.step("second"):
            pass
    for line in ("projection latest", "trace latest"):
        drawn = re.findall(r"^([│├└─ ]*[a-z]+) +(?:committed|OK)", kx(line).out, re.MULTILINE)
        assert drawn == ["outer", "├─ first", "│  └─ leaf", "└─ second"]


def test_a_very_deep_tree_stays_narrow():
    assert max(map(len, tree_prefixes(range(5000)))) < 80


def test_wide_characters_keep_columns_aligned(kx, store):
    for name in ("調査", "abcd"):
        with store.record(name):
            pass
    narrow, wide = kx("runs list").out.splitlines()[1:]
    assert narrow.index("finished") == wide.index("finished") + 2


def test_a_step_is_found_by_name_number_or_id(either):
    either("""run catalogue --set 'items=["a", "b"]'""")
    second = either.json("projection latest")["motes"][1]
    for option in (
        "--step describe#2",
        f"--mote {second['mote_id'][:8]}",
        f"--ref {second['result_ref'][:12]}",
    ):
        assert either(f"content get --run latest {option}").out == "a fine b"
    assert "describe#1, describe#2" in either.refuses("trace latest --step describe")
    assert "no step 'nope'" in either.refuses("trace latest --step nope")


def test_a_refused_tool_is_told_from_a_fired_one(kx, store):
    step, chain = "a" * 64, "b" * 64
    fired = facts.TurnTaken(step, chain, 1, "tool", ("read",))
    refused = facts.TurnTaken(step, chain, 2, "rejected", ("delete",))
    store.journal.create("c" * 32, [facts.RunRegistered("job"), fired, refused])
    listed = kx("react list latest").out
    assert "refused: delete" in listed
    assert listed.count("refused") == 1


def test_an_imported_run_is_listed_where_it_started(kx, store):
    with store.record("today"):
        pass
    store.journal.create("c" * 32, [facts.RunRegistered("long-ago", mode="imported", at_ms=1)])
    listed = kx("runs list").out
    assert listed.index("today") < listed.index("long-ago")


@pytest.mark.parametrize(("typed", "stored"), [("3.10", "3.10"), ("3.5", 3.5), ("7", 7)])
def test_an_answer_keeps_its_digits(kx, store, typed, stored):
    with store.record("interview") as run:
        approval_id = run.step("ask").request_approval("Which version?", question=True)
        run.pause("question")
    kx(f"approvals approve {approval_id} --answer {typed}")
    [entry] = store.journal.read(run_id=run.id, kinds=["approval_decided"])
    assert store.load(entry.fact.answer) == stored
