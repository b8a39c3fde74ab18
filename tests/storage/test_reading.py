import pytest

import kortecx
from kortecx.errors import Gone
from kortecx.facts import Pointer
from kortecx.storage.reading import ReadAhead


class Counted:
    def __init__(self, content):
        self.get = content.get
        self._content = content
        self.batches = []

    def get_many(self, refs):
        self.batches.append(len(refs))
        return self._content.get_many(refs)


@pytest.fixture
def store():
    with kortecx.open(":memory:") as opened:
        yield opened


def results_of(store, values):
    with store.record("job") as run:
        for value in values:
            run.step("work").commit(value)
    return [step.result for step in store.state(run.id).steps.values()]


def test_small_values_are_read_in_a_few_batches_and_a_missing_one_is_still_gone(store):
    pointers = results_of(store, range(300))
    missing = Pointer("0" * 64, "text")
    content = Counted(store.content)
    load = ReadAhead(content, [*pointers, missing])
    assert [load(pointer) for pointer in [*pointers, pointers[0]]] == [*range(300), 0]
    assert len(content.batches) <= 10
    with pytest.raises(Gone):
        load(missing)


def test_large_values_are_held_one_at_a_time(store):
    pointers = results_of(store, [letter * 5_000_000 for letter in "abc"])
    content = Counted(store.content)
    load = ReadAhead(content, pointers)
    assert [load(pointer)[0] for pointer in pointers] == ["a", "b", "c"]
    assert content.batches == [1, 1, 1]
