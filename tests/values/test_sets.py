import copy
import operator
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kortecx.values import encode, encode_result
from tests.support.processes import ROOT

ORDERS = """
import copy, dataclasses, enum, pydantic
from kortecx.values import convert, encode_result

@dataclasses.dataclass(frozen=True)
class Tag:
    name: str

class Post(pydantic.BaseModel):
    tags: set[str]

Colour = enum.Enum("Colour", "red green blue amber teal")
words = set("abcdefgh")
for value, as_type in [
    (words, set),
    (frozenset(words), frozenset[str]),
    ({(word, None) for word in words}, set),
    ({frozenset(words), frozenset("xyz")}, set),
    ({Tag(word) for word in words}, set[Tag]),
    (set(Colour), set[Colour]),
    (Post(tags=words), Post),
    ({1.5, 40, 7, 1000}, set),
]:
    print(encode_result(value, as_type)[1])
tags, other = encode_result(words)[1], set("efghijkl")
print(tags | other, other | tags, other - tags, tags & other, tags ^ other, tags.union(other))
print(copy.deepcopy(tags), tags.copy(), encode_result(set())[1] | other)
tags |= other
print(tags, tags.pop())
print(convert(list(words), set[str]), convert({"tags": sorted(words)}, Post))
"""


def test_a_stored_set_and_what_is_made_from_it_have_one_order_in_every_process():
    def printed(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", ORDERS], env=environment, cwd=ROOT)

    assert printed("1") == printed("2")


members = st.sampled_from(["a", "b", "c", "d", 1, ("a", 2), None])
sets = st.sets(members)
BULK = ["union", "intersection", "difference", "symmetric_difference"]
BULK += ["update", "intersection_update", "difference_update", "symmetric_difference_update"]
OPERATORS = [
    getattr(operator, f"__{i}{n}__") for n in ("or", "and", "sub", "xor") for i in ("", "i")
]
changes = st.one_of(
    st.builds(operator.methodcaller, st.sampled_from(["add", "discard", "remove"]), members),
    st.builds(operator.methodcaller, st.sampled_from(BULK), sets | st.lists(members)),
    st.builds(operator.methodcaller, st.sampled_from(["clear", "copy"])),
    st.builds(lambda op, other: lambda it: op(it, other), st.sampled_from(OPERATORS), sets),
    st.builds(
        lambda op, other: lambda it: op(frozenset(other), it), st.sampled_from(OPERATORS), sets
    ),
    st.builds(lambda op: lambda it: op(it, it), st.sampled_from(OPERATORS)),
    st.builds(lambda op: lambda it: op(it, ["a"]), st.sampled_from(OPERATORS)),
)


def outcome(change, subject):
    try:
        result = change(subject)
    except (KeyError, TypeError, AttributeError) as error:
        return type(error)
    return result, isinstance(result, set), result is subject


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(sets, st.sampled_from([set, frozenset]), st.lists(changes, max_size=6))
def test_a_stored_set_behaves_as_the_built_in_does(start, kind, changes):
    plain = kind(start | {"z"})
    _, stored = encode_result(plain)
    for change in changes:
        assert outcome(change, stored) == outcome(change, plain)
        assert stored == plain
        assert sorted(stored, key=repr) == sorted(plain, key=repr)
    assert encode(stored, identity=True) == encode(plain, identity=True)


def test_a_stored_set_prints_and_hashes_as_the_built_in_does():
    for plain in ({"a"}, frozenset({"a"}), set(), frozenset()):
        assert repr(encode_result(plain)[1]) == repr(plain)
    assert {frozenset("ab"): 1}[encode_result(frozenset("ab"))[1]] == 1


def test_popping_empties_a_stored_set():
    _, tags = encode_result(set("abc"))
    assert [tags.pop() for _ in range(3)] == ["c", "b", "a"]
    with pytest.raises(KeyError):
        tags.pop()


@pytest.mark.parametrize("duplicate", [copy.copy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_of_a_stored_set_is_independent(duplicate):
    _, tags = encode_result({"b", "c"})
    other = duplicate(tags)
    other.add("a")
    assert (list(tags), list(other)) == (["b", "c"], ["b", "c", "a"])


def test_a_set_of_numbers_stays_the_built_in():
    assert type(encode_result({10, 2, 1})[1]) is set
