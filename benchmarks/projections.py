"""A host's own facts: projecting 100,000 from disk beside eventsourcing, and catching up.

Both sides keep notes under 100 keys. The arguments are the two sizes of store for catching up.
"""

import itertools
import sys
from dataclasses import dataclass

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

import kortecx
from benchmarks.measure import interleaved, new_folder, report, seconds

SMALL, LARGE = map(int, sys.argv[1:]) if sys.argv[1:] else (10_000, 1_000_000)
FACTS, BATCH, NEW_FACTS, KEYS = min(100_000, LARGE), 1000, 100, 100


@kortecx.fact("memory.saved")
@dataclass(frozen=True)
class Saved:
    key: str
    text: str


def remember(state, entry):
    if isinstance(entry.fact, Saved):
        state[entry.fact.key] = entry.fact.text
    return state


def notes(start, count):
    return [(f"key {n % KEYS}", f"The note numbered {n}.") for n in range(start, start + count)]


class Ours:
    def __init__(self):
        self.store = kortecx.open(new_folder(), durability="process")
        with self.store.record("notes") as run:
            self.run_id = run.id
        self.count = 0
        self.versions = itertools.count()
        self.kept_up = kortecx.projection(initial=dict, name="kept_up")(remember)

    def add(self, count):
        for start in range(self.count, self.count + count, BATCH):
            size = min(BATCH, self.count + count - start)
            self.store.append(self.run_id, *itertools.starmap(Saved, notes(start, size)))
        self.count += count
        return self

    def project(self):
        # A new version has no checkpoint, so every fact is read.
        fresh = kortecx.projection(initial=dict, version=next(self.versions))(remember)
        with kortecx.open(self.store.location) as store:
            return seconds(lambda: check(store.project(fresh), self.count))

    def catch_up(self):
        self.add(NEW_FACTS)
        return seconds(lambda: check(self.store.project(self.kept_up), self.count))


class Notes(Aggregate):
    def __init__(self):
        self.notes = {}

    @event("Saved")
    def save(self, key: str, text: str):
        self.notes[key] = text


class Theirs:
    """eventsourcing as it comes, on SQLite: an aggregate whose methods are its events."""

    def __init__(self):
        self.env = {
            "PERSISTENCE_MODULE": "eventsourcing.sqlite",
            "SQLITE_DBNAME": str(new_folder() / "events.sqlite"),
        }
        application, aggregate = Application(env=self.env), Notes()
        for start in range(0, FACTS, BATCH):
            for note in notes(start, BATCH):
                aggregate.save(*note)
            application.save(aggregate)
        self.id = aggregate.id

    def project(self):
        application = Application(env=self.env)
        return seconds(lambda: check(application.repository.get(self.id).notes, FACTS))


def check(state, count):
    assert state == dict(notes(count - KEYS, KEYS))


if __name__ == "__main__":
    large = Ours().add(FACTS)
    figures = interleaved({"kortecx": large.project, "eventsourcing": Theirs().project}, 3)
    report(f"Project {FACTS:,} own facts from disk", figures, "ms", against="kortecx", scale=1e3)

    stores = {f"after {SMALL:,}": Ours().add(SMALL), f"after {LARGE:,}": large.add(LARGE - FACTS)}
    figures = interleaved({name: store.catch_up for name, store in stores.items()}, 15)
    title = f"Catch up with {NEW_FACTS} new facts"
    report(title, figures, "ms", against=f"after {SMALL:,}", scale=1e3)
