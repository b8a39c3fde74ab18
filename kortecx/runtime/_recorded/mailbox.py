"""What others have sent to a run: messages, and word that a child has ended."""

import bisect
import threading
from collections.abc import Iterable

from kortecx import facts
from kortecx.facts import Entry
from kortecx.storage.protocols import Journal

MESSAGES_MAX = 1000
"""How many messages a run may hold that it has not received."""

KINDS = ("message_sent", "message_received", "abandoned", "child_ended")
"""The kinds of fact that a mailbox follows from."""
_ARRIVALS = ("message_sent", "child_ended")


class Mailbox:
    """A message is in it from its `MessageSent` until a step has handed it to the workflow."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.arrivals = 0
        """How many messages and ends of children it has read."""
        self.keys: set[str] = set()
        self.child_ends: dict[str, tuple[int, facts.ChildEnded]] = {}
        """By child: the latest word of it, and that word's seq."""
        self.seq = 0
        self._lock = threading.RLock()
        self._sent: list[facts.MessageSent] = []
        self._unreceived: dict[str, list[int]] = {}
        """The messages' numbers, by topic and in order."""
        self._taken_by: dict[str, int] = {}
        self._add(entries)

    def read_on(self, journal: Journal, run_id: str, stored_seq: int) -> None:
        """Take in what has arrived since. The run is known to have a fact at `stored_seq`."""
        self._add(journal.read(run_id=run_id, since=self.seq, kinds=_ARRIVALS))
        with self._lock:
            self.seq = max(self.seq, stored_seq)

    def _add(self, entries: Iterable[Entry]) -> None:
        with self._lock:
            for entry in entries:
                if entry.seq > self.seq:
                    self.seq = entry.seq
                    self._note(entry)

    def _note(self, entry: Entry) -> None:
        fact = entry.fact
        if isinstance(fact, facts.MessageSent):
            self._unreceived.setdefault(fact.topic, []).append(len(self._sent))
            self._sent.append(fact)
            self.arrivals += 1
            if fact.key:
                self.keys.add(fact.key)
        elif isinstance(fact, facts.ChildEnded):
            self.child_ends[fact.child] = (entry.seq, fact)
            self.arrivals += 1
        elif isinstance(fact, facts.MessageReceived) and fact.number < len(self._sent):
            self.take(fact.number, fact.step)
        elif isinstance(fact, facts.Abandoned):
            self.put_back(fact.step)

    def __len__(self) -> int:
        return sum(map(len, self._unreceived.values()))

    def first_on(self, topic: str) -> tuple[int, facts.MessageSent] | None:
        """The oldest message on a topic, with its number."""
        with self._lock:
            numbers = self._unreceived.get(topic)
            return (numbers[0], self._sent[numbers[0]]) if numbers else None

    def take(self, number: int, step: str) -> None:
        with self._lock:
            numbers = self._unreceived[self._sent[number].topic]
            if number in numbers:
                numbers.remove(number)
            self._taken_by[step] = number

    def put_back(self, step: str) -> None:
        """The step's caller gave up on it, and so never saw any message that it took."""
        with self._lock:
            number = self._taken_by.pop(step, None)
            if number is not None:
                bisect.insort(self._unreceived[self._sent[number].topic], number)
