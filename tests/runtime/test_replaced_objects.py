"""A call whose ignored object is another one than the record's."""

import os
import time
import types
import typing
import uuid

import pytest

import kortecx
from kortecx import step, workflow
from kortecx.runtime._engine.calling_code import _imported_by
from kortecx.runtime._reuse.labels import labels_of
from tests.runtime.reading import answered, approve_all, pause_detail, waiting

APP = """
class Account:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    @step(ignore="self")
    def statement(self):
        log(f"read {self.name}")
        return self.name

    @step(ignore="self", effect=True)
    def pay(self, cents):
        log(f"paid {self.name}")

    @step(ignore="self", effect=True, approval=True)
    def close(self):
        log(f"closed {self.name}")

    @step(ignore="self", effect=True, idempotent=True)
    def refund(self):
        die()
        log(f"refunded {self.name}")

@step(effect=True)
def mail(text):
    log(f"mailed {text}")

@step
def parent():
    text = account().statement()
    kortecx.ask("Go on?")
    return text

def account():
    return Account(<ATTRIBUTES>)

@workflow
def flow():
    <BODY>
"""


def deploy(deployment, attributes, body, imports=""):
    deployment.deploy(imports + APP.replace("<ATTRIBUTES>", attributes).replace("<BODY>", body))


def approve_and_resume(deployment):
    """The run's status, or the reason for its pause."""
    return deployment.do("""
        for pending in store.journal.pending("approval"):
            asks = store.get(pending.run_id).state.paused.reason == "question"
            store.approve(pending.approval_id, **({"answer": "yes"} if asks else {}))
        run = store.run(flow, key="k")
        print(run.state.paused.reason if run.state.paused else run.status)
    """)


START = "store.run(flow, key='k')"
PAYS = "account().pay(5); kortecx.ask('Go on?')"


@pytest.mark.parametrize(
    ("body", "before", "once_accepted"),
    [
        (PAYS, ["paid ann"], []),
        (f"{PAYS}; mail('thanks')", ["paid ann"], ["mailed thanks"]),
        (
            "text = account().statement(); kortecx.ask('?'); mail(text)",
            ["read ann"],
            ["mailed ann"],
        ),
        ("parent()", ["read ann"], []),
        ("account().close()", [], ["closed zed"]),
    ],
    ids=["end", "next effect", "plain step", "parent", "approval"],
)
def test_an_edit_that_replaces_the_object_pauses_the_run(deployment, body, before, once_accepted):
    deploy(deployment, "name='ann'", body)
    deployment.do(START)
    deploy(deployment, "name='zed'", body)
    verdict = deployment.do("(found,) = store.check(); print(found.verdict, found.problem)")
    assert verdict.startswith("stranded")
    assert "not the recorded one" in verdict
    assert (approve_and_resume(deployment), deployment.log) == ("diverged", before)
    assert (approve_and_resume(deployment), deployment.log) == ("finished", before + once_accepted)


def test_an_effect_in_doubt_is_not_fired_again_for_another_object(deployment):
    deploy(deployment, "name='ann'", "account().refund()")
    deployment.do(START, killed=True)
    deploy(deployment, "name='zed'", "account().refund()")
    assert (approve_and_resume(deployment), deployment.log) == ("diverged", [])


def test_a_scope_has_the_new_object_paid_once_a_person_agrees(deployment):
    deploy(deployment, "name='ann'", PAYS)
    deployment.do(START)
    deploy(deployment, "name='zed'", PAYS)
    assert approve_and_resume(deployment) == "diverged"
    scoped = "with kortecx.scope('zed'): account().pay(5)\n    kortecx.ask('Go on?')"
    deploy(deployment, "name='zed'", scoped)
    assert deployment.do(f"print({START}.state.paused.reason)") == "diverged"
    while (status := approve_and_resume(deployment)) != "finished":
        assert status in ("diverged", "question")
    assert deployment.log == ["paid ann", "paid zed"]


def test_a_label_of_each_process_does_not_hold_up_unchanged_code(deployment):
    deploy(deployment, "name='ann', id=os.getpid()", f"account().pay(5); {PAYS}")
    deployment.do(START)
    assert (approve_and_resume(deployment), deployment.log) == ("finished", ["paid ann"] * 2)


def test_an_edit_of_an_objects_settings_does_not_hold_up_the_run(deployment):
    deploy(deployment, "name='ann', model='small', api_key='old', retries=1", PAYS)
    deployment.do(START)
    deploy(deployment, "name='ann', model='large', api_key='new', retries=2, currency='EUR'", PAYS)
    assert (approve_and_resume(deployment), deployment.log) == ("finished", ["paid ann"])


@pytest.mark.parametrize(
    ("before", "after"),
    [("name='ann', amount=5.0", "name='ann', amount=900.0"), ("name='ann'", "name='ann', to='x'")],
)
def test_an_approval_is_not_used_after_an_edit_of_what_it_was_for(deployment, before, after):
    deploy(deployment, before, "account().close()")
    deployment.do(START)
    deploy(deployment, after, "account().close()")
    assert (approve_and_resume(deployment), deployment.log) == ("diverged", [])


@pytest.mark.parametrize(
    ("hosts", "outcome"),
    [("'a', 'z'", "diverged"), ("'z', 'b'", "diverged"), ("'b', 'a'", "finished")],
)
def test_one_of_several_objects_that_differ_only_in_a_setting_is_missed(deployment, hosts, outcome):
    body = "[Account(name='web', host=host).pay(5) for host in ({})]; kortecx.ask('Go on?')"
    deploy(deployment, "", body.format("'a', 'b'"))
    deployment.do(START)
    deploy(deployment, "", body.format(hosts))
    assert (approve_and_resume(deployment), deployment.log) == (outcome, ["paid web"] * 2)


@pytest.mark.parametrize("body", [PAYS, "account().close()"], ids=["effect", "approval"])
@pytest.mark.parametrize("attributes", ["acct={}", "url='https://shop.test/{}'", "bank='x', n={}"])
def test_an_object_that_nothing_names_is_known_by_all_it_holds(deployment, attributes, body):
    body = f"Account.name = 'someone'; {body}"
    deploy(deployment, attributes.format(1001), body)
    deployment.do(START)
    before = deployment.log
    deploy(deployment, attributes.format(1002), body)
    assert (approve_and_resume(deployment), deployment.log) == ("diverged", before)


def test_an_edit_of_a_module_of_an_installed_app_counts(deployment):
    installed = deployment.folder / "site-packages"
    shop = installed / "shop"
    shop.mkdir(parents=True)
    (shop / "__init__.py").touch()
    (shop / "paying.py").write_text(
        "from shop.config import PAYEE\ndef pay(cls): cls(name=PAYEE).pay(5)"
    )
    imports = f"import sys; sys.path.append({str(installed)!r}); from shop.paying import pay"
    deploy(deployment, "", "pay(Account); kortecx.ask('Go on?')", imports=imports)
    (shop / "config.py").write_text("PAYEE = 'ann'")
    deployment.do(START)
    (shop / "config.py").write_text("PAYEE = 'zed'")
    assert (approve_and_resume(deployment), deployment.log) == ("diverged", ["paid ann"])


def test_the_imports_of_a_cell_that_awaits_count():
    assert _imported_by("import config\nawait flow()\n", None) == ["config"]


def test_an_edit_of_an_imported_module_counts(deployment):
    config = deployment.folder / "config.py"
    config.write_text("PAYEE = 'ann'")
    deploy(deployment, "name=PAYEE", PAYS, imports="from config import PAYEE")
    deployment.do(START)
    config.write_text("PAYEE = 'zed'")
    assert (approve_and_resume(deployment), deployment.log) == ("diverged", ["paid ann"])


def test_one_acceptance_fires_one_edited_effect(memory):
    cents, paid = 5, []
    pay = step(lambda name, cents: paid.append(name), name="pay", effect=True)

    @workflow
    def flow():
        for name in "abc":
            pay(name, cents)
        kortecx.ask("Close the month?")

    run = memory.run(flow)
    cents = 6
    run = answered(memory, run)
    approve_all(memory)
    assert (memory.resume(run.id).state.paused.reason, paid) == ("diverged", [*"abca"])


class Payee:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize("names_after", ["zb", "az"])
def test_one_of_several_objects_is_missed_though_the_code_is_unchanged(memory, names_after):
    names, paid = "ab", []
    pay = step(lambda payee: paid.append(payee.who), name="pay", effect=True, ignore="payee")

    @workflow
    def flow():
        for name in names:
            pay(Payee(who=name))
        kortecx.ask("Close the month?")

    run = memory.run(flow)
    names = names_after
    run = answered(memory, run)
    assert "not the recorded one" in pause_detail(memory, run)
    approve_all(memory)
    assert (memory.resume(run.id).status, paid) == ("finished", ["a", "b"])


def test_one_object_that_had_a_label_in_each_pass_does_not_hold_up_the_run(memory):
    names, paid = iter("aba"), []
    pay = step(lambda payee: paid.append(payee.name), name="pay", effect=True, ignore="payee")

    @workflow
    def flow():
        payee = Payee(name=next(names))
        for question in ("One?", "Two?"):
            pay(payee)
            kortecx.ask(question)

    run = memory.run(flow)
    while waiting(memory):
        run = answered(memory, run)
        assert run.status == "finished" or run.state.paused.reason == "question"
    assert paid == ["a", "b"]


class Row(typing.NamedTuple):
    email: str


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Payee(id=n),
        lambda n: Payee(_customerId=f"cus_{n}", session=uuid.uuid4()),
        lambda n: Payee(last_name=f"Name {n}", id=str(uuid.uuid4())),
        lambda n: Payee(account=Payee(number=n), made_ns=time.monotonic_ns()),
        lambda n: {"user_id": n, os.urandom(4).hex() + "?": "cached"},
        lambda n: types.SimpleNamespace(name=str(n), request_id=os.urandom(4).hex()),
        lambda n: Row(f"{n}@example.com"),
        lambda n: Payee(recipients=[f"{n}@example.com"], history=[os.urandom(4).hex()]),
    ],
)
def test_a_label_follows_which_object_it_is_and_nothing_else(make):
    first, again, other = (labels_of("self", make(n), "tests") for n in (1, 1, 2))
    assert first == again
    assert first.sure != other.sure


def test_a_uuid_is_a_label_where_nothing_else_is():
    first, other = (labels_of("payee", Payee(id=uuid.uuid4()), "tests") for _ in range(2))
    assert first.possible != other.possible
