import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from kortecx.errors import InvalidInput, TooLarge
from kortecx.values import convert


class Size(enum.IntEnum):
    SMALL = 1


@dataclass
class Task:
    title: str
    due: date | None = None
    parts: "list[Task]" = field(default_factory=list)


@attrs.define
class Budget:
    usd: float = attrs.field(validator=attrs.validators.ge(0))


class Wire(msgspec.Struct):
    size: Size


class Span(NamedTuple):
    start: int
    end: int = 9


class Options(TypedDict):
    depth: int
    mode: NotRequired[Literal["fast", "full"]]


class Person(pydantic.BaseModel):
    age: int
    born: date | None = None


@pytest.mark.parametrize(
    ("plain", "hint", "wanted"),
    [
        (1, float, 1.0),
        (1, float | int, 1),
        (None, int | None, None),
        ("3", int | str, "3"),
        ("2026-01-02", date | str, "2026-01-02"),
        ("2026-01-02", date, date(2026, 1, 2)),
        ("2026-01-02T03:00:00Z", datetime, datetime(2026, 1, 2, 3, tzinfo=UTC)),
        ("PT90S", timedelta, timedelta(seconds=90)),
        ("1.10", Decimal, Decimal("1.10")),
        (str(UUID(int=1)), UUID, UUID(int=1)),
        ("a/b", Path, Path("a/b")),
        (1, Size, Size.SMALL),
        ([1, "a"], tuple[int, str], (1, "a")),
        ([1, 2], tuple[float, ...], (1.0, 2.0)),
        ([1], frozenset[int], frozenset({1})),
        ((1,), Sequence[int], (1,)),
        ({"3": 1}, dict[int, Size], {3: Size.SMALL}),
        ([1], Span, Span(1, 9)),
        ({"depth": 1}, Options, {"depth": 1}),
        ({"usd": 2}, Budget, Budget(2.0)),
        ({"size": 1}, Wire, Wire(Size.SMALL)),
        ({"title": "a", "parts": [Task("b")]}, Task, Task("a", parts=[Task("b")])),
        ({"age": 3, "born": "2026-01-02"}, Person, Person(age=3, born=date(2026, 1, 2))),
        (2, Annotated[int, []], 2),
        ({1: b""}, Any, {1: b""}),
    ],
)
def test_json_forms_become_the_annotated_type(plain, hint, wanted):
    assert repr(convert(plain, hint)) == repr(wanted)


def test_an_instance_of_the_right_class_passes_as_it_is():
    person = Person(age=1)
    assert convert([person], list[Person | None])[0] is person


@pytest.mark.parametrize(
    ("plain", "hint", "message"),
    [
        ("3", int, "arg must be int, not str '3'."),
        (True, int, "arg must be int, not bool True."),
        (True, float, "arg must be float, not bool True."),
        (True, Size, "arg must be one of 1, not bool True."),
        (3.0, int, "arg must be int, not float 3.0."),
        (10**400, float, "arg must be float, not int."),
        (3, str, "arg must be str, not int 3."),
        (1, bool, "arg must be bool, not int 1."),
        (None, str, "arg must be str, not None."),
        ("x", int | None, "arg must be int or None, not str 'x'."),
        ("abc", list[str], "arg must be list, not str 'abc'."),
        ("abc", Sequence[str], "arg must be Sequence, not str 'abc'."),
        ([1, 2], tuple[int, str], "arg[1] must be str, not int 2."),
        ([1], tuple[int, str], "arg must have 2 items, not 1."),
        ([[]], set, "arg is not valid: "),
        ({"a": "1"}, dict[str, int], "arg['a'] must be int, not str '1'."),
        ({"a": 1}, dict[int, int], "arg has a key that must be int, not str 'a'."),
        ({}, Task, "arg.title is missing."),
        ({"title": "a", "du": 1}, Task, "arg.du is not a field. The fields are title, due, parts."),
        ({"title": "a", "parts": [{"title": 1}]}, Task | None, "arg.parts[0].title must be str"),
        ({"title": "a", "due": "soon"}, Task, "arg.due must be date or None, not str 'soon'."),
        ({"depth": 1, "mode": "x"}, Options, "arg.mode must be one of 'fast', 'full', not str"),
        ({"usd": -1}, Budget, "arg is not valid: 'usd' must be >= 0"),
        ([{"age": "3"}], list[Person], "arg[0].age is not valid: "),
        (Span(1), Task, "arg must be a dict of the fields of Task, not Span."),
    ],
)
def test_nothing_is_coerced_and_the_field_is_named(plain, hint, message):
    with pytest.raises(InvalidInput) as raised:
        convert(plain, hint, what="arg")
    assert str(raised.value).startswith(message)


def test_endless_nesting_is_refused():
    task = {"title": "a"}
    task["parts"] = [task]
    with pytest.raises(TooLarge, match="arg is nested too deeply"):
        convert(task, Task, what="arg")
