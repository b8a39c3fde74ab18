"""The framework examples, each run as its docstring says."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.integrations.apps.provider import chunks
from tests.support.processes import ROOT, output_of


def start(name, *arguments, cwd, **environment):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=os.environ | environment, **pipes)


def run(name, *arguments, status=0, **options):
    with start(name, *arguments, **options) as process:
        output, _ = process.communicate()
    assert process.returncode == status, output
    return output


@pytest.mark.parametrize("name", ["pydantic_ai_agent", "openai_agents_handoff"])
def test_agent_pauses_pays_once_and_replays(name, tmp_path):
    first, *rest = run(name, cwd=tmp_path).splitlines()
    assert first.endswith("is paused")
    done = "All done: refunded 40."
    assert rest == ["Paying 40 for A-17", f"Resumed: {done}", f"Replayed: {done}"]


def test_langgraph_chat_goes_on_in_a_new_process(tmp_path):
    run("langgraph_chat", cwd=tmp_path)
    answer, steps, usage = run("langgraph_chat", cwd=tmp_path).splitlines()
    assert (answer, usage) == ("That was message 3.", "4 tokens in, 2 out")
    assert steps.count("reply") == 2


def test_anthropic_stream_is_priced_and_not_asked_for_twice(tmp_path):
    assert run("anthropic_stream", cwd=tmp_path).splitlines() == [
        "The API was called",
        "2012 tokens in, 3 out, $0.000681",
        "Replayed: The moon.",
    ]


def test_compatible_endpoint_survives_a_kill_mid_stream_and_replays_without_it(tmp_path):
    prompts, hanging, killed = [], threading.Event(), threading.Event()

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            prompts.append(body["messages"][0]["content"])
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            first, *rest = chunks({"content": f"reply {len(prompts)}"})
            self.wfile.write(first)
            if len(prompts) == 2:
                hanging.set()
                killed.wait(120)
            else:
                self.wfile.write(b"".join(rest))

    command = ("openai_compatible", "small", "tides")
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"cwd": tmp_path, "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1"}
        try:
            with start(*command, **options) as process:
                hanging.wait(120)
                process.kill()
            killed.set()
            resumed = run(*command, **options)
        finally:
            server.shutdown()
    assert "2 calls made, 1 served" in resumed
    assert f"{3 * 130_213} tokens in" in resumed
    assert len(prompts) == 4
    assert prompts[1] == prompts[2]
    replayed = run(*command, "--replay", **options)
    assert "0 calls made, 3 served" in replayed
    assert replayed.endswith("reply 4\n")


def test_embedded_fold_carries_on_from_its_own_log_and_sees_an_edit(tmp_path):
    log = tmp_path / "log"
    assert "greet: hello" in run("embed_fold", log, cwd=tmp_path)
    log.write_bytes(log.read_bytes() + b"half a li")
    *_, last = [run("embed_fold", log, cwd=tmp_path) for _ in range(3)]
    assert last.startswith("finished at seq 8")
    assert last.endswith("  sign: HELLO!\nAt seq 2: greet running\n")
    log.write_bytes(log.read_bytes().replace(b"shout", b"whine"))
    assert "Line 4" in run("embed_fold", log, cwd=tmp_path, status=1)


def test_embedded_fold_loads_nothing_else_of_kortecx():
    loaded = output_of("""
        import runpy, sys
        runpy.run_path("examples/embed_fold.py")
        print(*{name.split(".")[1] for name in sys.modules if name.startswith("kortecx.")})
        print(*{"sqlite3", "anyio", "cattrs"} & sys.modules.keys())
    """)
    assert set(loaded.split()) == {"errors", "facts", "fold"}
