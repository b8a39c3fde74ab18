"""Erase and prune sweep chunks that a writer may be about to share."""

from itertools import count

import pytest

from kortecx.storage import open_backend
from kortecx.storage.upkeep import erase, prune, verify
from tests.support.processes import python
from tests.support.written import DAY_S, Written, prose

REMOVALS = {
    "erase": lambda backend, run: erase(backend, run_id=run.id),
    "prune": lambda backend, run: prune(backend, older_than_s=DAY_S),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_write_between_any_two_steps_of_a_removal_loses_nothing(backend, monkeypatch, removal):
    """The writer's turn comes before the first transaction, then before the second, and so on."""
    writer = Written(backend)

    def with_turn(real, seed, calls):
        def call(*args, **options):
            if next(calls) == seed:
                writer.step(prose(seed) + "and more").step(prose(-seed - 0.5)).step(f"small {seed}")
            return real(*args, **options)

        return call

    for turn in count():
        old = Written(backend).step(prose(turn)).step(prose(-turn - 0.5)).step(f"small {turn}")
        old.end(days_ago=9)
        calls = count()
        with monkeypatch.context() as patch:
            for name in ("read", "write"):
                patch.setattr(backend.db, name, with_turn(getattr(backend.db, name), turn, calls))
            REMOVALS[removal](backend, old)
        assert writer.is_whole()
        if next(calls) <= turn:
            break

    assert turn >= 5
    assert verify(backend).problems == []


WRITER = """import sys
from kortecx.storage import open_backend
from tests.support.written import Written, prose

with open_backend(sys.argv[1], durability="process") as backend:
    run = Written(backend, "writer", lease_s=600)
    print("ready")
    for seed in sys.stdin:
        for more in range(12):
            run.step(prose(int(seed))[more * 1500 :] + str(more))
    assert run.end().is_whole()
"""


def test_a_writer_in_another_process_loses_nothing(location):
    with (
        open_backend(location, durability="process") as backend,
        python(WRITER, location) as writer,
    ):
        assert writer.stdout.readline() == "ready\n"
        for seed, removal in enumerate([*REMOVALS.values()] * 5):
            old = Written(backend).step(prose(seed)).end(days_ago=9)
            print(seed, file=writer.stdin)
            removal(backend, old)
        writer.stdin.close()

        assert writer.wait() == 0
        assert verify(backend).problems == []
