import collections
import enum
import sys
import threading
import types
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import attrs
import msgspec
import pydantic
import pytest

from kortecx import values
from kortecx.errors import Unencodable, WorkflowError
from kortecx.integrations._keeping import errors, objects, reading

T = TypeVar("T")


def through_the_store(packed):
    blob = values.encode(packed)
    return values.decode(blob.data, blob.pointer.encoding)


class Colour(enum.Flag):
    RED = 1
    BLUE = 2


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True, slots=True)
class Frozen:
    held: object


@attrs.define
class Defined:
    _held: object


class Struct(msgspec.Struct):
    held: object


class Box(pydantic.BaseModel, Generic[T], extra="allow"):
    held: T = pydantic.Field(alias="Held")
    unset: int = 0
    _private: int = 1


class Name(str):
    pass


@pytest.mark.parametrize(
    "value",
    [
        {"$class": "dict", 1: (2, {3}), Point(1, 2): frozenset({Frozen(4)})},
        [Colour.RED | Colour.BLUE, Path("a/b"), date(2020, 1, 2), Decimal("1.0"), b"\xff", 2j],
        [collections.Counter("aab"), collections.deque([1], 3), bytearray(b"x"), Name("n")],
        collections.defaultdict(list, a=[collections.OrderedDict(z=1, a=2)]),
        Defined(Struct(types.SimpleNamespace(a=Frozen(None)))),
        Box[int](Held=1, more=[Point(0, 0)]),
        pydantic.RootModel[list[int]]([1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_comes_back_equal_and_of_the_same_classes(value):
    again = objects.unpack(through_the_store(objects.pack(value, "it")))
    assert (again, repr(again)) == (value, repr(value))


def test_plain_data_is_stored_as_it_is():
    data = {"rows": [{"a": 1}, {"a": 2.5}], "next": None}
    assert objects.pack(data, "it") == data


def test_object_that_occurs_twice_or_holds_itself_stays_one():
    shared = Box[list](Held=[])
    shared.held.append(shared)
    first, second, last = objects.unpack(objects.pack([shared, shared, shared.held], "it"))
    assert first is second is last[0]


def test_what_cannot_be_stored_is_named():
    with pytest.raises(Unencodable, match=r"it\['a'\]\[0\].held is a lock"):
        objects.pack({"a": [Frozen(threading.Lock())]}, "it")


@pytest.mark.parametrize("label", ["this:Zen", "threading:Thread", "subprocess:Popen", "os:system"])
def test_stored_label_imports_nothing_and_makes_no_object_of_a_library(label):
    with pytest.raises(WorkflowError, match="no such class is loaded"):
        objects.unpack({"$class": label})
    assert "this" not in sys.modules


def raised_again(error):
    return errors.unpack(through_the_store(errors.pack(error)))


def test_error_keeps_its_class_attributes_members_and_cause():
    class Refused(LookupError):
        def __init__(self, *, at):
            super().__init__(f"Refused at {at}")
            self.at = at
            self.lock = threading.Lock()

    group = ExceptionGroup("both", [Refused(at=Point(1, 2)), FileNotFoundError(2, "Gone", "a.txt")])
    group.__cause__ = UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")
    again = raised_again(group)
    refused, gone = again.exceptions
    assert (type(refused), refused.at, refused.lock) == (Refused, Point(1, 2), None)
    assert (gone.filename, repr(again)) == ("a.txt", repr(group))
    assert str(again.__cause__) == str(group.__cause__)


def test_error_whose_class_is_gone_comes_back_as_its_base_under_its_name():
    packed = errors.pack(KeyError("k"))
    packed["classes"].insert(0, "gone:Missing")
    again = errors.unpack(packed)
    assert (isinstance(again, KeyError), type(again).__name__, str(again)) == (
        True,
        "Missing",
        "'k'",
    )


def test_validation_error_reads_the_same():
    with pytest.raises(pydantic.ValidationError) as raised:
        pydantic.TypeAdapter(dict[str, pydantic.PositiveInt]).validate_python({"a": -1, "b": "x"})
    assert raised_again(raised.value).errors() == raised.value.errors()


@pytest.mark.parametrize(
    ("function", "read"),
    [
        (lambda ctx, n: ctx.deps.rows[n] + ctx.retry, {"deps", "retry"}),
        (lambda ctx: [ctx.prompt for _ in range(2)], {"prompt"}),
        (lambda ctx: 1, set()),
        (lambda ctx: print(ctx), None),
        (lambda ctx: lambda: [ctx], None),
        (lambda *args: args[0].deps, None),
    ],
)
def test_attributes_that_a_tool_reads_are_known_unless_it_passes_its_context_on(function, read):
    assert reading.attributes_read(function) == read
