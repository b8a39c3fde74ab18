"""Files in and out: record, trace, import and export."""

import json
import os
import re
import resource
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from kortecx.errors import StorageError
from kortecx_cli import progress
from kortecx_cli.files import write_file
from tests.cli.driver import sample
from tests.support.traces import chat, jsonl, request, span

OBVERSA = "obversa/public-docs-writer.record.jsonl"


def konkyo(run="r1", steps=("plan", "draft")):
    """A trace file's text."""
    return "".join(
        json.dumps(
            {
                "ts": f"2026-01-01T00:00:0{n}.000Z",
                "runId": run,
                "agent": "writer",
                "step": step,
                "action": "did",
            }
        )
        + "\n"
        for n, step in enumerate(steps)
    )


def test_a_killed_obversa_record_is_read_without_a_store(kx, folder):
    record = kx.json(f"record {sample(OBVERSA)}")
    usage = record["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["cached_tokens"]) == (
        1_911_281,
        17_845,
        1_761_466,
    )
    assert (record["outcome"], record["ended_unix_ms"]) == (None, None)
    runs = [(step["name"], len(step["runs"])) for step in record["steps"]]
    assert runs == [("write", 3), ("read", 2), ("judge", 2), ("route", 2), ("approve", 2)]
    page = kx(f"record {sample(OBVERSA)}").out
    assert "1,911,281 tokens in, 17,845 out, 1,761,466 cached" in page
    assert "Outcome: no end recorded" in page
    assert re.search(r"^Kickback 2 of 6 from route: .*\n\n### Run 3: no end recorded", page, re.M)
    assert not list(folder.iterdir())


def test_an_imported_record_reads_as_its_file_does(either):
    [run] = either.json(f"import {sample(OBVERSA)}")["runs"]
    assert either(f"record {run['instance_id']}").out == either(f"record {sample(OBVERSA)}").out


def test_a_file_with_several_runs_shows_each(kx):
    text = konkyo("r1") + konkyo("r2", ["verify"])
    records = kx("record - --json", input=text).json_lines
    assert [[step["name"] for step in r["steps"]] for r in records] == [
        ["plan", "draft"],
        ["verify"],
    ]
    lines = kx("trace - --jsonl", input=text).json_lines
    assert [(line["agent"], line["action"]) for line in lines] == [("writer", "did")] * 3


def test_a_long_import_shows_its_progress(kx, monkeypatch):
    Path("a.jsonl").write_text(konkyo())
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    assert re.match(r"\w+ing a.jsonl \d+%\n", kx("import a.jsonl").err)


def test_a_torn_last_line_is_a_warning(kx):
    shown = kx("trace -", input=konkyo() + '{"ts":"2026')
    assert "draft" in shown.out
    assert shown.err.startswith("Warning: standard input")


def test_importing_twice_adds_nothing_and_a_grown_file_extends_its_run(either):
    Path("logs").mkdir()
    Path("logs/a.jsonl").write_text(konkyo())
    assert "konkyo new" in either("import logs").row("konkyo")
    assert "already here" in either("import logs/a.jsonl").out
    assert "grew by" in either("import -", input=konkyo(steps=("plan", "draft", "check"))).out
    assert len(either.json("runs list")["runs"]) == 1


def test_a_bad_file_is_named_and_the_others_are_imported(either):
    Path("bad.jsonl").write_text("not json\n" + konkyo("r2"))
    Path("good.jsonl").write_text(konkyo())
    ran = either("import bad.jsonl good.jsonl --json", code=1)
    assert ran.err.startswith("Error: bad.jsonl, line 1")
    assert len(ran.json["runs"]) == len(either.json("runs list")["runs"]) == 1


@pytest.mark.parametrize("command", ["import", "record", "trace", "content put"])
def test_a_missing_file_is_named_and_makes_no_store(kx, folder, command):
    assert "absent.jsonl" in kx.refuses(f"{command} absent.jsonl")
    assert not list(folder.iterdir())


def test_an_export_replays_in_another_store(either):
    run = either.new_run("run quote tea")
    either("export latest --out run.jsonl")
    assert either("export latest").data == Path("run.jsonl").read_bytes()
    assert either.json("import run.jsonl --store other")["runs"][0]["instance_id"] == run
    assert either.json(f"replay {run} --store other")["result"] == "a fine tea for 5"
    Path("run.jsonl").write_text(Path("run.jsonl").read_text().replace("fine tea", "foul tea"))
    assert "run.jsonl" in either.refuses("import run.jsonl --store third")


def test_otlp_goes_to_a_file_and_reads_back(either):
    either("run quote tea")
    either("export latest --format otlp --out spans.json")
    assert "resourceSpans" in json.loads(Path("spans.json").read_text())
    assert either.json("record spans.json")["usage"]["input_tokens"] == 100


def test_otlp_goes_to_a_collector_with_its_header(shop):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(
                (self.path, self.headers["x-key"], ExportTraceServiceRequest.FromString(body))
            )
            self.send_response(200)
            self.end_headers()

    run = shop.new_run("run quote tea")
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        line = f"export latest --collector http://127.0.0.1:{server.server_port}"
        sent = shop.json(f"{line} --header x-key=a=b")
    [(path, key, request)] = received
    spans = request.resource_spans[0].scope_spans[0].spans
    assert (path, key, len(spans)) == ("/v1/traces", "a=b", sent["spans"])
    assert {span.trace_id.hex() for span in spans} == {run}


def test_an_out_file_never_replaces_the_journal(shop):
    shop("run quote tea")
    assert "store's own files" in shop.refuses("export latest --out store/journal.db")
    assert shop.json("verify")["runs"] == 1


def test_an_out_file_is_replaced_whole_or_not_at_all(folder):
    def failing():
        yield b"half"
        raise StorageError("The store went away.")

    path = folder / "result"
    path.write_bytes(b"earlier")
    path.chmod(0o640)
    with pytest.raises(StorageError):
        write_file(str(path), failing())
    assert (os.listdir(), path.read_bytes()) == (["result"], b"earlier")
    write_file(str(path), [b"la", b"ter"])
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"later", 0o640)


@pytest.mark.parametrize(("options", "named"), [("", "stdout"), ("--out copy", "copy")])
def test_output_that_does_not_fit_is_one_sentence(shop, options, named):
    shop("run parrot", "x" * 1_000_000)
    limit = (resource.RLIMIT_FSIZE, (500_000, 500_000))
    with open("redirected", "wb") as file:
        process = shop.spawn(
            f"export latest {options}", stdout=file, preexec_fn=lambda: resource.setrlimit(*limit)
        )
    assert re.fullmatch(f"Error: {named}.*: File too large.\n", process.communicate()[1])
    assert process.returncode == 1
    assert sorted(os.listdir()) == ["redirected", "store"]


def test_a_folder_is_imported_past_other_json_and_a_damaged_file(either):
    Path("logs").mkdir()
    Path("logs/a.jsonl").write_text(konkyo("r1") + "not json\n" + konkyo("r2"))
    Path("logs/package.json").write_text('{"name": "shop"}')
    Path("logs/z.jsonl").write_text(konkyo("r3"))
    ran = either("import logs --json", code=1)
    skipped, damaged = ran.err.splitlines()
    assert skipped == "Warning: logs/package.json: skipped, as it holds no run records."
    assert damaged.startswith("Error: logs/a.jsonl, line 3")
    assert len(ran.json["runs"]) == len(either.json("runs list")["runs"]) == 1
    assert len(either("record logs --json", code=1).json_lines) == 1
    Path("logs/a.jsonl").unlink()
    assert either("import logs --json").err.splitlines() == [skipped]


def test_a_folder_without_traces_is_refused(either):
    Path("logs").mkdir()
    Path("logs/package.json").write_text("{}")
    assert "has no .json" in either.refuses("import logs")


def test_an_import_is_priced_by_the_project_file_and_marked_as_an_estimate(kx):
    Path("pyproject.toml").write_text("[tool.kortecx]\nprices.m = {input = 1000, output = 0}")
    Path("spans.json").write_bytes(jsonl(request(span(1, None, chat(2000, 1)))))
    kx("import spans.json")
    assert "~$2.00" in kx("receipt latest").out
