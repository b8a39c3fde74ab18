"""After an edit, nothing that a run has fired or been told is repeated, denied or misapplied."""

import dataclasses
import io
from datetime import timedelta

import pytest

import kortecx
from kortecx import KxClient, step, workflow
from kortecx.errors import Conflict, InvalidInput, ReplayDiverged
from kortecx.formats import export_run, import_runs
from kortecx.testing import ManualClock
from tests.runtime.reading import approve_all, named, pause_detail, waiting


class Shop:
    """A workflow whose body a test replaces, as a deploy would."""

    def __init__(self, store):
        self.store = store
        self.fired = []

    def effect(self, name, **options):
        return step(
            lambda *args: self.fired.append((name, *args)), name=name, effect=True, **options
        )

    def start(self, body):
        self.run = self.store.run(workflow(body, name="flow"), key="k")
        return self.run

    def deploy(self, body, answer="yes"):
        for pending in waiting(self.store):
            if self.store.state(pending.run_id).steps[pending.step].request.question:
                self.store.approve(pending.approval_id, answer=answer)
        return self.start(body)

    def accept(self):
        assert self.run.state.paused.reason == "diverged"
        approve_all(self.store)
        self.run = self.store.resume(self.run.id)
        return self.run


@pytest.fixture
def shop(memory):
    return Shop(memory)


def ask():
    return kortecx.ask("Go on?")


def test_a_renamed_effect_waits_among_the_approvals_and_fires_once_accepted(store):
    shop = Shop(store)
    charge, renamed, ship = map(shop.effect, ("charge", "charge_card", "ship"))
    shop.start(lambda: [charge(5), ask()])
    run = shop.deploy(lambda: [renamed(5), ask(), ship()])
    (listed,) = KxClient(store).approvals.list().approvals
    assert "charge_card" in listed.prompt
    assert f"{named(run, 'charge')[0].id[:8]} (charge, which fired)" in listed.prompt
    assert (shop.fired, KxClient(store).alerts.list().alerts) == ([("charge", 5)], [])
    assert shop.accept().status == "finished"
    assert shop.fired == [("charge", 5), ("charge_card", 5), ("ship",)]


def test_rejecting_a_divergence_cancels_the_run(store):
    shop = Shop(store)
    shop.start(lambda: [shop.effect("charge")(), ask()])
    run = shop.deploy(lambda: shop.effect("pay")())
    store.reject(waiting(store)[0].approval_id)
    assert (store.get(run.id).status, shop.fired) == ("cancelled", [("charge",)])


def test_restoring_the_code_withdraws_the_divergence(store):
    shop = Shop(store)
    charge = shop.effect("charge")
    shop.start(lambda: [charge(5), ask()])
    shop.deploy(lambda: [charge(50), ask()])
    (stale,) = waiting(store)
    run = shop.deploy(lambda: [charge(5), ask(), kortecx.ask("Anything else?")])
    assert [pending.step for pending in waiting(store)] == [run.state.paused.step]
    with pytest.raises(Conflict, match="withdrawn"):
        store.reject(stale.approval_id)


def test_a_divergence_that_returns_is_a_new_request(shop):
    pay = shop.effect("pay")
    shop.start(lambda: [pay(5), ask()])

    def diverge():
        run = shop.start(lambda: [pay(6), ask()])
        request = run.state.steps[run.state.paused.step].request
        assert request.approval_id[:8] in pause_detail(shop.store, run)
        return request.approval_id

    first = diverge()
    assert diverge() == first
    shop.start(lambda: [pay(5), ask()])
    second = diverge()
    assert diverge() == second != first
    with pytest.raises(Conflict, match="withdrawn"):
        shop.store.approve(first)


def test_accepting_an_inserted_effect_does_not_cover_a_renamed_one(shop):
    notify, charge, renamed = map(shop.effect, ("notify", "charge", "charge_card"))
    shop.start(lambda: [charge(5), ask()])
    shop.deploy(lambda: [notify(), renamed(5), ask()])
    assert shop.accept().state.paused.reason == "diverged"
    assert shop.fired == [("charge", 5), ("notify",)]


def test_an_effect_inserted_ahead_finishes_once_accepted(shop):
    notify, charge = map(shop.effect, ("notify", "charge"))
    shop.start(lambda: [charge(), ask()])
    shop.deploy(lambda: [notify(), charge(), ask()])
    assert (shop.accept().status, shop.fired) == ("finished", [("charge",), ("notify",)])


def denies():
    return "No refund was made."


def breaks():
    raise KeyError("a bug in the deploy")


@pytest.mark.parametrize(("body", "status"), [(denies, "finished"), (breaks, "failed")])
@pytest.mark.parametrize("inside_a_step", [False, True])
def test_a_run_does_not_end_as_if_it_had_not_paid(shop, body, status, inside_a_step):
    def as_flow(code):
        parent = step(lambda: code(), name="parent")
        return (lambda: parent()) if inside_a_step else code

    refund = shop.effect("refund")
    shop.start(as_flow(lambda: [refund(), ask()]))
    run = shop.deploy(as_flow(body))
    assert "(refund, which fired)" in pause_detail(shop.store, run)
    assert shop.store.resume(run.id).state.paused.reason == "diverged"
    assert shop.accept().status == status


def test_a_rejection_is_not_escaped_by_renaming_the_step(shop):
    shop.start(lambda: shop.effect("refund", approval=True)(10))
    shop.store.reject(waiting(shop.store)[0].approval_id)
    run = shop.deploy(lambda: shop.effect("pay_back")(10))
    assert (run.state.paused.reason, shop.fired) == ("diverged", [])


def test_an_approval_asked_anew_replaces_the_old_one(shop):
    refund = shop.effect("refund", approval=True)
    shop.start(lambda: refund(10))
    approve_all(shop.store)
    shop.deploy(lambda: refund(1000))
    approve_all(shop.store)
    assert (shop.store.resume(shop.run.id).status, shop.fired) == ("finished", [("refund", 1000)])


def test_a_retry_that_no_longer_reaches_its_compensation_pauses(shop):
    reserve, release = map(shop.effect, ("reserve", "release"))
    outcomes = [OSError("declined")]

    @step
    def pay():
        if outcomes:
            raise outcomes.pop()

    @step(retries=1, backoff_s=0)
    def order():
        reserve()
        try:
            pay()
        except kortecx.StepFailed:
            release()
            raise

    run = shop.start(lambda: order())
    assert "(release, which fired)" in pause_detail(shop.store, run)


draft = step(lambda prompt: f"from {prompt}", name="draft")


def announcing(shop, prompt, before=lambda: None):
    post = shop.effect("post")

    def body():
        before()
        text = draft(prompt)
        if kortecx.ask("Is it good?") == "yes":
            kortecx.ask("Now?")
            post(text)

    return body


def test_an_answer_lapses_when_the_work_before_it_is_redone(store):
    shop = Shop(store)
    shop.start(announcing(shop, "v1"))
    shop.deploy(announcing(shop, "v1"))
    run = shop.deploy(announcing(shop, "v2"))
    assert "Is it good?" in pause_detail(store, run)
    assert "draft has been done anew" in pause_detail(store, run)
    assert "Now?" in pause_detail(store, shop.deploy(announcing(shop, "v2")))
    assert shop.deploy(announcing(shop, "v2")).status == "finished"
    assert shop.fired == [("post", "from v2")]


def test_an_answer_about_new_work_does_not_cover_a_rollback(shop):
    shop.start(announcing(shop, "v1"))
    shop.deploy(announcing(shop, "v2"), answer="no")
    run = shop.deploy(announcing(shop, "v1"))
    assert "Is it good?" in pause_detail(shop.store, run)


def test_a_request_that_has_lapsed_cannot_be_answered(shop):
    shop.start(announcing(shop, "v1"))
    (first,) = waiting(shop.store)
    shop.start(announcing(shop, "v2"))
    with pytest.raises(Conflict, match="withdrawn"):
        shop.store.approve(first.approval_id, answer="yes")


@pytest.mark.parametrize("edit", ["added", "same result"])
def test_an_answer_stands_when_what_the_person_saw_is_unchanged(shop, edit):
    tidy = step(lambda style: "tidy", name="tidy")
    shop.start(announcing(shop, "v1", lambda: tidy(1)))
    before = (lambda: [tidy(1), draft("extra")]) if edit == "added" else (lambda: tidy(2))
    assert "Now?" in pause_detail(shop.store, shop.deploy(announcing(shop, "v1", before)))


def test_steps_that_one_factory_makes_under_one_name_are_told_apart(shop):
    def sender(channel):
        @step
        def send():
            return channel

        return send

    mail, sms = sender("mail"), sender("sms")
    shop.start(lambda: [mail(), ask()])
    assert shop.deploy(lambda: [sms(), mail(), ask()]).result() == ["sms", "mail", "yes"]


def test_steps_of_two_modules_under_one_name_are_told_apart(deployment, store):
    for name in ("mail", "sms"):
        source = f"import kortecx\n@kortecx.step\ndef send(): return {name!r}\n"
        (deployment.folder / f"by_{name}.py").write_text(source)
    flow = "import by_mail, by_sms\n@workflow\ndef flow(): return [{}.send(), kortecx.ask('?')]"
    deployment.deploy(flow.format("by_mail"))
    deployment.do("store.run(flow, key='k')")
    deployment.deploy(flow.format("by_sms"))
    deployment.do("store.run(flow, key='k')")
    store.approve(waiting(store)[0].approval_id, answer="yes")
    assert deployment.do("print(store.run(flow, key='k').result())") == "['sms', 'yes']"


def test_a_step_that_moves_to_another_module_is_still_served(deployment, store):
    charge = "@kortecx.step(effect=True)\ndef charge(): open('charged', 'x').close()\n"
    flow = "@workflow\ndef flow(): return [charge(), kortecx.ask('?')]"
    deployment.deploy(charge + flow)
    deployment.do("store.run(flow, key='k')")
    store.approve(waiting(store)[0].approval_id, answer="yes")
    (deployment.folder / "billing.py").write_text("import kortecx\n" + charge)
    deployment.deploy("from billing import charge\n" + flow)
    assert deployment.do("print(store.run(flow, key='k').status)") == "finished"


def quoting(fields, **options):
    cls = dataclasses.make_dataclass("Quote", fields)

    def quote():
        return cls(*range(len(fields)))

    quote.__annotations__["return"] = cls
    quote = step(quote, name="quote", **options)
    return lambda: [dataclasses.astuple(quote()), ask()]


def test_a_class_that_no_longer_fits_its_result_stops_the_run_by_name(shop):
    shop.start(quoting([("total", int)]))
    with pytest.raises(ReplayDiverged, match="Quote"):
        kortecx.open(
            shop.store.backend,
            app=[workflow(quoting([("currency", int), ("sum", int)]), name="flow")],
        ).replay(shop.run.id)
    run = shop.deploy(quoting([("total", int), ("currency", int)]))
    assert all(word in pause_detail(shop.store, run) for word in ("quote", "Quote"))
    assert shop.accept().result() == [(0, 1), "yes"]


def test_an_effect_whose_result_no_longer_fits_gets_one_from_a_person(shop):
    shop.start(quoting([("total", int)], effect=True))
    shop.deploy(quoting([("total", int), ("currency", int)], effect=True))
    run = shop.accept()
    assert run.state.paused.reason == "in_doubt"
    shop.store.settle(
        run.id, run.state.paused.step, happened=True, result={"total": 7, "currency": 8}
    )
    assert shop.store.resume(run.id).result() == [(7, 8), "yes"]


def test_a_settled_result_is_checked_against_the_annotation(shop):
    @step(effect=True)
    def charge_for_settling() -> int:
        raise OSError("no reply")

    run = shop.start(lambda: charge_for_settling() + 1)
    doubt = (run.id, run.state.paused.step)
    with pytest.raises(InvalidInput, match="must be int"):
        shop.store.settle(*doubt, happened=True, result="ch_1")
    shop.store.settle(*doubt, happened=True, result=41)
    assert shop.store.resume(run.id).result() == 42


def test_a_result_settled_without_the_code_is_checked_by_the_resume(deployment, store):
    deployment.deploy("""
        @step(effect=True)
        def charge_elsewhere() -> int: die()
        @workflow
        def flow(): return charge_elsewhere() + 1
    """)
    status = "print(store.run(flow, key='k').status)"
    deployment.do(status, killed=True)
    for result, expected in (("ch_1", "paused"), (41, "finished")):
        deployment.do(status)
        (doubt,) = store.journal.pending("effect")
        store.settle(doubt.run_id, doubt.step, happened=True, result=result)
        assert deployment.do(status) == expected


def moved(source, run_id, flow):
    target = kortecx.open(":memory:", app=[flow])
    import_runs(target.backend, io.BytesIO(b"".join(export_run(source.backend, run_id))))
    return target


def test_an_imported_rerun_knows_what_its_source_fired(shop):
    send = shop.effect("send")
    flow = workflow(lambda n: [draft(n), send()], name="flow")
    second = shop.store.rerun(shop.store.run(flow, {"n": 1}).id, {"n": 2})
    with moved(shop.store, second.id, flow) as away:
        run = away.rerun(second.id, redo=["send"], effects="fire")
        assert "already fired" in pause_detail(away, run)
    assert shop.fired == [("send",)]


def test_a_paused_rerun_that_is_moved_alone_goes_on_and_asks_before_each_effect(shop):
    send = shop.effect("send")
    flow = workflow(lambda n: [kortecx.ask(f"{n}?"), send()], name="flow")
    first = shop.store.run(flow, {"n": 1})
    shop.store.approve(waiting(shop.store)[0].approval_id, answer="yes")
    shop.store.resume(first.id)
    paused = shop.store.rerun(first.id, {"n": 2}, effects="fire")
    with moved(shop.store, paused.id, flow) as away:
        away.approve(waiting(away)[0].approval_id, answer="yes")
        assert "not in this store" in pause_detail(away, away.resume(paused.id))
        approve_all(away)
        assert away.resume(paused.id).status == "finished"


def test_a_large_family_still_hears_of_what_a_relative_fires(shop):
    send = shop.effect("send")
    flow = workflow(lambda n, to: [draft(n), send("first"), send(to)], name="flow")
    first = shop.store.run(flow, {"n": 0, "to": "nobody"})
    for n in range(1, 20):
        assert shop.store.rerun(first.id, {"n": n, "to": n}, effects="fire").status == "finished"
    again = shop.store.rerun(first.id, {"n": 99, "to": 19}, effects="fire")
    assert "already fired" in pause_detail(shop.store, again)


def new_id():
    return kortecx.uuid()


def ordering():
    draft("quote")
    order = kortecx.uuid()
    receipt = new_id()
    ask()
    return [order, receipt]


def ordering_with_more_ids():
    new_id()
    draft("quote")
    kortecx.uuid()
    order = kortecx.uuid()
    draft("inserted")
    receipt = new_id()
    ask()
    return [order, receipt]


def ordering_renamed():
    draft("quote")
    order_id = kortecx.uuid()
    receipt = new_id()
    ask()
    return [order_id, receipt]


@pytest.mark.parametrize("edited", [ordering_with_more_ids, ordering_renamed])
def test_an_id_stays_with_its_call_when_a_deploy_makes_others(shop, edited):
    ids = [shop.store.load(each.result) for each in named(shop.start(ordering), "uuid")]
    assert shop.deploy(edited).result() == ids


def test_a_sleep_does_not_take_the_deadline_of_one_that_a_deploy_removed():
    def with_a_short_pause():
        kortecx.sleep(1)
        draft("warning")
        kortecx.sleep(30 * 86400)

    def without_it():
        draft("warning")
        kortecx.sleep(30 * 86400)

    clock = ManualClock()
    with kortecx.open(":memory:", clock=clock, hold_s=0) as store:
        shop = Shop(store)
        shop.start(with_a_short_pause)
        clock.advance(timedelta(seconds=2))
        shop.start(with_a_short_pause)
        clock.advance(timedelta(days=29))
        assert shop.start(without_it).status == "paused"
        clock.advance(timedelta(days=2))
        assert shop.start(without_it).status == "finished"
