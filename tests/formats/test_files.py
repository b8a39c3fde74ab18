"""What holds for a file of any format."""

import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import pytest

from kortecx.errors import Conflict, InvalidInput, NotFound, TooLarge
from kortecx.facts import notes
from kortecx.formats import import_runs
from kortecx.formats._reading import scan
from kortecx.storage import open_backend
from tests.support.traces import (
    Read,
    chat,
    import_bytes,
    imported,
    jsonl,
    konkyo,
    obversa,
    request,
    span,
)

LINES = [
    konkyo("plan", "planned", tokens={"input": 5, "output": 1}, detail={"note": "naïve ✓ 😀"}),
    konkyo("draft", "drafted_answer", second=1, tokens={"input": 7, "output": 2}, latencyMs=1e3),
    konkyo(
        "done", "answered", agent="system", second=2, detail={"ok": True, "x": None, "e": "é\n"}
    ),
]


def test_importing_twice_adds_nothing(backend):
    (first,) = import_bytes(backend, jsonl(*LINES)).runs
    head = backend.journal.head()
    (again,) = import_bytes(backend, jsonl(*LINES)).runs
    assert (first.created, first.format, first.facts_added) == (True, "konkyo", head)
    assert (again.instance_id, again.created, again.facts_added) == (first.instance_id, False, 0)
    assert backend.journal.head() == head


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_file_read_at_every_length_grows_into_the_same_run(backend, other, ensure_ascii):
    data = "".join(json.dumps(line, ensure_ascii=ensure_ascii) + "\n" for line in LINES).encode()
    for length in range(data.index(b"\n"), len(data)):
        report = import_bytes(backend, data[:length])
        torn = b"\n" not in data[length - 1 : length + 1]
        assert ["cut short" in warning for warning in report.warnings] == [True] * torn
    (whole,) = import_bytes(other, data).runs
    assert backend.journal.run(whole.instance_id).head == other.journal.run(whole.instance_id).head


def test_an_older_shorter_copy_adds_nothing(backend):
    imported(backend, *LINES)
    assert import_bytes(backend, jsonl(LINES[0])).runs[0].facts_added == 0


def test_a_changed_line_is_a_conflict_and_other_runs_of_the_file_stay_out(backend):
    imported(backend, *LINES)
    head = backend.journal.head()
    with pytest.raises(Conflict, match=r"trace\.jsonl, line 3: this differs"):
        import_bytes(backend, jsonl(konkyo("a", "b", run="new"), LINES[0], konkyo("x", "y")))
    assert backend.journal.head() == head


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n\r\n", b"\0\0\0"])
def test_a_torn_last_line_is_a_warning_that_names_it(backend, ending):
    report = import_bytes(backend, jsonl(*LINES[:2]) + b'{"ts":"2027-' + ending)
    assert report.warnings == ["trace.jsonl, line 3: the last line is cut short, and was left out."]
    assert Read(backend, report.runs[0].instance_id).totals["input_tokens"] == 12


BAD_LINES = {
    "torn": (b'{"ts":"2027-', "not valid JSON"),
    "torn after a key": (b'{"ts":', "not valid JSON"),
    "words": (b"Server started", "not valid JSON"),
    "another record": (b'{"level":"info"}', "not a record"),
    "a number": (b"17", "not a record"),
    "latin-1": (jsonl(konkyo("a", "b")).strip().replace(b'"b"', b'"\xe9"'), "not UTF-8"),
    "wrong type": (jsonl(konkyo("a", "b", run=["r"])).strip(), "`runId` must be text"),
    "too deep to parse": (b'{"a":' * 5000 + b"1" + b"}" * 5000, "nested too deeply"),
    "too deep to store": (
        jsonl(konkyo("a", "b", detail=json.loads("[" * 400 + "]" * 400))).strip(),
        "200",
    ),
    "endless number": (b'{"a":' + b"9" * 5000 + b"}", "too many digits"),
}


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line_is_refused_by_number_and_nothing_is_stored(backend, name, place):
    bad, cause = BAD_LINES[name]
    data = jsonl(*LINES[:place]) + b"\n" + bad + b"\n" + jsonl(*LINES[place:])
    with pytest.raises(InvalidInput, match=rf"^trace\.jsonl, line {place + 2}: .*{cause}"):
        import_bytes(backend, data)
    assert backend.journal.head() == 0


def test_a_last_line_that_is_wrong_rather_than_short_is_an_error(backend):
    with pytest.raises(InvalidInput, match="line 4: this is not valid JSON"):
        import_bytes(backend, jsonl(*LINES) + b"{not json}\n")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no whole record"),
        (b"\r\n\n", "holds no whole record"),
        (b'{"name": "my-package"}', "not a record of Konkyo, Obversa"),
        (gzip.compress(jsonl(*LINES))[:-9], "gzip file that is damaged or cut short"),
        (jsonl(*LINES).decode().encode("utf-16"), "not UTF-8"),
        (json.dumps(request(span(1)), indent=2).encode()[:-30], "not valid JSON"),
        (json.dumps([request(span(1))]).encode()[:-1], "found the end"),
    ],
)
def test_what_is_not_a_whole_trace_file_is_refused(backend, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        import_bytes(backend, data)


def test_a_record_past_the_limit_is_refused(backend, monkeypatch):
    monkeypatch.setattr(scan, "RECORD_CHARS_MAX", 2**20)
    with pytest.raises(TooLarge, match="line 1: this record is over 1 MiB"):
        import_bytes(backend, b'{"a":"' + b"x" * 2**22)


def test_odd_values_are_unknown_with_a_warning_and_still_kept(backend):
    lines = [
        konkyo("a\udc00\0", "b", tokens={"input": -5, "output": 10**30}, latencyMs=float("nan")),
        konkyo("c", "d", tokens={"input": "12", "output": 3.0}, ts="yesterday", model=["m"]),
        konkyo("e", "f", tokens="many", detail={"$kx": "\ud800", "n": 2**70}),
    ]
    report = import_bytes(backend, jsonl(*lines))
    run = Read(backend, report.runs[0].instance_id)
    assert (run.totals["input_tokens"], run.totals["output_tokens"]) == (12, 3)
    assert run.totals["model_calls_without_usage"] == 2
    assert "trace.jsonl, line 1: `input` is -5, which is not a count" in " ".join(report.warnings)
    assert jsonl(*run.notes(notes.RAW)) == jsonl(*lines)
    run.open_every_view()


def test_warnings_are_bounded(backend):
    lines = [konkyo("a", "b", tokens={"input": -n}) for n in range(1, 200)]
    assert len(import_bytes(backend, jsonl(*lines)).warnings) == 21


class Trickle(io.RawIOBase):
    """A pipe: it cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def read(self, size=-1):
        return self.data.read(3)


def test_a_pipe_may_hold_several_formats_at_once(backend):
    data = b"\xef\xbb\xbf".join(
        [
            b"",
            jsonl(*LINES, obversa("run:start")),
            json.dumps([request(span(1, None, chat(3, 4)))], indent=1).encode(),
        ]
    )
    report = import_runs(backend, Trickle(data))
    assert [run.format for run in report.runs] == ["konkyo", "obversa", "otlp"]
    assert report.warnings == []


def test_a_folder_gives_its_trace_files_and_says_what_it_skipped(backend, tmp_path):
    for name, data in {
        "a.jsonl": jsonl(*LINES[:1]),
        "deeper/b.JSONL": jsonl(*LINES),
        "package.json": b'{"name": "x"}',
        "empty.jsonl": b"",
        "notes.txt": b"hello",
        ".cache/c.json": b"broken",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    report = import_runs(backend, tmp_path)
    assert (report.files, len(report.warnings)) == (2, 2)
    assert [(run.created, run.facts_added) for run in report.runs] == [
        (True, backend.journal.head())
    ]


def test_a_damaged_file_does_not_stop_its_folder(backend, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(konkyo("a", "b", run="r2")) + b"oops\n{}\n")
    (tmp_path / "b.jsonl").write_bytes(jsonl(*LINES))
    report = import_runs(backend, tmp_path)
    [error], [run] = report.errors, report.runs
    assert "a.jsonl, line 2" in error
    assert (report.files, run.facts_added) == (1, backend.journal.head())


def test_a_missing_path_and_a_folder_without_traces_are_named(backend, tmp_path):
    with pytest.raises(NotFound, match=r"nope\.jsonl"):
        import_runs(backend, tmp_path / "nope.jsonl")
    with pytest.raises(InvalidInput, match=r"has no \.json"):
        import_runs(backend, tmp_path)


def test_progress_reaches_the_end_of_each_phase(backend, tmp_path):
    path = tmp_path / "two.jsonl"
    size = path.write_bytes(jsonl(*LINES, konkyo("a", "b", run="r2")))
    seen = []
    import_runs(backend, path, progress=seen.append)
    last = {step.phase: (step.done, step.total) for step in seen}
    assert last == {"reading": (size, size), "checking": (2, 2), "storing": (2, 2)}


@pytest.mark.parametrize("shape", ["lines", "array", "one document", "one scope"])
def test_memory_does_not_grow_with_the_runs_in_a_file(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(scan, "_READ_BYTES", 2**16)

    def peak_bytes(count):
        spans = [
            span(1, None, {"a": f"{n}" * 9000}, trace=f"{n:032x}") for n in range(1, count + 1)
        ]
        requests = [request(one) for one in spans]
        whole = {"resourceSpans": [one["resourceSpans"][0] for one in requests], "total": count}
        path = tmp_path / f"{count}.json"
        shapes = {"lines": requests, "array": [requests], "one scope": [request(*spans)]}
        path.write_bytes(jsonl(*shapes.get(shape, [whole])))
        with open_backend(tmp_path / str(count), durability="process") as backend:
            tracemalloc.start()
            assert len(import_runs(backend, path).runs) == count
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak, path.stat().st_size

    (few, small), (many, large) = peak_bytes(40), peak_bytes(200)
    assert many - few < (large - small) / 10


def two_scopes():
    scopes = [
        {"spans": [span(1), span(2, 1, chat(3, 4))], "scope": {"name": "a"}, "schemaUrl": "u"},
        {"scope": {"name": "with no spans at all"}, "spans": []},
        {"spans": [span(3, 1)]},
    ]
    return {"resourceSpans": [{"scopeSpans": scopes, "resource": {"attributes": []}}], "n": 1.5}


@pytest.mark.parametrize("indent", [None, 1])
def test_a_document_read_in_pieces_loses_nothing(backend, other, monkeypatch, indent):
    whole = imported(other, two_scopes())
    monkeypatch.setattr(scan, "_READ_BYTES", 16)
    import_bytes(backend, json.dumps(two_scopes(), indent=indent).encode())
    assert backend.journal.run(whole.id).head == other.journal.run(whole.id).head


@pytest.mark.parametrize("ending", [b"", b"\r\n"])
def test_a_large_last_line_may_be_torn_anywhere(backend, monkeypatch, ending):
    monkeypatch.setattr(scan, "_READ_BYTES", 16)
    line = json.dumps(two_scopes()).encode()
    for length in range(1, len(line), 3):
        report = import_bytes(backend, jsonl(LINES[0]) + line[:length] + ending)
        assert [run.format for run in report.runs] == ["konkyo"]
        assert "line 2: the last line is cut short" in report.warnings[0]
        with pytest.raises(InvalidInput, match="this is not valid JSON"):
            import_bytes(backend, line[:length] + b"\n" + jsonl(*LINES))


def test_nesting_near_the_interpreters_limit_is_refused_like_any_other(backend):
    for depth in [*range(850, 1010), *range(1450, 1510)]:
        detail = b"[" * depth + b"]" * depth
        with pytest.raises(TooLarge, match="line 1"):
            import_bytes(backend, jsonl(konkyo("a", "b", detail=0)).replace(b": 0", b":" + detail))


IMPORTER = """
import sys
from kortecx.formats import import_runs
from kortecx.storage import open_backend
def wait(progress):
    if progress.phase == "checking" and progress.done == progress.total:
        print(flush=True)
        sys.stdin.read()
with open_backend(sys.argv[1]) as backend:
    print(sum(run.facts_added for run in import_runs(backend, sys.argv[2], progress=wait).runs))
"""


def test_processes_that_planned_at_the_same_time_add_each_fact_once(location, tmp_path, backend):
    data = [*LINES, request(span(2, 1, chat(3, 4))), request(span(1, None, chat(3, 4)))]
    with open_backend(location) as shared:
        importers = []
        for length in (1, 5, 4, 5):
            (path := tmp_path / f"{len(importers)}.jsonl").write_bytes(jsonl(*data[:length]))
            command = [sys.executable, "-c", IMPORTER, location, path]
            importers.append(subprocess.Popen(command, stdin=-1, stdout=-1))
        for importer in importers:
            importer.stdout.readline()
        added = sum(int(importer.communicate()[0]) for importer in importers)
        runs = import_bytes(backend, jsonl(*data)).runs
        assert added == len(shared.journal.read()) == backend.journal.head()
        for run in runs:
            assert Read(shared, run.instance_id).totals == Read(backend, run.instance_id).totals
