"""Runs that ended badly."""

from msgspec import Struct

from kortecx import views
from kortecx.operations._paging import before, page, walk
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import PAGE_DEFAULT, Limit, RunRef, Seq

_KINDS = ("run_registered", "proposed", "run_resumed", "run_retried", "run_ended", "erased")


class AlertPage(Struct, frozen=True):
    alerts: list[views.Alert]
    has_more: bool


class Alerts(Namespace[Mode]):
    _name = "alerts"

    @operation("GET", "/alerts")
    def list(
        self,
        *,
        instance_id: RunRef | None = None,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> AlertPage:
        """Failed runs, newest first, each with the `seq` at which it broke."""
        store = self._site.store
        failed = walk(
            lambda seq, size: store.journal.failed_runs(before_seq=seq, limit=size),
            lambda row: row.ended_seq or 0,
            before_seq,
            limit + 1,
        )
        alerts = (
            views.alert(store.journal.read(run_id=row.run_id, kinds=_KINDS), store.load)
            for row in (failed if instance_id is None else [self._site.row(instance_id)])
        )
        return AlertPage(*page(before(filter(None, alerts), before_seq), limit))
