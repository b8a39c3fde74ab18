import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import httpx2

from tests.support.gateway import eventually
from tests.support.processes import ROOT


@contextlib.contextmanager
def serving(listener, location):
    """Three worker processes, all of which are killed at the end."""
    fd = listener.fileno()
    command = f"-m uvicorn --app-dir examples web_app:app --workers 3 --fd {fd}".split()
    with subprocess.Popen(
        [sys.executable, *command],
        cwd=ROOT,
        env=os.environ | {"KX_STORE": location},
        pass_fds=[fd],
        start_new_session=True,
    ) as server:
        try:
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_reports_finish_after_every_process_is_killed(location, store):
    outline = " ".join(["tide"] * 20)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/reports"

        def show(name):
            return httpx2.get(f"{url}/{name}", timeout=120, trust_env=False).json()

        with serving(listener, location):
            for name in "abca":
                put = httpx2.put(f"{url}/{name}", content=outline, timeout=120, trust_env=False)
                assert put.status_code == 202
            eventually(lambda: show("c")["written"])
        assert not store.journal.run(store.journal.key("report", "c").run_id).ended_seq
        with serving(listener, location):
            eventually(lambda: all(show(name)["status"] == "finished" for name in "abc"))
            assert show("a")["sections"][-1] == "20. Tide"
    commits = Counter((e.run_id, e.fact.step) for e in store.journal.read(kinds=["committed"]))
    assert list(commits.values()) == [1] * 60
