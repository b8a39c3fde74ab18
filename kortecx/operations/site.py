"""What an operation runs against: a store, and who is asking."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Self

from kortecx.errors import InvalidInput, NotFound
from kortecx.facts import Entry, clean_name, notes
from kortecx.fold import Usage, fold
from kortecx.storage.protocols import Backend, RunQuery, RunRow
from kortecx.user import local_user

if TYPE_CHECKING:
    from kortecx.operations.events import Describer
    from kortecx.store import Store

_CACHED_ENTRIES_MAX = 300_000
_WORTH_CACHING = 1_000
_USAGES_MAX = 4_096


class _Remembered:
    """What every call on one store can reuse."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._journal = backend.journal
        self._lock = threading.Lock()
        self._runs: OrderedDict[tuple[str, int], list[Entry]] = OrderedDict()
        self.usage = lru_cache(_USAGES_MAX)(self._usage)

    @cached_property
    def describer(self) -> Describer:
        from kortecx.operations.events import Describer

        return Describer(self._backend)

    def entries(self, row: RunRow) -> list[Entry]:
        """A long run is decoded once, even when a page asks for several views of it together."""
        if not _WORTH_CACHING <= row.count <= _CACHED_ENTRIES_MAX:
            return self._journal.read(run_id=row.run_id)
        key = (row.run_id, row.registered_seq)  # a pruned id can be imported again
        with self._lock:
            known = self._runs.pop(key, [])
            new = self._journal.read(run_id=row.run_id, since=known[-1].seq if known else 0)
            self._runs[key] = entries = known + new
            while sum(map(len, self._runs.values())) > _CACHED_ENTRIES_MAX:
                self._runs.popitem(last=False)
        return entries

    def _usage(self, run_id: str, until: int) -> Usage:
        return fold(self._journal.read(run_id=run_id, until=until, kinds=["model_used"])).usage


class Site:
    def __init__(
        self,
        store: Store,
        *,
        served: bool = False,
        occupy: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        self.store = store
        self.served = served
        """Calls come through a gateway."""
        self.occupy = occupy
        """Held by work that outlives its call, so that a gateway can bound it."""
        self.read_only = False
        self.left = threading.Event()
        """Set once nobody is waiting for the answer."""
        self._party: str | None = None
        self._remembered = _Remembered(store.backend)

    def for_call(
        self,
        *,
        party: str | None = None,
        read_only: bool = False,
        left: threading.Event | None = None,
    ) -> Self:
        site = copy.copy(self)
        site._party, site.read_only, site.left = party, read_only, left or threading.Event()
        return site

    @property
    def party(self) -> str:
        return self._party or local_user()

    def signature(self, by: str | None) -> str:
        """Who a decision is recorded under. A name that is only claimed never hides the token's."""
        if by and self._party and by != self._party:
            return clean_name(f"{by[:200]} (via {self._party})")
        return by or self.party

    @property
    def describer(self) -> Describer:
        return self._remembered.describer

    def usage(self, row: RunRow) -> Usage:
        return self._remembered.usage(row.run_id, row.last_seq)

    def row(self, ref: str) -> RunRow:
        """The run that an id, the start of one, or `latest` stands for."""
        journal, ref = self.store.journal, ref.lower()
        if ref == "latest":
            newest = journal.runs(RunQuery(), 1)
            while newest and newest[0].name == notes.EXPERIMENT:
                newest = journal.runs(RunQuery(before_seq=newest[0].registered_seq), 1)
            if newest:
                return newest[0]
            raise NotFound("The store has no runs yet. `kx demo` records one.")
        if len(ref) == 32:
            rows = [row] if (row := journal.run(ref)) else []
        else:
            rows = journal.runs(RunQuery(id_prefix=ref), 2)
        if not rows:
            pruned = " It may have been pruned." if journal.pruned_through() else ""
            raise NotFound(f"There is no run {ref}.{pruned} `kx runs list` shows the runs.")
        if len(rows) > 1:
            raise InvalidInput(
                f"More than one run starts with {ref}, such as {rows[0].run_id} and "
                f"{rows[1].run_id}. Give more digits."
            )
        return rows[0]

    def run_id(self, ref: str) -> str:
        return self.row(ref).run_id

    def optional_run_id(self, ref: str | None) -> str | None:
        return None if ref is None else self.run_id(ref)

    def read(self, ref: str) -> tuple[list[Entry], bool]:
        """A run's entries, and whether a live process owns it."""
        row, journal = self.row(ref), self.store.journal
        entries = self._remembered.entries(row) if self.served else journal.read(run_id=row.run_id)
        if not entries:
            raise NotFound(f"Run {row.run_id} has just been pruned.")
        # A run that grew while it was read had a writer, whatever the row said a moment before.
        return entries, row.held or entries[-1].seq > row.last_seq

    def step_id(self, run_id: str, prefix: str) -> str:
        prefix = prefix.lower()
        starts = self.store.journal.read(run_id=run_id, kinds=["proposed"])
        found = {s for e in starts if (s := getattr(e.fact, "step", "")).startswith(prefix)}
        if not found:
            raise NotFound(f"Run {run_id} has no step {prefix}. `kx projection` shows its steps.")
        if len(found) > 1:
            raise InvalidInput(f"More than one step starts with {prefix}. Give more digits.")
        return str(found.pop())
