"""The states of the runs that were last asked about, kept up to date a few facts at a time."""

import threading
from collections import OrderedDict

from kortecx.fold import RunState, fold
from kortecx.storage.protocols import Backend
from kortecx.storage.reading import read_run

_KEPT = 8


class RecentStates:
    """Without this, deciding each of a run's many approvals would read the whole run."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, RunState] = OrderedDict()

    def of(self, run_id: str) -> RunState:
        """The run as it stands in the store."""
        with self._lock:
            known = self._kept.get(run_id) if isinstance(run_id, str) else None
        journal = self._backend.journal
        # The last known fact is read again. If it is gone, there was a prune or a restore.
        newer = journal.read(run_id=run_id, since=known.seq - 1) if known else []
        if known and newer and newer[0].seq == known.seq:
            state = fold(newer, onto=known)
        else:
            state = fold(read_run(self._backend, run_id))
        with self._lock:
            self._kept[run_id] = state
            self._kept.move_to_end(run_id)
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return state
