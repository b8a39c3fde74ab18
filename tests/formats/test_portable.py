"""A run moved from one store to another in a file."""

import json
import os
import tracemalloc
from itertools import pairwise

import pytest

from kortecx import facts, values
from kortecx.errors import Conflict, InvalidInput, NotFound, RunHeld
from kortecx.formats import export_run, import_runs
from kortecx.storage import open_backend, upkeep
from tests.support.traces import Read, import_bytes

RUN = "c" * 32
RESULTS = [
    "private\r\n\0é",
    "\udc00",
    b"\xff\0",
    b"",
    "",
    {"n": float("inf"), "b": 2**70},
    1.0,
    "1.0",
]


def begin(backend, run_id=RUN, **more):
    args = values.encode({"topic": "private"})
    backend.journal.create(
        run_id, [facts.RunRegistered("job", args.pointer, "durable", **more)], blobs=[args]
    )


def commit(backend, *results):
    for result in results:
        blob = values.encode(result)
        step = facts.derive_id(blob.pointer.ref, blob.pointer.encoding)
        batch = [facts.Proposed(step, "work"), facts.Committed(step, blob.pointer)]
        backend.journal.append(RUN, batch, blobs=[blob])


def exported(backend):
    return b"".join(export_run(backend, RUN))


@pytest.fixture
def finished(backend):
    begin(backend)
    commit(backend, *RESULTS)
    backend.journal.append(RUN, [facts.RunEnded("finished")])
    return exported(backend)


def test_the_other_store_gets_the_same_chain_and_values(backend, finished, location):
    with open_backend(location) as other:
        begin(other, "d" * 32)
        report = import_bytes(other, finished)
        copy = Read(other, RUN)
        assert (report.warnings, report.runs[0].format) == ([], "kortecx")
        assert repr([copy.load(step.result) for step in copy.state.steps.values()]) == repr(RESULTS)
        assert other.journal.run(RUN).head == backend.journal.run(RUN).head
        assert upkeep.verify(other).ok
        assert exported(other) == finished
        assert import_bytes(other, finished).runs[0].facts_added == 0


def test_a_bom_crlf_and_blank_lines_change_nothing(finished, other):
    import_bytes(other, b"\xef\xbb\xbf" + finished.replace(b"\n", b"\r\n\r\n"))
    assert exported(other) == finished


def test_a_fact_of_a_later_release_travels_byte_for_byte(backend, other):
    begin(backend)
    backend.journal.append(RUN, [b'{"type": "new_kind",\n "x": 1}', b'{"type":"newer","y":1.50}'])
    import_bytes(other, exported(backend))
    assert other.journal.run(RUN).head == backend.journal.run(RUN).head


def test_a_file_with_any_line_missing_or_any_facts_swapped_is_refused(finished, other):
    lines = finished.splitlines(keepends=True)
    damaged = [lines[:at] + lines[at + 1 :] for at in range(len(lines))]
    places = [at for at, line in enumerate(lines) if line.startswith(b'{"fact"')]
    for a, b in pairwise(places):
        damaged.append([*lines[:a], lines[b], *lines[a + 1 : b], lines[a], *lines[b + 1 :]])
    for copy in damaged:
        with pytest.raises(InvalidInput, match=r"trace\.jsonl, line \d+: .*Export the run again"):
            import_bytes(other, b"".join(copy))
    assert other.journal.head() == 0


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"finished"', b'"failed"', "do not match their hash chain"),
        (b'"topic":"private"', b'"topic":"public"', "line 3: this value does not match its hash"),
        (RUN.encode(), b"d" * 32, "do not match their hash chain"),
        (RUN.encode(), b"../../x", "not a run id"),
        (b'"kortecx_export":2', b'"kortecx_export":3', "Upgrade kortecx"),
    ],
)
def test_an_edited_file_is_refused(finished, other, old, new, cause):
    with pytest.raises(InvalidInput, match=cause):
        import_bytes(other, finished.replace(old, new))
    assert other.journal.head() == 0


def test_a_file_that_is_cut_short_is_refused(finished, other):
    with pytest.raises(InvalidInput, match="should have 18 facts, and the file has 17"):
        import_bytes(other, finished[:-9])


def test_a_file_cannot_claim_a_value_that_only_the_store_has(finished, other):
    begin(other, "d" * 32)
    without = b"".join(line for line in finished.splitlines(True) if b'"topic"' not in line)
    with pytest.raises(InvalidInput, match="is missing"):
        import_bytes(other, without)


def test_a_later_export_extends_the_run_and_an_earlier_one_adds_nothing(backend, other):
    begin(backend)
    early = exported(backend)
    commit(backend, "more")
    added = [import_bytes(other, data).runs[0].facts_added for data in (early, exported(backend))]
    assert added == [1, 2]
    assert import_bytes(other, early + exported(backend) + early).runs[0].facts_added == 0


def test_a_run_that_went_another_way_here_is_a_conflict(backend, other):
    for store, result in ((backend, "left"), (other, "right")):
        begin(store)
        commit(store, result)
    with pytest.raises(Conflict, match="another history in this store, from its fact 2"):
        import_bytes(other, exported(backend))


def test_a_run_that_is_being_executed_here_is_not_extended(backend, other):
    begin(backend)
    import_bytes(other, exported(backend))
    other.leases.acquire(RUN, 30)
    commit(backend, "more")
    with pytest.raises(RunHeld):
        import_bytes(other, exported(backend))


def test_a_key_that_another_run_has_is_a_conflict(backend, other):
    begin(backend, key="ticket-7")
    begin(other, "d" * 32, key="ticket-7")
    with pytest.raises(Conflict, match="the key 'ticket-7' of job was taken here"):
        import_bytes(other, exported(backend))


@pytest.mark.parametrize("queued", [True, False])
def test_no_worker_claims_an_unfinished_run_until_someone_resumes_it(backend, location, queued):
    begin(backend, queued=queued)
    with open_backend(location) as other:
        report = import_bytes(other, exported(backend))
        assert f"kx runs resume {RUN}" in report.warnings[0]
        assert other.leases.claim(["job"], 30, 10) == []
        other.leases.release(other.leases.acquire(RUN, 30))
        assert [lease.run_id for lease in other.leases.claim(["job"], 30, 10)] == [RUN]


def test_an_erased_run_travels_without_its_content(backend, finished, other):
    upkeep.erase(backend, run_id=RUN)
    data = exported(backend)
    assert b"private" not in data
    import_bytes(other, data)
    assert other.journal.run(RUN).erased
    assert other.journal.run(RUN).head == backend.journal.run(RUN).head
    assert upkeep.verify(other).ok


def test_an_old_export_does_not_undo_an_erasure(backend, finished):
    upkeep.erase(backend, run_id=RUN)
    assert import_bytes(backend, finished).runs[0].facts_added == 0
    with pytest.raises(NotFound):
        backend.content.get(json.loads(finished.splitlines()[2])["ref"])


def test_an_erasure_elsewhere_is_pointed_out_and_not_carried_out(backend, finished, other):
    import_bytes(other, finished)
    upkeep.erase(backend, run_id=RUN)
    assert f"kx erase --instance {RUN}" in import_bytes(other, exported(backend)).warnings[0]
    assert exported(other) == finished


def test_an_unknown_run_is_refused_before_anything_is_written(backend):
    with pytest.raises(NotFound, match="There is no run"):
        export_run(backend, RUN)


def test_a_runs_content_is_never_all_in_memory(tmp_path):
    count, size = 100, 2**19
    with open_backend(tmp_path / "a", durability="process") as source:
        begin(source)
        commit(source, *(os.urandom(size) for _ in range(count)))
        with open_backend(tmp_path / "b") as target, (tmp_path / "run").open("w+b") as file:
            tracemalloc.start()
            file.writelines(export_run(source, RUN))
            file.seek(0)
            import_runs(target, file)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert target.journal.run(RUN).head == source.journal.run(RUN).head
    assert peak < count * size / 3
