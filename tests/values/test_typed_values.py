import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    TypedDict,
    TypeVar,
)

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from kortecx.errors import Unencodable
from kortecx.values import decode, encode, encode_result, to_json
from kortecx.values._sets import plain_type

T = TypeVar("T")
serial = itertools.count()


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Cat:
    name: str


@dataclass(frozen=True)
class Dog:
    name: str


@dataclass(frozen=True)
class Kitten(Cat):
    pass


@dataclass
class Tree:
    children: "list[Tree]"
    pet: "Cat | None" = None
    hidden: "OnlyWhenTypeChecking" = None  # noqa: F821


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class CatBox(Box[Cat]):
    pass


@dataclass
class Ticket:
    title: str
    number: int = field(init=False)

    def __post_init__(self):
        self.title = f"[{self.title}]"
        self.number = next(serial)


@attrs.frozen
class Secretive:
    _inner: Cat
    colour: Colour = Colour.RED


class Packet(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pet_list: list[Cat] = []
    maybe: int | msgspec.UnsetType = msgspec.UNSET


class Pair(NamedTuple):
    left: Cat
    right: int = 0


class Shelf(TypedDict):
    top: Cat
    below: NotRequired["Shelf"]


class Profile(pydantic.BaseModel, extra="allow"):
    user_name: str = pydantic.Field(alias="userName")
    number: int = pydantic.Field(default_factory=lambda: next(serial))
    note: str | None = None
    seen: datetime | None = None
    home: pydantic.HttpUrl | None = None
    pet: Cat | None = None


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Named(Protocol):
    name: str


TYPED = [
    (Cat("a"), Cat),
    (Cat("a"), Annotated[Cat | None, []]),
    (Cat("a"), NewType("Mine", Cat)),
    ([Cat("a")], TypeAliasType("Many", list[T], type_params=(T,))[Cat]),
    (Dog("a"), Cat | Dog),
    ([Dog("a"), Cat("a"), {"name": "a"}], list[Cat | Dog | dict]),
    ([Dog("a")], list[Cat] | list[Dog]),
    (Tree([Tree([], Cat("a"))], hidden=3), Tree),
    (Box([Cat("a")]), Box[list[Cat]]),
    (CatBox(Cat("a")), CatBox),
    (Ticket("t"), Ticket),
    (Secretive(Cat("a")), Secretive),
    (Packet(pet_list=[Cat("a")]), Packet),
    (Pair(Cat("a"), 2), Pair),
    ({"top": Cat("a"), "below": {"top": Cat("b")}}, Shelf),
    ((Cat("a"), Dog("b"), 1), tuple[Cat, Dog, int]),
    ((Cat("a"),), Sequence[Cat]),
    ({Cat("a"): Colour.RED}, Mapping[Cat, Colour]),
    ({Colour.RED: 1}, dict[Colour, int]),
    (frozenset({Pair(Cat("a"))}), frozenset[Pair]),
    (Colour.RED, Colour),
    (Colour.RED, Literal[Colour.RED]),
    ([Colour.RED, "red"], list[str | Colour]),
    (Access.READ | Access.WRITE, Access),
    (Path("a/b"), Path),
    (Profile(userName="u", seen="2026-01-01T00:00:00+02:00", home="http://a.test", x=1), Profile),
    (Page[Cat](items=[Cat("a")]), Page[Cat]),
    (pydantic.RootModel[list[Cat]]([Cat("a")]), pydantic.RootModel[list[Cat]]),
]


@pytest.mark.parametrize(("value", "hint"), TYPED, ids=range(len(TYPED)))
def test_the_first_execution_and_a_resume_get_equal_values_of_equal_types(value, hint):
    stored, first = encode_result(value, hint)
    again = decode(stored.data, stored.pointer.encoding, hint)
    assert first == again == value
    assert repr(first) == repr(again)
    assert plain_type(first) is type(value)
    assert encode(again, identity=True) == encode(value, identity=True)


@dataclass
class Order:
    lines: dict[int, tuple[Cat | Dog, ...]]
    state: Colour | str | None
    access: frozenset[Access]
    extra: Secretive | dict[str, int] | list[Pair]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.from_type(Order), max_size=3))
def test_generated_instances_come_back(orders):
    try:
        _, returned = encode_result(orders, list[Order])
    except Unencodable as refusal:  # Hypothesis also draws subclasses.
        assert "Kitten" in str(refusal)  # noqa: PT017
    else:
        assert returned == orders
        assert [type(order.state) for order in returned] == [type(order.state) for order in orders]


def test_an_instance_is_stored_as_plain_data():
    stored, _ = encode_result([Secretive(Cat("a"))], list[Secretive])
    assert stored.data == b'[{"_inner":{"name":"a"},"colour":"red"}]'
    assert to_json(Pair(Cat("a"))) == {"left": {"name": "a"}, "right": 0}


@pytest.mark.parametrize(
    ("value", "hint", "message"),
    [
        (Cat("a"), Any, "result is of type Cat and would come back as dict"),
        (Cat("a"), Named, "result is of type Cat"),
        (Cat("a"), "Cat", "result is of type Cat"),
        (Kitten("a"), Cat, "result is of type Kitten and would come back as Cat"),
        ({"pets": [1, Cat("a")]}, dict, r"result\.pets\[1\] is of type Cat"),
        (Box(Colour.RED), Box, r"result\.item is of type Colour and would come back as str"),
        (Tree([Tree([], Dog("a"))]), Tree, r"result\.children\[0\]\.pet is of type Dog"),
        ({Colour.RED: 1}, dict, "is of type Colour"),
        (Pair(Cat("a")), tuple, "result is of type Pair"),
    ],
)
def test_an_instance_that_the_annotation_would_not_bring_back_is_refused(value, hint, message):
    with pytest.raises(Unencodable, match=f"{message}.*Annotate the return type"):
        encode_result(value, hint)


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (1, float),
        (True, int),
        ("3", int),
        (None, Cat),
        ([1, 2], tuple[int, int]),
        ((1, 2), list[int]),
        ({"a": {1}}, dict),
        ({"name": "a"}, Cat),
        ({"name": "a"}, Named),
        ({"name": "a"}, T),
        ([{"name": "a"}], list[Cat]),
        ({"top": {"name": "a"}, "more": 1}, Shelf),
        ("red", Colour),
        ("a/b", Path),
        (b"x", Path),
        ("2026-01-01", datetime),
        ((), Packet),
    ],
)
def test_a_plain_value_under_a_loose_or_wrong_annotation_is_not_coerced(value, hint):
    stored, first = encode_result(value, hint)
    again = decode(stored.data, stored.pointer.encoding, hint)
    unhinted = decode(stored.data, stored.pointer.encoding)
    assert repr(first) == repr(again) == repr(unhinted) == repr(value)


def test_identity_tells_classes_apart_and_decoding_ignores_it():
    other_cat = make_dataclass("Cat", ["name"])
    other_cat.__module__ = "elsewhere"
    alike = [Cat("a"), Dog("a"), other_cat("a"), {"name": "a"}]
    stored = [encode({"pet": value}, identity=True) for value in alike]
    assert len({blob.pointer for blob in stored}) == len(alike)
    assert [decode(blob.data, "json") for blob in stored] == [{"pet": {"name": "a"}}] * len(alike)
    assert encode(Colour.RED, identity=True).pointer != encode("red", identity=True).pointer


def test_a_class_may_gain_a_default_lose_a_field_or_be_renamed_before_a_resume():
    stored, _ = encode_result(Pair(Cat("a"), 2), Pair)
    wider = make_dataclass("Wider", [("left", Dog), ("right", int), ("added", int, 5)])
    assert decode(stored.data, "json", wider) == wider(Dog("a"), 2, 5)
    narrower = make_dataclass("Narrower", [("left", Dog)])
    assert decode(stored.data, "json", narrower) == narrower(Dog("a"))


def test_unset_pydantic_fields_stay_unset_and_keep_their_values():
    profile = Profile(userName="u", note=None)
    _, returned = encode_result(profile, Profile)
    assert returned.model_fields_set == {"user_name", "note"}
    assert returned.number == profile.number


def test_an_unstorable_field_is_named():
    with pytest.raises(Unencodable, match=r"result\.item\[0\] is of type function"):
        encode_result(Box([lambda: 0]), Box)


class Scored(pydantic.BaseModel):
    text: str
    _score: float = 0.0


@dataclass
class Page:
    text: str

    def __post_init__(self):
        self.words = self.text.split()

    @cached_property
    def length(self):
        return len(self.text)


def test_private_attribute_that_would_go_back_to_its_default_is_refused():
    scored = Scored(text="tides")
    assert encode_result(scored, Scored)[1] == scored
    scored._score = 0.9
    with pytest.raises(Unencodable, match=r"result.best\[0\]._score is not a field of Scored"):
        encode_result({"best": [scored]}, dict[str, list[Scored]])


def test_attribute_outside_the_fields_is_refused_unless_it_comes_back_by_itself():
    page = Page("spring tide")
    assert page.length == 11
    _, returned = encode_result(page, Page)
    assert (returned.words, returned.length) == (["spring", "tide"], 11)
    page.source = "almanac"
    with pytest.raises(Unencodable, match=r"result\.source is not a field of Page"):
        encode_result(page, Page)
