import base64
import json
import os
import pwd
import re
import socket
from urllib.parse import urlsplit

import anyio
import httpx2
import pytest
from websockets.exceptions import InvalidStatus

from kortecx import KxClient, errors
from kortecx.operations import table
from kortecx_server import Caller, Token, _proxies, create_app, read_tokens
from tests.support.gateway import agent_socket, ask, serving

ANN, BOB, VIEWER = "ann-0123456789abcdef", "bob-0123456789abcdef", "viewer-0123456789abcdef"
TOKENS = [Token("ann", ANN), Token("bob", BOB), Token("viewer", VIEWER, read_only=True)]
ROUTES = [
    *((each.method, re.sub(r"\{\w+\}", "0", each.path)) for each in table()),
    ("POST", "/v1/traces"),
]


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def socket_status(url, **options):
    try:
        with agent_socket(url, "helper", **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.fixture
def guarded(served):
    with serving(served, tokens=TOKENS) as address:
        yield address


def test_gateway_needs_an_access_mode(served):
    with pytest.raises(errors.InvalidInput, match="--dev-allow-local"):
        create_app(served)


def test_every_route_needs_a_token_and_writes_need_one_that_may_write(guarded, served):
    with httpx2.Client(base_url=guarded, trust_env=False) as http:
        for method, path in ROUTES:
            for headers in ({}, bearer(ANN[:-1]), {"Authorization": f"Basic {ANN}"}):
                assert http.request(method, path, headers=headers).status_code == 401, path
            if method == "POST":
                assert http.post(path, headers=bearer(VIEWER)).status_code == 403, path
        assert http.get("/v1/health", headers=bearer(VIEWER)).json()["read_only"]
        assert http.get("/healthz").json() == {"status": "ok"}
    assert served.journal.head() == 0


def test_socket_takes_its_token_in_a_header_or_a_subprotocol(guarded):
    def offered(secret):
        encoded = base64.urlsafe_b64encode(secret.encode()).decode().rstrip("=")
        return ["kortecx.v1", f"kortecx.token.{encoded}"]

    assert socket_status(guarded) == socket_status(guarded, subprotocols=offered("x")) == 401
    assert socket_status(guarded, subprotocols=offered(VIEWER)) == 403
    assert socket_status(guarded, additional_headers=bearer(ANN)) == 101
    with agent_socket(guarded, "helper", subprotocols=offered(ANN)) as socket:
        assert socket.subprotocol == "kortecx.v1"


def test_party_comes_from_the_token(guarded, monkeypatch):
    monkeypatch.setenv("KX_TOKEN", ANN)
    with KxClient(guarded) as ann:
        assert ann.feedback.submit("m", "up").submitted_by == "ann"
        approval_id = ann.runs.run("refund", {"amount": 1}).pause.approval_id
        assert ann.approvals.approve(approval_id, by="bob").by == "bob (via ann)"
    claimed = {"message_id": "m", "rating": "up", "submitted_by": "bob"}
    response = ask(guarded, "POST", "/v1/feedback", json=claimed, headers=bearer(ANN))
    assert response.status_code == 400
    with KxClient(guarded, token=VIEWER) as viewer, pytest.raises(errors.Denied, match="only read"):
        viewer.feedback.submit("m", "down")


def test_missing_and_not_yours_are_refused_byte_for_byte_alike(guarded):
    with KxClient(guarded, token=ANN) as ann:
        upload = ann.content.put(b"ann's notes").content_ref
        one, other = (ann.runs.run("echo", {"value": text}) for text in ("one", "other"))
        assert ann.content.get(upload) == b"ann's notes"

    def refusal(ref, **scope):
        response = ask(guarded, "GET", f"/v1/content/{ref}", params=scope, headers=bearer(BOB))
        headers = tuple(pair for pair in response.headers.raw if pair[0] != b"date")
        return response.status_code, headers, response.content

    missing = refusal("0" * 64)
    assert missing[0] == 404
    assert missing == refusal(upload) == refusal(one.result_ref)
    assert missing == refusal(one.result_ref, instance_id=other.instance_id)
    assert missing == refusal("0" * 64, instance_id=other.instance_id)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 Caddy"},
    ],
)
def test_dev_mode_refuses_other_pages_and_proxies(http, served, headers):
    body = json.dumps({"name": "echo", "args": {"value": 1}})
    assert http.post("/v1/runs", content=body, headers=headers).status_code == 403
    assert http.get("/v1/runs", headers=headers).status_code == 403
    assert served.journal.head() == 0


def test_dev_mode_refuses_what_a_stock_nginx_sends(url):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port)) as proxy:
        proxy.sendall(f"GET /v1/runs HTTP/1.0\r\nHost: {address.netloc}\r\n\r\n".encode())
        answer = proxy.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 403")
    assert b"came through a proxy" in answer


def test_dev_mode_refuses_the_account_of_a_proxy_unless_it_is_its_own(http, monkeypatch):
    ours = os.geteuid()
    monkeypatch.setattr(_proxies, "PROXY_ACCOUNTS", {pwd.getpwuid(ours).pw_name})
    assert http.get("/v1/runs").status_code == 200
    monkeypatch.setattr(os, "geteuid", lambda: ours + 1)
    assert "sent by the user" in http.get("/v1/runs").text


def test_dev_mode_checks_the_origin_of_sockets(url, http):
    assert socket_status(url, origin="https://elsewhere.example") == 403
    assert socket_status(url, origin=url) == 101
    assert http.get("/v1/runs", headers={"Origin": url}).status_code == 200


def test_mounted_dev_gateway_refuses_other_machines(served):
    gateway = create_app(served, dev_allow_local=True, concurrency=0)

    async def status(peer):
        transport = httpx2.ASGITransport(gateway, client=(peer, 1))  # no socket is opened
        async with httpx2.AsyncClient(transport=transport) as client:
            return (await client.get("http://localhost/v1/runs")).status_code

    assert [anyio.run(status, peer) for peer in ("192.0.2.1", "127.0.0.1")] == [403, 200]
    gateway.close()


def test_allowed_origin_gets_cors(served):
    page = "https://app.example"
    with serving(served, allow_origins=[page]) as url:
        wanted = {"Access-Control-Request-Method": "POST", "Origin": page}
        assert ask(url, "OPTIONS", "/v1/runs", headers=wanted).status_code == 200
        response = ask(url, "GET", "/v1/runs", headers={"Origin": page})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, page)
    with pytest.raises(errors.InvalidInput, match="not an origin"):
        create_app(served, dev_allow_local=True, allow_origins=["*"])


def test_host_may_say_who_is_calling(served):
    async def by_cookie(connection):
        return Caller(user) if (user := connection.cookies.get("user")) else None

    with serving(served, authenticate=by_cookie) as url:
        signed_in = {"Cookie": "user=ann"}
        assert ask(url, "GET", "/v1/health", headers=signed_in).json()["party"] == "ann"
        assert ask(url, "GET", "/v1/health").status_code == 401
        from_elsewhere = {**signed_in, "Origin": "https://elsewhere.example"}
        assert ask(url, "GET", "/v1/health", headers=from_elsewhere).status_code == 403


def test_token_file_is_read_as_people_save_it(tmp_path):
    file = tmp_path / "tokens"
    text = f"\ufeff# staff\r\nann:{ANN}\r\n\r\n bob:{BOB} \r\nviewer:{VIEWER}:read-only"
    file.write_bytes(text.encode())
    assert read_tokens(file) == TOKENS
    assert ANN not in repr(TOKENS)


@pytest.mark.parametrize("line", [ANN, "ann:brief", f"ann:{ANN}:admin", f":{ANN}"])
def test_bad_token_is_named_by_its_line_and_never_quoted(tmp_path, line):
    (tmp_path / "tokens").write_text(f"\n{line}\n")
    with pytest.raises(errors.InvalidInput, match="line 2") as refusal:
        read_tokens(tmp_path / "tokens")
    assert ANN not in str(refusal.value)
