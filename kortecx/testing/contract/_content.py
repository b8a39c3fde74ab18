"""Values by their hash."""

from collections import deque
from random import Random

import pytest

from kortecx.errors import Gone, InvalidInput, NotFound
from kortecx.facts import Blob, Committed, Erased, Fact, Noted, blob
from kortecx.storage.protocols import Backend
from kortecx.testing.contract._given import NO_RUN, STEP, new_run

_VALUES = {
    "empty": b"",
    "every byte": bytes(range(256)),
    "one message": b'{"text":"%s"}' % (b"a" * 1000),
    "messages": b"[%s]" % b",".join(b'{"a":[{"b":"%s"}]}' % (b"c" * 7**n) for n in range(6)),
    "random": Random(1).randbytes(300_000),
    "repetitive": bytes(300_000),
}


def _commit(backend: Backend, run_id: str, data: bytes) -> str:
    value = blob(data)
    backend.journal.append(run_id, [Committed(STEP, value.pointer)], blobs=[value])
    return value.pointer.ref


class ContentContract:
    @pytest.mark.parametrize("name", _VALUES)
    def test_value_comes_back_as_it_went_in(self, backend: Backend, name: str) -> None:
        ref = _commit(backend, new_run(backend), _VALUES[name])
        assert backend.content.get(ref) == _VALUES[name]

    def test_values_that_overlap_stay_distinct(self, backend: Backend) -> None:
        whole, run_id = _VALUES["random"][:60_000], new_run(backend)
        versions = [whole[:20_000], whole, whole[1:], whole + whole, whole[:999] + whole[1000:]]
        expected = {_commit(backend, run_id, data): data for data in versions}
        assert backend.content.get_many(expected.keys()) == expected

    @pytest.mark.parametrize("ref", ["0" * 64, "", "not a ref", "\0\udc00"], ids=ascii)
    def test_absent_value_is_not_found(self, backend: Backend, ref: str) -> None:
        present = _commit(backend, new_run(backend), b"")
        with pytest.raises(NotFound):
            backend.content.get(ref)
        assert backend.content.get_many([ref, present]) == {present: b""}

    def test_many_values_are_written_and_read_at_once(self, backend: Backend) -> None:
        blobs = [blob(b"%d" % number) for number in range(1200)]
        backend.journal.append(new_run(backend), [Noted("a")], blobs=blobs + blobs[:1])
        expected = {each.pointer.ref: each.data for each in blobs}
        assert backend.content.get_many(list(expected)) == expected
        assert backend.content.get_many([]) == {}

    def test_blobs_may_be_any_sequence(self, backend: Backend) -> None:
        run_id, blobs = new_run(backend), deque(map(blob, _VALUES.values()))
        backend.journal.append(run_id, [Committed(STEP, blobs[2].pointer)], blobs=blobs)
        for each in blobs:
            assert backend.content.get(each.pointer.ref) == each.data
            assert backend.content.held_by(each.pointer.ref, run_id)

    def test_run_holds_what_it_brings_or_points_to(self, backend: Backend) -> None:
        brings, points, stranger = (new_run(backend) for _ in range(3))
        value = blob(b"shared")
        backend.journal.append(brings, [Noted("a")], blobs=[value])
        backend.journal.append(points, [Committed(STEP, value.pointer)])
        runs = (brings, points, stranger, NO_RUN)
        holders = [run for run in runs if backend.content.held_by(value.pointer.ref, run)]
        assert holders == [brings, points]

    def test_only_an_erased_run_may_point_to_what_is_absent(self, backend: Backend) -> None:
        run_id, absent = new_run(backend), blob(b"absent").pointer
        facts: list[Fact] = [Committed(STEP, absent)]
        with pytest.raises(Gone):
            backend.journal.append(run_id, facts)
        assert backend.journal.append(run_id, [*facts, Erased()]).count == 3

    def test_bytes_under_another_ref_are_refused(self, backend: Backend) -> None:
        run_id, honest = new_run(backend), blob(b"honest")
        with pytest.raises(InvalidInput):
            backend.journal.append(run_id, [Noted("a")], blobs=[Blob(honest.pointer, b"other")])
        assert backend.content.get(_commit(backend, run_id, b"honest")) == b"honest"

    @pytest.mark.parametrize("name", ["every byte", "random"])
    def test_upload_belongs_to_its_party(self, backend: Backend, name: str) -> None:
        content, value = backend.content, blob(_VALUES[name])
        refs = {content.upload(value.data, party) for party in ("one", "one", "two\0")}
        assert refs == {value.pointer.ref}
        assert content.get(value.pointer.ref) == value.data
        parties = [p for p in ("one", "two\0", "two") if content.uploaded_by(value.pointer.ref, p)]
        assert parties == ["one", "two\0"]
