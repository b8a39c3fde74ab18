"""A host's facts and projections, and logs for it to keep them in."""

import threading
from dataclasses import dataclass

import kortecx
from kortecx.errors import Conflict


@kortecx.fact("test.saved")
@dataclass(frozen=True)
class Saved:
    key: str
    text: str = ""


@kortecx.fact("test.dropped")
@dataclass(frozen=True)
class Dropped:
    key: str


@kortecx.projection(initial=dict)
def memory(state, entry):
    match entry.fact:
        case Saved(key, text):
            return state | {key: text}
        case Dropped(key):
            return {other: text for other, text in state.items() if other != key}
    return state


def recorded(store, *facts, name="chat", **labels):
    """The id of an ended run that has these facts."""
    with store.record(name, **labels) as run:
        if facts:
            run.append(*facts)
    return run.id


def own_facts(store, run_id):
    return [entry.fact for entry in store.entries(run_id) if entry.own]


class ListLog:
    """A log in memory, which outlives the stores that are opened on it."""

    def __init__(self):
        self.records = []
        self.content = {}
        self._lock = threading.Lock()

    def append(self, records, expect):
        with self._lock:
            if len(self.records) != expect:
                raise Conflict("The log has moved.")
            self.records += records

    def read(self, since):
        return self.records[since:]

    def put(self, ref, data):
        self.content[ref] = data

    def get(self, ref):
        return self.content.get(ref)

    def delete(self, ref):
        self.content.pop(ref, None)

    def everything(self):
        return b"".join([*self.records, *self.content.values()])
