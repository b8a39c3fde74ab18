"""Reads of a store with 1,000,000 facts, beside the same reads of one with 10,000."""

import contextlib
import multiprocessing
import os
import subprocess
import time
import urllib.request

import kortecx
from benchmarks.measure import interleaved, new_folder, report
from benchmarks.startup import KX
from kortecx import facts
from tests.support.cluster import free_port
from tests.support.gateway import eventually

STEPS = 16  # With usage, a start and an end, a run has 50 facts.


def fill(folder, runs):
    with kortecx.open(folder, durability="process") as store:
        for n in range(runs):
            history, blobs = [facts.RunRegistered("job", mode="durable", at_ms=n + 1)], []
            for k in range(STEPS):
                step_id, result = (
                    facts.derive_id(n, k),
                    facts.blob(f"{n} {k:<200}".encode(), "text"),
                )
                blobs.append(result)
                history += [
                    facts.Proposed(step_id, "work", kind="model"),
                    facts.ModelUsed(step_id, "model", input_tokens=9, output_tokens=k, wall_ms=k),
                    facts.Committed(step_id, result.pointer),
                ]
            history.append(facts.RunEnded("finished" if n % 4 else "failed"))
            store.journal.create(facts.derive_id(n)[:32], history, blobs=blobs)


@contextlib.contextmanager
def metrics_of(folder):
    address = f"127.0.0.1:{free_port()}"
    options = ["--dev-allow-local", "--listen", "127.0.0.1:0", "--metrics-listen", address]
    with subprocess.Popen(
        [KX, "serve", "--store", folder, *options], stderr=subprocess.DEVNULL
    ) as gateway:
        try:
            eventually(lambda: answers(f"http://{address}/metrics"))
            yield f"http://{address}/metrics"
        finally:
            gateway.terminate()


def answers(url):
    with contextlib.suppress(OSError):
        return urllib.request.urlopen(url).read()


def reads(client, metrics_url):
    return {
        "runs list": lambda: client.runs.list(limit=20),
        "runs list, by status": lambda: client.runs.list(status="failed", limit=20),
        "telemetry list": lambda: client.telemetry.list(limit=20),
        "one run's projection": lambda: client.runs.projection(facts.derive_id(1)[:32]),
        "alerts list": lambda: client.alerts.list(limit=20),
        "metrics scrape": lambda: urllib.request.urlopen(metrics_url).read(),
    }


def timer(read):
    def timed():
        began = time.perf_counter()
        read()
        return time.perf_counter() - began

    return timed


def peak_mb(*words):
    child = subprocess.Popen([KX, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    small, large = new_folder(), new_folder()
    for folder, runs in ((small, 200), (large, 20_000)):
        # In a process of its own, because a child's peak memory starts at its parent's.
        filling = multiprocessing.Process(target=fill, args=(folder, runs))
        filling.start()
        filling.join()
    print("\nPeak memory at 1,000,000 facts")
    for words in (["events", "--all"], ["export", "latest"], ["verify"]):
        print(f"  kx {' '.join(words):<41}{peak_mb(*words, '--store', large):>12,.1f} MB")
    with contextlib.ExitStack() as stack:
        sizes = {}
        for size, folder in (("10,000 facts", small), ("1,000,000 facts", large)):
            client = stack.enter_context(kortecx.KxClient(str(folder)))
            client.telemetry.rebuild()
            sizes[size] = reads(client, stack.enter_context(metrics_of(folder)))
        for name in sizes["10,000 facts"]:
            figures = interleaved({size: timer(of[name]) for size, of in sizes.items()}, 101)
            report(name, figures, "us", against="10,000 facts", scale=1e6)
