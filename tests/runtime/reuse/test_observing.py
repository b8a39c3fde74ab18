"""Observing a step changes nothing for the host, and stores no value."""

import os
import pickle
import shutil
import sys
import threading

import pytest

import kortecx
from kortecx import facts, step, workflow


def run(store, fn):
    work = step(fn, name="work")
    return store.run(workflow(lambda: work(), name="flow"))


def manifests(store, run):
    outcomes = store.journal.read(run_id=run.id, kinds=["committed", "reused"])
    return [entry.fact.depends for entry in outcomes]


def test_a_profiler_and_a_tracer_keep_their_hooks_and_see_the_step(memory):
    seen = []

    def hook(frame, event, _):
        seen.append((frame.f_code.co_name, event))

    def body():
        return [sys.getprofile().__name__, sys.gettrace().__name__, os.getenv("HOME")][:2]

    before = sys.getprofile(), sys.gettrace()
    sys.setprofile(hook)
    sys.settrace(hook)
    try:
        result = run(memory, body).result()
    finally:
        sys.setprofile(before[0])
        sys.settrace(before[1])
    assert result == ["hook", "hook"]
    assert seen.count(("body", "call")) == 2


def test_the_environment_and_stat_behave_as_before(memory, tmp_path, monkeypatch):
    run(memory, lambda: None)
    monkeypatch.setenv("KX_SOME_VARIABLE", "1")
    assert os.environ.copy()["KX_SOME_VARIABLE"] == os.getenv("KX_SOME_VARIABLE") == "1"
    with pytest.raises(TypeError):
        os.environ[1]
    with pytest.raises(FileNotFoundError):
        os.stat(tmp_path / "absent")
    assert os.stat in os.supports_follow_symlinks
    assert pickle.loads(pickle.dumps(os.stat)) is os.stat
    (tmp_path / "link").symlink_to("absent")
    shutil.copy2(tmp_path / "link", tmp_path / "copy", follow_symlinks=False)
    assert os.readlink(tmp_path / "copy") == "absent"


def test_a_pipe_is_left_for_the_step_to_read(memory, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)

    def feed():
        writer = threading.Thread(target=pipe.write_text, args=("once",))
        writer.start()
        return writer

    writer = feed()
    first = run(memory, lambda: pipe.read_text())
    writer.join()
    writer = feed()
    again = memory.rerun(first.id)
    writer.join()
    assert (first.result(), again.result(), again.executed) == ("once", "once", 1)


def test_no_code_of_the_project_runs_to_look_at_an_object(memory):
    class Touchy:
        def fail(self, *_):
            raise SystemExit("It was touched.")

        __getattr__ = __repr__ = __eq__ = __len__ = __iter__ = __reduce_ex__ = fail
        __hash__ = None
        value = property(fail)

    held = [Touchy()]
    first = run(memory, lambda: len(held) or held[0].value)
    assert memory.rerun(first.id).id == first.id


def test_a_module_that_a_step_would_import_is_not_imported_for_it(memory, tmp_path, monkeypatch):
    (tmp_path / "kx_heavy.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)

    def body(rarely=False):
        if rarely:
            import kx_heavy

            return kx_heavy.WORD
        return None

    first = run(memory, body)
    assert memory.rerun(first.id).id == first.id
    assert "kx_heavy" not in sys.modules


def test_only_hashes_of_what_a_step_reads_are_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("KX_PASSWORD", "zebra-of-the-environment")
    file = tmp_path / "token.txt"
    file.write_text("zebra-of-a-file")
    held = {"token": "zebra-of-a-variable"}

    @step(ignore="token")
    def work(token):
        found = [os.environ["KX_PASSWORD"], file.read_text(), held["token"], token]
        return len([*found, kortecx.current().deps])

    with kortecx.open(tmp_path / "store") as store:
        flow = workflow(lambda: work("zebra-of-an-argument"))
        [pointer] = manifests(store, store.run(flow, deps="zebra-of-the-deps"))
        assert "env KX_PASSWORD" in store.load(pointer)["reads"]
    stored = [path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert b"zebra" not in b"".join(stored)


def test_a_plain_steps_dependencies_are_stored_once_in_a_run(memory):
    work = step(lambda n: n, name="work")
    first = memory.run(workflow(lambda count: [work(n) for n in range(count)]), {"count": 50})
    for each in (first, memory.rerun(first.id, {"count": 51})):
        stored = [pointer for pointer in manifests(memory, each) if pointer]
        assert len(stored) == 1
        assert len(memory.content.get(stored[0].ref)) < 200


def test_a_reason_from_an_odd_file_name_is_one_line(memory, tmp_path):
    file = tmp_path / "two\nlines\x1b[31m.txt"
    file.write_text("one")
    first = run(memory, lambda: file.read_text())
    file.write_text("two")
    [work] = memory.rerun(first.id).state.steps.values()
    assert work.proposed.why == facts.clean_name(f"{file.name} changed")
    assert work.proposed.why.isprintable()


def test_the_first_step_of_a_process_sees_the_same_environ_and_stat_as_the_later_ones(deployment):
    deployment.deploy("""
        from os import environ
        @step
        def work(): return [os.environ.get("A"), environ.get("B"), os.stat(".").st_ino]
        @workflow
        def flow(): return work()
    """)
    assert deployment.do("run = store.run(flow); print(store.rerun(run.id).executed)") == "0"
