"""Steps per second on one PostgreSQL server, beside DBOS.

`$KX_BENCH_POSTGRES` names the server. Without it, a throwaway cluster is started.
"""

import contextlib
import itertools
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


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        if not (url := os.environ.get("KX_BENCH_POSTGRES")) and programs():
            cluster = Cluster.create()
            stack.callback(cluster.remove)
            url = cluster.url
        if url:
            compare(url)
        else:
            print("\nInstall PostgreSQL, or set KX_BENCH_POSTGRES, to measure it.")
