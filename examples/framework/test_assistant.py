"""The framework's own tests: pytest examples/framework"""

import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kortecx.storage import upkeep
from kortecx.testing import check_projection
from kortecx.testing.contract import LogContract
from kortecx.testing.strategies import journals

sys.path.insert(0, str(Path(__file__).parent))

from assistant import Assistant, Forgotten, Saved, memory
from jsonl_log import JsonLinesLog

KEYS = st.sampled_from(["tide", "wind", "port"])
FACTS = st.builds(Saved, KEYS, st.text(), st.just("user")) | st.builds(Forgotten, KEYS)
SEEDED = {"derandomize": True, "database": None, "deadline": None}


class TestJsonLinesLog(LogContract):
    @pytest.fixture
    def open_log(self, tmp_path):
        return lambda: JsonLinesLog(tmp_path)


def test_memory_keeps_the_laws_of_a_projection():
    check_projection(memory, FACTS, max_examples=20)


@settings(max_examples=30, **SEEDED)
@given(journals(own=FACTS))
def test_a_key_is_known_just_when_the_last_word_on_it_saved_it(entries):
    last_word = {entry.fact.key: entry.fact for entry in entries if entry.own}
    saved = {key: fact.text for key, fact in last_word.items() if isinstance(fact, Saved)}
    assert memory.fold(entries) == saved


@settings(max_examples=5, **SEEDED)
@given(st.lists(st.tuples(KEYS, st.sampled_from(["high", "low", None])), min_size=2, max_size=5))
def test_an_assistant_that_restarts_every_turn_knows_what_a_dict_would(turns):
    expected = {}
    with tempfile.TemporaryDirectory() as home:
        for key, text in turns:
            assistant = Assistant(JsonLinesLog(home))
            with assistant.store:
                before = assistant.store.journal.head()
                assistant.say(f"remember {key} is {text}" if text else f"forget {key}")
                assert assistant.knows(at_seq=before) == expected
                expected = {k: v for k, v in (expected | {key: text}).items() if v}
                assert assistant.knows() == expected
                assert assistant.news() == ([key] if text else [])


def test_erasing_a_turn_takes_what_it_taught(tmp_path):
    assistant = Assistant(JsonLinesLog(tmp_path))
    with assistant.store as store:
        assistant.say("remember pin is 7391-quartz")
        [first] = store.journal.read(limit=1)
        assert assistant.knows() == {"pin": "7391-quartz"}
        upkeep.erase(store.backend, run_id=first.run_id)
        assert assistant.say("what is pin") == "I know nothing of pin."
    assert not any(b"7391-quartz" in path.read_bytes() for path in tmp_path.iterdir())
