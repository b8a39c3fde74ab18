"""What the runs of a family have done to the world."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from kortecx.fold import RunState, fold
from kortecx.runtime._recorded.call_key import CallKey
from kortecx.storage.protocols import Journal, RunQuery

_OF_EFFECTS = ("proposed", "effect_staged", "effect_settled", "committed", "reused", "failed")
_FAMILIES_KEPT = 32
_FEW_MEMBERS = 16


class Firings(NamedTuple):
    """How often other runs of the family have fired one effect."""

    staged: int = 0
    committed: int = 0
    run_id: str | None = None
    """One of those runs."""


class _Firing(NamedTuple):
    is_committed: bool
    taken_from: str | None
    """The run did not fire the effect itself, but was served it by this one."""


class _Member(NamedTuple):
    last_seq: int
    effects: RunState | None
    """The fold of its effects alone, while it may get more facts."""


class Family:
    """An index of one family's effects, which reads only what is new each time it is asked."""

    def __init__(self, journal: Journal, family: str) -> None:
        self._journal = journal
        self._family = family
        self._lock = threading.Lock()
        self._members: dict[str, _Member] = {}
        self._firings: dict[tuple[str | None, int], dict[str, _Firing]] = {}
        self._head = 0

    def firings(self, key: CallKey, own_run: str) -> Firings:
        """Reads the journal, since a relative may be executing at this moment."""
        effect = (key.identity, key.occurrence)
        with self._lock:
            if effect in self._firings or self._may_have_news(own_run):
                self._catch_up(own_run)
            found = {
                # A run that was imported alone is all that tells of what its source fired.
                firing.taken_from or run_id: firing
                for run_id, firing in self._firings.get(effect, {}).items()
                if run_id != own_run and firing.taken_from not in self._members
            }
        committed = sum(firing.is_committed for firing in found.values())
        return Firings(len(found), committed, next(iter(found), None))

    def _may_have_news(self, own_run: str) -> bool:
        """Listing a large family costs more than looking at what the journal has gained."""
        if len(self._members) <= _FEW_MEMBERS or own_run not in self._members:
            return True
        head = self._journal.head()
        staged = self._journal.read(since=self._head, until=head, kinds=["effect_staged"])
        if any(entry.run_id != own_run for entry in staged):
            return True
        self._head = head
        return False

    def _catch_up(self, own_run: str) -> None:
        self._head = self._journal.head()
        for row in self._journal.runs(RunQuery(family=self._family)):
            known = self._members.get(row.run_id)
            if not known or known.last_seq != row.last_seq:
                self._read(row.run_id, known, row.last_seq, has_ended=row.ended_seq is not None)

    def _read(self, run_id: str, known: _Member | None, last_seq: int, *, has_ended: bool) -> None:
        before = known.effects if known else None
        since = known.last_seq if known and before else 0
        entries = self._journal.read(run_id=run_id, since=since, until=last_seq, kinds=_OF_EFFECTS)
        state = fold(entries, onto=before)
        self._members[run_id] = _Member(last_seq, None if has_ended else state)
        for step_id in {getattr(entry.fact, "step", "") for entry in entries}:
            step = state.steps[step_id]
            if step.nd_class != "effect":
                continue
            firings = self._firings.setdefault((step.proposed.call, step.proposed.occurrence), {})
            if step.staged or step.reused_from:
                firings[run_id] = _Firing(step.state == "committed", step.reused_from)
            else:
                firings.pop(run_id, None)


class Families:
    """The indexes of the families that a store has lately worked on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, Family] = OrderedDict()

    def __getitem__(self, family: str) -> Family:
        with self._lock:
            found = self._kept.pop(family, None) or Family(self._journal, family)
            self._kept[family] = found
            if len(self._kept) > _FAMILIES_KEPT:
                self._kept.popitem(last=False)
            return found


def staged_since(journal: Journal, family: str, seq: int) -> bool:
    """Whether any run of the family has staged an effect after `seq`."""
    return any(
        journal.read(run_id=row.run_id, since=seq, kinds=["effect_staged"], limit=1)
        for row in journal.runs(RunQuery(family=family))
        if row.last_seq > seq
    )
