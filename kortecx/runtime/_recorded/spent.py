"""What a run has spent, alone and together with the runs that it has spawned."""

import threading
from collections.abc import Callable, Iterable, Iterator

from attrs import frozen

from kortecx.facts import ChildSpawned, Entry, ModelUsed
from kortecx.storage.protocols import Journal

_KINDS = ("model_used", "child_spawned")
_SEQS_PER_QUERY = 100
"""Passing over about this many facts of other runs costs as much as one more query."""


@frozen
class Spent:
    """What limits count."""

    tokens: int = 0
    nano_usd: int = 0
    unpriced_calls: int = 0
    """Calls that used tokens, at a cost that nobody knows."""

    @property
    def cost_usd(self) -> float:
        return self.nano_usd / 1e9

    def plus(self, other: "Spent", times: int = 1) -> "Spent":
        return Spent(
            self.tokens + times * other.tokens,
            self.nano_usd + times * other.nano_usd,
            self.unpriced_calls + times * other.unpriced_calls,
        )


class Tally:
    """The sum over one run's model calls."""

    def __init__(self, pricer: Callable[[ModelUsed], float | None] | None) -> None:
        self.spent = Spent()
        self._pricer = pricer
        self._by_key: dict[str, Spent] = {}

    def add(self, call: ModelUsed) -> Spent:
        """Count the call, in place of any with its key. Returns by how much the sum has changed."""
        change = Spent() if call.withdrawn else self._spent_on(call)
        if call.key is not None:
            earlier = self._by_key.get(call.key, Spent())
            self._by_key[call.key] = change
            change = change.plus(earlier, -1)
        self.spent = self.spent.plus(change)
        return change

    def _spent_on(self, call: ModelUsed) -> Spent:
        tokens = (call.input_tokens or 0) + (call.output_tokens or 0)
        cost_usd = call.cost_usd
        # The store may have been given the price since, so that the run can go on.
        if cost_usd is None and tokens and self._pricer:
            cost_usd = self._pricer(call)
        if cost_usd is None:
            return Spent(tokens, unpriced_calls=int(tokens > 0))
        return Spent(tokens, round(cost_usd * 1e9))


class SpawnTree:
    """A run and all the runs below it. Those of them that execute in this process share one.

    It keeps up by reading what the journal has gained, so a step pays the same however many runs
    there are in the tree.
    """

    def __init__(
        self, journal: Journal, pricer: Callable[[ModelUsed], float | None] | None, top: str
    ) -> None:
        self._journal = journal
        self._pricer = pricer
        self._top = top
        self._lock = threading.Lock()
        self._seq: int | None = None
        """How far it has read. None if it has to begin anew."""
        self._parents: dict[str, str | None] = {}
        self._tallies: dict[str, Tally] = {}
        self._with_those_below: dict[str, Spent] = {}

    def spent_by_others(self, run_id: str, under: Iterable[str]) -> dict[str, Spent]:
        """What each of `under` and the runs below it have spent, apart from `run_id` itself."""
        with self._lock:
            self._catch_up()
            own = self._tallies[run_id].spent if run_id in self._tallies else Spent()
            return {each: self._with_those_below.get(each, own).plus(own, -1) for each in under}

    def _catch_up(self) -> None:
        head = self._journal.head()
        since = self._seq
        self._seq = None  # A read may fail halfway.
        if since is not None and 0 <= head - since <= _SEQS_PER_QUERY * (len(self._parents) + 10):
            self._learn(self._journal.read(since=since, until=head, kinds=_KINDS))
        else:
            self._parents.clear()
            self._add(self._top, None)
            unread = [self._top]
            while unread:
                entries = self._journal.read(run_id=unread.pop(), until=head, kinds=_KINDS)
                unread += self._learn(entries)
        self._seq = head

    def _learn(self, entries: Iterable[Entry]) -> list[str]:
        """Returns the children that are new. Each is announced before it has a fact of its own."""
        children = []
        for entry in entries:
            fact = entry.fact
            if entry.run_id not in self._parents:
                continue
            if isinstance(fact, ModelUsed):
                change = self._tallies[entry.run_id].add(fact)
                for each in self._and_those_above(entry.run_id):
                    self._with_those_below[each] = self._with_those_below[each].plus(change)
            elif isinstance(fact, ChildSpawned) and fact.child not in self._parents:
                self._add(fact.child, entry.run_id)
                children.append(fact.child)
        return children

    def _add(self, run_id: str, parent: str | None) -> None:
        self._parents[run_id] = parent
        self._tallies[run_id] = Tally(self._pricer)
        self._with_those_below[run_id] = Spent()

    def _and_those_above(self, run_id: str | None) -> Iterator[str]:
        while run_id is not None:
            yield run_id
            run_id = self._parents[run_id]
