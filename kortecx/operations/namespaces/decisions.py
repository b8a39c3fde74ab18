"""What waits for a person: approvals, questions and effects in doubt."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from msgspec import Struct

from kortecx import views
from kortecx.errors import InvalidInput, NotFound
from kortecx.operations._paging import page, walk
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import (
    PAGE_DEFAULT,
    Comment,
    IdPrefix,
    Limit,
    Name,
    RunRef,
    Seq,
    Value,
    Values,
)
from kortecx.operations.site import Site
from kortecx.storage.following import now_ms
from kortecx.storage.protocols import PendingKind

T = TypeVar("T")


class ApprovalPage(Struct, frozen=True):
    approvals: list[views.Approval]
    has_more: bool


class EffectPage(Struct, frozen=True):
    effects: list[views.Effect]
    has_more: bool


def _approvals(site: Site, run_id: str) -> dict[str, views.Approval]:
    entries = site.read(run_id)[0]
    rows = views.approvals(entries, site.store.load, now_ms=now_ms(site.store.backend))
    return {a.approval_id: a for a in rows}


def _effects(site: Site, run_id: str) -> dict[str, views.Effect]:
    entries, live = site.read(run_id)
    return {e.mote_id: e for e in views.effects(entries, site.store.load, live=live)}


def _pending(
    site: Site,
    kind: PendingKind,
    view: Callable[[Site, str], dict[str, T]],
    instance_id: str | None,
    before_seq: int | None,
    limit: int,
) -> Iterator[T]:
    """The index says what is pending, and a view of each run, folded once, says the rest."""
    run_id = site.optional_run_id(instance_id)
    rows_of = cache(lambda run: view(site, run))
    for pending in walk(
        lambda seq, n: site.store.journal.pending(kind, run_id=run_id, before_seq=seq, limit=n),
        lambda row: row.seq,
        before_seq,
        limit + 1,
    ):
        yield rows_of(pending.run_id)[pending.approval_id or pending.step]


def _decided(site: Site, run_id: str, prefix: str) -> views.Approval:
    return next(row for id_, row in _approvals(site, run_id).items() if id_.startswith(prefix))


class Approvals(Namespace[Mode]):
    _name = "approvals"

    @operation("GET", "/approvals")
    def list(
        self,
        *,
        instance_id: RunRef | None = None,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> ApprovalPage:
        """Steps that wait for a yes or an answer, newest first, with their arguments."""
        rows = _pending(self._site, "approval", _approvals, instance_id, before_seq, limit)
        return ApprovalPage(*page((row for row in rows if row.status == "pending"), limit))

    @operation("GET", "/approvals/{approval_id}")
    def get(self, approval_id: Name) -> views.Approval:
        """One approval, waiting or not, with who decided it and how."""
        found = self._site.store.journal.approval(approval_id)
        if not found:
            raise NotFound(f"There is no approval {approval_id!r:.80}.")
        if len(found) > 1:
            raise InvalidInput(
                f"More than one approval starts with {approval_id}. Give more digits."
            )
        return _decided(self._site, found[0].run_id, approval_id)

    @operation("POST", "/approvals/{approval_id}/approve")
    def approve(
        self,
        approval_id: Name,
        *,
        by: Name | None = None,
        comment: Comment = "",
        answer: Value = None,
        arguments: Values | None = None,
    ) -> views.Approval:
        """Let the step go ahead, or answer its question. The first decision stands.

        `by` is the approver's name. With a token, the token's party is recorded beside it.
        The step gets `arguments` in place of those of the same names. Both sets are kept.
        """
        site = self._site
        run_id = site.store.approve(
            approval_id, by=site.signature(by), comment=comment, answer=answer, arguments=arguments
        )
        return _decided(site, run_id, approval_id)

    @operation("POST", "/approvals/{approval_id}/reject")
    def reject(
        self, approval_id: Name, *, by: Name | None = None, comment: Comment = ""
    ) -> views.Approval:
        """Refuse the step. Its workflow gets `Rejected`."""
        site = self._site
        run_id = site.store.reject(approval_id, by=site.signature(by), comment=comment)
        return _decided(site, run_id, approval_id)


class Effects(Namespace[Mode]):
    _name = "effects"

    @operation("GET", "/effects")
    def list(
        self,
        *,
        instance_id: RunRef | None = None,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> EffectPage:
        """Effects that may or may not have happened, newest first."""
        rows = _pending(self._site, "effect", _effects, instance_id, before_seq, limit)
        return EffectPage(*page((row for row in rows if row.state == "in_doubt"), limit))

    @operation("GET", "/runs/{instance_id}/effects/{mote_id}")
    def get(self, instance_id: RunRef, mote_id: IdPrefix) -> views.Effect:
        """Where one effect stands, in doubt or not."""
        run_id = self._site.run_id(instance_id)
        effect = _effects(self._site, run_id).get(self._site.step_id(run_id, mote_id))
        if effect is None:
            raise NotFound(f"Step {mote_id[:8]} of run {run_id[:8]} has fired no effect.")
        return effect

    @operation("POST", "/runs/{instance_id}/effects/{mote_id}/settle")
    def settle(
        self,
        instance_id: RunRef,
        mote_id: IdPrefix,
        *,
        happened: bool,
        result: Value = None,
        staged_seq: Seq | None = None,
    ) -> views.Effect:
        """End the doubt: it happened, with this `result`; or it did not, and may fire again.

        With the effect's `seq` as `staged_seq`, a request that comes late or twice is refused, and
        cannot settle a later firing.
        """
        site, run_id = self._site, self._site.run_id(instance_id)
        step_id = site.step_id(run_id, mote_id)
        site.store.settle(
            run_id, step_id, happened=happened, result=result, by=site.party, staged_seq=staged_seq
        )
        return _effects(site, run_id)[step_id]
