import re
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from starlette.responses import HTMLResponse

import kortecx
from kortecx import AsyncKxClient, KxClient, errors, facts
from kortecx.client.locating import locate
from tests.support.gateway import APP, ROOT, serving

SPECS = sorted((ROOT.parent / "shared" / "spec").glob("000_*"))


def test_target_is_found_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (locate(), locate(create=True)) == ("http://127.0.0.1:50151", ".kortecx")
    Path(".kortecx").mkdir()
    Path(".kortecx/gateway.port").write_text("8080")  # nobody holds its lock
    assert locate() == ".kortecx"
    monkeypatch.setenv("KX_STORE", "elsewhere")
    assert locate() == "elsewhere"
    monkeypatch.setenv("KX_ENDPOINT", "https://gateway.example")
    assert (locate(), locate(store="named")) == ("https://gateway.example", "named")
    with pytest.raises(errors.InvalidInput, match="not both"):
        locate(endpoint="https://gateway.example", store="named")


def test_reading_creates_no_store_and_running_does(tmp_path):
    with KxClient(tmp_path / "new", app=APP) as kx:
        with pytest.raises(errors.NotFound):
            kx.runs.list()
        assert not (tmp_path / "new").exists()
        run_id = kx.runs.run("echo", {"value": 1}).instance_id
    with KxClient(tmp_path / "new") as kx:
        assert kx.runs.get("latest").instance_id == run_id


def test_listing_a_local_store_loads_no_http_client_or_event_loop(tmp_path):
    kortecx.open(tmp_path).close()
    script = "import sys, kortecx\nkortecx.KxClient(sys.argv[1]).runs.list()\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert {"sqlite3", "httpx2", "starlette", "anyio", "cattrs"} & set(loaded) == {"sqlite3"}


@pytest.mark.parametrize("url", ["http://", "http://a:b@127.0.0.1", "http://127.0.0.1:99999"])
def test_bad_address_is_refused(url):
    with pytest.raises(errors.InvalidInput, match="address"):
        KxClient(url)


def test_absent_gateway_is_unreachable():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with KxClient(f"http://127.0.0.1:{not_listening.getsockname()[1]}") as kx:
            with pytest.raises(errors.Unreachable, match="kx serve"):
                kx.runs.list()
            with pytest.raises(errors.Unreachable):
                next(kx.events.tail())


@pytest.mark.parametrize("status", [200, 502])
def test_other_server_is_not_taken_for_a_gateway(status):
    page = HTMLResponse("<h1>Hello</h1>", status)
    with (
        kortecx.open(":memory:") as store,
        serving(store, wrap=lambda _: page) as url,
        KxClient(url) as kx,
    ):
        for call in (kx.runs.list, lambda: next(kx.events.tail())):
            with pytest.raises(errors.Unreachable, match="did not answer as"):
                call()


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
@pytest.mark.parametrize("remote", [False, True])
def test_cancelled_waits_and_tails_leave_the_client_usable(loop, remote):
    async def give_up_twice(target):
        async with AsyncKxClient(target) as kx:
            queued = await kx.runs.start("echo", {"value": 1})
            with anyio.move_on_after(0.1) as waiting:
                await kx.runs.wait(queued.instance_id)
            with anyio.move_on_after(0.1) as tailing:
                await anext(kx.events.tail(kinds=["run_ended"]))
            assert (waiting.cancelled_caught, tailing.cancelled_caught) == (True, True)
            return await kx.runs.cancel(queued.instance_id)

    with kortecx.open(":memory:", app=APP) as store, serving(store, concurrency=0) as url:
        assert (
            anyio.run(give_up_twice, url if remote else store, backend=loop).status == "cancelled"
        )


@pytest.mark.skipif(not SPECS, reason="the specification is not beside this checkout")
def test_python_snippet_of_the_specification_runs(store, capsys):
    snippet = re.search(r"^from kortecx .*?print\(.*?$", SPECS[0].read_text(), re.M | re.S)[0]
    turn = facts.TurnTaken("a" * 64, "b" * 64, 0, "answer")
    run = [facts.RunRegistered("loop"), turn, facts.RunEnded("finished")]
    store.journal.create(re.search("[0-9a-f]{32}", snippet)[0], run)
    with serving(store) as url:  # the default port may be someone else's
        exec(snippet.replace("http://127.0.0.1:50151", url), {})
    assert capsys.readouterr().out == "True True 1 0\n"
