"""A run's reasoning turns and re-ranks, and its score."""

from msgspec import Struct

from kortecx import views
from kortecx.operations._paging import before, page
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import PAGE_DEFAULT, IdPrefix, Limit, RunRef, Seq


class ReactPage(Struct, frozen=True):
    turns: list[views.ReactTurn]
    has_more: bool


class RerankPage(Struct, frozen=True):
    turns: list[views.RerankTurn]
    has_more: bool


class React(Namespace[Mode]):
    _name = "react"

    @operation("GET", "/runs/{instance_id}/react")
    def list(
        self,
        instance_id: RunRef,
        *,
        chain: IdPrefix | None = None,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> ReactPage:
        """Think-act-observe turns, newest first, of every chain in the run or of one."""
        run_id = self._site.run_id(instance_id)
        entries = self._site.store.journal.read(run_id=run_id, kinds=["turn_taken", "erased"])
        turns = views.react_turns(entries, self._site.store.load, chain=chain and chain.lower())
        return ReactPage(*page(before(turns, before_seq), limit))


class Rerank(Namespace[Mode]):
    _name = "rerank"

    @operation("GET", "/runs/{instance_id}/rerank")
    def list(
        self, instance_id: RunRef, *, limit: Limit = PAGE_DEFAULT, before_seq: Seq | None = None
    ) -> RerankPage:
        """Re-ranks with the order that each enforced, newest first."""
        run_id = self._site.run_id(instance_id)
        entries = self._site.store.journal.read(run_id=run_id, kinds=["reranked"])
        return RerankPage(*page(before(views.rerank_turns(entries), before_seq), limit))


class Eval(Namespace[Mode]):
    _name = "eval"

    @operation("GET", "/runs/{instance_id}/score")
    def score_run(self, instance_id: RunRef) -> views.Score:
        """Whether the run reached an answer, and how much of its budget that took."""
        entries, live = self._site.read(instance_id)
        return views.score(entries, live=live)
