"""A long list of dicts is checked all at once, and as strictly as any other value."""

import enum
from collections import OrderedDict
from datetime import date

import pytest

from kortecx import values
from kortecx.errors import TooLarge, Unencodable

MESSAGES = [{"role": "user", "content": f"message {n}"} for n in range(50)]


@pytest.mark.parametrize(
    "last",
    [
        {"content": "plain"},
        {values.RESERVED_KEY: "tuple", "v": []},
        {1: "a key that is no text"},
        {"content": ("a", "tuple")},
        {"content": [{"on": date(2026, 1, 2)}]},
        {"content": float("inf")},
        {"content": 2**70},
        {"content": "\udc00"},
        {},
        "no dict",
    ],
    ids=ascii,
)
def test_history_comes_back_exactly_whatever_its_last_message_holds(last):
    history = [*MESSAGES, last]
    blob = values.encode(history)

    assert ascii(values.decode(blob.data, "json")) == ascii(history)


def test_history_with_a_subclass_in_it_is_stored_as_a_short_one_would_be():
    class Key(enum.StrEnum):
        ROLE = "role"

    def stored_last(history):
        try:
            return values.encode(history, identity=True).data.rpartition(b'"message 49"},')[2]
        except Unencodable:
            return None

    for last in ({Key.ROLE: "user"}, {"role": Key.ROLE}, OrderedDict(role="user")):
        assert stored_last([*MESSAGES, last]) == stored_last([MESSAGES[-1], last])


def test_histories_that_hold_one_another_many_times_over_are_refused_at_once():
    history = MESSAGES
    for _ in range(8):
        history = [{"earlier": history}] * 50

    with pytest.raises(TooLarge):
        values.encode(history)
