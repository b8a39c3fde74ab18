"""Runs written straight to a backend, for testing the sidecars and upkeep."""

import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from kortecx import facts
from kortecx.fold import fold
from kortecx.storage import open_backend
from tests.support.processes import output_of

DAY_S = 86_400


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def backend(request, tmp_path):
    """Each kind of built-in store, without the flushes that no test here needs."""
    if request.param == "postgres":
        location = request.getfixturevalue("postgres_location")
    else:
        location = ":memory:" if request.param == "memory" else tmp_path / "store"
    with open_backend(location, durability="process") as opened:
        yield opened


@pytest.fixture
def on_disk(tmp_path):
    """A backend whose files a test can reach, under `.folder`."""
    with open_backend(tmp_path / "store", durability="process") as opened:
        yield opened


class Written:
    """One run. `values` has the bytes of all that it points to, by ref."""

    def __init__(self, backend, name="job", *, args=None, lease_s=None, park=False, **registered):
        self.backend, self.id = backend, secrets.token_hex(16)
        self.values, self._blobs = {}, []
        first = facts.RunRegistered(name, args and self.value(args), **registered)
        _, self.lease = backend.journal.create(
            self.id, [first], blobs=self._blobs, lease_s=lease_s, park=park
        )

    def value(self, text):
        blob = facts.blob(text.encode(), "text")
        self.values[blob.pointer.ref] = blob.data
        self._blobs.append(blob)
        return blob.pointer

    def add(self, *new):
        blobs, self._blobs = self._blobs, []
        return self.backend.journal.append(self.id, new, blobs=blobs, lease=self.lease).seq

    def step(self, result):
        step = secrets.token_hex(32)
        self.add(facts.Proposed(step, "work"), facts.Committed(step, self.value(result)))
        return self

    def end(self, status="finished", days_ago=0):
        self.add(facts.RunEnded(status, at_ms=int((time.time() - days_ago * DAY_S) * 1000)))
        self.lease = None
        return self

    def rerun(self, **more):
        family = self.backend.journal.run(self.id).family
        return Written(self.backend, source_run=self.id, family=family, **more)

    def state(self, backend=None):
        return fold((backend or self.backend).journal.read(run_id=self.id))

    def is_whole(self, backend=None):
        return (backend or self.backend).content.get_many(self.values) == self.values


def ref(text):
    return facts.blob(text.encode()).pointer.ref


def prose(seed, size=20_000):
    """Text that is large enough to be cut into chunks, and shares none with another seed's."""
    return random.Random(seed).randbytes(size // 2).hex()


# Another process reads the files: closing one here would drop this process's locks on it.
SEARCH = """import pathlib, sys
for path in pathlib.Path(sys.argv[2]).rglob("*"):
    if path.is_file() and sys.argv[1].encode() in path.read_bytes():
        print(path.name)
"""


def files_with(text, folder):
    return output_of(SEARCH, text, folder).split()


def sql(backend, statement, *params):
    """Change the tables behind the store's back."""
    return backend.db.write(lambda tx: tx.execute(statement, params))


@contextmanager
def meanwhile(work):
    """Call `work` over and over in a thread. Yields a function that waits for one more call."""
    stop, called = threading.Event(), threading.Event()

    def repeat():
        while not stop.wait(0.002):
            work()
            called.set()

    def once_more():
        called.clear()
        while not called.wait(0.05):
            if running.done():
                running.result()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            once_more()
            yield once_more
        finally:
            stop.set()
        running.result()
