"""Counting how often work has been sent back."""

import threading
from collections import Counter
from collections.abc import Iterable

from kortecx import facts


class Kickbacks:
    """The kickbacks of one run that were within their limit."""

    def __init__(self, recorded: Iterable[facts.Fact] = ()) -> None:
        self._lock = threading.Lock()
        self._by_target: Counter[str] = Counter()
        self._by_sender: Counter[tuple[str | None, str]] = Counter()
        self.add(recorded)

    def add(self, recorded: Iterable[facts.Fact]) -> None:
        """Count those among facts that are in the record already."""
        with self._lock:
            for fact in recorded:
                if isinstance(fact, facts.KickedBack) and fact.accepted:
                    self._by_target[fact.to] += 1
                    self._by_sender[fact.step, fact.to] += 1

    def sent_by(self, step_id: str | None, to: str) -> int:
        """How many that step, or with None the workflow, has sent to the step named `to`."""
        return self._by_sender[step_id, to]

    def send(self, step_id: str | None, to: str, limit: int | None) -> tuple[int, bool]:
        """A new kickback's number among those to the same step, and whether `limit` allows it."""
        with self._lock:
            count = self._by_target[to] + 1
            accepted = limit is None or count <= limit
            self._by_target[to] += accepted
            self._by_sender[step_id, to] += accepted
        return count, accepted
