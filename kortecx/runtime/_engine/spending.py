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
from kortecx.runtime._drive.line import Line
from kortecx.runtime._drive.stop import PATIENCE_S
from kortecx.runtime._engine.budgets import Budget
from kortecx.runtime._recorded.spent import Spent, Tally
from kortecx.runtime._write.prices import Pricer

_LOOK_S = 0.01


class Spending:
    """What steps of each name have cost, and which are executing now."""

    def __init__(self, recorded: Iterable[Entry], pricer: Pricer | None) -> None:
        self.tally = Tally(pricer)
        self.has_children = False
        self.line = Line(_LOOK_S)
        self.lock = threading.Lock()
        self.seq = 0
        """Of the last fact that it has learnt from."""
        self._names: dict[str, str] = {}
        self._of_attempt: dict[str, Spent] = {}
        self._tokens_max: dict[str, int] = {}
        self._nano_usd_max: dict[str, int] = {}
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
                self._of_attempt[fact.step] = Spent()
            elif isinstance(fact, facts.ModelUsed):
                change = self.tally.add(fact)
                if fact.step in self._of_attempt:
                    self._of_attempt[fact.step] = self._of_attempt[fact.step].plus(change)
            elif isinstance(fact, facts.ChildSpawned):
                self.has_children = True
            elif isinstance(fact, facts.Committed | facts.Failed):
                self._note_end(fact)

    def _note_end(self, end: facts.Committed | facts.Failed) -> None:
        used = self._of_attempt.pop(end.step, None)
        # An attempt that failed before it reached the model says nothing of the price.
        if used is None or (isinstance(end, facts.Failed) and used == Spent()):
            return
        name = self._names[end.step]
        self._ended[name] += 1
        self._tokens_max[name] = max(self._tokens_max.get(name, 0), used.tokens)
        self._nano_usd_max[name] = max(self._nano_usd_max.get(name, 0), used.nano_usd)

    def has_room(self, name: str, budgets: Iterable[Budget]) -> bool:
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
        nano_usd = sum(self._nano_usd_max.get(other, 0) * n for other, n in executing.items())
        return not any(budget.plus(Spent(tokens, nano_usd)).objection() for budget in budgets)

    def start(self, attempt: object, name: str, is_parent: Callable[[], bool]) -> None:
        """Once it has called a step it no longer counts, since the steps inside it do."""
        self._executing[attempt] = (name, is_parent)
        self._started_s = time.monotonic()

    def end(self, attempt: object) -> None:
        with self.lock:
            self._executing.pop(attempt, None)
        self.line.wake_first()
