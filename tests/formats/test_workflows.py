"""Exports of runs that the runtime made."""

import subprocess
import sys

import pytest

import kortecx
from kortecx.errors import KortecxError
from kortecx.formats import export_otlp, export_run
from kortecx.storage.protocols import RunQuery
from tests.support.traces import Read, import_bytes, imported, konkyo

executed = []


@kortecx.step
def draft(topic: str) -> str:
    executed.append(topic)
    return f"about {topic}"


@kortecx.workflow
def article(topic: str) -> list[str]:
    return [draft("the title"), draft(topic)]


@pytest.fixture
def here():
    executed.clear()
    with kortecx.open(":memory:", app=[article]) as store:
        yield store


@pytest.fixture
def there(location):
    with kortecx.open(location, app=[article]) as store:
        yield store


def move(run_id, source, target, export=export_run):
    return import_bytes(target.backend, b"".join(export(source.backend, run_id)))


def test_a_rerun_replays_in_a_store_that_never_had_its_source(here, there):
    run = here.rerun(here.run(article, {"topic": "tides"}).id, {"topic": "waves"})
    move(run.id, here, there)
    executed.clear()
    assert there.replay(run.id).result() == ["about the title", "about waves"]
    assert (executed, there.state(run.id).digest) == ([], here.state(run.id).digest)


def test_a_worker_leaves_an_imported_run_alone_and_a_resume_finishes_it(here, there):
    run = here.start(article, {"topic": "tides"})
    move(run.id, here, there)
    own = there.start(article, {"topic": "waves"})
    there.worker().run_until_idle()
    assert (there.state(own.id).status, "tides" in executed) == ("finished", False)
    assert there.resume(run.id).result() == ["about the title", "about tides"]


@pytest.mark.parametrize("verb", ["resume", "rerun", "replay"])
def test_a_run_from_a_trace_file_is_read_only(here, verb):
    run = imported(here.backend, konkyo("plan", "planned"))
    with pytest.raises(KortecxError, match="imported"):
        getattr(here, verb)(run.id)
    assert here.journal.read() == run.entries


CRASHING = """
import os, signal, sys
import kortecx

@kortecx.step
def ask(question: str) -> str:
    kortecx.current().usage(model="m", input_tokens=100, output_tokens=7)
    if question == "second" and sys.argv[2] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return question

@kortecx.workflow
def chat() -> list[str]:
    return [ask("first"), ask("second")]

with kortecx.open(sys.argv[1]) as store:
    store.run(chat, key="once")
"""


@pytest.mark.parametrize("export", [export_run, export_otlp])
def test_three_crashes_two_exports_and_two_imports_keep_the_usage_reported(here, tmp_path, export):
    (script := tmp_path / "crashing.py").write_text(CRASHING)
    for fate in ("crash", "crash", "crash", "live"):
        done = subprocess.run([sys.executable, script, tmp_path / "store", fate])
        assert done.returncode == (-9 if fate == "crash" else 0)
        with kortecx.open(tmp_path / "store") as source:
            (row,) = source.journal.runs(RunQuery())
            move(row.run_id, source, here, export)
            assert move(row.run_id, source, here, export).runs[0].facts_added == 0
    state = Read(here.backend, row.run_id).state
    assert (state.status, state.usage.calls, state.usage.input_tokens) == ("finished", 5, 500)
