"""A gateway in a process of its own, and one inside a host's application."""

import contextlib
import itertools
import json
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from websockets.exceptions import ConnectionClosed

import kortecx
from kortecx import KxClient, errors
from kortecx.client.locating import find_gateway, locate
from kortecx_server import serve
from tests.support.gateway import APP, GatewayProcess, agent_socket, ask, eventually, serving

SECRET = "ann-0123456789abcdef"


def test_gateway_works_queued_and_approved_runs(location):
    with kortecx.open(location, app=APP) as store:
        queued = store.start("essay", {"topic": "tides"})
        with serving(store) as url, KxClient(url) as kx:
            assert kx.runs.wait(queued.id).status == "finished"
            for carry_on in (kx.runs.wait, kx.runs.resume):
                paused = kx.runs.wait(kx.runs.start("refund", {"amount": 3}).instance_id)
                kx.approvals.approve(paused.pause.approval_id)
                assert carry_on(paused.instance_id).result == "paid 3"


def test_sigkill_under_load_loses_no_acknowledged_write_and_every_run_finishes(location, tmp_path):
    log, numbers = tmp_path / "log", itertools.count()
    runs, uploads, ratings = {}, {}, []

    def load(kx, submit):
        with contextlib.suppress(errors.Unreachable):
            while True:
                name = f"run{next(numbers)}"
                runs[name] = submit("marks", {"log": str(log), "name": name}).instance_id
                uploads[name] = kx.content.put(name.encode()).content_ref
                ratings.append(kx.feedback.submit(name, "up").message_id)

    with GatewayProcess(location, app=APP) as doomed, KxClient(doomed.url) as kx:
        with ThreadPoolExecutor(4) as pool:
            loads = [pool.submit(load, kx, submit) for submit in [kx.runs.run, kx.runs.start] * 2]
            try:
                eventually(lambda: len(ratings) >= 20 and log.exists())
            finally:
                doomed.kill()
        for each in loads:
            each.result()

    with kortecx.open(location) as store:
        before = [
            store.state(run.instance_id) for run in KxClient(store).runs.list(limit=1000).runs
        ]
        steps = [step for state in before for step in state.steps.values()]
        committed = [store.load(step.result) for step in steps if step.state == "committed"]
    assert {state.run_id for state in before} >= set(runs.values())
    assert "running" in {state.status for state in before}

    with GatewayProcess(location, app=APP) as revived, KxClient(revived.url) as kx:
        assert {kx.runs.wait(state.run_id).status for state in before} == {"finished"}
        assert all(kx.content.get(ref) == name.encode() for name, ref in uploads.items())
        assert {row.message_id for row in kx.feedback.list(limit=1000).rows} >= set(ratings)
        assert kx.store.verify().ok
    executions = Counter(log.read_text().split())
    assert len(executions) == 5 * len(before)
    assert {executions[label] for label in committed} == {1}


def test_sigterm_interrupts_a_run_and_the_next_gateway_finishes_it(tmp_path):
    folder, gate = tmp_path / "store", tmp_path / "gate"
    with (
        GatewayProcess(folder, app=APP, stderr=subprocess.PIPE) as first,
        KxClient(first.url) as kx,
        agent_socket(first.url, "slow") as chat,
    ):
        chat.send(json.dumps({"message": str(gate)}))
        tail = kx.events.tail(kinds=["proposed"])
        run_id = next(tail).instance_id
        first.process.terminate()
        with pytest.raises(ConnectionClosed, match="1012"):
            list(chat)
        gate.touch()
        assert (first.process.wait(60), first.process.stderr.read()) == (0, "")
    with GatewayProcess(folder, app=APP) as second, KxClient(second.url) as kx:
        assert kx.runs.wait(run_id).status == "finished"


def test_caller_who_only_waits_is_told_of_a_shutdown(served):
    run, heard = served.start("echo", {"value": 1}), []
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as gateway:
        url = gateway.enter_context(serving(served, concurrency=0))
        with KxClient(url) as kx:
            waiting = pool.submit(kx.runs.wait, run.id, on_event=heard.append)
            eventually(lambda: heard)
            gateway.close()
            with pytest.raises(errors.Unreachable, match="shutting down"):
                waiting.result()


def test_folder_leads_to_its_gateway_only_while_that_lives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with GatewayProcess(tmp_path / ".kortecx") as gateway:
        assert locate() == find_gateway(".kortecx") == gateway.url
        with KxClient() as kx:
            assert (kx.remote, kx.store.health().head_seq) == (True, 0)
        gateway.kill()
        assert locate() == ".kortecx"


def test_tls_serves_those_who_trust_its_certificate_and_logs_no_token(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = [
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert),
    ]
    subprocess.run(command, check=True, capture_output=True)
    options = {"tls_cert": cert, "tls_key": key, "stderr": subprocess.PIPE}
    with GatewayProcess(tmp_path / "store", tokens=[f"ann:{SECRET}"], **options) as gateway:
        assert gateway.url.startswith("https://")
        with KxClient(gateway.url, token=SECRET, verify=str(cert)) as kx:
            assert kx.store.health().party == "ann"
        with KxClient(gateway.url) as kx, pytest.raises(errors.Unreachable, match="not trusted"):
            kx.store.health()
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with KxClient(gateway.url, token=SECRET + "x") as kx, pytest.raises(errors.Denied):
            kx.store.health()
        assert gateway.stop() == 0
        assert SECRET not in gateway.process.stderr.read() + gateway.process.stdout.read()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"dev_allow_local": False}, "no access mode"),
        ({"listen": "0.0.0.0:0"}, "loopback only"),
        ({"listen": "50151"}, "not an address"),
        ({"metrics_listen": "127.0.0.1:99999"}, "not an address"),
        ({"tls_key": "key.pem"}, "needs its certificate"),
        ({"tls_cert": __file__}, "PEM"),
        ({"concurrency": -1}, "0 or more"),
    ],
)
def test_bad_options_are_refused_before_anything_is_served(served, options, said):
    with pytest.raises(errors.InvalidInput, match=said):
        serve(served, **{"dev_allow_local": True, "listen": "127.0.0.1:0", **options})


@pytest.mark.parametrize("option", ["listen", "metrics_listen"])
def test_port_in_use_is_a_conflict(served, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = {"listen": "127.0.0.1:0", option: f"127.0.0.1:{taken.getsockname()[1]}"}
        with pytest.raises(errors.Conflict, match="already in use"):
            serve(served, dev_allow_local=True, **options)


@pytest.mark.parametrize("prefix", ["/kx", "/v1/runs", "/tenants/{name}/kx"])
def test_gateway_works_mounted_under_any_prefix(served, prefix):
    with serving(served, wrap=lambda kx: Starlette(routes=[Mount(prefix, kx)])) as host:
        url = host + prefix.format(name="acme")
        with KxClient(url + "/") as kx, agent_socket(url, "helper") as chat:
            queued = kx.runs.start("essay", {"topic": "tides"})
            assert next(kx.events.tail(kinds=["run_ended"])).instance_id == queued.instance_id
            assert kx.agents.run("helper", "tides").status == "finished"
            chat.send('{"message": "tides"}')
            assert json.loads(chat.recv(60))["type"] == "started"
        assert host + ask(url, "GET", "/v1/openapi.json").json()["servers"][0]["url"] == url
        page = ask(url, "GET", "/")
        assert page.headers["content-type"].startswith("text/html")
        assert "default-src 'none'" in page.headers["content-security-policy"]
