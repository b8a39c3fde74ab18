"""What a request is known by, what of it is stored, and which way it leaves."""

import contextlib
import http.server
import json
import ssl
import threading
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
import trustme

import kortecx
from kortecx import facts
from kortecx.formats import import_runs
from kortecx.integrations._http.request import Request
from kortecx.integrations.http import AsyncKortecxTransport, KortecxTransport
from tests.integrations.apps import first_release
from tests.integrations.apps.provider import completion
from tests.integrations.test_http import ASK, HELLO, Api, recorded_and_replayed, states, whole
from tests.support.processes import python
from tests.support.written import files_with

SECRET = "hush-4711-hush"


class Stop(BaseException):
    """Ends a pass as a dying process would, with the run unended."""


def echoing():
    api = Api()

    def echo(request):
        api.requests.append(request)
        return httpx2.Response(200, json={"n": len(api.requests)})

    return api, httpx2.Client(transport=KortecxTransport(httpx2.MockTransport(echo)))


@pytest.mark.parametrize(
    ("change", "sent_again"),
    [
        *(({"params": {name: "b"}}, True) for name in ("keyword", "author", "page_token", "key")),
        ({"params": {"access_token": "b"}}, True),
        ({"url": "http://b.test/find"}, True),
        ({"url": "http://a.test:81/find"}, True),
        ({"headers": {"accept-language": "b"}}, True),
        ({"headers": {"authorization": "b"}}, True),
        ({"headers": {"traceparent": "b"}}, False),
        ({"headers": {"idempotency-key": "b"}}, False),
        ({"json": {"password": "b"}}, True),
    ],
    ids=str,
)
def test_rerun_sends_a_request_again_if_anything_that_decides_it_changed(disk, change, sent_again):
    _, client = echoing()

    @kortecx.workflow
    def find(request: dict):
        return client.request("GET", **{"url": "http://a.test/find"} | request).json()["n"]

    before = {part: dict.fromkeys(given, "a") for part, given in change.items() if part != "url"}
    run = disk.run(find, {"request": before})
    assert disk.rerun(run.id).result() == 1
    assert disk.rerun(run.id, {"request": change}).result() == 1 + sent_again


def test_rotating_a_providers_key_costs_nothing(disk):
    client = Api(whole(completion(HELLO))).client(openai.OpenAI)
    run = recorded_and_replayed(disk, lambda: client.chat.completions.create(**ASK).id)
    client.api_key = "sk-rotated-1234567890"
    assert disk.rerun(run.id).result() == "c1"


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"model": "m", "api_key": SECRET}},
        {"json": {"sources": [{"authentication": {"type": "api_key", "key": SECRET}}]}},
        {"json": {"tools": [{"server_url": f"https://mcp.test/?apiKey={SECRET}"}]}},
        {"json": {"tools": [{"container": {"headers": {"x-tenant-pass": SECRET}}}]}},
        {"json": {"messages": [f"Open postgresql://app:{SECRET}@db.test/shop"]}},
        {"data": {"user": "ann", "password": SECRET}},
        {"params": {"code": SECRET}},
        {"params": {"subscription-key": SECRET}},
        {"headers": {"authorization": f"Bearer {SECRET}"}},
    ],
    ids=lambda request: json.dumps(request)[:60],
)
@pytest.mark.parametrize("status", [200, 401])
def test_credential_is_not_stored_even_where_the_reply_quotes_it(disk, tmp_path, request_, status):
    client = Api(whole({"you sent": SECRET}, status)).http()
    seen = []
    ask = lambda: seen.append(client.post("http://a.test/v1/ask", **request_).json())  # noqa: E731
    recorded_and_replayed(disk, ask)
    assert seen == [{"you sent": SECRET}] * 2
    assert files_with("you sent", tmp_path / "store")
    assert not files_with(SECRET, tmp_path / "store")


def test_connection_that_a_request_quotes_is_not_stored_and_may_be_rotated(disk, tmp_path):
    _, client = echoing()
    stops = [Stop()]

    @kortecx.workflow
    def ask():
        hook = kortecx.current().connections["hook"]
        reply = client.post(f"http://a.test/{hook}", json={"text": f"Use {hook}."}).json()
        if stops:
            raise stops.pop()
        return reply

    with contextlib.suppress(Stop):
        disk.run(ask, key="k", connections={"hook": SECRET})
    assert not files_with(SECRET, tmp_path / "store")
    assert disk.run(ask, key="k", connections={"hook": "other-0815"}).result() == {"n": 1}


BATCH = {"input_file_id": "f1", "endpoint": "/v1/responses", "completion_window": "24h"}


def batch_workflow(flavour, sent):
    """It is interrupted once the provider has the first request."""

    def provider(request):
        sent.append(request)
        if len(sent) == 1:
            raise Stop
        return httpx2.Response(200, json={"id": f"batch-{len(sent)}"})

    inner = httpx2.MockTransport(provider)

    def submit():
        http = httpx2.Client(transport=KortecxTransport(inner))
        return openai.OpenAI(api_key="none", http_client=http).batches.create(**BATCH).id

    async def asubmit():
        http = httpx2.AsyncClient(transport=AsyncKortecxTransport(inner))
        client = openai.AsyncOpenAI(api_key="none", http_client=http)
        return (await client.batches.create(**BATCH)).id

    return kortecx.workflow(submit if flavour == "sync" else asubmit)


@pytest.mark.parametrize("flavour", ["sync", "async"])
@pytest.mark.parametrize("approved", [True, False])
def test_batch_that_was_in_flight_is_sent_again_only_if_approved(disk, flavour, approved):
    sent = []
    submit = batch_workflow(flavour, sent)
    with pytest.raises(Stop):
        disk.run(submit, key="k")
    run = disk.run(submit, key="k")
    assert (run.status, len(sent)) == ("paused", 1)

    [asked] = disk.journal.pending("approval", run_id=run.id)
    (disk.approve if approved else disk.reject)(asked.approval_id)
    run = disk.resume(run.id)
    if approved:
        assert run.result() == disk.replay(run.id).result() == "batch-2"
    else:
        with pytest.raises(kortecx.RunNotFinished, match="was not sent again"):
            run.result()
    assert len(sent) == 1 + approved


def test_batch_in_flight_at_a_kill_is_not_sent_again_by_the_resume(disk):
    source = """
        import sys, httpx2, kortecx
        from kortecx.integrations.http import KortecxTransport

        provider = httpx2.MockTransport(lambda request: input("received\\n"))
        client = httpx2.Client(transport=KortecxTransport(provider))
        submit = kortecx.workflow(lambda: client.post("http://a.test/v1/batches"), name="submit")
        kortecx.open(sys.argv[1]).run(submit, key="k")
    """
    with python(source, disk.location) as process:
        assert process.stdout.readline() == "received\n"
    api, client = echoing()
    submit = kortecx.workflow(lambda: client.post("http://a.test/v1/batches").text, name="submit")
    assert (disk.run(submit, key="k").status, api.requests) == ("paused", [])


def test_batch_that_the_provider_refused_is_retried_without_a_question(disk):
    client = Api(whole({}, 429), whole({"id": "batch-2"})).http()

    @kortecx.step(retries=1, backoff_s=0)
    def submit():
        return client.post("http://a.test/v1/batches").raise_for_status().json()["id"]

    assert disk.run(kortecx.workflow(lambda: submit(), name="nightly")).result() == "batch-2"


def test_path_is_content_that_an_erase_removes(disk):
    _, client = echoing()
    run = recorded_and_replayed(disk, lambda: client.get("http://a.test/v1/files/ann@a.test").text)
    (step,) = run.state.steps.values()
    assert step.name == "GET /v1/files/*"
    assert disk.load(step.proposed.input)["path"] == "/v1/files/ann@a.test"
    assert not any(b"ann@" in facts.encode(entry.fact) for entry in disk.journal.read())


@pytest.mark.parametrize(
    ("path", "body"),
    [("/oauth2/v2.0/issue", {"grant_type": "jwt", "assertion": SECRET}), ("/login", {"user": "a"})],
)
def test_issued_token_is_not_stored_and_a_resume_gets_a_new_one(disk, tmp_path, path, body):
    issued = [whole({"access_token": f"{SECRET}-{number}"}) for number in (1, 2)]
    api = Api(*issued, whole("paid"))
    client = api.http()
    stops = [Stop()]

    @kortecx.workflow
    def pay():
        token = client.post(f"http://a.test{path}", data=body).json()["access_token"]
        if stops:
            raise stops.pop()
        return client.get("http://a.test/bill", headers={"authorization": token}).json()

    with contextlib.suppress(Stop):
        disk.run(pay, key="k")
    run = disk.run(pay, key="k")
    assert run.result() == disk.replay(run.id).result() == "paid"
    assert api.requests[-1].headers["authorization"] == f"{SECRET}-2"
    assert not files_with(SECRET, tmp_path / "store")


@pytest.mark.parametrize(
    ("path", "made"),
    [
        ("/v1/sessions", {"id": "s1", "system": f"Log in with password={SECRET}"}),
        ("/checkout/sessions", {"id": "s1", "client_secret": SECRET}),
        ("/tokens", {"token": "BTC"}),
    ],
)
def test_request_that_made_something_is_not_taken_for_a_login(disk, path, made):
    client = Api(whole(made)).http()
    run = recorded_and_replayed(disk, lambda note="": client.post(f"http://a.test{path}").json())
    assert disk.rerun(run.id, {"note": "again"}).result() == made


def test_signed_redirect_is_followed_and_not_stored(disk, tmp_path):
    moved = httpx2.Response(302, headers={"location": f"http://b.test/f?sig={SECRET}"})
    api = Api(moved, whole("report"))
    client = api.http(follow_redirects=True)
    run = recorded_and_replayed(disk, lambda: client.get("http://a.test/files/1").json())
    assert (run.result(), api.requests[1].url.params["sig"]) == ("report", SECRET)
    assert not files_with(SECRET, tmp_path / "store")


def test_run_of_the_first_release_keeps_the_identities_that_it_recorded():
    tool = {"type": "mcp", "authorization": SECRET}
    sent = httpx2.Request(
        "POST", "http://a.test/v1/threads/t1?keyword=x&limit=2", json={"tools": [tool]}
    )
    request = Request(sent, rules=1, known=())
    assert request.name == "POST /v1/threads/t1"
    assert request.identity == {"body": {"tools": [{"type": "mcp"}]}, "query": [["limit", "2"]]}
    assert ("keyword", "x") in request.circumstances["query"]


@contextlib.contextmanager
def server(name, tls=None):
    """Answers with its name and the target of the request, which a proxy is given in full."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = f"{name} {self.path}".encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_CONNECT(self):
            self.send_error(403, f"{name} saw {self.path}")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listening:
        if tls:
            listening.socket = tls.wrap_socket(listening.socket, server_side=True)
        thread = threading.Thread(target=listening.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()
            thread.join()


@pytest.fixture
def environment(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name}_proxy".upper(), raising=False)
    return monkeypatch


CLIENTS = [httpx2.Client, openai.DefaultHttpxClient, anthropic.DefaultHttpxClient]


@pytest.mark.parametrize("client_class", CLIENTS)
@pytest.mark.parametrize("route", ["environment", "no_proxy", "distrusted", "argument"])
def test_request_leaves_as_it_would_without_kortecx(disk, environment, client_class, route):
    with server("proxy") as proxy, server("origin") as origin:
        settings = {"argument": {"proxy": proxy}, "distrusted": {"trust_env": False}}.get(route, {})
        if route != "argument":
            environment.setenv("HTTP_PROXY", proxy)
        if route == "no_proxy":
            environment.setenv("NO_PROXY", "127.0.0.1")
        with client_class(transport=KortecxTransport(), **settings) as client:
            run = recorded_and_replayed(disk, lambda: client.get(f"{origin}/x").text)
    is_proxied = route in ("environment", "argument")
    assert run.result() == (f"proxy {origin}/x" if is_proxied else "origin /x")
    assert states(run) == ["committed"]


@pytest.mark.anyio
@pytest.mark.parametrize("mounted", [False, True])
async def test_https_proxy_is_used_by_an_async_client_and_by_a_mount(environment, mounted):
    transport = AsyncKortecxTransport()
    settings = {"mounts": {"https://": transport}} if mounted else {"transport": transport}
    with server("proxy") as proxy, server("origin") as origin:
        environment.setenv("HTTPS_PROXY", proxy)
        async with httpx2.AsyncClient(**settings) as client:
            with pytest.raises(httpx2.ProxyError, match="proxy saw"):
                await client.get(origin.replace("http", "https"))


def test_clients_verify_decides_whom_it_trusts(disk, environment):
    authority = trustme.CA()
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trusting)
    transport = KortecxTransport()
    with server("origin", serving) as origin:
        with httpx2.Client(transport=transport, verify=trusting) as client:
            run = recorded_and_replayed(disk, lambda: client.get(origin).text)
        with httpx2.Client(transport=transport) as client, pytest.raises(httpx2.ConnectError):
            client.get(origin)
    assert (run.result(), states(run)) == ("origin /", ["committed"])


def test_run_that_the_first_release_left_unended_goes_on_and_replays_with_nothing_sent():
    export = Path(first_release.__file__).with_suffix(".kx.jsonl")
    with kortecx.open(":memory:", app=[first_release.first_release]) as store:
        (imported,) = import_runs(store.backend, export).runs
        run = store.resume(imported.instance_id)
        assert run.result() == store.replay(run.id).result() == ["r1", "r1", "issued", "said", 404]
    assert first_release.sent == []
