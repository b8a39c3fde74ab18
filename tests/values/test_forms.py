from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest

from kortecx.values.forms import InputForm, form_of


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    ("hint", "form"),
    [
        (str | None, InputForm("text", "str | None", optional=True)),
        (Annotated[int, "positive"], InputForm("integer", "int")),
        (int | float, InputForm("number", "int | float")),
        (bool, InputForm("boolean", "bool")),
        (date, InputForm("date", "date")),
        (datetime, InputForm("text", "datetime")),
        (Decimal, InputForm("text", "Decimal")),
        (Colour, InputForm("choice", "Colour", choices=["red", "blue"])),
        (Literal[1, "1"], InputForm("choice", "Literal[1, '1']", choices=[1, "1"])),
        (list[int], InputForm("json", "list[int]")),
        (str | int, InputForm("any", "str | int")),
        (Any, InputForm("any", "Any")),
        (None, InputForm("none", "None", optional=True)),
    ],
)
def test_an_annotation_says_what_a_person_types(hint, form):
    assert form_of(hint) == form
