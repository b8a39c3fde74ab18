"""Steps per second on one PostgreSQL server, beside DBOS.

`$KX_BENCH_POSTGRES` names the server. Without it, a throwaway cluster is started.
"""

import contextlib
import itertools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import kortecx
from benchmarks import peers
from benchmarks.measure import interleaved, report, seconds
from benchmarks.steps import dbos_flow, flow
from tests.support.cluster import Cluster, programs

STEPS = 1600
starts = itertools.count(0, STEPS)  # No step's result is one that the store already has.


def rate(run, at_once):
    with ThreadPoolExecutor(at_once) as pool:
        work = [(STEPS // at_once, next(starts)) for _ in range(at_once)]
        return STEPS / seconds(lambda: list(pool.map(lambda job: run(*job), work)))


def in_a_process(url, at_once, steps, start, ready):
    with kortecx.open(url) as store, ThreadPoolExecutor(at_once) as pool:
        jobs = [{"steps": steps, "start": start + n * steps} for n in range(at_once)]
        ready.wait()
        list(pool.map(lambda args: store.run(flow, args).result(), jobs))
        ready.wait()


def ceiling(url, processes, at_once):
    """The rate of several processes that write to one journal."""
    forking = multiprocessing.get_context("fork")
    ready, steps = forking.Barrier(processes + 1, timeout=300), STEPS // (processes * at_once)
    writers = [
        forking.Process(target=in_a_process, args=(url, at_once, steps, next(starts), ready))
        for _ in range(processes)
    ]
    for writer in writers:
        writer.start()
    ready.wait()
    took = seconds(ready.wait)
    for writer in writers:
        writer.join()
    return STEPS / took


def compare_shapes(url):
    shapes = {
        f"{processes} x {at_once}": lambda p=processes, n=at_once: ceiling(url, p, n)
        for processes, at_once in ((1, 16), (2, 8), (4, 4), (16, 1))
    }
    title = "One PostgreSQL journal, by processes x runs in each"
    report(title, interleaved(shapes, 3), "steps/s", against="1 x 16")


def compare(url):
    with kortecx.open(url) as store, peers.dbos_on(url):

        def ours(steps, start):
            store.run(flow, {"steps": steps, "start": start}).result()

        for n in (1, 16):
            contenders = {
                "kortecx": lambda n=n: rate(ours, n),
                "DBOS": lambda n=n: rate(dbos_flow, n),
            }
            report(
                f"PostgreSQL, {n} at once", interleaved(contenders, 5), "steps/s", against="DBOS"
            )


@contextlib.contextmanager
def server():
    """The URL of the server to measure, or None if there is none."""
    if url := os.environ.get("KX_BENCH_POSTGRES"):
        yield url
    elif programs():
        cluster = Cluster.create()
        try:
            yield cluster.url
        finally:
            cluster.remove()
    else:
        print("\nInstall PostgreSQL, or set KX_BENCH_POSTGRES, to measure it.")
        yield None


if __name__ == "__main__":
    with server() as url:
        if url:
            compare_shapes(url)
            compare(url)
