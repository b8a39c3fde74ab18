"""Given facts, for testing views: a run written out by hand, with its values in a dict."""

import msgspec

from kortecx import facts
from kortecx.errors import Gone


class Given:
    """Each fact comes 10 ms after the one before."""

    def __init__(self, name="job", run_id="a" * 32, values=None, **registered):
        self.run_id = run_id
        self.entries = []
        self.values = {} if values is None else values
        self.add(facts.RunRegistered(name, **registered))

    def add(self, *new):
        for fact in new:
            seq = len(self.entries) + 1
            if not isinstance(fact, facts.Unknown):
                fact = msgspec.structs.replace(fact, at_ms=1_700_000_000_000 + 10 * seq)
            self.entries.append(facts.Entry(seq, self.run_id, fact))
        return self.entries[-1].seq

    def value(self, value):
        pointer = facts.blob(repr(value).encode(), "json").pointer
        self.values[pointer] = value
        return pointer

    def load(self, pointer):
        if pointer not in self.values:
            raise Gone("erased")
        return self.values[pointer]

    def start(self, name, input=None, **fields):
        step = facts.derive_id(name, len(self.entries))
        self.add(facts.Proposed(step, name, None if input is None else self.value(input), **fields))
        return step

    def commit(self, step, result="done"):
        return self.add(facts.Committed(step, self.value(result)))

    def step(self, name, input=None, result="done", **fields):
        step = self.start(name, input, **fields)
        self.commit(step, result)
        return step

    def note(self, kind, value, step=None):
        return self.add(facts.Noted(kind, step, self.value(value)))

    def finish(self, result="done"):
        return self.add(facts.RunEnded("finished", self.value(result)))
