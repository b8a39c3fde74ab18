"""The store as a whole."""

from msgspec import Struct

import kortecx
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import Hash, Name, RunRef, Seconds
from kortecx.storage import upkeep


class Health(Struct, frozen=True):
    version: str
    location: str
    head_seq: int
    party: str
    """Who the caller is taken to be."""
    read_only: bool


class Upkeep(Namespace[Mode]):
    _name = "store"

    @operation("GET", "/health")
    def health(self) -> Health:
        """That the store can be read, how far its journal has got, and who is asking."""
        site, store = self._site, self._site.store
        head = store.journal.head()
        return Health(kortecx.__version__, store.location, head, site.party, site.read_only)

    @operation("GET", "/store/verify", slow=True)
    def verify(
        self, *, instance_id: RunRef | None = None, expect_head: Hash | None = None
    ) -> upkeep.VerifyReport:
        """Check chains, content and indexes, of one run or of all. Damage is in the report."""
        return upkeep.verify(
            self._site.store.backend,
            run_id=self._site.optional_run_id(instance_id),
            expect_head=expect_head and expect_head.lower(),
        )

    @operation("POST", "/store/erase", slow=True)
    def erase(
        self,
        *,
        instance_id: RunRef | None = None,
        session: Name | None = None,
        labels: bool = False,
        dry_run: bool = False,
    ) -> upkeep.EraseReport:
        """Remove for good the content of a run's family, or of a session. The facts stay.

        With `labels`, the runs' session ids, keys and tags go too.
        """
        return upkeep.erase(
            self._site.store.backend,
            run_id=self._site.optional_run_id(instance_id),
            session=session,
            labels=labels,
            by=self._site.party,
            dry_run=dry_run,
        )

    @operation("POST", "/store/prune", slow=True)
    def prune(
        self, older_than_s: Seconds, *, erased: bool = False, dry_run: bool = False
    ) -> upkeep.PruneReport:
        """Remove for good the families that ended at least this long ago, or only erased ones."""
        return upkeep.prune(
            self._site.store.backend, older_than_s=older_than_s, erased=erased, dry_run=dry_run
        )
