import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kortecx
from kortecx import current, step, workflow
from kortecx.errors import InvalidInput, NotFound
from kortecx.fold import fold
from tests.runtime.reading import approve_all, named, pause_detail, said, waiting


@pytest.fixture
def mailer():
    """A workflow that drafts a text and sends it, and the keys and texts that were sent."""
    sent = []

    @step(name="draft")
    def draft(topic) -> str:
        return topic.strip().upper()

    @step(name="send", effect=True, idempotent=True)
    def send(text) -> str:
        sent.append((text, current().idempotency_key))
        return "sent"

    @workflow
    def mail(topic: str, sign: str = "") -> str:
        return send(draft(topic))

    return mail, sent


def test_of_100_steps_exactly_the_5_that_a_change_feeds_execute(deployment):
    source = """
        PROMPT = "{}"
        @step
        def fixed(n): return n
        @step
        def fed(text, n):
            log(n)
            return f"{{PROMPT}} {{text}}"
        @workflow
        def flow(topic: str):
            text = topic
            for n in range(5):
                text = fed(text, n)
            return [fixed(n) for n in range(95)], text
    """
    again = "r = store.rerun({!r}, {}); print(r.executed, r.reused, r.id == {!r})"
    deployment.deploy(source.format("Write"))
    run_id = deployment.do("print(store.run(flow, {'topic': 'a'}).id)", PYTHONHASHSEED="1")
    assert deployment.do(again.format(run_id, {}, run_id), PYTHONHASHSEED="2") == "0 100 True"
    assert deployment.do(again.format(run_id, {"topic": "b"}, run_id)) == "5 95 False"
    deployment.deploy(source.format("Compose"))
    assert deployment.do(again.format(run_id, {}, run_id)) == "5 95 False"
    assert len(deployment.log) == 15


def test_a_diamond_recomputes_one_branch_and_the_join_and_says_why(store):
    left, right = (step(lambda x: x * 2, name=name) for name in ("left", "right"))
    join = step(lambda a, b: a + b, name="join")
    source = store.run(workflow(lambda x, y: join(left(x), right(y))), {"x": 1, "y": 2})
    run = store.rerun(source.id, {"y": 5})
    assert run.result() == 12
    assert [(s.reused_from, s.proposed.why) for s in run.state.steps.values()] == [
        (source.id, None),
        *[(None, "its input changed")] * 2,
    ]


def test_a_rerun_never_changes_its_source(store, mailer):
    source = store.run(mailer[0], {"topic": "a"})
    before = store.journal.read(run_id=source.id)
    store.rerun(source.id, {"topic": "b"}, effects="fire")
    store.rerun(source.id, redo=["draft"])
    assert store.journal.read(run_id=source.id) == before
    assert fold(before).digest == source.state.digest


def test_the_same_bytes_stop_a_change_spreading(store, mailer):
    mail, sent = mailer
    run = store.rerun(store.run(mail, {"topic": "a"}).id, {"topic": " a "})
    assert (run.result(), run.executed, run.reused, len(sent)) == ("sent", 1, 1, 1)


def test_children_are_reused_although_their_parents_arguments_changed(memory):
    leaf = step(lambda n: n, name="leaf")
    parent = step(lambda label: [label, leaf(1), leaf(1)], name="parent")
    source = memory.run(workflow(lambda label: parent(label)), {"label": "a"})
    run = memory.rerun(source.id, {"label": "b"})
    assert (run.result(), run.executed, run.reused) == (["b", 1, 1], 0, 2)


def test_reused_steps_keep_their_notes_and_add_no_usage(memory):
    @step
    def model():
        current().usage(model="m", input_tokens=5)
        current().verdict("good")
        return str(kortecx.uuid())

    source = memory.run(workflow(lambda n: model()), {"n": 1})
    run = memory.rerun(source.id, {"n": 2})
    assert run.result() == source.result()
    assert (run.state.usage.calls, len(said(memory, run, "noted"))) == (0, 1)


def test_failed_steps_execute_again_unless_the_source_finished_and_nothing_differs(memory):
    outcomes = [1, 0, 0]
    flaky = step(lambda: 1 // outcomes.pop(), name="flaky", vouched=True)

    def tolerant():
        try:
            return flaky()
        except kortecx.StepFailed:
            return "fallback"

    finished = memory.run(workflow(tolerant))
    assert memory.rerun(finished.id).id == finished.id
    failed = memory.run(workflow(lambda: flaky()))
    assert (failed.status, memory.rerun(failed.id).result()) == ("failed", 1)


def test_an_effect_that_the_source_did_not_commit_asks_first(store, mailer):
    mail, sent = mailer
    run = store.rerun(store.run(mail, {"topic": "a"}).id, {"topic": "b"})
    assert (run.status, len(sent)) == ("paused", 1)
    approve_all(store)
    assert store.resume(run.id).result() == "sent"
    assert [text for text, _ in sent] == ["A", "B"]


def test_effects_can_be_proposed_and_then_fired(store, mailer):
    mail, sent = mailer
    trial = store.rerun(store.run(mail, {"topic": "a"}).id, {"topic": "b"}, effects="propose")
    assert (trial.result(), len(sent)) == ({"operation": "send", "arguments": {"text": "B"}}, 1)
    assert store.rerun(trial.id, effects="propose").id == trial.id
    assert (store.rerun(trial.id, effects="fire").result(), len(sent)) == ("sent", 2)


def test_an_effect_that_fired_elsewhere_in_the_family_asks_even_under_fire(store, mailer):
    mail, sent = mailer
    source = store.run(mail, {"topic": "a"})
    first = store.rerun(source.id, {"topic": "b"}, effects="fire")
    second = store.rerun(source.id, {"topic": "b"}, effects="fire")
    assert first.id[:8] in pause_detail(store, second)
    approve_all(store)
    store.resume(second.id)
    assert len({key for _, key in sent}) == len(sent) == 3


def test_an_approval_lapses_when_a_relative_fires_the_effect_first(store):
    paid = []
    pay = step(lambda amount: paid.append(amount), name="pay", effect=True, approval=True)
    source = store.run(workflow(lambda amount: pay(amount)), {"amount": 10})
    approve_all(store)
    other = store.rerun(source.id, {"amount": 1000}, effects="fire")
    assert (other.status, paid) == ("paused", [])
    twin = store.rerun(source.id, effects="fire")
    store.approve(waiting(store)[-1].approval_id)
    assert store.resume(twin.id).status == "finished"
    assert (store.resume(source.id).status, paid) == ("paused", [10])


def test_redo_of_an_effect_asks(memory, mailer):
    mail, sent = mailer
    run = memory.rerun(memory.run(mail, {"topic": "a"}).id, redo=["send"], effects="fire")
    assert (run.status, len(sent)) == ("paused", 1)


def test_a_read_is_reused_only_until_the_family_stages_an_effect(store):
    read = step(lambda: "balance", name="read", nd_class="read")
    write = step(lambda n: n, name="write", effect=True)
    source = store.run(workflow(lambda n, pad=0: [read(), write(n)]), {"n": 1})
    assert named(store.rerun(source.id, {"pad": 1}), "read")[0].reused_from == source.id
    store.rerun(source.id, {"n": 2}, effects="fire")
    assert "effect" in named(store.rerun(source.id, {"pad": 1}), "read")[0].proposed.why


def test_a_queued_rerun_reuses_under_a_worker(store, mailer):
    source = store.run(mailer[0], {"topic": "a"})
    queued = store.rerun(source.id, {"sign": "x"}, wait=False)
    assert queued.state.queued
    store.worker().run_until_idle()
    assert {s.reused_from for s in store.state(queued.id).steps.values()} == {source.id}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"changes": {"topik": "b"}}, "Did you mean topic"),
        ({"changes": {"topic": 3}}, "topic"),
        ({"redo": ["drafts"]}, "draft, send"),
        ({"effects": "maybe"}, "ask, propose or fire"),
    ],
)
def test_a_bad_rerun_is_refused_before_it_starts(memory, mailer, options, message):
    source = memory.run(mailer[0], {"topic": "a"})
    with pytest.raises(InvalidInput, match=message):
        memory.rerun(source.id, **options)
    assert memory.journal.head() == source.state.seq


def test_without_the_code_the_error_says_which_app_to_pass(deployment, store):
    deployment.deploy("@workflow\ndef flow(): pass")
    run_id = deployment.do("print(store.run(flow).id)")
    with pytest.raises(NotFound, match=r"--app app\.py"):
        store.rerun(run_id)


@pytest.mark.parametrize("attempt", range(3))
def test_relatives_that_race_fire_an_effect_once(store, attempt):
    together, sent = threading.Barrier(2), []
    meet = step(lambda n: None, name="meet")
    send = step(lambda n: sent.append(n), name="send", effect=True)

    def flow(n):
        meet(n)
        if n:
            together.wait(60)
        send(n)

    source = store.run(workflow(flow), {"n": 0})
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: store.rerun(source.id, {"n": 1}, effects="fire"), "ab"))
    assert sent.count(1) == [run.status for run in runs].count("finished") <= 1


def test_an_approval_that_gates_no_effect_is_asked_for_again(memory):
    review = step(lambda: True, name="review", approval=True)
    source = memory.run(workflow(lambda amount: review() and amount), {"amount": 10})
    approve_all(memory)
    memory.resume(source.id)
    assert memory.rerun(source.id, {"amount": 1000}).status == "paused"


def test_a_fix_may_drop_a_parameter(memory):
    source = memory.run(workflow(lambda a, b: a / b, name="flow"), {"a": 1, "b": 0})
    memory.start(workflow(lambda a: a, name="flow"), {"a": 0})
    assert memory.rerun(source.id).result() == 1
