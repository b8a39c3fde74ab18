"""Runs and facts for the contract's tests to start from."""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kortecx.facts import Fact, RunRegistered, derive_id
from kortecx.storage.protocols import Backend, Lease, RunRow

T = TypeVar("T")

STEP, OTHER_STEP = derive_id("one"), derive_id("other")
NO_RUN = "f" * 32
LONG_S = 3600
"""A lease that no test outlasts."""
PATIENCE_S = 60
FUTURE_FACT = b'{"type":"from_the_future", "at_ms":7,"more":[1.50]}'


def new_id() -> str:
    return uuid.uuid4().hex


def new_run(backend: Backend, *facts: Fact | bytes, name: str = "flow", **registered: Any) -> str:
    """A run with no owner, durable unless `mode` says otherwise."""
    run_id = new_id()
    first = RunRegistered(name, **{"mode": "durable", **registered})
    backend.journal.create(run_id, [first, *facts])
    return run_id


def owned_run(backend: Backend, lease_s: float = LONG_S) -> Lease:
    first = RunRegistered("flow", mode="durable")
    _, lease = backend.journal.create(new_id(), [first], lease_s=lease_s)
    assert lease is not None
    return lease


def row(backend: Backend, run_id: str) -> RunRow:
    found = backend.journal.run(run_id)
    assert found is not None
    return found


def facts_of(backend: Backend, run_id: str) -> list[Fact]:
    """Those after its registration."""
    return [entry.fact for entry in backend.journal.read(run_id=run_id)[1:]]


def at_once(count: int, work: Callable[[int], T]) -> list[T]:
    """The results of `work(0)`, `work(1)` ..., each in a thread, released together."""
    barrier = threading.Barrier(count)

    def released(number: int) -> T:
        barrier.wait(PATIENCE_S)
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(released, range(count)))


def eventually(condition: Callable[[], T], patience_s: float = PATIENCE_S) -> T:
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not so after {patience_s} s."
        time.sleep(0.01)
    return result
