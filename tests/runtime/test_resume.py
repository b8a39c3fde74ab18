import asyncio
import contextlib
import signal
from pathlib import Path

import pytest

import kortecx
from kortecx import current, facts, step, workflow
from kortecx.errors import InvalidInput, RunHeld
from kortecx.storage.protocols import RunQuery
from tests.runtime.reading import approve_all, kinds, said
from tests.support.gateway import eventually

RUN = "print(store.run(flow, key='k').result())"


def only_run(store):
    (row,) = store.journal.runs(RunQuery())
    return store.get(row.run_id)


def test_a_killed_run_resumes_at_once_and_ends_with_the_digest_of_a_whole_one(deployment, store):
    deployment.deploy("""
        @step
        def work(n):
            if n == 3: die()
            log(n)
            return n * n
        @workflow
        def flow(): return sum(work(n) for n in range(6))
    """)
    deployment.do(RUN, killed=True)
    assert deployment.do(RUN) == "55"
    assert deployment.log == list("012345")
    assert deployment.do("print(store.run(flow).state.digest)") == (
        store.state(store.journal.key("flow", "k").run_id).digest
    )


def test_concurrent_branches_each_get_their_own_result_in_any_order(deployment):
    deployment.deploy("""
        @step
        async def work(n):
            log(n)
            return f"result {n}"
        async def branch(n):
            await asyncio.sleep(0.01 * (19 - n if os.path.exists("died") else n))
            result = await work(n)
            if n == 10: die()
            return result
        @workflow
        async def flow():
            results = await asyncio.gather(*map(branch, range(20)))
            return results == [f"result {n}" for n in range(20)]
    """)
    deployment.do(RUN, killed=True)
    assert deployment.do(RUN) == "True"
    assert deployment.log.count("10") == 1


@pytest.mark.parametrize(("raises", "branch"), [("Quota", "declared 7"), ("()", "Quota")])
def test_a_resume_takes_the_same_except_branch(deployment, store, raises, branch):
    deployment.deploy(f"""
        class Quota(Exception):
            def __init__(self, *, left):
                super().__init__(f"only {{left}} left")
                self.left = left
        @step(raises={raises})
        def spend():
            log("spend")
            raise Quota(left=7)
        @workflow
        def flow():
            try: spend()
            except Quota as error: log(f"declared {{error.left}}: {{error}}")
            except kortecx.StepFailed as error: log(f"{{error.type_name}}: {{error.message}}")
            die()
    """)
    deployment.do(RUN, killed=True)
    deployment.do(RUN)
    assert deployment.log == ["spend", *[f"{branch}: only 7 left"] * 2]
    assert said(store, only_run(store), "failed")[0].error_type == "Quota"


def test_the_clock_ids_and_remarks_survive_crashes_without_repeating(deployment, store):
    deployment.deploy("""
        @step
        def ask_model():
            current().usage(model="m", input_tokens=10, output_tokens=1)
            die("in step", 3)
        @workflow
        def flow():
            log((kortecx.now(), kortecx.uuid()))
            current().verdict("fine")
            current().usage(model="outer", input_tokens=100)
            ask_model()
    """)
    for _ in range(3):
        deployment.do(RUN, killed=True)
    deployment.do(RUN)
    run = only_run(store)
    assert len(set(deployment.log)) == 1
    assert run.state.usage.input_tokens == 140
    assert len(said(store, run, "noted")) == 1


def test_retries_are_not_given_back_by_a_crash(deployment):
    deployment.deploy("""
        @step(retries=2, backoff_s=0)
        def work():
            if current().attempt == 2: die()
            log(current().attempt)
            raise OSError
        @workflow
        def flow(): work()
    """)
    deployment.do(RUN, killed=True)
    assert deployment.do("print(store.run(flow, key='k').status)") == "failed"
    assert deployment.log == ["1", "3", "4"]


def test_a_resume_serves_committed_steps_although_their_code_changed(deployment):
    source = """
        @step
        def first(): return "{}"
        @workflow
        def flow():
            result = first()
            die()
            return result
    """
    deployment.deploy(source.format("old"))
    deployment.do(RUN, killed=True)
    deployment.deploy(source.format("new"))
    assert deployment.do(RUN) == "old"


def test_of_eight_racing_resumers_one_executes(deployment):
    deployment.deploy("""
        @step
        def work():
            die()
            log("executed")
            time.sleep(0.3)
            return "done"
        @workflow
        def flow(): return work()
    """)
    deployment.do(RUN, killed=True)
    with contextlib.ExitStack() as stack:
        racers = [
            stack.enter_context(deployment.process(f"print(flush=True); wait_for('go'); {RUN}"))
            for _ in range(8)
        ]
        for racer in racers:
            racer.stdout.readline()
        (deployment.folder / "go").touch()
        assert [racer.communicate()[0].strip() for racer in racers] == ["done"] * 8
    assert deployment.log == ["executed"]


def test_an_owner_frozen_past_its_lease_cannot_append_when_thawed(deployment, store):
    deployment.deploy("""
        @step
        def work():
            log("started")
            if os.environ.get("SLOW"): wait_for("thawed")
            return os.environ.get("SLOW", "second")
        @workflow
        def flow(): return work()
    """)
    code = f"try: {RUN}\nexcept kortecx.KortecxError as error: print(type(error).__name__)"
    with deployment.process(code, lease_s=2, SLOW="first") as frozen:
        eventually(lambda: deployment.log)
        with pytest.raises(RunHeld):
            store.resume(only_run(store).id)
        frozen.send_signal(signal.SIGSTOP)
        assert deployment.do(RUN) == "second"
        head = store.journal.head()
        (deployment.folder / "thawed").touch()
        frozen.send_signal(signal.SIGCONT)
        assert frozen.communicate()[0].strip() == "LeaseLost"
    assert store.journal.head() == head


def test_ctrl_c_is_an_interruption_and_not_an_end(store):
    interrupts = [KeyboardInterrupt]

    @step
    def work():
        if interrupts:
            raise interrupts.pop()
        return "done"

    flow = workflow(lambda: work(), name="flow")
    with pytest.raises(KeyboardInterrupt):
        store.run(flow)
    run = only_run(store)
    assert kinds(store, run)[-1] == "run_interrupted"
    assert store.resume(run.id).result() == "done"


def test_cancelling_the_callers_task_leaves_the_run_resumable(store):
    async def main():
        started = asyncio.Event()

        @step(name="work")
        async def work():
            if not started.is_set():
                started.set()
                await asyncio.Event().wait()
            return "done"

        @workflow
        async def flow():
            return await work()

        task = asyncio.create_task(store.arun(flow, key="k"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await store.arun(flow, key="k")

    assert asyncio.run(main()).result() == "done"


gate = step(lambda: None, name="gate", approval=True)


def test_missing_deps_stop_a_resume_without_failing_the_run(store):
    run = store.run(workflow(lambda: gate() or current().deps["n"], name="flow"), deps={"n": 1})
    approve_all(store)
    store.worker().run_until_idle()
    assert store.resume(run.id).state.paused.reason == "deps"
    assert store.resume(run.id, deps={"n": 2}).result() == 2


def test_a_run_with_connections_never_goes_on_without_them(store):
    flow = workflow(lambda: gate() or len(current().connections), name="flow")
    run = store.run(flow, connections={"erp": "x"})
    approve_all(store)
    store.worker().run_until_idle()
    with pytest.raises(InvalidInput, match="connections"):
        store.resume(run.id)
    assert store.resume(run.id, connections={"erp": "x"}).result() == 1


def test_the_runtime_does_not_resume_past_a_fact_from_a_later_release(store):
    run = store.run(workflow(lambda: gate(), name="flow"))
    store.journal.append(run.id, [facts.decode(b'{"type":"teleported"}')])
    with pytest.raises(InvalidInput, match="teleported"):
        store.resume(run.id)


def test_secrets_reach_no_file_even_when_an_exception_quotes_them(tmp_path):
    class Client:
        def __init__(self):
            self.headers = {"Authorization": "Bearer sk-from-deps"}

    @step(ignore=("token",), raises=ValueError)
    def call(token):
        here = current()
        raise ValueError(
            f"refused {token} {here.connections['erp']} {vars(here.deps)} sk-from-deps"
        )

    with kortecx.open(tmp_path, trace_dir=tmp_path) as store:
        run = store.run(
            workflow(lambda: call("sk-ignored"), name="flow"),
            deps=Client(),
            connections={"erp": {"token": "sk-connection"}},
        )
        assert "refused [redacted]" in store.load(run.state.ended.error)
        stored = b"".join(p.read_bytes() for p in Path(tmp_path).rglob("*") if p.is_file())
    assert b"refused" in stored
    assert b"sk-" not in stored


def test_missing_deps_leave_no_effect_in_doubt(memory):
    send = step(lambda: current().deps["n"], name="send", effect=True, approval=True)
    run = memory.run(workflow(lambda: send()), deps={"n": 1})
    approve_all(memory)
    assert memory.resume(run.id).state.paused.reason == "deps"
    assert memory.resume(run.id, deps={"n": 2}).result() == 2


def test_a_stored_argument_is_no_secret_but_an_ignored_default_is(memory):
    @step(ignore=("seen", "key"))
    def call(topic, seen, key="sk-default"):
        seen.append(topic)
        raise ValueError(f"{key} cannot handle {topic}")

    def flow():
        try:
            call("the tides", [])
        except kortecx.StepFailed as error:
            raise RuntimeError(str(error.__cause__)) from None

    assert memory.load(memory.run(workflow(flow)).state.ended.error) == (
        "[redacted] cannot handle the tides"
    )
