"""A field's default never takes the place of what was stored under its old name."""

from dataclasses import make_dataclass
from uuid import uuid4

import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, Field, create_model

import kortecx
from kortecx.errors import InvalidInput, NoLongerFits
from kortecx.facts import Declaration, Own
from kortecx.values import decode, encode_result
from kortecx.values.own import OwnDecoder
from tests.runtime.reading import waiting


def model(*, extra="ignore", **fields):
    return create_model("Quote", __config__={"extra": extra}, amount=int, **fields)


def dataclass(**fields):
    return make_dataclass("Quote", [("amount", int), *((n, *f) for n, f in fields.items())])


def struct(**fields):
    return msgspec.defstruct("Quote", [("amount", int), *((n, *f) for n, f in fields.items())])


USD = (str, "USD")
NOTE = (str | None, None)
Old = model(cur=USD, note=NOTE)
New = model(currency=USD, note=NOTE)
POUNDS = Old(amount=5, cur="GBP")


def reread(value, stored_as, read_as):
    stored, _ = encode_result(value, stored_as)
    return decode(stored.data, "json", read_as, strict=True)


def migrating(migrate):
    validator = pydantic.model_validator(mode="before")(classmethod(lambda _, data: migrate(data)))
    return create_model("Quote", __base__=New, __validators__={"migrate": validator})


@pytest.mark.parametrize("make", [model, dataclass, struct])
def test_a_renamed_field_no_longer_fits_at_any_depth(make):
    old = make(cur=USD)
    new = make(currency=USD)
    with pytest.raises(NoLongerFits, match=r"\.a\[0\] no longer fits Quote.*`cur`.*`currency`"):
        reread({"a": [old(amount=5, cur="GBP")]}, dict[str, list[old]], dict[str, list[new]])
    assert decode(b'{"amount":5,"cur":"GBP"}', "json", new) == {"amount": 5, "cur": "GBP"}


@pytest.mark.parametrize(
    "new",
    [
        model(currency=(str, Field("USD", alias="cur"))),
        model(currency=(str, Field(validation_alias=AliasChoices("currency", "cur"))), note=NOTE),
        struct(currency=(str, msgspec.field(default="USD", name="cur"))),
        migrating(lambda data: {"currency": data.pop("cur", "USD"), **data}),
        migrating(lambda data: data | {"currency": data.get("cur", "USD")}),
    ],
)
def test_a_class_may_say_where_the_old_field_goes(new):
    assert reread(POUNDS, Old, new).currency == "GBP"


def test_a_class_may_rename_its_only_field():
    old = create_model("Quote", cur=USD)
    new = create_model("Quote", currency=(str, Field("USD", alias="cur")))
    assert reread(old(cur="GBP"), old, new).currency == "GBP"


def test_a_validator_that_ignores_the_old_field_migrates_nothing():
    with pytest.raises(NoLongerFits, match="`cur`"):
        reread(POUNDS, Old, migrating(lambda data: {"currency": "USD", **data}))


def test_an_unset_field_counts_only_if_it_holds_something():
    old = model(tags=(list[str], []))
    assert reread(old(amount=5), old, model(labels=(list[str], []))).labels == []
    assert reread(Old(amount=5), Old, New).currency == "USD"
    made = (str, Field(default_factory=lambda: uuid4().hex))
    old = model(id=made)
    with pytest.raises(NoLongerFits, match="`id`"):
        reread(old(amount=5), old, model(key=made))


def quoting(cls, **fields):
    def quote():
        return cls(amount=5, **fields)

    def flow():
        got = step()
        kortecx.ask("Buy?")
        return got.model_dump(exclude_none=True)

    quote.__annotations__["return"] = cls
    step = kortecx.step(quote, name="quote")
    return kortecx.workflow(flow, name="flow")


@pytest.fixture
def store():
    with kortecx.open(":memory:") as opened:
        yield opened


def deploy(store, before, after, args=None):
    run = store.run(before, args)
    store.approve(waiting(store)[0].approval_id, answer="yes")
    return kortecx.open(store.backend, app=[after]), run.id


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("extra", ["ignore", "allow"])
def test_a_run_stops_at_a_renamed_field_and_can_go_on(store, monkeypatch, extra, rules):
    monkeypatch.setattr(kortecx.facts, "RULES", rules)
    before = quoting(model(cur=USD, extra=extra), cur="GBP")
    new, run_id = deploy(store, before, quoting(model(currency=USD, extra=extra), currency="GBP"))
    (found,) = new.check()
    assert found.verdict == "stranded"
    assert all(word in found.problem for word in ("quote", "Quote", "`cur`", "`currency`"))
    assert new.resume(run_id).state.paused.reason == "diverged"
    store.approve(waiting(store)[0].approval_id)
    assert new.check()[0].executes_again == ["quote"]
    if new.resume(run_id).status == "paused":  # The person had not seen the new quote.
        store.approve(waiting(store)[0].approval_id, answer="yes")
    assert new.resume(run_id).result() == {"amount": 5, "currency": "GBP"}


@pytest.mark.parametrize(
    ("after", "result"),
    [
        (model(note=NOTE), {"amount": 5}),
        (model(cur=USD, note=NOTE, tax=(int, 0)), {"amount": 5, "cur": "GBP", "tax": 0}),
    ],
)
def test_a_model_with_an_unset_field_may_lose_or_gain_another(store, after, result):
    new, run_id = deploy(store, quoting(Old, cur="GBP"), quoting(after))
    assert new.resume(run_id).result() == result


def test_an_extra_field_is_not_taken_for_a_renamed_one(store):
    before = quoting(model(extra="allow"), cur="GBP")
    new, run_id = deploy(store, before, quoting(model(extra="allow", tax=(int, 0))))
    assert new.resume(run_id).result() == {"amount": 5, "cur": "GBP", "tax": 0}


def taking(cls):
    def flow(quote):
        kortecx.ask("Buy?")
        return quote.model_dump()

    flow.__annotations__["quote"] = cls
    return kortecx.workflow(flow, name="flow")


def test_a_runs_argument_with_a_renamed_field_is_refused_until_it_is_migrated(store):
    new, run_id = deploy(store, taking(Old), taking(New), {"quote": POUNDS})
    assert "`cur`" in new.check()[0].problem
    for go_on in (new.resume, new.rerun):
        with pytest.raises(NoLongerFits, match="argument quote no longer fits Quote"):
            go_on(run_id)
    mended = migrating(lambda data: {"currency": data.pop("cur", "USD"), **data})
    resumed = kortecx.open(store.backend, app=[taking(mended)]).resume(run_id)
    assert resumed.result()["currency"] == "GBP"


def test_an_own_fact_with_a_renamed_field_needs_an_upgrade():
    def read(cls, fields, **declared):
        stored, _ = encode_result(fields)
        own = Own(kind="test.quoted", fields=stored.pointer)
        options = {"version": 1, "upgrade": None} | declared
        return OwnDecoder(Declaration(kind="test.quoted", cls=cls, **options)).decode(
            own, stored.data
        )

    new = dataclass(currency=USD)
    pounds = {"amount": 5, "cur": "GBP"}
    with pytest.raises(InvalidInput, match=r"`cur`.*raise its version"):
        read(new, pounds)
    with pytest.raises(InvalidInput, match=r"fact\.quote no longer fits Quote"):
        read(make_dataclass("Sent", [("quote", new)]), {"quote": pounds})
    upgraded = read(new, pounds, version=2, upgrade=lambda f, _: {"currency": f.pop("cur"), **f})
    assert upgraded == new(5, "GBP")
