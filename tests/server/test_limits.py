import contextlib
import json

import pytest

from kortecx import KxClient, errors
from kortecx_server import GatewayLimits
from tests.support.gateway import agent_socket, ask, eventually, raw_request, serving


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/content", "/v1/imports", "/v1/traces"])
def test_declared_length_past_the_limit_is_refused_before_the_body_is_sent(url, path):
    head = f"POST {path}\nContent-Type: application/json\nContent-Length: {2**30}"
    with raw_request(url, head) as peer:
        assert peer.recv(12) == b"HTTP/1.1 413"


def test_undeclared_length_is_refused_once_it_passes_the_limit(served):
    with serving(served, limits=GatewayLimits(body_bytes=1000, upload_bytes=2000)) as url:
        response = ask(url, "POST", "/v1/runs", content=iter([b" " * 600] * 2))
        assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")
        with KxClient(url) as kx:
            assert kx.content.put(b"x" * 2000).len == 2000
            with pytest.raises(errors.TooLarge, match="2,000 bytes"):
                kx.content.put(b"x" * 20_000_000)


@pytest.mark.parametrize("depth", [300, 900, 1_000_000])
def test_deep_nesting_is_refused(http, served, depth):
    body = '{"name": "echo", "args": {"value": %s}}' % ("[" * depth + "]" * depth)
    response = http.post("/v1/runs", content=body)
    assert response.status_code in (400, 413)
    assert "nested" in response.json()["error"]["message"]
    assert served.journal.head() == 0


@pytest.mark.parametrize(
    ("request_line", "body", "status", "said"),
    [
        ("GET /v1/runs?limit=1001", None, 400, "from 1 to 1000"),
        ("GET /v1/runs?limit=1&limit=2", None, 400, "limit"),
        ("GET /v1/runs?lmit=1", None, 400, "lmit"),
        ("GET /v1/events/tail?since=soon", None, 400, "since"),
        ("GET /v1/nowhere", None, 404, "openapi.json"),
        ("GET /%00", None, 404, "openapi.json"),
        ("GET /sdk/%2e%2e/%2e%2e/_app.py", None, 404, "openapi.json"),
        ("POST /v1/nowhere", None, 404, "openapi.json"),
        ("DELETE /v1/runs", None, 405, "Not Allowed"),
        ("POST /v1/runs", b"", 400, "needs `name`"),
        ("POST /v1/runs", b"[]", 400, "not the JSON expected"),
        ("POST /v1/runs", b'{"name": "\xff"}', 400, "not the JSON expected"),
        ("POST /v1/runs", b'{"name": "echo", "args": {"value": NaN}}', 400, "not the JSON"),
        ("POST /v1/runs", b'{"name": "echo", "connections": {}}', 400, "connections"),
    ],
)
def test_bad_request_gets_a_sentence(http, request_line, body, status, said):
    response = http.request(*request_line.split(), content=body)
    assert response.status_code == status
    assert said in response.json()["error"]["message"]


def test_body_saved_with_a_byte_order_mark_is_read(http):
    body = json.dumps({"name": "echo", "args": {"value": 1}}, indent=2).replace("\n", "\r\n")
    assert http.post("/v1/runs", content=body.encode("utf-8-sig")).json()["result"] == 1


def test_body_that_stops_coming_is_given_up(served):
    with (
        serving(served, limits=GatewayLimits(stall_s=0.1)) as url,
        raw_request(url, "POST /v1/runs\nContent-Length: 10") as peer,
    ):
        assert peer.recv(12) == b"HTTP/1.1 400"


def test_streams_are_counted_and_given_back(served):
    def a_tail_opens():
        with raw_request(url, "GET /v1/events/tail") as peer:
            return peer.recv(12) == b"HTTP/1.1 200"

    with serving(served, limits=GatewayLimits(streams=2)) as url:
        with raw_request(url, "GET /v1/events/tail") as tail, agent_socket(url, "helper"):
            assert tail.recv(12) == b"HTTP/1.1 200"
            refused = ask(url, "GET", "/v1/events/tail")
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert "2 open streams" in refused.json()["error"]["message"]
            assert ask(url, "GET", "/v1/runs").status_code == 200
        eventually(a_tail_opens)


def test_waiting_calls_are_counted_and_end_when_their_caller_leaves(served):
    run = served.start("echo", {"value": 1})

    def status():
        return ask(url, "GET", f"/v1/runs/{run.id}/outcome?timeout_s=0").status_code

    with serving(served, concurrency=0, limits=GatewayLimits(slow_calls=1)) as url:
        with raw_request(url, f"GET /v1/runs/{run.id}/outcome\nAccept: text/event-stream") as peer:
            assert peer.recv(12) == b"HTTP/1.1 200"
            assert status() == 429
            assert ask(url, "GET", "/v1/runs").status_code == 200
        eventually(lambda: status() == 200)


def test_run_that_outlasts_its_timeout_still_counts(served, tmp_path):
    args = {"gate": str(tmp_path / "gate")}
    with serving(served, limits=GatewayLimits(slow_calls=1)) as url, KxClient(url) as kx:
        going = kx.runs.run("gated", args, timeout_s=0)
        with pytest.raises(errors.Busy):
            kx.runs.run("gated", args, timeout_s=0)
        (tmp_path / "gate").touch()

        def finished():
            with contextlib.suppress(errors.Busy):
                return kx.runs.wait(going.instance_id).status == "finished"

        eventually(finished)


def test_watcher_that_stops_reading_is_cut_off_and_its_run_finishes(served):
    body = b'{"message": "1000"}'
    head = f"POST /v1/agents/chatterbox/run\nAccept: text/event-stream\nContent-Length: {len(body)}"
    with (
        serving(served, limits=GatewayLimits(unread_bytes=100_000)) as url,
        KxClient(url) as kx,
        raw_request(url, head, receive_buffer=65_536) as peer,
    ):
        peer.sendall(body)
        eventually(lambda: kx.runs.list(status="finished").runs)
        received = b""
        while not received.endswith((b"0\r\n\r\n", b"}}")):
            received += peer.recv(2**20)
    assert b"too far behind" in received
    assert len(received) < 1000 * 65_536 / 2
