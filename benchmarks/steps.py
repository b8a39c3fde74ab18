"""The cost of a durable step that returns 200 bytes."""

import asyncio
import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from typing import TypedDict

from dbos import DBOS

import kortecx
from benchmarks import peers
from benchmarks.measure import interleaved, new_folder, report, seconds

STEPS = 1000


def text(n):
    return f"{n:<200}"


async def atext(n):
    return text(n)


step, astep, dbos_step = kortecx.step(text), kortecx.step(atext), DBOS.step()(text)


@kortecx.workflow
def flow(steps, start=0):
    for n in range(start, start + steps):
        step(n)


@kortecx.workflow
async def aflow(steps):
    for n in range(steps):
        await astep(n)


@DBOS.workflow()
def dbos_flow(steps, start=0):
    for n in range(start, start + steps):
        dbos_step(n)


class Count(TypedDict):
    n: int
    text: str


def ours():
    with kortecx.open(new_folder()) as store:
        return seconds(lambda: store.run(flow, {"steps": STEPS}).result())


def ours_async():
    with kortecx.open(new_folder()) as store:
        return seconds(lambda: asyncio.run(store.arun(aflow, {"steps": STEPS})).result())


def dbos():
    with peers.dbos_on(new_folder()):
        return seconds(lambda: dbos_flow(STEPS))


def langgraph():
    def node(state):
        return {"n": state["n"] + 1, "text": text(state["n"])}

    with peers.langgraph_on(new_folder(), Count, node, lambda state: state["n"] < STEPS) as invoke:
        return seconds(lambda: invoke({"n": 0}))


def burr():
    with peers.burr_on(new_folder(), text, STEPS) as build:
        return seconds(lambda: build().run(halt_after=["done"]))


def bare(commits):
    """Nothing but inserts: the last commit of each step is flushed, and any before it is not."""

    def loop():
        for n in range(STEPS):
            for mode in ("NORMAL", "FULL")[-commits:]:
                if commits > 1:
                    connection.execute(f"PRAGMA synchronous={mode}")
                with connection:
                    connection.execute("INSERT INTO log VALUES (?)", (text(n),))

    with contextlib.closing(peers.connect(new_folder() / "bare.sqlite")) as connection:
        connection.execute("CREATE TABLE log (data)")
        return seconds(loop)


def late_and_early():
    times = []

    @kortecx.workflow
    def long():
        for n in range(10_100):
            began = time.perf_counter()
            step(n)
            times.append(time.perf_counter() - began)

    with kortecx.open(new_folder()) as store:
        store.run(long).result()
    return statistics.median(times[:200]), statistics.median(times[-200:])


def flushes(steps):
    code = (
        "import kortecx; step = kortecx.step(lambda n: f'{n:<200}'); "
        f"kortecx.open({str(new_folder())!r})"
        f".run(kortecx.workflow(lambda: [step(n) for n in range({steps})]))"
    )
    command = ["strace", "-f", "-e", "trace=fsync,fdatasync", sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.count("sync(")


if __name__ == "__main__":
    contenders = {
        "kortecx": ours,
        "kortecx, async": ours_async,
        "DBOS": dbos,
        "LangGraph, sync durability": langgraph,
        "Burr": burr,
        "SQLite alone, a start and a flushed commit": lambda: bare(2),
        "SQLite alone, one flushed commit": lambda: bare(1),
    }
    title = f"{STEPS:,} sequential steps"
    report(title, interleaved(contenders), "us/step", against="kortecx", scale=1e6 / STEPS)
    early, late = map(statistics.median, zip(*(late_and_early() for _ in range(3)), strict=True))
    ages = {"about the 100th": early, "about the 10,000th": late}
    report("A step in a long run", ages, "us", against="about the 100th", scale=1e6)
    if shutil.which("strace"):
        print(f"\nFlushes per step: {(flushes(STEPS) - flushes(0)) / STEPS:.3f}")
    else:
        print("\nInstall strace to count the flushes per step.")
