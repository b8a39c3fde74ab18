"""When a step is reused, in the cases that the table of edits cannot express."""

import functools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kortecx
from kortecx import current, step, views, workflow
from kortecx.runtime._reuse import objects
from kortecx.runtime.extending import DependsOn
from tests.golden import app as golden_app


def whys(run):
    return [each.proposed.why for each in run.state.steps.values()]


def test_what_a_reused_step_had_read_still_counts_in_the_next_rerun(store, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("one")
    work = step(lambda: prompt.read_text(), name="work")
    first = store.run(workflow(lambda n: work()), {"n": 1})
    second = store.rerun(first.id, {"n": 2})
    assert second.reused == 1
    prompt.write_text("two")
    third = store.rerun(second.id)
    assert (third.result(), whys(third)) == ("two", ["prompt.txt changed"])


def test_a_failure_that_the_workflow_caught_is_tried_again_once_its_cause_is_gone(memory, tmp_path):
    prompt = tmp_path / "prompt.txt"
    work = step(lambda: prompt.read_text(), name="work")

    def tolerant():
        try:
            return work()
        except kortecx.StepFailed:
            return "fallback"

    first = memory.run(workflow(tolerant))
    assert memory.rerun(first.id).id == first.id
    prompt.write_text("found")
    assert memory.rerun(first.id).result() == "found"


def test_only_the_arguments_and_version_of_a_vouched_step_count(memory, monkeypatch):
    def flow(version):
        work = step(lambda: os.getenv("KX_TONE"), name="work", vouched=True, version=version)
        return workflow(lambda: work(), name="flow")

    first = memory.run(flow(1))
    monkeypatch.setenv("KX_TONE", "dry")
    assert memory.rerun(first.id).id == first.id
    memory.start(flow(2))
    again = memory.rerun(first.id)
    assert (again.result(), whys(again)) == ("dry", ["its version changed"])


def test_what_an_integration_declares_counts_in_place_of_its_plumbing(memory):
    work = step(lambda body, declared: body(), name="work", ignore=("body", "declared"))

    @workflow
    def flow(call_id, instructions):
        return work(lambda: call_id, DependsOn({"instructions": instructions}))

    first = memory.run(flow, {"call_id": "1", "instructions": "a"})
    assert memory.rerun(first.id, {"call_id": "2"}).reused == 1
    assert whys(memory.rerun(first.id, {"instructions": "b"})) == ["instructions changed"]


def test_connections_count_although_they_are_not_stored(memory):
    work = step(lambda: len(current().connections["crm"]), name="work")
    first = memory.run(workflow(lambda: work()), connections={"crm": "east"})
    assert memory.rerun(first.id, connections={"crm": "east", "other": "x"}).id == first.id
    assert memory.rerun(first.id, connections={"crm": "south"}).result() == 5


def test_steps_that_start_while_another_fills_their_cache_are_reused(memory, tmp_path):
    (tmp_path / "prompt.txt").write_text("one")
    prompt = functools.cache(lambda: (tmp_path / "prompt.txt").read_text())

    has_read = [threading.Event(), threading.Event()]

    @step
    def work(n):
        text = prompt()
        has_read[n].set()
        has_read[1].wait(60)
        return text

    @workflow
    def flow(pad):
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(kortecx.bind(work), 0)
            has_read[0].wait(60)
            return [work(1), first.result()]

    first = memory.run(flow, {"pad": 1})
    prompt.cache_clear()
    again = memory.rerun(first.id, {"pad": 2})
    assert again.reused == 2, [step.proposed.why for step in again.state.steps.values()]
    (tmp_path / "prompt.txt").write_text("two")
    assert memory.rerun(first.id, {"pad": 3}).result() == ["two", "two"]


def test_a_step_whose_data_is_too_large_to_compare_executes_and_says_so(memory, monkeypatch):
    monkeypatch.setattr(objects, "OBJECTS_MAX", 50)
    pages = [[n] for n in range(100)]
    work = step(lambda: len(pages), name="work")
    again = memory.rerun(memory.run(workflow(lambda: work())).id)
    assert (again.result(), whys(again)) == (100, ["pages is too large to compare"])


def test_a_step_that_removes_a_file_does_so_in_a_rerun(memory, tmp_path):
    file = tmp_path / "draft.txt"
    file.touch()
    work = step(lambda: file.unlink(), name="work")
    first = memory.run(workflow(lambda: work()))
    file.touch()
    assert (whys(memory.rerun(first.id)), file.exists()) == (["it removes draft.txt"], False)


def test_a_module_that_a_step_could_not_import_counts(memory, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    @step
    def work():
        try:
            from kx_overrides import WORD
        except ImportError:
            return "plain"
        return WORD

    first = memory.run(workflow(lambda: work()))
    assert memory.rerun(first.id).id == first.id
    (tmp_path / "kx_overrides.py").write_text("WORD = 'dry'")
    monkeypatch.syspath_prepend(tmp_path)  # It makes the finders look again.
    assert memory.rerun(first.id).result() == "dry"


def test_another_build_of_an_installed_library_is_a_change(deployment):
    site = deployment.folder / "site-packages"
    about = site / "wordy-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: wordy\nVersion: 1.0\n")
    (about / "direct_url.json").write_text('{"url": "file:///wordy.whl", "archive_info": {}}')
    deployment.deploy(
        "import wordy\n@step\ndef work(): return wordy.word()\n@workflow\ndef flow(): return work()"
    )

    def build(word):
        (site / "wordy.py").write_text(f"def word(): return {word!r}")
        (about / "RECORD").write_text(f"wordy.py,sha256={word},9\n")

    env = {"PYTHONPATH": os.pathsep.join([str(site), os.getenv("PYTHONPATH", "")])}
    build("one")
    run_id = deployment.do("print(store.run(flow).id)", **env)
    build("two")
    why = f"print(*(s.proposed.why for s in store.rerun({run_id!r}).state.steps.values()))"
    assert deployment.do(why, **env) == "the installed wordy changed"


@pytest.fixture
def old_store(tmp_path):
    golden = Path(golden_app.__file__).with_name("format-1")
    with kortecx.open(shutil.copytree(golden, tmp_path / "old"), app=golden_app) as store:
        yield store


def test_steps_of_an_earlier_release_execute_again_but_its_effects_are_served(old_store):
    [waiting] = old_store.journal.pending("approval")
    old_store.approve(waiting.approval_id, by="test")
    source = old_store.resume(waiting.run_id)
    again = old_store.rerun(source.id)
    old = "an earlier release recorded too little of what it depends on"
    assert (again.result(), whys(again)) == (source.result(), [old, old, None])
    assert old_store.rerun(again.id).id == again.id


def test_what_a_rerun_would_cost_is_known_from_its_own_record_through_a_chain(store):
    @step
    def model(dollars):
        current().usage(model="m", input_tokens=1, cost_usd=dollars)

    first = store.run(workflow(lambda price: [model(1.0), model(price)]), {"price": 0.1})
    second = store.rerun(first.id, {"price": 0.3})
    third = store.rerun(second.id, {"price": 0.5})
    usage = views.fresh_usage(store.journal.read(run_id=third.id))
    assert (usage.total.cost_usd, usage.spent.cost_usd) == (1.5, 0.5)
