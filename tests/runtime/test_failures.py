import asyncio
import threading
import time

import pytest

from kortecx import RunNotFinished, StepFailed, current, step, workflow
from tests.runtime.reading import named, run_of, said


def test_retries_back_off_and_each_attempt_is_recorded(store):
    began = []

    @step(retries=3, backoff_s=0.05)
    def flaky():
        began.append(time.monotonic())
        if current().attempt < 3:
            raise OSError("not yet")
        return current().attempt

    run = run_of(store, lambda: flaky())
    assert run.result() == 3
    assert [f.will_retry for f in said(store, run, "failed")] == [True, True]
    assert began[1] - began[0] >= 0.05
    assert began[2] - began[1] >= 0.1


def test_a_failure_reaches_the_caller_as_step_failed_with_its_cause(memory):
    @step
    def breaks():
        raise KeyError("door")

    def flow():
        with pytest.raises(StepFailed) as caught:
            breaks()
        assert isinstance(caught.value.__cause__, KeyError)
        return caught.value.type_name, caught.value.message

    assert run_of(memory, flow).result() == ("KeyError", "'door'")
    assert memory.journal.failed_runs(limit=5) == []


def test_an_uncaught_failure_ends_the_run_and_names_the_step_where_it_began(memory):
    inner = step(lambda: 1 / 0, name="inner")
    outer = step(lambda: inner(), name="outer")
    run = run_of(memory, lambda: outer())
    assert (run.status, run.state.ended.step) == ("failed", named(run, "inner")[0].id)
    with pytest.raises(RunNotFinished, match="ZeroDivisionError: division by zero"):
        run.result()


def test_a_result_that_cannot_be_stored_is_not_retried(memory):
    run = run_of(memory, lambda: step(lambda: {"lock": threading.Lock()}, name="s", retries=3)())
    assert [f.reason_class for f in said(memory, run, "failed")] == ["unencodable"]
    with pytest.raises(RunNotFinished, match="lock"):
        run.result()


def test_a_50_mb_result_commits_with_a_small_fact(store):
    run = run_of(store, lambda: len(step(lambda: bytes(50_000_000), name="big")()))
    assert run.result() == 50_000_000
    assert max(len(fact.data) for fact in store.journal.stored(run_id=run.id)) < 1000


def test_a_result_past_the_limit_fails_once_by_name(memory):
    from kortecx.values import VALUE_BYTES_MAX

    huge = step(lambda: bytes(VALUE_BYTES_MAX + 1), name="huge", retries=2)
    run = run_of(memory, lambda: huge())
    assert len(said(memory, run, "failed")) == 1
    with pytest.raises(RunNotFinished, match=r"TooLarge.*huge"):
        run.result()


def test_a_step_that_changes_its_arguments_fails(memory):
    appends = step(lambda messages: messages.append("x"), name="appends")
    run = run_of(memory, lambda: appends(["a"]))
    assert run.state.ended.reason_class == "mutated_input"


def test_a_timed_out_attempt_is_abandoned_and_its_late_result_refused(store):
    release, late = threading.Event(), threading.Event()

    @step(timeout_s=0.5, retries=1, backoff_s=0)
    def slow():
        if current().attempt == 2:
            release.set()
            late.wait()
            return "second"
        release.wait()
        try:
            return step(lambda: 1, name="late")()
        finally:
            late.set()

    run = run_of(store, lambda: slow())
    assert run.result() == "second"
    assert [f.reason_class for f in said(store, run, "failed")] == ["timeout"]
    assert named(run, "late") == []


def test_an_async_step_is_cancelled_at_its_timeout(memory):
    @step(timeout_s=0.05, raises=TimeoutError)
    async def hangs():
        await asyncio.Event().wait()

    async def flow():
        try:
            await hangs()
        except TimeoutError as error:
            return str(error)

    assert "longer than 0.05 s" in run_of(memory, flow).result()


def test_a_parents_retry_serves_children_that_committed_and_repeats_those_that_failed(store):
    calls = []

    @step
    def child(name):
        calls.append(name)
        if calls == ["a", "b"]:
            raise OSError
        return name

    @step(retries=1, backoff_s=0)
    def parent():
        return child("a") + child("b")

    run = run_of(store, lambda: parent())
    assert (run.result(), calls, run.executed) == ("ab", ["a", "b", "b"], 2)
    assert {s.parent for s in named(run, "child")} == {named(run, ".parent")[0].id}
    assert store.replay(run.id).result() == "ab"


def test_credentials_are_redacted_from_an_error_and_ordinary_strings_are_not(memory):
    @step(ignore=("login", "request_id"))
    def refund(login, request_id):
        deps = current().deps
        raise ValueError(f"{login} {deps['token']} {request_id} {deps['tool']} {deps['orders']}")

    told = []

    def flow():
        try:
            refund("open sesame", "req-12345")
        except StepFailed as error:
            told.append(error.message)
            raise

    deps = {"token": "plainword", "tool": "lookup_order", "orders": ["ORD-100123"]}
    run = memory.run(workflow(flow), deps=deps)
    assert told == ["[redacted] [redacted] req-12345 lookup_order ['ORD-100123']"]
    assert memory.load(run.state.ended.error) == (
        "[redacted] [redacted] req-12345 [redacted] ['[redacted]']"
    )
