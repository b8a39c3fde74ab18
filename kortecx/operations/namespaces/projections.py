"""The app's projections, and the store's subscriptions."""

from typing import Any

import msgspec
from msgspec import Struct

from kortecx.errors import NotFound, Unencodable
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import Name, RunRef, Seq
from kortecx.operations.site import Site


class ProjectionSummary(Struct, frozen=True):
    """A projection that the store's app declares, or one that is built in."""

    name: str
    description: str | None
    kinds: list[str] | None
    """Those that it is given; None for every kind."""


class ProjectionList(Struct, frozen=True):
    """The projections that can be asked for, by name."""

    projections: list[ProjectionSummary]


class Projected(Struct, frozen=True):
    """A projection's state at one moment."""

    name: str
    instance_id: str | None
    """None for the whole store."""
    seq: int
    state: Any
    """In the stored JSON form. What has no such form is shown by its `repr`."""


class SubscriptionSummary(Struct, frozen=True):
    """Where a subscription stands."""

    name: str
    kinds: list[str] | None
    """Those that it reads; None for every kind."""
    seq: int
    """It is done with everything up to here."""
    behind: int
    """How many stored facts of its kinds it has yet to be done with."""


class SubscriptionList(Struct, frozen=True):
    """The store's subscriptions, by name."""

    subscriptions: list[SubscriptionSummary]
    head_seq: int


class Projections(Namespace[Mode]):
    _name = "projections"

    @operation("GET", "/projections")
    def list(self) -> ProjectionList:
        """The projections of the store's app, and those that are built in."""
        return ProjectionList(
            [
                ProjectionSummary(
                    name=name,
                    description=(projection.__doc__ or "").strip().partition("\n")[0] or None,
                    kinds=None if projection.kinds is None else sorted(projection.kinds),
                )
                for name, projection in sorted(self._site.store.projections.items())
            ]
        )

    @operation("GET", "/projections/state", slow=True)
    def get(
        self, name: Name, *, instance_id: RunRef | None = None, at_seq: Seq | None = None
    ) -> Projected:
        """A projection's state over one run or the whole store, now or at `at_seq`."""
        store = self._site.store
        projection = store.projections.get(name)
        if projection is None:
            raise NotFound(
                f"There is no projection {name!r:.80}. The projections are "
                f"{', '.join(sorted(store.projections))}. Name the file or module that has it "
                "with --app (from Python, kortecx.open(app=...))."
            )
        row = None if instance_id is None else self._site.row(instance_id)
        head = store.journal.head() if row is None else row.last_seq
        seq = head if at_seq is None else min(at_seq, head)
        run_id = None if row is None else row.run_id
        return Projected(name, run_id, seq, _as_json(store.project(projection, run_id, seq)))


class Subscriptions(Namespace[Mode]):
    _name = "subscriptions"

    @operation("GET", "/subscriptions")
    def list(self) -> SubscriptionList:
        """Every subscription, and how far it has read."""
        return _listed(self._site)

    @operation("POST", "/subscriptions/remove")
    def remove(self, name: Name) -> SubscriptionList:
        """Forget a subscription's place, so that it no longer keeps runs from being pruned.

        The answer lists those that remain.
        """
        self._site.store.unsubscribe(name)
        return _listed(self._site)


def _listed(site: Site) -> SubscriptionList:
    from kortecx.storage.subscriptions import subscriptions

    summaries = [
        SubscriptionSummary(name=row.name, kinds=row.kinds, seq=row.seq, behind=row.behind)
        for row in subscriptions(site.store.backend)
    ]
    return SubscriptionList(summaries, site.store.journal.head())


def _as_json(state: object) -> Any:
    from kortecx.values import to_json

    try:
        return to_json(state, what="state")
    except Unencodable:
        return to_json(msgspec.to_builtins(state, enc_hook=repr), what="state")
