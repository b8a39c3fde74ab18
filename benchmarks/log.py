"""Appending 100,000 facts, then reading and folding them, beside the eventsourcing library.

Both keep the same thing: steps that start and commit, folded into a dict by step id.
"""

import itertools
import uuid

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import get_topic, resolve_topic

import kortecx
from benchmarks.measure import interleaved, new_folder, report, seconds
from kortecx import facts
from kortecx.fold import fold

FACTS, BATCH = 100_000, 1000
STEP_IDS = [facts.derive_id(n) for n in range(FACTS // 2)]
RESULT = facts.blob(b"result")
RUN, NOW_MS = "0" * 32, 1_800_000_000_000


def batches():
    return (STEP_IDS[at : at + BATCH // 2] for at in range(0, len(STEP_IDS), BATCH // 2))


class Ours:
    def append(self):
        self.folder = new_folder()
        with kortecx.open(self.folder) as store:
            store.journal.create(RUN, [facts.RunRegistered("run")], blobs=[RESULT])
            return seconds(lambda: [store.journal.append(RUN, self.facts(b)) for b in batches()])

    def facts(self, step_ids):
        found = []
        for step_id in step_ids:
            found.append(facts.Proposed(step_id, "work", at_ms=NOW_MS))
            found.append(facts.Committed(step_id, RESULT.pointer, at_ms=NOW_MS))
        return found

    def read(self, count):
        def work():
            state = fold(store.journal.read(run_id=RUN, until=until))
            assert len(state.steps) == count // 2

        with kortecx.open(self.folder) as store:
            until = store.journal.stored(run_id=RUN, limit=count + 1)[-1].seq
            return seconds(work)


class Run(Aggregate):
    def __init__(self):
        self.steps = {}

    @event("Proposed")
    def propose(self, step: str, name: str):
        self.steps[step] = (name, None)

    @event("Committed")
    def commit(self, step: str, result: str):
        self.steps[step] = (self.steps[step][0], result)


class Theirs:
    """eventsourcing as it comes: an aggregate whose methods are its events."""

    mapper = Mapper

    def open(self):
        return Application(
            env={
                "PERSISTENCE_MODULE": "eventsourcing.sqlite",
                "SQLITE_DBNAME": str(self.folder / "events.sqlite"),
                "MAPPER_TOPIC": get_topic(self.mapper),
            }
        )

    def append(self):
        self.folder = new_folder()
        application = self.open()
        return seconds(lambda: self.save(application))

    def read(self, count):
        def work():
            assert len(self.steps(application, count)) == count // 2

        application = self.open()
        return seconds(work)

    def save(self, application):
        run = Run()
        self.id = run.id
        for step_ids in batches():
            for step_id in step_ids:
                run.propose(step_id, "work")
                run.commit(step_id, RESULT.pointer.ref)
            application.save(run)

    def steps(self, application, count):
        return application.repository.get(self.id, version=count + 1).steps


class StepEvent(msgspec.Struct, frozen=True):
    originator_id: uuid.UUID
    originator_version: int
    at_ms: int
    step: str


class StepProposed(StepEvent, frozen=True):
    name: str


class StepCommitted(StepEvent, frozen=True):
    result: str


class MsgspecMapper(Mapper):
    def to_stored_event(self, domain_event):
        place = domain_event.originator_id, domain_event.originator_version
        state = msgspec.msgpack.encode(domain_event)
        return StoredEvent(*place, get_topic(type(domain_event)), state)

    def to_domain_event(self, stored_event):
        return msgspec.msgpack.decode(stored_event.state, type=resolve_topic(stored_event.topic))


def project(_, events):
    steps = {}
    for found in events:
        if type(found) is StepProposed:
            steps[found.step] = (found.name, None)
        else:
            steps[found.step] = (steps[found.step][0], found.result)
    return steps


class TheirsTuned(Theirs):
    """eventsourcing without its aggregate class: msgspec events, and a function that folds them."""

    mapper, id = MsgspecMapper, uuid.uuid4()

    def save(self, application):
        versions = itertools.count(1)
        for step_ids in batches():
            events = []
            for step in step_ids:
                events.append(StepProposed(self.id, next(versions), NOW_MS, step, "work"))
                result = RESULT.pointer.ref
                events.append(StepCommitted(self.id, next(versions), NOW_MS, step, result))
            application.events.put(events)

    def steps(self, application, count):
        return application.repository.get(self.id, version=count, projector_func=project)


if __name__ == "__main__":
    logs = {
        "kortecx": Ours(),
        "eventsourcing": Theirs(),
        "eventsourcing, msgspec mapper": TheirsTuned(),
    }
    figures = interleaved({name: log.append for name, log in logs.items()}, 3)
    title = f"Append {FACTS:,} facts in batches of {BATCH:,}"
    report(title, figures, "us/fact", against="kortecx", scale=1e6 / FACTS)
    for count in (FACTS, FACTS // 2):
        figures = interleaved(
            {n: lambda log=log, c=count: log.read(c) for n, log in logs.items()}, 5
        )
        title = f"Read and fold the first {count:,} from disk"
        report(title, figures, "ms", against="kortecx", scale=1e3)
