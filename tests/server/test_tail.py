import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import httpx2
import pytest

import kortecx
from kortecx import KxClient, facts
from kortecx_server import GatewayLimits
from tests.support.gateway import GatewayProcess, ask, eventually, raw_request, serving


def write(store, steps=1):
    with store.record("work") as run:
        for n in range(steps):
            run.step("step", input=n).commit(n)
    return run.id


def seqs(events):
    return [event.seq for event in events]


@pytest.mark.parametrize("filtered", [False, True])
def test_reconnecting_after_every_event_leaves_no_gap_and_no_repeat(store, filtered, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    monkeypatch.setattr(time, "time", lambda: 10.0**9)
    runs = [write(store, 3) for _ in range(3)]
    params = {"instance_id": runs[1], "kinds": ["committed", "run_ended"]} if filtered else {}
    expected = store.journal.read(run_id=params.get("instance_id"), kinds=params.get("kinds"))
    assert len({entry.fact.at_ms for entry in expected}) == 1

    received = [0]
    with serving(store) as url, httpx2.Client(base_url=url, trust_env=False) as http:
        for _ in expected:
            headers = {"Last-Event-ID": str(received[-1])}
            with http.stream("GET", "/v1/events/tail", params=params, headers=headers) as response:
                frame = next(frame for frame in httpx2.EventSource(response) if frame.data)
            assert frame.json()["seq"] == int(frame.id)
            received.append(int(frame.id))
    assert received[1:] == seqs(expected)


def test_tail_sees_what_another_process_writes(store, location):
    script = "import kortecx, sys\nwith kortecx.open(sys.argv[1]).record('elsewhere'): pass"
    write(store)
    with serving(store) as url, KxClient(url) as kx:
        tail = kx.events.tail(kinds=["run_ended"])
        assert next(tail).name == "work"
        subprocess.run([sys.executable, "-c", script, location], check=True)
        assert next(tail).name == "elsewhere"


def test_tail_delivers_with_every_notification_dropped(store, monkeypatch):
    monkeypatch.setattr(type(store.journal), "wake", lambda self: None)
    with serving(store) as url, KxClient(url) as kx:
        tail = kx.events.tail(kinds=["run_ended"])
        for _ in range(3):
            run_id = write(store)
            assert next(tail).instance_id == run_id


def test_tails_that_join_beside_writers_each_equal_the_final_log(store):
    def follow(kinds):
        events = kx.events.tail(kinds=kinds)
        return seqs(iter(lambda: None if (e := next(events)).name == "last" else e, None))

    filters = [(), ("run_registered", "committed")] * 3
    with serving(store) as url, KxClient(url) as kx, ThreadPoolExecutor(12) as pool:
        followers = []
        for kinds in filters:
            writers = [pool.submit(write, store, 20) for _ in range(2)]
            followers.append(pool.submit(follow, kinds))
            for writer in writers:
                writer.result()
        head = store.journal.head()
        with store.record("last"):
            pass
        for kinds, follower in zip(filters, followers, strict=True):
            assert follower.result() == seqs(store.journal.read(until=head, kinds=kinds or None))


def test_client_carries_on_from_its_cursor_when_the_gateway_comes_back(tmp_path):
    with kortecx.open(tmp_path) as store:
        with GatewayProcess(tmp_path) as first, KxClient(first.url) as kx:
            write(store)
            tail = kx.events.tail()
            received = list(islice(tail, 4))
            first.kill()
            write(store, 2)
            with ThreadPoolExecutor(1) as pool:
                rest = pool.submit(list, islice(tail, 6))
                with GatewayProcess(tmp_path, port=first.port):
                    received += rest.result()
        assert seqs(received) == seqs(store.journal.read())


def test_tail_that_has_had_no_event_yet_outlives_a_restart_of_the_database(cluster):
    with (
        kortecx.open(cluster.url) as store,
        serving(store) as url,
        KxClient(url) as kx,
        ThreadPoolExecutor(1) as pool,
    ):
        ending = pool.submit(next, kx.events.tail(kinds=["run_ended"]))
        eventually(lambda: any(t.name == "kortecx-tail" for t in threading.enumerate()))
        cluster.stop()
        assert ask(url, "GET", "/healthz").status_code == 503
        cluster.start()
        eventually(lambda: ask(url, "GET", "/healthz").is_success)
        assert write(store) == ending.result().instance_id


def test_stalled_reader_delays_nobody_and_is_dropped(served):
    def a_tail_opens():
        with raw_request(url, f"GET /v1/events/tail?since={head}") as peer:
            return peer.recv(12) == b"HTTP/1.1 200"

    bulky = facts.ModelUsed(model="m" * 512, provider="p" * 512, role="r" * 512)
    run_id, start = write(served), served.journal.head()
    with (
        serving(served, limits=GatewayLimits(streams=2, stall_s=5)) as url,
        KxClient(url) as kx,
        raw_request(url, "GET /v1/events/tail", receive_buffer=4096) as stalled,
    ):
        assert stalled.recv(12) == b"HTTP/1.1 200"
        healthy = kx.events.tail(since=start - 1)
        next(healthy)
        for _ in range(16):  # far more than socket buffers and the shared window hold
            head = served.journal.append(run_id, [bulky] * 500).seq
            assert seqs(islice(healthy, 500)) == list(range(head - 499, head + 1))
        eventually(a_tail_opens)
