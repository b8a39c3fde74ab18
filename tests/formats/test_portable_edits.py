"""Values that an export writes as edits of earlier ones."""

import cProfile
import json
from collections import Counter
from pstats import Stats
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kortecx import values
from kortecx.errors import Corrupt, InvalidInput
from kortecx.formats._planning import edits
from kortecx.storage import open_backend, upkeep
from kortecx.storage.engine import subtrees
from tests.formats.test_portable import RUN, begin, commit, exported
from tests.support.traces import import_bytes

TURNS = 70


def text(*seed, letters="abcdefghij "):
    return "".join(Random(repr(seed)).choices(letters, k=1000))


def messages(count, chat=0, **how):
    return [{"role": "user", "content": text(chat, n, **how)} for n in range(count)]


def growing(said):
    return [said[:turn] for turn in range(1, len(said) + 1)]


SAID = messages(TURNS)
CHATS = {
    "a history that grows": growing(SAID),
    "one that drops its oldest turns": [history[-25:] for history in growing(SAID)],
    "one between parts that change": [
        {"system": f"It is {turn} o'clock.", "messages": history, "seed": turn}
        for turn, history in enumerate(growing(SAID))
    ],
    "two that take turns": [
        history
        for pair in zip(growing(SAID[: TURNS // 2]), growing(SAID[TURNS // 2 :]), strict=True)
        for history in pair
    ],
    "a transcript in Greek": [
        "".join(message["content"] for message in history)
        for history in growing(messages(TURNS // 2, letters="αβγδεζηθλ"))
    ],
    "one as bytes": [json.dumps(history).encode() for history in growing(SAID)],
}


@pytest.mark.parametrize("inputs", CHATS.values(), ids=CHATS)
def test_chat_is_exported_in_linear_space_and_arrives_whole(inputs):
    with open_backend(":memory:") as source, open_backend(":memory:") as other:
        begin(source)
        commit(source, *inputs)
        file = exported(source)
        import_bytes(other, file)

        assert len(file) < 5 * TURNS * 1000
        assert other.journal.run(RUN).head == source.journal.run(RUN).head
        for value in map(values.encode, inputs):
            assert other.content.get(value.pointer.ref) == value.data
        assert upkeep.verify(other).ok


def calls_of(function, *args):
    profile = cProfile.Profile()
    profile.runcall(function, *args)
    return Counter({(file, name): row[1] for (file, _, name), row in Stats(profile).stats.items()})


def calls_to_export(inputs):
    with open_backend(":memory:") as source:
        begin(source)
        commit(source, *inputs)
        return calls_of(exported, source)


def calls_to_import(inputs):
    with open_backend(":memory:") as source, open_backend(":memory:") as other:
        begin(source)
        commit(source, *inputs)
        return calls_of(import_bytes, other, exported(source))


def transcript(said):
    return ["".join(message["content"] for message in history) for history in growing(said)]


def two_with_one_beginning(said):
    pairs = zip(growing(said[:1] + said[2::2]), growing(said[:1] + said[1:-1:2]), strict=True)
    return [history for pair in pairs for history in pair]


def with_its_replies(said):
    return [value for history in growing(said) for value in (history[-1], history)]


@pytest.mark.parametrize("chat", [growing, transcript, two_with_one_beginning, with_its_replies])
def test_chat_is_exported_in_as_many_calls_a_turn_however_long_it_is(chat):
    short, long = (calls_to_export(chat(messages(turns))) for turns in (100, 400))

    assert long.total() < 6 * short.total()  # Four times is linear, and sixteen quadratic.


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    "damage", ["DELETE FROM chunks", "UPDATE chunks SET data = id", "UPDATE chunks SET data = 7"]
)
def test_chat_with_a_damaged_chunk_is_not_exported(damage, level):
    with open_backend(":memory:") as source:
        begin(source)
        commit(source, *growing(SAID))
        one = f"SELECT id FROM chunks WHERE level = {level} ORDER BY length(data) DESC LIMIT 1"
        source.db.write(lambda tx: tx.execute(f"{damage} WHERE id = ({one})"))

        with pytest.raises(Corrupt, match="does not match its hash"):
            exported(source)


@pytest.mark.parametrize("limits", [["_ROOM_IN_VALUES", "_ROOM_BYTES_MIN"], ["_VALUE_BYTES_MAX"]])
def test_chat_that_is_too_large_to_remember_is_exported_the_same(monkeypatch, limits):
    with open_backend(":memory:") as source:
        begin(source)
        commit(source, *growing(SAID))
        file = exported(source)
        for limit in limits:
            monkeypatch.setattr(subtrees, limit, 1)

        assert exported(source) == file


@pytest.mark.parametrize("chat", [growing, transcript, two_with_one_beginning])
def test_chat_is_imported_in_as_many_calls_a_turn_however_long_it_is(chat):
    short, long = (calls_to_import(chat(messages(turns))) for turns in (100, 400))

    assert long.total() < 5 * short.total()  # Four times is linear, and sixteen quadratic.
    assert 0 < long[edits.__file__, "apply"] <= 2 * 400  # once to check it, and once to store it


PASSAGES = st.lists(
    st.sampled_from([*(text(n, letters="aé€😀") for n in range(4)), "a" * 3000, '"},{"', "é"]),
    max_size=12,
).map(lambda passages: "".join(passages).encode())


@given(st.lists(PASSAGES, max_size=5))
def test_any_edit_fits_gives_its_value_and_splits_no_character(written):
    editor = edits.Editor()
    for number, data in enumerate(written):
        if edit := editor.edit_for(str(number), data, is_text=True):
            earlier = written[int(edit.like)]
            assert edits.fits(edit.parts, len(earlier))
            assert edits.apply(edit.parts, earlier) == data
            assert all(part.decode() for part in edit.parts if isinstance(part, bytes))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"like": "0" * 64}, "is missing"),
        ({"text_parts": [[0, 10**12]]}, "ranges do not fit"),
        ({"text_parts": [[-5, 10]]}, "ranges do not fit"),
        ({"text_parts": [[0, 2000]] * 200_000}, "ranges do not fit"),
        ({"text_parts": [[0, 10], "changed"]}, "does not match its hash"),
        ({"text_parts": [[0]]}, "is damaged"),
        ({"text_parts": ["\udc00"]}, "is damaged"),
        ({"like": None}, "does not match its hash"),
    ],
)
def test_damaged_edit_is_refused(change, cause):
    with open_backend(":memory:") as source, open_backend(":memory:") as other:
        begin(source)
        commit(source, SAID[:3], SAID[:4])
        *before, last = exported(source).splitlines(keepends=True)
        damaged = json.dumps(json.loads(last) | change).encode()

        with pytest.raises(InvalidInput, match=cause):
            import_bytes(other, b"".join([*before, damaged]))
        assert other.journal.head() == 0
