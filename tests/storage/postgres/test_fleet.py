"""Gateways and workers, each a process, while workers are killed and the database restarts.

KX_TEST_FLEET_RUNS sets the number of runs. The full size is 1000.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import pytest

import kortecx
from kortecx.client import KxClient
from kortecx.facts import kind_of
from kortecx.storage.protocols import RunQuery
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import eventually
from tests.storage.postgres import shop
from tests.support.gateway import GatewayProcess
from tests.support.processes import ROOT

RUNS = int(os.environ.get("KX_TEST_FLEET_RUNS", "60"))
PATIENCE_S = 120 + RUNS
KX = (sys.executable, "-m", "kortecx_cli")


class Workers:
    """Made once all have opened the store, because one that starts during an outage exits."""

    def __init__(self, url, folder, count, *options):
        self._log = folder / f"workers-{uuid.uuid4()}.log"
        self._command = [*KX, "worker", *options]
        self._command += ["--app", shop.__name__, "--store", url]
        self.processes = [self._start() for _ in range(count)]
        try:
            eventually(lambda: self._log.read_text().count("Working on") == count, PATIENCE_S)
        except BaseException:
            self.close()
            raise

    def _start(self):
        with self._log.open("a") as log:
            return subprocess.Popen(self._command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=log)

    def replace(self, number):
        self.processes[number].kill()
        self.processes[number].wait()
        self.processes[number] = self._start()

    def busiest(self, store):
        held = store.backend.db.query("SELECT owner_name FROM runs WHERE owner IS NOT NULL")
        runs = [held.count((f"pid {process.pid}",)) for process in self.processes]
        return runs.index(max(runs))

    def work_until(self, condition):
        def met():
            assert all(each.poll() is None for each in self.processes), self._log.read_text()
            time.sleep(0.05)
            return condition()

        eventually(met, PATIENCE_S)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


def count(store, status):
    return len(store.journal.runs(RunQuery(status=status)))


@contextmanager
def tail(url, path):
    """Follows a gateway's events. Yields a function that gives the seq and kind of those so far."""

    def so_far():
        events = map(json.loads, path.read_text().split("\n")[:-1])
        return [(event["seq"], event["kind"]) for event in events if "instance_id" in event]

    command = [*KX, "events", "--all", "--follow", "--json", "--endpoint", url]
    with path.open("w") as output, subprocess.Popen(command, stdout=output) as follower:
        try:
            yield so_far
        finally:
            follower.kill()


@pytest.mark.timeout(4 * PATIENCE_S)
def test_every_run_ends_no_effect_fires_twice_and_each_tail_equals_the_log(cluster, tmp_path):
    ledger = tmp_path / "ledger"
    with ExitStack() as stack:
        store = stack.enter_context(kortecx.open(cluster.url, app=shop))
        gateways = [
            stack.enter_context(GatewayProcess(cluster.url, app=shop.__name__, concurrency=0))
            for _ in range(2)
        ]
        tails = [stack.enter_context(tail(g.url, tmp_path / str(g.port))) for g in gateways]
        clients = [stack.enter_context(KxClient(gateway.url)) for gateway in gateways]
        numbers = {
            clients[n % 2].runs.start("order", {"ledger": str(ledger), "number": n}).instance_id: n
            for n in range(RUNS)
        }

        workers = stack.enter_context(closing(Workers(cluster.url, tmp_path, 4)))
        for tenth in range(1, 9):
            enough = RUNS * tenth // 10
            workers.work_until(lambda n=enough: RUNS - count(store, "running") >= n)
            if tenth == 1:
                assert count(store, "running"), "The runs ended before the restart."
                cluster.restart()
            else:
                workers.replace(workers.busiest(store))
        workers.work_until(lambda: count(store, "running") == 0)

        # Only once its old owner is surely gone does the ledger say whether an effect happened.
        for number in range(4):
            workers.replace(number)
        shipped = ledger.read_text().splitlines()
        for effect in store.journal.pending("effect"):
            happened = f"ship {numbers[effect.run_id]}" in shipped
            store.settle(effect.run_id, effect.step, happened=happened, by="test")
        workers.work_until(lambda: count(store, "finished") == RUNS)

        log = [(entry.seq, kind_of(entry.fact)) for entry in store.journal.read()]
        eventually(lambda: all(log[-1] in so_far() for so_far in tails), PATIENCE_S)
        assert [so_far() for so_far in tails] == [log, log]
        assert all(store.get(run_id).result() == 3 * n for run_id, n in numbers.items())
        assert verify(store.backend).ok
        assert store.journal.totals().by_kind["run_resumed"] > RUNS, "No run was interrupted."

    lines = ledger.read_text().splitlines()
    ships = Counter(line for line in lines if line.startswith("ship"))
    charges = Counter(line.split()[1] for line in set(lines) if line.startswith("charge"))
    assert ships == {f"ship {n}": 1 for n in range(RUNS)}
    assert charges == {str(n): 1 for n in range(RUNS)}, "A charge was made under two keys."


def test_recovery_survives_a_crash_of_the_database(cluster, tmp_path):
    gate = tmp_path / "gate"
    with kortecx.open(cluster.url, app=shop) as store:
        runs = [store.start("gated", {"path": str(gate), "number": n}) for n in range(4)]

        def times_at_the_gate():
            started = store.journal.read(kinds=["proposed"])
            return sum(entry.fact.name == "wait_for" for entry in started)

        with closing(Workers(cluster.url, tmp_path, 1)) as workers:
            workers.work_until(lambda: times_at_the_gate() == 4)
        with KxClient(store) as client:
            eventually(lambda: {run.status for run in client.runs.list().runs} == {"interrupted"})
        with closing(Workers(cluster.url, tmp_path, 2, "--concurrency=2")) as workers:
            workers.work_until(lambda: times_at_the_gate() > 4)
            cluster.stop("immediate")
            gate.touch()
            cluster.start()
            workers.work_until(lambda: count(store, "finished") == 4)
        assert [store.get(run.id).result() for run in runs] == [0, 3, 6, 9]
        assert store.journal.totals().by_kind["committed"] == 8


def test_run_that_kills_every_worker_reaches_the_alerts(location, store, tmp_path):
    with kortecx.open(location, app=shop) as starter:
        run = starter.start("poison")
    with (
        closing(Workers(location, tmp_path, 1, "--max-crashes=2")) as workers,
        KxClient(store) as client,
    ):

        def alerts():
            if workers.processes[0].poll() is not None:
                workers.replace(0)
            return client.alerts.list().alerts

        [alert] = eventually(alerts, PATIENCE_S)
    assert (alert.instance_id, alert.reason_class) == (run.id, "dead_letter")
