import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kortecx.errors import Corrupt, InvalidInput, TooLarge, Unencodable
from kortecx.values import (
    DEPTH_MAX,
    RESERVED_KEY,
    VALUE_BYTES_MAX,
    decode,
    encode,
    encode_result,
    from_json,
    to_json,
)

EXAMPLES = 5000 if os.environ.get("KX_LONG") else 150
seeded = settings(derandomize=True, max_examples=EXAMPLES, deadline=None, database=None)

zones = st.none() | st.just(UTC) | st.sampled_from(["Europe/Oslo", "Asia/Kathmandu"]).map(ZoneInfo)
texts = st.text(st.characters(exclude_categories=())) | st.sampled_from([RESERVED_KEY, "v"])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    texts,
    st.binary(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.timedeltas(),
)
keys = st.recursive(scalars, lambda k: st.lists(k).map(tuple) | st.frozensets(k), max_leaves=4)
values = st.recursive(
    scalars,
    lambda v: st.one_of(
        st.lists(v),
        st.lists(v).map(tuple),
        st.dictionaries(texts, v),
        st.dictionaries(keys, v),
        st.sets(keys),
    ),
    max_leaves=12,
)


def spelled(value):
    """Tells apart what == does not: 1 from True, 0.0 from -0.0, one zone from another."""
    if type(value) is dict:
        return ("dict", [(spelled(k), spelled(v)) for k, v in value.items()])
    if type(value) in (list, tuple):
        return (type(value), [spelled(item) for item in value])
    if isinstance(value, set | frozenset):
        return (isinstance(value, set), sorted(repr(spelled(item)) for item in value))
    return hex(value) if type(value) is int else repr(value)


def through(value):
    stored = encode(value)
    return decode(stored.data, stored.pointer.encoding)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def nested(levels, wrap):
    value = None
    for _ in range(levels):
        value = wrap(value)
    return value


@seeded
@given(values)
def test_a_value_comes_back_with_its_types(value):
    assert spelled(through(value)) == spelled(value)
    assert encode(through(value)) == encode(value) == encode(value, identity=True)


@seeded
@given(values)
def test_the_json_form_is_strict_json_and_can_be_undone(value):
    sent = json.dumps(to_json(value), allow_nan=False, ensure_ascii=False).encode()
    assert spelled(from_json(strict_json(sent))) == spelled(value)


AWKWARD = [
    "\x00",
    "\udc00",
    "\ud83d\ude00",
    {"\udc00": "a\x00b"},
    float("nan"),
    float("inf"),
    float("-inf"),
    -0.0,
    1e300,
    2**70,
    -(2**63) - 1,
    [2**63, 7**9000, -(7**9000)],
    [b"\xff\x00"],
    {1: "int", "1": "str", (1,): "tuple", None: "none"},
    Decimal("1.10"),
    Decimal("sNaN"),
    UUID(int=7),
    date.min,
    timedelta.max,
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo")),
    datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=-5), "EST")),
    time(1, 2, tzinfo=ZoneInfo("Asia/Tokyo")),
]


@pytest.mark.parametrize("value", AWKWARD, ids=range(len(AWKWARD)))
def test_awkward_but_legal_values_survive_as_strict_json(value):
    stored, returned = encode_result(value)
    assert spelled(returned) == spelled(value)
    if stored.pointer.encoding == "json":
        assert spelled(from_json(strict_json(stored.data))) == spelled(value)


def test_the_stored_bytes_are_fixed():
    value = {"b": [1, 1.5, None], "a": ((b"\x00",), {2: "é"}, {3, 1}, date(2026, 1, 2))}
    assert encode(value).data.decode() == (
        '{"b":[1,1.5,null],"a":{"$kx":"tuple","v":[{"$kx":"tuple","v":[{"$kx":"bytes","v":"AA=="}]},'
        '{"$kx":"dict","v":[[2,"é"]]},{"$kx":"set","v":[1,3]},{"$kx":"date","v":"2026-01-02"}]}}'
    )
    assert (encode("é").data, encode("é").pointer.encoding) == (b"\xc3\xa9", "text")
    assert (encode(b"\xff").data, encode(b"\xff").pointer.encoding) == (b"\xff", "bytes")


def test_values_that_compare_equal_or_print_alike_have_different_pointers():
    alike = [1, True, 1.0, "1", b"1", Decimal(1), [1], (1,), {1}, frozenset({1})]
    assert len({encode(value).pointer for value in alike}) == len(alike)


def run_python(code, **env):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, check=True
    )
    return done.stdout.decode().strip()


def test_the_bytes_of_a_set_do_not_depend_on_the_hash_seed():
    code = (
        "from kortecx.values import encode;"
        "print(encode({*'abcdefgh', ('x', b'y'), frozenset('pqrs')}).pointer.ref)"
    )
    assert len({run_python(code, PYTHONHASHSEED=seed) for seed in "123"}) == 1


def test_plain_values_load_no_class_library():
    loaded = run_python(
        "import sys; from kortecx.values import *;"
        "encode_result([{'a': (1,)}], list[dict[str, int]]); convert(1, int);"
        "print([m for m in ('attr', 'cattrs', 'numpy', 'pydantic') if m in sys.modules])"
    )
    assert loaded == "[]"


@pytest.mark.parametrize("tag", ["tuple", "object", "exact", "bytes", "os.system"])
def test_a_dict_shaped_like_a_tag_comes_back_as_that_dict(tag):
    value = {RESERVED_KEY: tag, "v": ["x"], "of": "this:s"}
    assert through(value) == value
    assert through([{"inner": value}]) == [{"inner": value}]
    assert from_json(to_json(value)) == value


def test_stored_bytes_that_name_a_module_never_import_it(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert decode(b'{"$kx":"object","of":"planted:Thing","v":{"a":1}}', "json") == {"a": 1}
    zoned = b'{"$kx":"datetime","v":"2026-01-01T00:00:00+01:00","zone":"../planted/Thing"}'
    assert decode(zoned, "json") == datetime(2025, 12, 31, 23, tzinfo=UTC)
    with pytest.raises(Corrupt, match="planted"):
        decode(b'{"$kx":"planted.Thing","v":[]}', "json")
    assert "planted" not in sys.modules


COLLIDING = json.dumps([i * (2**61 - 1) for i in range(2000)]).encode()
HOSTILE = [
    b"",
    b"{",
    b"NaN",
    b"1e999",
    b'"\xff"',
    b'"\\udc00"',
    b"9" * 100_000,
    b"[" * 100_000,
    b"[" * 300 + b'{"$kx":"tuple","v":[]}' + b"]" * 300,
    b'{"$kx":[],"v":1}',
    b'{"$kx":"tuple"}',
    b'{"$kx":"exact"}',
    b'{"$kx":"tuple","v":"abc"}',
    b'{"$kx":"set","v":[[]]}',
    b'{"$kx":"set","v":[{"$kx":"decimal","v":"sNaN"}]}',
    b'{"$kx":"set","v":%s}' % COLLIDING,
    b'{"$kx":"dict","v":["ab"]}',
    b'{"$kx":"defaultdict","v":[],"factory":"exit"}',
    b'{"$kx":"numpy","v":[1]}',
    b'{"$kx":"numpy","v":[1],"dtype":"|V8"}',
    b'{"$kx":"numpy","v":[[1]],"dtype":"<i8"}',
    b'{"$kx":"numpy","v":[1],"dtype":"<i8","shape":[2]}',
    b'{"$kx":"numpy","v":[1],"dtype":"<i8","shape":[-1,-1]}',
    b'{"$kx":"numpy","v":["a"],"dtype":"<U500000000","shape":[1]}',
    b'{"$kx":"bytes","v":"*"}',
    b'{"$kx":"int","v":"%s"}' % (b"9" * 100_000),
    b'{"$kx":"str","v":[99999999999]}',
    b'{"$kx":"decimal","v":"one"}',
    b'{"$kx":"uuid","v":5}',
    b'{"$kx":"timedelta","v":[1e300]}',
    b'{"$kx":"datetime","v":"2026-01-01T00:00","fold":7}',
    b'{"$kx":"datetime","v":"2026-01-01T00:00","zone":[]}',
]


@pytest.mark.parametrize("data", HOSTILE, ids=range(len(HOSTILE)))
def test_bytes_that_no_writer_produced_are_corrupt(data):
    with pytest.raises(Corrupt, match="cannot be read") as raised:
        decode(data, "json")
    assert len(str(raised.value)) < 400


def test_text_that_is_not_utf8_is_corrupt():
    with pytest.raises(Corrupt):
        decode(b"\xff", "text")


def test_a_malformed_tag_from_a_caller_is_invalid_input():
    with pytest.raises(InvalidInput, match="args is not in the stored JSON form"):
        from_json({RESERVED_KEY: "date", "v": "soon"}, what="args")


class Seasonal(tzinfo):
    def utcoffset(self, when):
        return when and timedelta(hours=when.month % 2)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"items": [0, {"a b": object()}]}, r"result\.items\[1\]\['a b'\] is of type object"),
        ((type("Bag", (dict,), {})(),), r"result\[0\] is of type Bag.*plain dict"),
        ({"n": type("Big", (int,), {})(1)}, r"result\.n is of type Big.*plain int"),
        ({"at": datetime(2026, 1, 1, tzinfo=Seasonal())}, r"result\.at has a time zone"),
        (int, "result is of type type"),
    ],
)
def test_anything_else_is_refused_by_its_path(value, message):
    with pytest.raises(Unencodable, match=message):
        encode(value, what="result")


def test_a_cycle_is_refused_and_a_shared_part_is_not():
    shared = ["x" * 5000]
    assert through({"a": shared, "b": (shared, shared)}) == {"a": shared, "b": (shared, shared)}
    shared.append({"back": shared})
    with pytest.raises(Unencodable, match=r"value\[1\]\.back holds itself"):
        encode(shared)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}])
def test_nesting_is_accepted_up_to_the_limit_and_refused_past_it(wrap):
    deepest = nested(DEPTH_MAX, wrap)
    assert through(deepest) == deepest
    with pytest.raises(TooLarge, match=f"result is nested too deeply.*{DEPTH_MAX}"):
        encode(wrap(deepest), what="result")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(100, lambda v: [v, v]),
        lambda: nested(20, lambda v: [v] * 50),
        lambda: nested(100, lambda v: (v, v)),
        lambda: ["x" * 2**20] * 2**20,
        lambda: bytes(VALUE_BYTES_MAX + 1),
    ],
)
def test_a_value_past_the_size_limit_is_refused_without_being_written_out(make):
    with pytest.raises(TooLarge, match="result takes more than 256 MiB"):
        encode(make(), what="result")


def test_a_fifty_megabyte_value_is_accepted():
    value = {"pages": ["x" * 1_000_000] * 50}
    assert through(value) == value


def test_the_caller_gets_a_copy_of_a_result():
    value = [{"role": "user"}]
    _, returned = encode_result(value)
    value[0]["role"] = "changed"
    assert returned == [{"role": "user"}]
