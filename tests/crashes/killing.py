"""Writers that are really killed. They fork from this program, so each costs no imports.

It leaves two logs beside the store: what the steps did, and what the store had acknowledged.
"""

import asyncio
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import kortecx
from kortecx import facts
from kortecx.errors import Conflict, RunHeld
from kortecx.storage.protocols import RunQuery

WRITERS = 3
LINE_BYTES = 256


class Log:
    """A line is one write that never crosses a page, so a kill cannot tear it."""

    def __init__(self, path):
        self.path = Path(path)

    def add(self, *fields):
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        os.write(descriptor, json.dumps(fields).encode().ljust(LINE_BYTES - 1) + b"\n")
        os.close(descriptor)

    def read(self, word=""):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines if word in line]


def did(result):
    here = kortecx.current()
    here.deps.add(here.run_id, here.step_id, here.name, here.idempotency_key, result)
    return result


@kortecx.step
def draft():
    return did(os.urandom(8).hex())


@kortecx.step(effect=True, idempotent=True)
def reserve(text):
    return did(f"reserved {text}")


@kortecx.step(effect=True, approval=True)
def charge(text):
    return did(f"charged {text}")


@kortecx.step(effect=True)
async def notify(text, number):
    await asyncio.sleep(0)
    return did(f"notified {number} {text}")


@kortecx.workflow
def order():
    text = draft()
    return [text, reserve(text), charge(text)]


@kortecx.workflow
async def broadcast():
    text = draft()
    return [text, *await asyncio.gather(*(notify(text, number) for number in range(3)))]


class Writer:
    def __init__(self, location, logs):
        self.done, self.acknowledged = Log(f"{logs}/done"), Log(f"{logs}/acknowledged")
        self.store = kortecx.open(location, app=[order, broadcast], deps=self.done, lease_s=3600)

    def hear(self, run_id, fact):
        digest = facts.blob(facts.encode(fact)).pointer.ref
        self.acknowledged.add(run_id, digest)
        if isinstance(fact, facts.Committed):
            self.done.add(run_id, fact.step, "committed", None, None)

    def see_through(self, run):
        while run.status == "paused":
            with suppress(Conflict):  # another writer has decided first
                self.unblock(run)
            run = self.store.resume(run.id, listener=self.hear)

    def unblock(self, run):
        for pending in self.store.journal.pending("approval", run_id=run.id):
            self.store.approve(pending.approval_id)
        for step in run.state.steps.values():
            if step.state == "in_doubt":
                self.settle(run.id, step.id)

    def settle(self, run_id, step_id):
        """Holding the run, so that the effect cannot fire between the look and the verdict."""
        leases = self.store.backend.leases
        lease = leases.acquire(run_id, 3600)
        try:
            fired = [row[4] for row in self.done.read(step_id) if row[0] == run_id]
            result = fired[0] if fired else None
            self.store.settle(run_id, step_id, happened=bool(fired), result=result)
        finally:
            leases.release(lease)

    def recover(self):
        """Take up what the dead have left. Returns how many runs had not ended."""
        queries = (RunQuery(status="running"), RunQuery(status="paused"))
        rows = [row for query in queries for row in self.store.journal.runs(query)]
        for row in rows:
            with suppress(RunHeld):
                self.see_through(self.store.resume(row.run_id, listener=self.hear))
        return len(rows)

    def start(self, workflow):
        with suppress(RunHeld):
            self.see_through(self.store.run(workflow, listener=self.hear))

    def work(self, parent):
        while os.getppid() == parent:
            self.recover()
            self.start(random.choice([order, order, broadcast]))

    def finish(self):
        while self.recover():
            time.sleep(0.01)
        self.store.close()


def fork(work):
    # A joined thread takes a lock of OpenSSL's as it exits. A child would inherit that lock, held.
    while len(list(Path("/proc/self/task").glob("*"))) > threading.active_count():
        time.sleep(0.001)
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def was_killed(pid):
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), f"a writer ended with {code}"
    return code != 0


def warm_up(location, logs):
    writer = Writer(location, logs)
    writer.start(order)
    writer.start(broadcast)
    writer.finish()


def at_random(location, logs, kills):
    parent, dice, log = os.getpid(), random.Random(kills), Path(logs, "acknowledged")

    def writer():
        return fork(lambda: Writer(location, logs).work(parent))

    pids = [writer() for _ in range(WRITERS)]
    for _ in range(kills):
        # Measured in progress, or on a busy machine every writer would die before its first write.
        due, deadline = log.stat().st_size + LINE_BYTES * dice.randrange(30), time.monotonic() + 5
        while log.stat().st_size < due and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(dice.uniform(0, 0.005))
        victim = pids.pop(dice.randrange(WRITERS))
        os.kill(victim, signal.SIGKILL)
        assert was_killed(victim)
        pids.append(writer())
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        assert was_killed(pid)
    Writer(location, logs).finish()
    return kills + WRITERS


def at_every_write(location, logs):
    """Before each transaction, inside it with its work done, and after its commit."""

    def doomed(workflow, moment):
        writer, moments = Writer(location, logs), itertools.count()
        db, journal = writer.store.backend.db, writer.store.journal
        write, append = db.write, journal.append

        def perhaps_die(result=None):
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        def mortal_write(work, **options):
            perhaps_die()
            return perhaps_die(write(lambda tx: perhaps_die(work(tx)), **options))

        def mortal_append(*args, **options):
            perhaps_die()
            return perhaps_die(append(*args, **options))

        db.write = mortal_write
        if db.dialect == "postgres":  # where most appends are one statement, and not a `write`
            journal.append = mortal_append
        writer.start(workflow)

    kills = 0
    for workflow in (order, broadcast):
        for moment in itertools.count():
            if not was_killed(fork(lambda: doomed(workflow, moment))):  # noqa: B023
                break
            kills += 1
            Writer(location, logs).finish()
    return kills


if __name__ == "__main__":
    location, logs, *count = sys.argv[1:]
    warm_up(location, logs)
    print(at_random(location, logs, int(*count)) if count else at_every_write(location, logs))
