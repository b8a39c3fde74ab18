"""Appending 100,000 facts, then reading and folding them, beside the eventsourcing library.

Both keep the same thing: steps that start and commit, folded into a dict by step id.
"""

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
RUN = "0" * 32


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
            found.append(facts.Proposed(step_id, "work", at_ms=1_800_000_000_000))
            found.append(facts.Committed(step_id, RESULT.pointer, at_ms=1_800_000_000_000))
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


class MsgspecMapper(Mapper):
    """The default mapper, with msgspec in place of its transcoder and with no upcasting."""

    def to_stored_event(self, domain_event):
        state = dict(vars(domain_event))
        place = state.pop("originator_id"), state.pop("originator_version")
        return StoredEvent(*place, get_topic(type(domain_event)), msgspec.msgpack.encode(state))

    def to_domain_event(self, stored_event):
        domain_event = object.__new__(resolve_topic(stored_event.topic))
        vars(domain_event).update(
            msgspec.msgpack.decode(stored_event.state),
            originator_id=stored_event.originator_id,
            originator_version=stored_event.originator_version,
        )
        return domain_event


class Theirs:
    def __init__(self, mapper):
        self.mapper = mapper

    def open(self):
        return Application(
            env={
                "PERSISTENCE_MODULE": "eventsourcing.sqlite",
                "SQLITE_DBNAME": str(self.folder / "events.sqlite"),
                "MAPPER_TOPIC": get_topic(self.mapper),
            }
        )

    def append(self):
        def work():
            for step_ids in batches():
                for step_id in step_ids:
                    run.propose(step_id, "work")
                    run.commit(step_id, RESULT.pointer.ref)
                application.save(run)

        self.folder, run = new_folder(), Run()
        application, self.id = self.open(), run.id
        application.save(run)
        return seconds(work)

    def read(self, count):
        def work():
            assert len(application.repository.get(self.id, version=count + 1).steps) == count // 2

        application = self.open()
        return seconds(work)


if __name__ == "__main__":
    logs = {
        "kortecx": Ours(),
        "eventsourcing": Theirs(Mapper),
        "eventsourcing, msgspec mapper": Theirs(MsgspecMapper),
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
