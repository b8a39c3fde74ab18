import collections
import itertools
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from functools import partial

import pytest

from kortecx.errors import InvalidInput, Unencodable
from kortecx.values import convert, encode, encode_result

START = 0


@dataclass
class Hit:
    page: int


@pytest.mark.parametrize(
    "value",
    [
        OrderedDict(b=1, a=OrderedDict()),
        Counter({("a", 1): 2, "b": -1, "$kx": 0}),
        defaultdict(list, {"a": [1]}),
        defaultdict(None, {1: 2}),
    ],
)
def test_a_mapping_comes_back_as_its_own_type(value):
    assert repr(encode_result([value])[1]) == repr([value])
    assert encode(value) != encode(dict(value))


@pytest.mark.parametrize(
    "factory",
    [
        Counter,
        lambda: 0.5,
        lambda: {"n": 0, "hits": []},
        lambda: float("inf"),
        lambda: collections.defaultdict(list),
        partial(defaultdict, int),
    ],
)
def test_a_defaultdict_still_fills_in_what_is_missing(factory):
    stored, returned = encode_result(defaultdict(factory))
    assert encode(returned) == stored
    assert repr(returned["new"]) == repr(factory())


def test_each_missing_key_gets_a_value_of_its_own():
    _, table = encode_result(defaultdict(lambda: defaultdict(lambda: [0])))
    table["a"]["x"].append(1)
    assert table["a"]["y"] == table["b"]["x"] == [0]


def test_a_factory_that_may_give_another_value_next_time_is_refused_without_a_call():
    ids = itertools.count()
    for factory in (ids.__next__, lambda: next(ids), lambda it=ids: it.__next__(), lambda: START):
        with pytest.raises(Unencodable, match=r"result\.ids is a defaultdict whose factory"):
            encode_result({"ids": defaultdict(factory)})
    assert next(ids) == 0


def test_classes_inside_a_mapping_follow_the_annotation():
    _, hits = encode_result(defaultdict(list, a=[Hit(1)]), defaultdict[str, list[Hit]])
    assert (hits["a"], hits["b"]) == ([Hit(1)], [])
    with pytest.raises(Unencodable, match=r"result\.a is of type Hit and would come back as dict"):
        encode_result(OrderedDict(a=Hit(1)))


def test_an_argument_becomes_the_mapping_that_its_annotation_names():
    assert convert({"a": 2}, Counter[str]).most_common() == [("a", 2)]
    assert repr(convert({"a": {"page": 1}}, OrderedDict[str, Hit])) == repr(OrderedDict(a=Hit(1)))
    assert convert(defaultdict(int), defaultdict[str, int])["new"] == 0
    with pytest.raises(InvalidInput, match="must be defaultdict, not dict"):
        convert({}, defaultdict[str, int])
