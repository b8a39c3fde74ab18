"""Which attempts are the same work done again, and what sent it back.

A step name can stand for many calls, such as a fetch for each of five pages. An attempt is another
*run* of an earlier call only when it is a retry of it, or when a kickback sent that work back.
"""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct

from kortecx.facts import Entry, KickedBack
from kortecx.views._history import Attempt


class Round(Struct, frozen=True):
    """Where one attempt stands among those of its step name."""

    call: int
    """Among the calls of that name, from 1."""
    number: int
    """Among the runs of that call, from 1."""
    causes: list[int]
    """The seqs of the kickbacks that made it run."""


class Return(Struct, frozen=True):
    """A kickback with the steps that it joins. A step is None where no fact names one."""

    seq: int
    sender: str
    to: str
    count: int
    accepted: bool
    sender_id: str | None
    returned_id: str | None
    """The step whose work was sent back."""
    redone_id: str | None
    """The step that did the work again."""


class Rounds:
    """A run's attempts, numbered. `of` is keyed by the seq at which an attempt started."""

    def __init__(self, entries: Iterable[Entry], attempts: list[Attempt]) -> None:
        self.of: dict[int, Round] = {}
        self._attempts = attempts
        self._latest: dict[str, int] = {}  # each name's latest attempt, as an index
        self._call_of_step: dict[str, int] = {}
        self._calls: Counter[str] = Counter()
        self._runs: Counter[tuple[str, int]] = Counter()
        self._sent_back: dict[str, deque[int]] = {}  # by name, the calls that are due again
        self._unanswered: dict[str, list[int]] = {}  # by the name that they were sent to
        self._redone: dict[int, str] = {}
        self._sent: list[tuple[int, KickedBack, str | None, str | None]] = []
        kickbacks = deque((e.seq, e.fact) for e in entries if isinstance(e.fact, KickedBack))
        for index, attempt in enumerate(attempts):
            while kickbacks and kickbacks[0][0] < attempt.seq:
                self._send(*kickbacks.popleft())
            self._start(index, attempt)
        for seq, kickback in kickbacks:
            self._send(seq, kickback)

    @property
    def returns(self) -> list[Return]:
        """Every kickback, oldest first."""
        return [
            Return(
                seq=seq,
                sender=kickback.sender,
                to=kickback.to,
                count=kickback.count,
                accepted=kickback.accepted,
                sender_id=sender_id,
                returned_id=returned_id,
                redone_id=self._redone.get(seq),
            )
            for seq, kickback, sender_id, returned_id in self._sent
        ]

    def _send(self, seq: int, kickback: KickedBack) -> None:
        sender_id = kickback.step or self._latest_step(kickback.sender)
        self._sent.append((seq, kickback, sender_id, self._latest_step(kickback.to)))
        if kickback.accepted:
            self._unanswered.setdefault(kickback.to, []).append(seq)

    def _latest_step(self, name: str) -> str | None:
        index = self._latest.get(name)
        return None if index is None else self._attempts[index].start.step

    def _start(self, index: int, attempt: Attempt) -> None:
        start = attempt.start
        # A method's step is called `Writer.draft`, and people send work back to `draft`.
        names = dict.fromkeys([start.name, start.name.rpartition(".")[2]])
        causes = [seq for name in names for seq in self._unanswered.pop(name, [])]
        self._redone.update(dict.fromkeys(causes, start.step))
        earlier = self._latest.get(start.name)
        if causes and earlier is not None:
            self._send_back(self._attempts[earlier:index])
        call = self._call(attempt, None if earlier is None else self._attempts[earlier])
        self._call_of_step[start.step] = call
        self._runs[start.name, call] += 1
        self._latest.update(dict.fromkeys(names, index))
        self.of[attempt.seq] = Round(call, self._runs[start.name, call], causes)

    def _send_back(self, since_the_target: list[Attempt]) -> None:
        """All that ran from the returned step onward may now run again, in the same order."""
        calls: dict[str, dict[int, None]] = {}
        for attempt in since_the_target:
            calls.setdefault(attempt.start.name, {})[self.of[attempt.seq].call] = None
        self._sent_back.update({name: deque(each) for name, each in calls.items()})

    def _call(self, attempt: Attempt, earlier: Attempt | None) -> int:
        start = attempt.start
        due = self._sent_back.get(start.name)
        if start.step in self._call_of_step:
            call = self._call_of_step[start.step]
            if due and due[0] == call:
                due.popleft()
            return call
        if due:
            return due.popleft()
        if start.attempt > 1 and earlier is not None:  # an imported retry has an id of its own
            return self.of[earlier.seq].call
        self._calls[start.name] += 1
        return self._calls[start.name]
