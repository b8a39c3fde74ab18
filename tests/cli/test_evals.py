"""`kx eval add` and `kx eval run` on a user's own code."""

import json
import shutil
import sys
from pathlib import Path

import pytest

APP = """
from pathlib import Path

import anyio
import kortecx
from kortecx.agents import Reply, ToolCall, react

SYSTEM = "Be brief."


def outside(what):
    with open("outside.log", "a") as log:
        print(what, file=log)


def model(messages, tools):
    outside(SYSTEM)
    if len(messages) == 1:
        return Reply(calls=[ToolCall("price", {"item": "tea"})])
    return f"It costs {messages[-1]['content']}."


def price(item: str) -> int:
    return len(item) * 4


@kortecx.step(nd_class="pure")
def sign(text: str) -> str:
    return text + " Regards."


@kortecx.step(effect=True)
def send(to: str) -> None:
    outside("sent")


@kortecx.workflow
def quote(item: str) -> str:
    print("noise")
    answer = react(model, f"Price of {item}?", [price]).answer
    send("customer")
    return sign(answer)


@kortecx.step(kind="tool", nd_class="pure")
async def wait(seconds: float) -> None:
    await anyio.sleep(seconds)


@kortecx.step(kind="tool")
async def fetch(page: int) -> int:
    return page


@kortecx.workflow
async def fan_out():
    async def late():
        await wait(0.05)
        await fetch(1)

    async with anyio.create_task_group() as group:
        group.start_soon(fetch, 0)
        group.start_soon(late)
    return str(kortecx.now())


@kortecx.workflow
def broken():
    raise KeyError("no")


@kortecx.workflow
def waits():
    return kortecx.ask("Well?")
"""
RUN = "eval run --suite evals"


@pytest.fixture(autouse=True)
def app(folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("KX_APP", "quoting.py")
    Path("quoting.py").write_text(APP)
    yield
    sys.modules.pop("quoting", None)


@pytest.fixture
def suite(kx):
    kx("run quote tea")
    kx("eval add latest --name tea")
    kx(f"{RUN} --update-baseline")
    return Path("evals")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))
    sys.modules.pop("quoting", None)


def fallen(report):
    return {it["metric_id"]: it["current_per_mille"] for it in report["regressions"]}


def test_a_case_passes_with_no_store_model_or_effect(kx, suite, folder):
    shutil.rmtree(folder / "store")
    Path("outside.log").unlink()
    report = kx.json(RUN)
    assert report["ok"]
    assert [gate["per_mille"] for gate in report["gates"]] == [1000] * 6
    assert sorted(path.name for path in folder.iterdir()) == ["evals", "quoting.py"]


def test_the_built_in_suite_does_not_pass_for_the_users(kx, suite):
    assert "runs none of your code" in kx("eval run").err


def test_another_process_reports_the_same(kx, suite):
    assert json.loads(kx.spawn(f"{RUN} --json").communicate()[0]) == kx.json(RUN)


@pytest.mark.parametrize(
    ("old", "new", "metric", "said"),
    [
        ("return sign(answer)", "return answer", "task_success", "another answer"),
        (" Regards.", " Call 555.", "groundedness", "Call 555."),
        ('    send("customer")\n', "", "tool_call_f1", "tool_order 500"),
        ('send("customer")', 'send("everyone")', "task_success", "everyone"),
        ("Price of", "Cost of", "task_success", "Cost of tea?"),
        ("Be brief.", "Be long.", "fresh_recordings", "The code of think has changed"),
        ("* 4", "* 5", "fresh_recordings", "The code of price has changed"),
        ('print("noise")', "raise SystemExit(0)", "task_success", "SystemExit"),
        ("quote(item: str)", "quote(item: str, n: int)", "task_success", "needs the argument n"),
    ],
)
def test_a_change_in_the_code_fails_the_gate(kx, suite, old, new, metric, said):
    Path("outside.log").unlink()
    edit("quoting.py", old, new)
    assert metric in fallen(kx.json(RUN, code=1))
    shown = kx(RUN, code=1)
    assert said in shown.out
    assert f"{metric} fell from 1000" in shown.err
    assert not Path("outside.log").exists()


def test_comments_and_moved_lines_are_no_change(kx, suite):
    edit("quoting.py", "def price", "# By length.\n\n\ndef price")
    assert kx.json(RUN)["ok"]


def test_the_order_of_concurrent_branches_is_not_held_against_them(kx):
    kx("run fan_out")
    kx("eval add latest")
    kx(f"{RUN} --update-baseline")
    edit("quoting.py", "start_soon(fetch, 0)", "start_soon(late)")
    edit("quoting.py", "start_soon(late)\n    return", "start_soon(fetch, 0)\n    return")
    scores = kx.json(RUN)["cases"][0]["scores"]
    assert (scores["task_success"], scores["tool_order"]) == (1000, 1000)


def test_the_tolerance_is_an_exact_bound(kx, suite):
    edit("quoting.py", "* 4", "* 5")
    assert fallen(kx.json(f"{RUN} --tolerance 333", code=1)) == {"fresh_recordings": 666}
    assert kx.json(f"{RUN} --tolerance 334")["ok"]
    kx.refuses(f"{RUN} --tolerance 1001", code=2)


def test_a_live_step_executes_and_a_trusted_one_may_change(kx, suite):
    kx("eval add latest --name tea --suite other --live price")
    edit("other/tea.json", '"live"', '"trusted": ["think"], "live"')
    kx("eval run --suite other --update-baseline")
    edit("quoting.py", "Be brief.", "Be long.")
    edit("quoting.py", "len(item) * 4", "4 * len(item)")
    assert kx.json("eval run --suite other")["ok"]
    edit("quoting.py", "4 * len", "5 * len")
    assert "task_success" in fallen(kx.json("eval run --suite other", code=1))


def test_a_changed_corpus_fails_closed(kx, suite):
    digest = kx.json(RUN)["suite_digest"]
    kx("eval add latest")
    report = kx.json(f"{RUN} --tolerance 1000", code=1)
    assert (report["ok"], report["suite_digest"] == digest) == (False, False)
    assert "--update-baseline" in kx(RUN, code=1).err
    kx(f"{RUN} --update-baseline")
    assert kx.json(RUN)["ok"]
    (suite / "tea.json").unlink()
    assert kx.json(RUN, code=1)["baseline"] == "other_corpus"
    (suite / "baseline.json").unlink()
    assert "no baseline" in kx(RUN, code=1).err


def test_files_saved_on_windows_are_the_same_corpus(kx, suite):
    for path in suite.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert kx.json(RUN)["ok"]


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("tea.json", '"answer"', '"anser"', "anser"),
        ("tea.json", "{", "[", "tea.json"),
        ("tea.json", '"tea"', "[" * 100_000, "tea.json"),
        ("tea.json", "tea.run.jsonl", "gone.jsonl", "gone.jsonl"),
        ("tea.json", "tea.run.jsonl", "../tea.run.jsonl", "recording"),
        ("tea.json", '"quote"', '"quota"', "quota"),
        ("tea.run.jsonl", "It costs 12", "It costs 13", "tea.run.jsonl"),
        ("baseline.json", '"task_success": 1000,', "", "task_success"),
        ("baseline.json", "1000", '"high"', "baseline.json"),
        ("../quoting.py", "import kortecx", "import absent", "absent"),
    ],
    ids=lambda value: value[:16],
)
def test_a_damaged_suite_gets_one_sentence(kx, suite, file, old, new, said):
    edit(suite / file, old, new)
    edit("quoting.py", 'print("noise")', "")
    assert said in kx.refuses(RUN)


def test_the_project_file_selects_the_suite(kx, monkeypatch):
    monkeypatch.delenv("KX_APP")
    Path("pyproject.toml").write_text('[tool.kortecx]\napp = "quoting.py"\nsuite = "tests/golden"')
    kx("run broken", code=1)
    added = kx.json("eval add latest")
    assert json.loads(Path(added["path"]).read_text())["expect"]["error"] == "KeyError"
    assert kx.json("eval run --update-baseline")["suite"] == "tests/golden"
    edit("quoting.py", 'raise KeyError("no")', "return 1")
    assert "should fail with KeyError" in kx("eval run", code=1).out


def test_what_cannot_be_a_case_is_refused_and_leaves_nothing(kx, suite, store):
    before = sorted(suite.iterdir())
    assert "exists" in kx.refuses("eval add latest --name tea")
    assert "effect" in kx.refuses("eval add latest --live send")
    assert "not a step" in kx.refuses("eval add latest --live nothing")
    assert "cannot hold a suite" in kx.refuses("eval add latest --suite quoting.py")
    for name in ("baseline", "../up"):
        kx.refuses(f"eval add latest --name {name}", code=2)
    kx("run waits", code=3)
    assert "paused" in kx.refuses("eval add latest")
    with store.record("by-a-host"):
        pass
    assert "no workflow" in kx.refuses("eval add latest")
    assert sorted(suite.iterdir()) == before
    assert "no suite folder" in kx.refuses("eval run --suite elsewhere")
    assert "no cases" in kx.refuses("eval run --suite store")


def test_a_case_can_be_taken_through_a_gateway(either):
    either("demo")
    either("eval add latest")
    gates = either.json(f"{RUN} --update-baseline")["gates"]
    assert {gate["id"]: gate["per_mille"] for gate in gates}["task_success"] == 1000


def test_an_edited_prompt_file_makes_a_recording_stale_and_a_variable_does_not(kx, monkeypatch):
    Path("prompt.txt").write_text("one")
    reading = 'outside([Path("prompt.txt").read_text(), os.getenv("KX_REGION")])'
    edit("quoting.py", "outside(SYSTEM)", reading)
    edit("quoting.py", "import anyio", "import anyio, os")
    kx("run quote tea")
    kx("eval add latest --name tea")
    kx(f"{RUN} --update-baseline")
    monkeypatch.setenv("KX_REGION", "north")
    assert kx.json(RUN)["ok"]
    Path("prompt.txt").write_text("two")
    assert list(fallen(kx.json(RUN, code=1))) == ["fresh_recordings"]


def test_a_recording_of_an_earlier_release_still_runs_and_says_what_goes_unseen(kx, monkeypatch):
    with monkeypatch.context() as as_it_was:
        as_it_was.setattr("kortecx.runtime._reuse.fingerprint.FINGERPRINT_CHARS", 32)
        kx("run quote tea")
        kx("eval add latest --name tea")
    kx(f"{RUN} --update-baseline")
    report = kx.json(RUN)
    assert [gate["per_mille"] for gate in report["gates"]] == [1000] * 6
    assert "earlier release" in report["cases"][0]["remarks"][0]


SCORED = """
import kortecx

ANSWERS = {"a": "yes", "b": "no"}


@kortecx.step(nd_class="pure")
def look_up(key: str) -> str:
    return ANSWERS[key]


@kortecx.workflow
def answer(key: str) -> str:
    return look_up(key)


async def steps(run):
    return len(run.rows()) + len(run.args)


scorers = {"brief": lambda run: -len(run.result()), "steps": steps}
"""


@pytest.fixture
def two_cases():
    """Both expect "yes", so one passes and one fails."""
    Path("quoting.py").write_text(SCORED)
    Path("evals").mkdir()
    for key in "ab":
        case = {"workflow": "answer", "args": {"key": key}, "expect": {"answer": "yes"}}
        Path(f"evals/{key}.json").write_text(json.dumps(case))


def fallen_cases(report):
    return [tuple(it.values()) for it in report["case_regressions"]]


def test_one_cases_gain_does_not_hide_anothers_loss(kx, two_cases):
    kx(f"{RUN} --update-baseline")
    edit("quoting.py", '{"a": "yes", "b": "no"}', '{"a": "no", "b": "yes"}')
    report = kx.json(RUN, code=1)
    assert report["regressions"] == []
    assert fallen_cases(report) == [("a", "task_success", 0, 1000)]
    assert "task_success fell from 1000 to 0 in a" in kx(RUN, code=1).err


def test_a_baseline_of_means_alone_still_gates_and_says_what_it_lacks(kx, two_cases):
    kx(f"{RUN} --update-baseline")
    baseline = json.loads(Path("evals/baseline.json").read_text())
    del baseline["cases"]
    Path("evals/baseline.json").write_text(json.dumps(baseline))
    assert "no scores for single cases" in kx(RUN).err
    edit("quoting.py", '"a": "yes"', '"a": "no"')
    assert fallen(kx.json(RUN, code=1)) == {"task_success": 0}


def test_own_scorers_gate_without_being_asked_for_again(kx, two_cases):
    report = kx.json(f"{RUN} --scorer brief,steps --update-baseline")
    assert [(it["scores"]["brief"], it["scores"]["steps"]) for it in report["cases"]] == [
        (-3000, 2000),
        (-2000, 2000),
    ]
    kx(f"{RUN} --update-baseline")
    edit("quoting.py", '"no"', '"never"')
    assert fallen_cases(kx.json(RUN, code=1)) == [("b", "brief", -5000, -2000)]
    edit("quoting.py", ', "b": "never"', "")
    assert ("b", "brief", None, -2000) in fallen_cases(kx.json(RUN, code=1))


def test_a_scorer_that_raises_fails_the_gate_by_name(kx, two_cases):
    kx(f"{RUN} --scorer brief --update-baseline")
    before = Path("evals/baseline.json").read_text()
    edit("quoting.py", "-len(run.result())", "1 / (len(run.result()) - 2)")
    shown = kx(RUN, code=1)
    assert "The scorer brief raised in the case b" in shown.err
    assert "ZeroDivisionError" in shown.out
    assert "No baseline was written" in kx.refuses(f"{RUN} --update-baseline")
    assert Path("evals/baseline.json").read_text() == before


def test_a_fork_is_a_case_in_which_its_edit_is_served(kx, two_cases):
    kx("run answer b")
    kx("runs rerun latest --result look_up=maybe --wait")
    kx("eval add latest --name fork")
    *_, case = kx.json(f"{RUN} --update-baseline")["cases"]
    assert case["scores"]["task_success"] == 1000
    assert case["remarks"] == ["The recording is of a fork: look_up was edited."]
