"""How fast a fact reaches many open tails, and what those tails cost other readers.

    python -m benchmarks.tails [--tails 200] [--facts 200] [--store URL]

Four processes: the gateway, the tails, a writer that appends straight to the store, and this one,
which reads. Delivery is timed from just before the append until a tail has the event, for every
tail and fact. Reads are timed with nothing else going on, and then beside the tails and the writer.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import tempfile
import time
from urllib.parse import urlsplit

import kortecx
from kortecx_server import GatewayLimits, serve

READ_PAUSE_S = 0.005


def gateway(location, tails, pipe):
    with kortecx.open(location) as store:
        limits = GatewayLimits(streams=tails)
        serve(store, listen="127.0.0.1:0", dev_allow_local=True, limits=limits, on_ready=pipe.send)


def writer(location, facts, per_s, pipe):
    sent = []
    with kortecx.open(location) as store, store.record("ticks") as run:
        for n in range(facts):
            time.sleep(1 / per_s)
            sent.append(time.monotonic())
            run.note("tick", n)
    pipe.send(sent)


def followers(url, tails, facts, pipe):
    """Bare sockets, so that the figure is the gateway's and not that of so many parsers."""

    async def connect():
        reader, stream = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        stream.write(b"GET /v1/events/tail?kinds=noted HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b"retry:")
        return reader, stream

    async def follow(reader, stream):
        arrived = []
        while len(arrived) < facts:
            if b"\ndata:" in await reader.readuntil(b"\n\n"):
                arrived.append(time.monotonic())
        stream.close()
        return arrived

    async def everyone():
        connections = [await connect() for _ in range(tails)]
        pipe.send("open")
        pipe.send(await asyncio.gather(*(follow(*each) for each in connections)))

    asyncio.run(everyone())


def spawn(job, *args):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=job, args=(*args, theirs))
    process.daemon = True
    process.start()
    theirs.close()
    return process, ours


def read_ms(kx, run_id, until):
    """A page of runs and one run's graph, again and again."""
    taken = []
    while not until(len(taken)):
        began = time.perf_counter()
        kx.runs.list(limit=20)
        kx.runs.projection(run_id)
        taken.append((time.perf_counter() - began) * 1000)
        time.sleep(READ_PAUSE_S)
    return taken


def p95(values):
    return statistics.quantiles(values, n=20)[-1]


def measure(location, options):
    with kortecx.open(location) as store:
        for _ in range(50):
            with store.record("answer") as run:
                for n in range(10):
                    run.step("step", input=n).commit(n)
    server, pipe = spawn(gateway, location, options.tails)
    with kortecx.KxClient(url := pipe.recv()) as kx:
        idle = read_ms(kx, run.id, lambda count: count == 550)[50:]
        _, arrivals = spawn(followers, url, options.tails, options.facts)
        arrivals.recv()
        head = kx.store.health().head_seq
        _, departures = spawn(writer, location, options.facts, options.per_second)
        while kx.store.health().head_seq == head and not departures.poll(0.05):
            pass
        loaded = read_ms(kx, run.id, lambda _: departures.poll())
    sent = departures.recv()
    delays = [(b - a) * 1000 for tail in arrivals.recv() for a, b in zip(sent, tail, strict=True)]
    server.terminate()
    server.join()

    print(f"{options.tails} tails, {options.facts} facts at {options.per_second:g} a second")
    print(f"delivery  p50 {statistics.median(delays):6.1f} ms   p95 {p95(delays):6.1f} ms")
    for name, of in (("p50", statistics.median), ("p95", p95)):
        ratio = of(loaded) / of(idle)
        print(f"reads {name} {of(idle):6.1f} ms idle, {of(loaded):6.1f} ms loaded: {ratio:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tails", type=int, default=200)
    parser.add_argument("--facts", type=int, default=200)
    parser.add_argument("--per-second", type=float, default=20)
    parser.add_argument("--store", help="an empty store; by default a temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(options.store or folder, options)


if __name__ == "__main__":
    main()
