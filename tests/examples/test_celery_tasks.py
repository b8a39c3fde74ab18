"""The Celery example, on a real broker and a real worker."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from celery import Celery

from kortecx.facts import Proposed
from kortecx.testing.contract._given import PATIENCE_S, eventually
from tests.support.cluster import free_port
from tests.support.processes import ROOT
from tests.support.services import unavailable


@contextmanager
def process_group(*command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as leader:
        try:
            yield leader
        finally:
            with suppress(ProcessLookupError):
                os.killpg(leader.pid, signal.SIGKILL)


@pytest.fixture
def broker(tmp_path):
    if not shutil.which("redis-server"):
        unavailable("redis-server is not installed")
    port = str(free_port())
    command = ("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
    with process_group(*command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        yield f"redis://127.0.0.1:{port}"


def test_redelivered_task_resumes_its_run(broker, location, store, tmp_path):
    first, second = tmp_path / "first.txt", tmp_path / "second.txt"
    first.write_text("Tides, tides and waves")
    os.mkfifo(second)  # reading it blocks, which keeps the task in its second step
    expected = {str(first): ["tides", "waves"], str(second): ["moon"]}
    settings = {"KX_STORE": location, "CELERY_BROKER_URL": broker, "CELERY_RESULT_BACKEND": broker}

    def steps_started():
        return [e for e in store.journal.read() if isinstance(e.fact, Proposed)]

    with (
        Celery(broker=broker, backend=broker, set_as_current=False) as client,
        process_group(
            *(sys.executable, "-m", "celery", "-A", "celery_tasks", "worker", "--concurrency=1"),
            *("--without-mingle", "--without-gossip"),
            cwd=ROOT / "examples",
            env={**os.environ, **settings},
        ) as worker,
    ):
        task = client.send_task("celery_tasks.index", [list(expected)], task_id="ticket-7")
        eventually(lambda: len(steps_started()) == 2)
        [(owner,)] = store.backend.db.query("SELECT owner_name FROM runs")
        child = int(owner.removeprefix("pid "))
        assert os.getpgid(child) == worker.pid
        os.kill(child, signal.SIGSTOP)
        first.unlink()
        second.unlink()
        second.write_text("The moon")
        os.kill(child, signal.SIGKILL)
        assert task.get(PATIENCE_S) == expected

        task.forget()
        head = store.journal.head()
        again = client.send_task("celery_tasks.index", [list(expected)], task_id="ticket-7")
        assert again.get(PATIENCE_S) == expected
        assert store.journal.head() == head

    assert len({entry.run_id for entry in steps_started()}) == 1
    assert len(steps_started()) == 3
