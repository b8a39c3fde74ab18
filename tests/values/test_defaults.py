"""A class's defaults, whatever their type, come back as they went in."""

import dataclasses
import datetime as dt
import enum
from decimal import Decimal
from pathlib import Path
from uuid import UUID, uuid4

import attrs
import msgspec
import pydantic
import pytest

import kortecx
from kortecx.errors import InvalidInput, Unencodable
from kortecx.values import convert, decode, encode, encode_result, from_json


class Tier(enum.Enum):
    FREE = "free"


class Frozen(pydantic.BaseModel, frozen=True):
    days: int = 3


class Address(pydantic.BaseModel):
    town: str = "Hull"
    lines: list[str] = []


DEFAULTS = [
    (list[str], []),
    (list[str], ["a"]),
    (set[str], set()),
    (set[str], {"a", "b"}),
    (dict[str, int], {}),
    (tuple[str, ...], ("a",)),
    (frozenset[str], frozenset({"a", "b"})),
    (dt.timedelta, dt.timedelta(days=14)),
    (dt.datetime, dt.datetime(2030, 1, 1, tzinfo=dt.UTC)),
    (dt.date, dt.date(2030, 1, 1)),
    (UUID, UUID(int=7)),
    (Decimal, Decimal("1.50")),
    (Path, Path("out")),
    (Tier, Tier.FREE),
    (Frozen, Frozen()),
    (Address, Address()),
    (list[Address], [Address(town="York")]),
    (float, 0),
    (str, None),
]


def model(hint, default):
    return pydantic.create_model("Order", id=str, extra=(hint, default))


def model_with_factory(hint, default):
    return model(hint, pydantic.Field(default_factory=lambda: default))


def dataclass(hint, default):
    options = {"default": default} if default.__hash__ else {"default_factory": lambda: default}
    fields = [("id", str), ("extra", hint, dataclasses.field(**options))]
    return dataclasses.make_dataclass("Order", fields)


def attrs_class(hint, default):
    extra = attrs.field(type=hint, default=default)
    cls = attrs.make_class("Order", {"id": attrs.field(type=str), "extra": extra})
    cls.__annotations__ = {"id": str, "extra": hint}
    return cls


def struct(hint, default):
    extra = default if default.__hash__ else msgspec.field(default_factory=lambda: default)
    return msgspec.defstruct("Order", [("id", str), ("extra", hint, extra)])


every_class = pytest.mark.parametrize(
    "make", [model, model_with_factory, dataclass, attrs_class, struct]
)
# Not `repr` of the default: that of a set differs between the processes that share the tests.
every_default = pytest.mark.parametrize(
    ("hint", "default"), DEFAULTS, ids=[type(default).__name__ for _, default in DEFAULTS]
)


def received(cls, given):
    """What a workflow gets for this argument: at first, on a resume and in a re-run."""
    got = []

    def flow(order):
        got.append(order)
        return kortecx.ask("Go on?")

    flow.__annotations__ = {"order": cls}
    with kortecx.open(":memory:") as store:
        run = store.run(kortecx.workflow(flow), {"order": given})
        store.resume(run.id)
        store.rerun(run.id)
    assert len(got) == 3
    return got


@every_class
@every_default
def test_a_result_keeps_its_default(make, hint, default):
    cls = make(hint, default)
    _, returned = encode_result(cls(id="1"), cls)
    assert returned == cls(id="1")
    assert encode(returned, identity=True) == encode(cls(id="1"), identity=True)


@every_class
@every_default
def test_an_argument_keeps_its_default(make, hint, default):
    cls = make(hint, default)
    for order in (*received(cls, cls(id="1")), *received(cls, {"id": "1"})):
        assert order == cls(id="1")
        assert getattr(order, "model_fields_set", {"id"}) == {"id"}


def test_the_stored_form_leaves_out_only_a_shared_default():
    assert encode(model(dt.timedelta, dt.timedelta(1))(id="1")).data == b'{"id":"1"}'
    assert encode(Address()).data == b'{"lines":{"$kx":"unset","v":[]}}'
    assert encode(decode(encode(Address()).data, "json")).data == b'{"lines":[]}'


def test_an_unset_field_keeps_what_it_was_given_or_gained():
    class Ticket(pydantic.BaseModel):
        id: UUID = pydantic.Field(default_factory=uuid4)
        to: list[Address] = []

    ticket = Ticket()
    ticket.to.append(Address())
    for got in received(Ticket, ticket):
        assert (got.id, got.to) == (ticket.id, [Address()])
        assert got.model_dump(exclude_unset=True) == got.to[0].model_dump(exclude_unset=True) == {}


def test_data_from_outside_cannot_pass_validation_by_calling_itself_unset():
    with pytest.raises(InvalidInput, match=r"lines\[0\]"):
        convert(from_json({"lines": {"$kx": "unset", "v": [5]}}), Address)


def test_a_child_run_takes_such_an_argument():
    @kortecx.workflow
    def deliver(to: Address) -> list[str]:
        return sorted(to.model_fields_set)

    @kortecx.workflow
    def dispatch() -> list[str]:
        return kortecx.spawn(deliver, {"to": Address(town="York")}).result()

    with kortecx.open(":memory:", app=[deliver, dispatch]) as store:
        run = store.start(dispatch)
        store.worker(concurrency=1).run_until_idle()
        assert store.get(run.id).result() == ["town"]


def test_an_argument_that_would_change_is_refused_by_its_field():
    class Parcel(pydantic.BaseModel):
        grams: int

        @pydantic.field_validator("grams")
        @classmethod
        def from_kilos(cls, kilos):
            return kilos * 1000

    with pytest.raises(Unencodable, match=r"order\.grams"):
        received(Parcel, Parcel(grams=2))
