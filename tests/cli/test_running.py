"""Running, re-running, replaying and deciding."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.cli.driver import SHOP, read_until
from tests.support.gateway import eventually


def ledger():
    path = Path("ledger.txt")
    return path.read_text().splitlines() if path.exists() else []


def suggested(result):
    """The commands under Next, without `kx` and their comments."""
    return re.findall(r"^  kx (.*?) +#", result.out + result.err, re.MULTILINE)


def status_of(kx, run):
    return kx.json(f"runs show {run}")["status"]


def test_steps_are_printed_and_then_the_receipt(either):
    lines = either("run quote tea --set count=3").out.splitlines()
    assert re.fullmatch(r"✓ describe · 3 letters  [\d.]+ m?s", lines[0])
    assert lines[1].startswith("✓ total")
    assert lines[lines.index("Answer") + 1] == "  a fine tea for 15"
    assert "100 tokens in, 20 out; cost unknown" in "".join(lines)


def test_a_step_is_printed_while_the_run_goes_on(either):
    process = either.spawn("run slow")
    assert process.stdout.readline().startswith("✓ describe")
    assert status_of(either, "latest") == "running"
    Path("gate").touch()
    assert "through for 5" in process.communicate()[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("true", True),
        ('"3"', "3"),
        ("[1]", [1]),
        ("a=b", "a=b"),
        ("NaN", "NaN"),
        ("", ""),
    ],
)
def test_a_value_that_parses_as_json_keeps_its_type(shop, text, value):
    result = shop.json("run parrot --set", f"value={text}")["result"]
    assert (result, type(result)) == (value, type(value))


def test_a_query_is_always_text(shop):
    assert shop.json("workflows run quote 42")["result"] == "a fine 42 for 5"


def test_what_a_workflow_prints_does_not_spoil_the_json(shop):
    ran = shop("run parrot hello --json")
    assert (ran.json["result"], ran.err) == ("hello", "a step's own print\n")


def test_a_key_returns_the_same_run(either):
    first, again = (either.json("run quote tea --key k1") for _ in range(2))
    assert again["instance_id"] == first["instance_id"]
    assert (first["executed"], again["executed"]) == (2, 0)
    assert "k1" in either.refuses("run quote coffee --key k1")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run nonesuch", "nonesuch"),
        ("run quote", "item"),
        ("run quote tea --set colour=red", "colour"),
        ("run quote tea --set count=many", "count"),
        ("run slow tea", "no arguments"),
        ("run quote tea --out no/such/file", "no/such/file"),
    ],
)
def test_a_bad_request_is_refused_before_a_run_starts(either, line, named):
    assert named in either.refuses(line)
    assert either.json("runs list")["runs"] == []


def test_a_failed_run_exits_1_and_leaves_the_out_file_alone(either):
    Path("result.txt").write_text("earlier")
    ran = either("run broken --out result.txt", code=1)
    assert "✗ explode · ValueError: out of stock" in ran.row("will retry")
    assert Path("result.txt").read_text() == "earlier"
    assert "Attempt 2: ValueError: out of stock" in either(suggested(ran)[0]).out


def test_a_rerun_says_what_was_reused_and_why_the_rest_ran(either):
    source = either.new_run("run quote tea")
    ran = either(f"runs rerun {source[:6]} --set count=2 --wait")
    assert ran.row("describe") == "= describe · 3 letters reused"
    assert ran.row("✓ total").endswith("ran because its input changed")
    assert "1 step executed, 1 reused" in ran.out
    compared = either(suggested(ran)[0]).out
    assert "first part at total" in compared
    assert "-a fine tea for 5\n  +a fine tea for 10" in compared
    assert either("diff latest").out == compared
    assert [run["source_run"] for run in either.json(f"runs list --source {source}")["runs"]] == [
        source
    ]
    forced = either.json(f"runs rerun {source} --redo describe --wait")
    assert (forced["executed"], forced["reused"]) == (1, 1)
    assert "Nothing differs" in either(f"runs rerun {source} --wait").err
    assert "not a re-run" in either.refuses(f"diff {source}")


def test_a_rerun_without_its_code_names_the_app(kx):
    kx("run quote tea --app", SHOP)
    assert re.search("--app .*shop", kx.refuses("runs rerun latest --set count=2 --wait"))


def test_a_rerun_asks_before_a_new_effect_unless_told_otherwise(shop):
    Path("bank-is-up").touch()
    run = shop.new_run("run wire --set amount=1")
    shop(f"runs rerun {run} --set amount=2 --wait", code=3)
    assert (
        "Proposed writes"
        in shop(f"runs rerun {run} --set amount=3 --effects propose --wait", code=None).out
    )
    shop(f"runs rerun {run} --set amount=4 --effects fire --wait")
    assert ledger() == ["wire 1", "wire 4"]


def test_replay_names_the_step_where_edited_code_parts(kx):
    shutil.copy(SHOP, "edited.py")
    kx("run quote tea --app", SHOP)
    assert "replays as recorded: 2 steps served" in kx("replay latest --app", SHOP).out
    Path("edited.py").write_text(Path(SHOP).read_text().replace("total(count)", "total(count + 1)"))
    assert "total" in kx("replay latest --app edited.py", code=1).err
    assert len(kx.json("runs list")["runs"]) == 1


def test_an_approval_shows_its_arguments_and_the_suggested_commands_finish_the_run(either):
    paused = either("run refund --set amount=10", code=3)
    listing, approve, resume = suggested(paused)
    assert "amount: 10" in either(listing).out
    [row] = either.json("workflows approvals")["approvals"]
    assert row.keys() >= {"approval_id", "instance_id", "mote_id"}
    assert ledger() == []
    assert "pay_back approved by support-lead" in either(f"{approve} --by support-lead").out
    assert "paid 10" in either(resume).out
    assert ledger() == ["refund 10"]
    assert "support-lead" in either.refuses(f"approvals reject {row['approval_id']}")
    assert either("approvals list").err == "Nothing is waiting for approval.\n"


def test_a_question_is_answered(either):
    paused = either("run paint", code=3)
    assert re.match(r"▸ consult\n  … \w+ · waits for an answer\n\n", paused.out)
    listing, approve, resume = suggested(paused)
    assert "Which colour?" in either(listing).out
    either(approve.replace("TEXT", "'deep blue'"))
    assert "a fine deep blue" in either(resume).out


def test_deciding_needs_no_code(kx):
    approval = kx.json("run refund --set amount=10 --app", SHOP, code=3)["pause"]["approval_id"]
    kx(f"workflows reject {approval} --approver support-lead --comment 'too much'")
    assert (
        kx.json("runs resume latest --app", SHOP)["result"] == "refused by support-lead: too much"
    )
    assert ledger() == []


@pytest.mark.parametrize(
    ("verdict", "result", "fired"),
    [("--happened --result by-hand", "by-hand", 1), ("send --fire-again", "sent", 2)],
)
def test_an_effect_in_doubt_is_settled(either, verdict, result, fired):
    run = either.new_run("run wire --set amount=7", code=3)
    listed = either("effects list").out
    assert all(text in listed for text in ("send in doubt", "amount: 7", "the bank hung up"))
    Path("bank-is-up").touch()
    assert "--happened" in either.refuses(f"effects settle {run}", code=2)
    either(f"effects settle {run} {verdict}")
    assert either.json(f"runs resume {run}")["result"] == result
    assert ledger() == ["wire 7"] * fired
    assert "no effect in doubt" in either.refuses(f"effects settle {run} --happened")


def test_a_limit_pauses_and_a_resume_raises_only_that_limit(either):
    items = """'items=["a", "b", "c"]'"""
    paused = either(f"run catalogue --set {items} --max-tokens 200 --max-cost 1.5", code=3)
    assert "Paused: limit" in paused.out
    assert either.json("runs resume latest --max-tokens 1000")["executed"] == 1
    assert either.json("runs show latest")["limits"] == {"tokens": 1000, "cost_usd": 1.5}


def test_a_timeout_exits_3_and_the_run_can_still_finish(either):
    waited = either.spawn("run slow --timeout 0.3")
    assert "Timed out" in waited.communicate()[1]
    assert waited.returncode == 3
    Path("gate").touch()
    assert either.json("runs resume latest")["result"] == "through for 5"


def test_a_hung_step_is_visible_and_after_a_kill_has_no_end(shop):
    process = shop.spawn("run slow")
    process.stdout.readline()
    eventually(lambda: "wait_for_gate" in shop("projection latest").out)
    assert "wait_for_gate running" in shop("projection latest").row("wait_for_gate")
    assert f"pid {process.pid}" in shop.refuses("runs resume latest")
    process.kill()
    process.wait()
    for line in (
        "runs list",
        "projection latest",
        "record latest",
        "trace latest",
        "receipt latest",
    ):
        assert "no end recorded" in shop(line).out
    assert shop.json("runs list --status interrupted")["runs"][0]["status"] == "interrupted"
    Path("gate").touch()
    assert shop.json("runs resume latest")["executed"] == 2


def test_ctrl_c_keeps_the_run_and_says_how_to_go_on(shop):
    process = shop.spawn("run slow")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    [said] = process.communicate()[1].strip().splitlines()
    assert process.returncode == 130
    Path("gate").touch()
    assert shop.json(said.partition("kx ")[2])["status"] == "finished"


def test_cancel_ends_a_paused_run(either):
    either("run refund --set amount=10", code=3)
    assert either("runs cancel latest").out.split()[-1] == "cancelled"
    assert either.json("runs resume latest", code=1)["status"] == "cancelled"


def test_runs_are_filtered(either):
    tagged = either.new_run("run quote tea --session s1 --tag urgent")
    failed = either.new_run("run broken", code=1)
    for option, run in [
        ("--name quote", tagged),
        ("--session s1", tagged),
        ("--tag urgent", tagged),
        ("--status failed", failed),
    ]:
        assert [row["instance_id"] for row in either.json(f"runs list {option}")["runs"]] == [run]
    row = either("runs list --usage").row(tagged)
    assert row.endswith("100 20 unknown tea a fine tea for 5 session s1, #urgent")
    assert either("runs list --tag none").err == "No run matches.\n"


def test_workflows_are_listed_without_making_a_store(shop, folder):
    listed = shop("workflows list").out
    assert "quote(item: str, count: int = 1)\n  Price an order.\n" in listed
    assert "demo-research(" in listed
    assert not (folder / "store").exists()


def test_a_worker_takes_queued_runs_and_reruns(shop):
    first = shop.new_run("run quote tea --no-wait")
    assert status_of(shop, first) == "queued"
    worked = shop.spawn("worker --until-idle").communicate()[0]
    assert f"{first[:8]}  ✓ describe · 3 letters" in worked
    assert f"{first[:8]}  finished" in worked
    assert suggested(shop("runs rerun latest --set count=2"))[0] == "worker"
    assert '"kind":"reused"' in shop.spawn("worker --until-idle --json").communicate()[0]
    assert shop("content get --run latest").out == "a fine tea for 10"


def test_sigterm_lets_a_workers_step_commit(shop):
    run = shop.new_run("run slow --no-wait")
    worker = shop.spawn("worker --drain 60")
    eventually(lambda: "wait_for_gate" in shop(f"projection {run}").out)
    worker.terminate()
    read_until(worker.stderr, "Stopping")
    Path("gate").touch()
    assert worker.wait() == 0
    assert "committed" in shop(f"trace {run} --step wait_for_gate --json").json["span"]["state"]


def test_the_trace_file_is_written_and_named_in_the_receipt(shop):
    ran = shop("run quote tea --trace-dir logs --trace-prefix agent")
    [path] = Path("logs").iterdir()
    assert path.name == f"agent-{shop.new_run('runs show latest')}.jsonl"
    assert ran.row("trace ").endswith(str(path))
    assert path.read_bytes() == shop("trace latest --jsonl").data


def test_the_project_file_gives_the_app_and_prices(kx):
    settings = f"[tool.kortecx]\r\napp = {SHOP!r}\r\nprices.scripted = {{input = 1000, output = 0}}"
    Path("pyproject.toml").write_text(settings, encoding="utf-8-sig", newline="")
    assert "cost $0.1000" in kx("run quote tea").out
    for wrong in ("[tool.kortecx]\napp = 3", "[tool.kortecx]\nprices = 3", "[tool"):
        Path("pyproject.toml").write_text(wrong)
        assert "pyproject.toml" in kx.refuses("run quote tea")


@pytest.mark.parametrize(
    "source", [None, "def (", "raise RuntimeError('no key')", "import nonesuch"]
)
def test_an_app_that_does_not_load_is_one_sentence(kx, source):
    if source:
        Path("bad_app.py").write_text(source)
    assert "bad_app.py" in kx.refuses("run quote --app bad_app.py")


def test_every_command_that_the_demo_suggests_works(kx):
    ran = kx("demo")
    assert all(text in ran.out for text in ("✓", "↺", "Answer", "Sources", "stand-in"))
    *commands, console = suggested(ran)
    assert console == "demo --open"
    assert len(commands) >= 3
    for line in commands:
        assert kx(line).out


def test_a_receipt_shows_follow_up_agents_and_their_proposed_writes(kx):
    answered = kx("run demo-chat 'what is a heap'")
    assert answered.row("demo-triage") == "demo-triage did not run: condition false"
    assert "\n    demo-notifier did not run: the chain was cut before it" in answered.out
    assert (
        "via demo-notifier" in kx("run demo-chat 'open nope'").out.partition("Proposed writes")[2]
    )


def test_the_demo_finishes_on_a_topic_with_no_hits(kx):
    assert kx.json("demo qqqzzz")["status"] == "finished"
