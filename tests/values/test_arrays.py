from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.typing import NDArray

import kortecx
from kortecx.errors import TooLarge, Unencodable
from kortecx.values import encode, encode_result, from_json, to_json
from tests.support.processes import output_of

ARRAYS = [
    np.array([[0.1, np.nan], [-np.inf, -0.0]], dtype=np.float32),
    np.array([0.1], dtype=np.float16),
    np.arange(6, dtype=">i2").reshape(2, 3).T,
    np.array([2**64 - 1], dtype=np.uint64),
    np.array([True, False]),
    np.array([1 + 2j, 3j, 5], dtype=np.complex64)[::2],
    np.array(["tide", "é"], dtype="U9"),
    np.array([b"\x00a"]),
    np.array(["2026-01-02T03:04", "NaT"], dtype="datetime64[ns]"),
    np.array([90], dtype="timedelta64[15m]"),
    np.array(["a", None, [1, 2]], dtype=object),
    np.zeros((0, 3)),
    np.array(7),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: array.dtype.str)
def test_an_array_comes_back_with_its_dtype_shape_and_items(array):
    for returned in (encode_result(array)[1], from_json(to_json(array))):
        assert type(returned) is np.ndarray
        assert (returned.dtype, returned.shape) == (array.dtype, array.shape)
        assert repr(returned.tolist()) == repr(array.tolist())
        assert returned.flags.writeable


@pytest.mark.parametrize("scalar", [a.flat[0] for a in ARRAYS if a.size and a.dtype != object])
def test_a_scalar_comes_back_as_its_own_type(scalar):
    _, returned = encode_result({"score": scalar}, dict[str, float])
    assert (type(returned["score"]), returned["score"]) == (type(scalar), scalar)


def test_scalars_can_be_keys_and_members():
    value = [Counter(np.array([1, 1, 2])), set(np.array(["a", "b"]))]
    assert encode_result(value)[1] == value


def test_an_array_can_be_a_field():
    @dataclass
    class Embedded:
        vector: NDArray[np.float32]

    _, returned = encode_result(Embedded(np.ones(2, np.float32)), Embedded)
    assert (returned.vector.dtype, returned.vector.tolist()) == (np.float32, [1, 1])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(1, dtype=[("a", int)]), "has the dtype"),
        (np.ma.masked_array([1], mask=[True]), "is of type MaskedArray"),
        (np.array([object()]), r"\[0\] is of type object"),
    ],
)
def test_an_array_that_would_change_is_refused(array, message):
    with pytest.raises(Unencodable, match=f"result ?{message}"):
        encode_result(array)


def test_a_huge_array_is_refused_without_being_listed():
    with pytest.raises(TooLarge):
        encode(np.broadcast_to(np.int8(0), (10**6, 10**6)))


def test_views_show_numpy_values_alike_with_and_without_numpy(tmp_path):
    with kortecx.open(tmp_path) as store, store.record("embed") as run:
        with run.step("embed") as step:
            step.commit(
                {"rows": np.eye(2, dtype=int), "score": np.float64(0.5), "z": np.cdouble(1j)}
            )
        step_id = next(iter(store.state(run.id).steps))
    show = """
        import sys, msgspec, kortecx
        if sys.argv[3] == "with":
            import numpy
        detail = kortecx.KxClient(sys.argv[1]).runs.span("latest", sys.argv[2])
        print(msgspec.json.encode(detail.output.value).decode())
    """
    for numpy in ("with", "without"):
        shown = output_of(show, str(tmp_path), step_id, numpy)
        assert shown == '{"rows":[[1,0],[0,1]],"score":0.5,"z":"1j"}'


def test_stored_bytes_never_import_numpy():
    stored = encode({"vector": np.array([0.5, 2.0]), "counts": Counter(np.array([3]))})
    printed = output_of(
        """
        import sys
        from kortecx.errors import NoLongerFits
        from kortecx.values import decode, encode
        data = sys.argv[1].encode()
        value = decode(data, "json")
        print(value["vector"], encode(value).data == data)
        try:
            decode(data, "json", strict=True)
        except NoLongerFits as error:
            print("has not imported numpy" in str(error), "numpy" in sys.modules)
        """,
        stored.data.decode(),
    )
    assert printed.splitlines() == ["array([0.5, 2.0], dtype='<f8', shape=(2,)) True", "True False"]
