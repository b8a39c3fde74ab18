"""A result is stored under one version of its class, and read strictly under the next."""

import enum
from collections.abc import Sequence
from dataclasses import field, make_dataclass
from typing import Any, Literal

import pydantic
import pytest

from kortecx.errors import NoLongerFits
from kortecx.values import decode, encode_result

Cat = make_dataclass("Cat", [("name", str)])
Dog = make_dataclass("Dog", [("name", str)])
AgedCat = make_dataclass("Cat", [("name", str), ("age", int)])
Owl = pydantic.create_model("Owl", name=str)
AgedOwl = pydantic.create_model("Owl", name=str, age=int)
Colour = enum.Enum("Colour", {"RED": "red"})
Recoloured = enum.Enum("Colour", {"BLUE": "blue"})
Wine = enum.Enum("Wine", {"RED": "red"})


def refuse(self):
    raise ValueError("a name needs a capital")


Proper = make_dataclass("Cat", [("name", str)], namespace={"__post_init__": refuse})


def pet(name, *more):
    return make_dataclass(name, [("kind", Literal[name]), *more])


Fish, Bird = pet("Fish"), pet("Bird")
NO_AGE = "no longer fits Cat: it was stored without the field `age`"


def reread(value, stored_as, read_as):
    stored, _ = encode_result(value, stored_as)
    return decode(stored.data, stored.pointer.encoding, read_as, strict=True, what="result")


@pytest.mark.parametrize(
    ("value", "stored_as", "read_as", "message"),
    [
        (Cat("tom"), Cat, AgedCat, f"result {NO_AGE}"),
        ({"a": [Cat("tom")]}, dict[str, list[Cat]], dict[str, list[AgedCat]], f".a[0] {NO_AGE}"),
        (Cat("tom"), Cat | None, AgedCat | None, NO_AGE),
        (Cat("tom"), Cat | dict, AgedCat | dict, NO_AGE),
        (Cat("tom"), Cat | Dog, AgedCat | Dog, NO_AGE),
        (
            Fish("Fish"),
            Fish | Bird,
            pet("Fish", ("age", int)) | Bird,
            "Fish: it was stored without",
        ),
        (Owl(name="ann"), Owl, AgedOwl, "Owl: it was stored without the field `age`"),
        (Owl(name="ann"), Owl | dict, AgedOwl | dict, "Owl: it was stored without the field `age`"),
        (Cat("tom"), Cat, Proper, "fields name, its constructor raised ValueError: a name needs"),
        (Cat("tom"), Cat, make_dataclass("Cat", ["title"]), "Cat: it was stored as a dict with"),
        (Colour.RED, Colour, Recoloured, "fits Colour: it was stored as the str 'red'"),
        (Colour.RED, Colour | Wine, Recoloured | Wine, "it was stored as the Colour 'red'"),
        ("tom", str, Cat, "fits Cat: it was stored as the str 'tom'"),
    ],
)
def test_a_class_that_no_longer_fits_is_named(value, stored_as, read_as, message):
    with pytest.raises(NoLongerFits) as raised:
        reread(value, stored_as, read_as)
    assert message in str(raised.value)


def test_a_class_may_be_renamed_lose_a_field_or_gain_one_with_a_default():
    assert reread(Cat("tom"), Cat, Dog) == Dog("tom")
    assert reread(AgedCat("tom", 3), AgedCat, Cat) == Cat("tom")
    young = make_dataclass("Cat", ["name", ("age", int, field(default=0))])
    assert reread(Cat("tom"), Cat, young) == young("tom", 0)


@pytest.mark.parametrize(
    ("value", "as_type"),
    [
        ({"error": "not found"}, Cat),
        ({"name": "tom"}, Cat),
        ({"name": "tom"}, AgedCat),
        ({"name": "tom"}, Proper),
        (None, Cat),
        ("blue", Colour),
        ([Cat("tom"), "stray"], list[Cat]),
        ((Cat("tom"),), Sequence[Cat]),
        (Cat(5), Cat),
        (Cat("tom"), Cat | Any),
        (AgedOwl.model_construct(name="ann"), AgedOwl),
    ],
)
def test_whatever_was_accepted_is_read_back_while_the_code_is_unchanged(value, as_type):
    assert reread(value, as_type, as_type) == value


def test_without_strict_what_does_not_fit_is_plain_data():
    assert decode(b'{"name":"tom"}', "json", AgedCat) == {"name": "tom"}
