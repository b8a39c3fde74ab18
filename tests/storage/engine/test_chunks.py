"""A value's tree is the same however it was arrived at, and values are read together."""

import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kortecx.facts import Proposed, blob, derive_id
from kortecx.storage import open_backend
from kortecx.storage.engine import chunks, content
from kortecx.testing.contract._given import owned_run

PASSAGES = [Random(size).randbytes(size).hex().encode() for size in (1, 200, 300, 700, 2500)]
# A stretch of short messages, which only FastCDC cuts.
PASSAGES.append(b'},{"'.join(Random(n).randbytes(50).hex().encode() for n in range(200)))
PARTS = st.lists(
    st.sampled_from([b"[", b"]", b"}", b",", b'[{"', b"}]", *[b'},{"'] * 3, *PASSAGES]), max_size=60
).map(b"".join)


def nodes_of(tree):
    return {id: (level, bytes(data)) for id, (level, data) in tree.missing(lambda ids: ()).items()}


def history(turns, size=500):
    messages = [{"content": Random(turn).randbytes(size).hex()} for turn in range(turns)]
    return json.dumps({"history": messages}, separators=(",", ":")).encode()


@given(PARTS, PARTS, PARTS)
def test_tree_that_is_cut_like_another_is_the_same_as_one_cut_alone(beginning, before, after):
    like = chunks.Tree(b"x" + beginning + before)
    data = b"x" + beginning + after

    assert nodes_of(chunks.Tree(data, like)) == nodes_of(chunks.Tree(data))


@given(st.integers(0, 90_000), st.integers(0, 9000), st.integers(0, 9000), PARTS)
def test_text_that_is_cut_like_another_is_the_same_as_one_cut_alone(shared, before, after, last):
    beginning = Random(shared).randbytes(shared // 2).hex().encode()
    like = chunks.Tree(beginning + b"a" * before + b".")
    data = beginning + Random(after).randbytes(after).hex().encode() + b"." + last[:after]

    assert nodes_of(chunks.Tree(data, like)) == nodes_of(chunks.Tree(data))


@pytest.mark.parametrize("size", [100, 240, 500])
def test_history_that_grows_and_shrinks_gets_the_same_trees(size):
    tree = None
    for turns in (*range(1, 130), 30, 31, 220, 2):
        tree = chunks.Tree(history(turns, size), tree)
        assert tree.root == chunks.Tree(history(turns, size)).root


@pytest.mark.parametrize("size", [100, 500])
def test_late_turn_of_a_chat_hashes_only_what_it_added(monkeypatch, size):
    hashed = []
    node_id = chunks.node_id
    monkeypatch.setattr(chunks, "node_id", lambda *node: hashed.append(node) or node_id(*node))
    with open_backend(":memory:") as backend:
        lease = owned_run(backend)
        for turns in (1000, 1001):
            hashed.clear()
            value = blob(history(turns, size), "json")
            fact = Proposed(derive_id(turns), "reply", value.pointer)
            backend.journal.append(lease.run_id, [fact], blobs=[value], lease=lease)

        assert 0 < len(hashed) < 40
        assert backend.content.get(value.pointer.ref) == value.data


def test_many_large_values_are_read_in_a_few_queries(backend):
    values = [history(turns) for turns in range(1, 40)]
    refs = [backend.content.upload(value, "someone") for value in values]
    queries = []

    class Counting:
        def query_in(self, sql, wanted):
            queries.append(sql)
            return backend.db.query_in(sql, wanted)

    found = content.load(Counting(), [bytes.fromhex(ref) for ref in refs], backend.location)

    assert found == dict(zip(refs, values, strict=True))
    assert len(queries) <= 6
