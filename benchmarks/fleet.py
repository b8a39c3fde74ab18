"""Agent work on one PostgreSQL journal, beside DBOS, on loopback and across a slow link.

Four processes each execute eight runs at once. A run is a chat of ten turns, whose steps are given
the history and return 3 KB. `$KX_BENCH_POSTGRES` names the server; without it, one is started.
"""

import contextlib
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

import kortecx
from benchmarks import peers
from benchmarks.measure import interleaved, report, seconds
from benchmarks.postgres import server
from tests.support.relay import Relay

PROCESSES = 4
AT_ONCE = 8
RUNS_EACH = 24
"""Of each process, in one round."""
TURNS = 10
LINKS = {"on loopback": 0, "at 1 ms of round trip": 0.0005, "at 5 ms of round trip": 0.0025}
"""The seconds that a relay adds each way."""

forking = multiprocessing.get_context("fork")


def reply(history):
    """No two replies share a passage, so the store has none of them already."""
    return {"role": "assistant", "content": os.urandom(1500).hex()}


def talk(reply, topic):
    history = []
    for turn in range(TURNS):
        history.append({"role": "user", "content": f"Tell me more about {topic}, part {turn}."})
        history.append(reply(history))
    return history[-1]


our_reply = kortecx.step(reply, kind="model")
dbos_reply = DBOS.step()(reply)


@kortecx.workflow
def our_chat(topic):
    return talk(our_reply, topic)


@DBOS.workflow()
def dbos_chat(topic):
    return talk(dbos_reply, topic)


@contextlib.contextmanager
def ours(url):
    with kortecx.open(url) as store:
        yield lambda topic: store.run(our_chat, {"topic": topic}).result()


@contextlib.contextmanager
def dbos(url):
    with peers.dbos_on(url):
        yield dbos_chat


def serve(contender, url, orders):
    """One process of a fleet. It executes a round whenever it is told to."""
    with contender(url) as chat, ThreadPoolExecutor(AT_ONCE) as pool:
        orders.send("ready")
        while orders.recv() == "round":
            list(pool.map(chat, [os.urandom(8).hex() for _ in range(RUNS_EACH)]))
            orders.send("done")


@contextlib.contextmanager
def fleet(contender, url):
    """A function that has every process execute a round, and returns their steps a second."""
    members = {}

    def one_round():
        for orders in members.values():
            orders.send("round")
        for orders in members.values():
            orders.recv()

    try:
        for _ in range(PROCESSES):
            orders, theirs = forking.Pipe()
            process = forking.Process(target=serve, args=(contender, url, theirs), daemon=True)
            process.start()
            theirs.close()
            members[process] = orders
            orders.recv()  # one at a time, since the first makes the tables
        yield lambda: PROCESSES * RUNS_EACH * TURNS / seconds(one_round)
    finally:
        for process in members:
            process.terminate()
            process.join()


def relay(url, delay_s, answer):
    answer.send(Relay(url, delay_s).url)
    signal.pause()


@contextlib.contextmanager
def link(url, delay_s):
    """The URL of the same server, through a relay in a process of its own if there is a delay."""
    if not delay_s:
        yield url
        return
    answer, theirs = forking.Pipe()
    process = forking.Process(target=relay, args=(url, delay_s, theirs), daemon=True)
    process.start()
    try:
        yield answer.recv()
    finally:
        process.terminate()
        process.join()


def compare(url, name, delay_s):
    with link(url, delay_s) as far, fleet(ours, far) as our_round, fleet(dbos, far) as dbos_round:
        rates = interleaved({"kortecx": our_round, "DBOS": dbos_round}, 3)
    report(f"{PROCESSES} processes x {AT_ONCE} chats, {name}", rates, "steps/s", against="DBOS")


if __name__ == "__main__":
    with server() as url:
        for name, delay_s in LINKS.items() if url else ():
            compare(url, name, delay_s)
