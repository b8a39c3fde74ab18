"""What sleeping runs cost an idle worker, and how soon a due timer or a message wakes its run.

`$KX_BENCH_SLEEPERS` sets the larger number of sleeping runs. With `$KX_TEST_POSTGRES`, all of it is
measured there too.
"""

import os
import queue
import statistics
import time
from contextlib import ExitStack

import kortecx
from benchmarks.measure import interleaved, new_folder, report, seconds
from kortecx import facts
from kortecx.storage.engine.index import STATE_COLUMNS
from tests.support.postgres import fresh_schema

SLEEPERS = int(os.environ.get("KX_BENCH_SLEEPERS", 100_000))
LOOKS = 200
WAKES = 20
woken = queue.Queue()


@kortecx.step
def note_waking() -> None:
    woken.put(time.time())


@kortecx.workflow
def sleeper(seconds: float) -> None:
    kortecx.sleep(seconds)
    note_waking()


@kortecx.workflow
def receiver() -> None:
    kortecx.receive("go")
    note_waking()


def put_to_sleep(store, count):
    """One real sleeping run, and copies of its row in the index, which is all a worker reads."""
    store.run(sleeper, {"seconds": 86400})
    columns = ", ".join(
        ("name, mode, registered_ms, family, tags, claimable, wake_ms", *STATE_COLUMNS)
    )
    copies = f"""INSERT INTO runs (run, run_id, {columns})
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1})
        SELECT -i, CAST(i AS TEXT), {columns} FROM runs, n"""
    store.backend.db.write(lambda tx: tx.execute(copies))


def idle_look_s(worker):
    return seconds(lambda: [worker.run_until_idle() for _ in range(LOOKS)]) / LOOKS


def timer_delay_s(store):
    run = store.run(sleeper, {"seconds": 0.15})
    [started] = [e.fact for e in store.entries(run.id) if isinstance(e.fact, facts.WaitStarted)]
    return woken.get() - started.until_ms / 1000


def message_delay_s(store):
    run = store.run(receiver)
    time.sleep(0.13)  # so that the worker is idle again
    sent = time.time()
    store.send(run.id, "go")
    return woken.get() - sent


def measure(title, new_location):
    with ExitStack() as stack:

        def opened(location):
            return stack.enter_context(kortecx.open(location, app=[sleeper, receiver], hold_s=0))

        locations = {count: new_location() for count in (100, SLEEPERS)}
        looks = {}
        for count, location in locations.items():
            # Closing it empties SQLite's write-ahead log, which the one huge insert has filled.
            with kortecx.open(location, hold_s=0) as filling:
                put_to_sleep(filling, count)
            store = opened(location)
            worker = store.worker()
            looks[f"{count:,} sleeping runs"] = lambda worker=worker: idle_look_s(worker)
        figures = interleaved(looks)
        report(
            f"An idle worker's look, {title}", figures, "µs", against="100 sleeping runs", scale=1e6
        )

        # The worker has a store of its own, so nothing in this process tells it what has happened.
        with opened(locations[SLEEPERS]).worker():
            p95 = {
                name: statistics.quantiles(
                    [delay_s(store) for _ in range(WAKES)], n=20, method="inclusive"
                )[-1]
                for name, delay_s in (
                    ("a due timer", timer_delay_s),
                    ("a message", message_delay_s),
                )
            }
        report(
            f"To the next step at p95, {title}",
            {**p95, "the goal": 0.25},
            "ms",
            against="the goal",
            scale=1e3,
        )


measure("SQLite", new_folder)
if server := os.environ.get("KX_TEST_POSTGRES"):
    with ExitStack() as schemas:
        measure("PostgreSQL", lambda: schemas.enter_context(fresh_schema(server)))
