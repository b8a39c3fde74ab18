"""One store, several processes."""

import os
import signal
from contextlib import ExitStack

import pytest

from kortecx.errors import RunHeld
from kortecx.facts import Noted
from kortecx.storage import open_backend
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import LONG_S, eventually, facts_of, new_run, row
from tests.support.processes import output_of, python

PRELUDE = """
    import os, sys, threading
    from kortecx.errors import KortecxError
    from kortecx.facts import Noted, RunRegistered, blob
    from kortecx.storage import open_backend
    location, *arguments = sys.argv[1:]
    if "://" in location:
        import kortecx.storage.postgres
"""


def together(stack, count, source, *arguments):
    """Processes that have all reached their `input("ready\\n")`, and are then let go."""
    processes = [stack.enter_context(python(PRELUDE + source, *arguments)) for _ in range(count)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * count
    for process in processes:
        process.stdin.write("go\n")
    return processes


def test_eight_processes_create_one_store_and_append_beside_a_paused_reader(location):
    writer = """
    input("ready\\n")
    backend, run_id = open_backend(location), os.urandom(16).hex()
    backend.journal.create(run_id, [RunRegistered("flow")])
    print("created")
    input()
    for n in range(499):
        backend.journal.append(run_id, [Noted(str(n))], flush=n % 10 == 0)
    """
    with ExitStack() as stack:
        writers = together(stack, 8, writer, location)
        assert [each.stdout.readline() for each in writers] == ["created\n"] * 8
        backend = stack.enter_context(open_backend(location, create=False))

        def paused(snapshot):
            assert snapshot.query("SELECT count(*) FROM runs") == [(8,)]
            for each in writers:
                each.stdin.write("go\n")
            assert [each.wait() for each in writers] == [0] * 8
            return snapshot.query("SELECT count(*) FROM facts")

        assert backend.db.read(paused) == [(8,)]
        assert [entry.seq for entry in backend.journal.read()] == list(range(1, 4001))
        assert verify(backend).ok


def test_one_of_eight_processes_gets_the_run(location, backend):
    racer = """
    backend = open_backend(location)
    input("ready\\n")
    try:
        print(backend.leases.acquire(arguments[0], 3600).epoch)
    except KortecxError as error:
        print(error.code)
    input()
    """
    with ExitStack() as stack:
        racers = together(stack, 8, racer, location, new_run(backend))
        assert sorted(each.stdout.readline() for each in racers) == ["1\n"] + ["run_held\n"] * 7


OWNER = """
    backend, run_id = open_backend(location), arguments[0]
    lease = backend.leases.acquire(run_id, float(arguments[1]))
    backend.journal.append(run_id, [Noted("unflushed")], lease=lease, flush=False)
    input("owning\\n")
    try:
        backend.journal.append(run_id, [Noted("thawed")], lease=lease)
    except KortecxError as error:
        print(error.code)
"""


def test_killed_owner_holds_nothing_and_loses_nothing(location, backend):
    run_id = new_run(backend)
    with python(PRELUDE + OWNER, location, run_id, LONG_S) as owner:
        owner.stdout.readline()
        with pytest.raises(RunHeld, match=f"pid {owner.pid}"):
            backend.leases.acquire(run_id, LONG_S)
    [lease] = eventually(lambda: backend.leases.claim(["flow"], LONG_S, 1))
    assert (lease.run_id, facts_of(backend, run_id)) == (run_id, [Noted("unflushed")])


def test_owner_frozen_past_its_lease_cannot_append_when_thawed(location, backend):
    run_id = new_run(backend)
    with python(PRELUDE + OWNER, location, run_id, 0.3) as owner:
        owner.stdout.readline()
        owner.send_signal(signal.SIGSTOP)
        eventually(lambda: backend.leases.claim(["flow"], LONG_S, 1))
        owner.send_signal(signal.SIGCONT)
        assert owner.communicate("go\n")[0] == "lease_lost\n"
    assert facts_of(backend, run_id) == [Noted("unflushed")]


def test_closing_a_store_frees_its_runs(location, backend):
    run_id = new_run(backend)
    with open_backend(location) as owner:
        owner.leases.acquire(run_id, LONG_S)
        assert row(backend, run_id).held
    assert not row(backend, run_id).held


def test_children_forked_amid_writes_share_the_open_store(location, backend):
    parent = """
    backend, run_id = open_backend(location), arguments[0]
    def write(name):
        for _ in range(40):
            backend.journal.append(run_id, [Noted(name)], blobs=[blob(os.urandom(50))], flush=False)
            backend.journal.head()
    write("parent")
    threads = [threading.Thread(target=write, args=("thread",)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(3):
        if os.fork() == 0:
            write("child")
            sys.exit()
    print([os.wait()[1] for _ in range(3)])
    for thread in threads:
        thread.join()
    write("parent")
    """
    run_id = new_run(backend)
    assert output_of(PRELUDE + parent, location, run_id) == "[0, 0, 0]"
    names = sorted(fact.kind for fact in facts_of(backend, run_id))
    assert names == ["child"] * 120 + ["parent"] * 80 + ["thread"] * 120
    assert verify(backend).ok


def test_forked_child_neither_ends_nor_prolongs_its_parents_lease(location, backend):
    parent = """
    backend = open_backend(location)
    backend.leases.acquire(arguments[0], 3600)
    if os.fork() == 0:
        backend.close()
        sys.exit()
    os.wait()
    if os.fork() == 0:
        print(os.getpid())
    input()
    """
    run_id = new_run(backend)
    with python(PRELUDE + parent, location, run_id) as process:
        child = int(process.stdout.readline())
        assert row(backend, run_id).held
        process.kill()
        eventually(lambda: not row(backend, run_id).held)
        os.kill(child, signal.SIGKILL)  # raises unless the child is still there
