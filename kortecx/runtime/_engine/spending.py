"""How much a run's executing steps may be about to spend.

What a step costs is known only once it has ended. So under a limit, steps start side by side only
as far as the limit would hold if each cost as much as the dearest of its name so far.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable

from kortecx import facts
from kortecx.facts import Entry
from kortecx.fold import Usage
from kortecx.runtime._drive.line import Line
from kortecx.runtime._drive.stop import PATIENCE_S

_LOOK_S = 0.01


class Spending:
    """What steps of each name have cost, and which are executing now."""

    def __init__(self, recorded: Iterable[Entry]) -> None:
        self.line = Line(_LOOK_S)
        self.lock = threading.Lock()
        self.seq = 0
        """Of the last fact that it has learnt from."""
        self._names: dict[str, str] = {}
        self._of_attempt: dict[str, Usage] = {}
        self._tokens_max: dict[str, int] = {}
        self._cost_usd_max: dict[str, float] = {}
        self._ended: Counter[str] = Counter()
        """By name, the attempts that have shown what they cost."""
        self._executing: dict[object, tuple[str, Callable[[], bool]]] = {}
        self._started_s = time.monotonic()
        self.learn(recorded)

    def learn(self, entries: Iterable[Entry]) -> None:
        """Take in the run's later facts."""
        for entry in entries:
            self.seq = entry.seq
            fact = entry.fact
            if isinstance(fact, facts.Proposed):
                self._names[fact.step] = fact.name
                self._of_attempt[fact.step] = Usage()
            elif isinstance(fact, facts.ModelUsed) and fact.step in self._of_attempt:
                self._of_attempt[fact.step] = self._of_attempt[fact.step].plus(fact)
            elif isinstance(fact, facts.Committed | facts.Failed):
                self._note_end(fact)

    def _note_end(self, end: facts.Committed | facts.Failed) -> None:
        used = self._of_attempt.pop(end.step, None)
        # An attempt that failed before it reached the model says nothing of the price.
        if used is None or (isinstance(end, facts.Failed) and not used.calls):
            return
        name = self._names[end.step]
        self._ended[name] += 1
        self._tokens_max[name] = max(self._tokens_max.get(name, 0), tokens_of(used))
        self._cost_usd_max[name] = max(self._cost_usd_max.get(name, 0), used.cost_usd or 0)

    def has_room(self, name: str, used: Usage, limits: facts.Limits) -> bool:
        """Whether a step of this name may start beside those that are executing."""
        executing = Counter(its for its, is_parent in self._executing.values() if not is_parent())
        # Steps may be waiting for each other, so one more starts now and then, whatever it costs.
        if not executing or time.monotonic() - self._started_s > PATIENCE_S:
            return True
        if not self._ended[name] and not all(self._ended[other] for other in executing):
            return False
        # One cheap attempt proves little, so their number at most doubles with each round.
        if executing[name] > self._ended[name]:
            return False
        tokens = sum(self._tokens_max.get(other, 0) * n for other, n in executing.items())
        cost_usd = sum(self._cost_usd_max.get(other, 0) * n for other, n in executing.items())
        if limits.tokens is not None and tokens_of(used) + tokens >= limits.tokens:
            return False
        return limits.cost_usd is None or (used.cost_usd or 0) + cost_usd < limits.cost_usd

    def start(self, attempt: object, name: str, is_parent: Callable[[], bool]) -> None:
        """Once it has called a step it no longer counts, since the steps inside it do."""
        self._executing[attempt] = (name, is_parent)
        self._started_s = time.monotonic()

    def end(self, attempt: object) -> None:
        with self.lock:
            self._executing.pop(attempt, None)
        self.line.wake_first()


def tokens_of(used: Usage) -> int:
    """What a limit on tokens counts."""
    return used.input_tokens + used.output_tokens
