"""What the runs of a family have done to the world."""

from collections.abc import Iterator
from typing import NamedTuple

from kortecx.fold import fold
from kortecx.runtime._recorded.call_key import CallKey
from kortecx.storage.protocols import Journal, RunQuery


class Firings(NamedTuple):
    """How often other runs of the family have fired one effect."""

    staged: int = 0
    committed: int = 0
    run_id: str | None = None
    """One of those runs."""


class Relatives:
    """The other runs of one run's family."""

    def __init__(self, journal: Journal, family: str, run_id: str) -> None:
        self._journal = journal
        self._family = family
        self._run_id = run_id

    def firings(self, key: CallKey) -> Firings:
        """Reads the journal, since a relative may be executing at this moment."""
        found = [
            (run_id, step)
            for run_id in _members(self._journal, self._family)
            if run_id != self._run_id
            and self._journal.read(run_id=run_id, kinds=["effect_staged"], limit=1)
            for step in fold(self._journal.read(run_id=run_id)).steps.values()
            if step.staged
            and (step.proposed.call, step.proposed.occurrence) == (key.identity, key.occurrence)
        ]
        committed = sum(step.state == "committed" for _, step in found)
        return Firings(len(found), committed, found[0][0] if found else None)


def staged_since(journal: Journal, family: str, seq: int) -> bool:
    """Whether any run of the family has staged an effect after `seq`."""
    return any(
        journal.read(run_id=run_id, since=seq, kinds=["effect_staged"], limit=1)
        for run_id in _members(journal, family)
    )


def _members(journal: Journal, family: str) -> Iterator[str]:
    return (row.run_id for row in journal.runs(RunQuery(family=family)))
