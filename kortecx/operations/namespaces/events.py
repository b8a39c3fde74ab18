"""The journal as a feed."""

from __future__ import annotations

from collections.abc import Generator, Sequence

from msgspec import Struct

from kortecx import facts
from kortecx.errors import Conflict, InvalidInput
from kortecx.operations.declaration import Mode, Namespace, operation, stream
from kortecx.operations.events import Event, gap_notice
from kortecx.operations.params import PAGE_MAX, Limit, RunRef, Seq
from kortecx.operations.site import Site
from kortecx.storage.reading import check_cursor, check_move

POLL_S = 0.5


class EventPage(Struct, frozen=True):
    """Events in order. Pass `next_seq` as `since` to read on."""

    events: list[Event]
    next_seq: int
    """The `since` for the next page. Without `has_more`, it is where the journal has got to."""
    has_more: bool
    gap: str | None
    """Set when `since` lies in a stretch of the journal from which runs were pruned."""


def _check_kind(site: Site, kind: str) -> None:
    """Refuse a misspelling. A tag with a dot in it may be that of an own fact yet to come."""
    known = kind in facts.KINDS or "." in kind or facts.declaration(kind) is not None
    if not known and kind not in site.store.journal.totals().by_kind:
        raise InvalidInput(
            f"No event has the kind {kind!r:.80}. The kinds are {', '.join(facts.KINDS)}; "
            "an own fact goes by its tag."
        )


class Cursor:
    """A reader's filters and its place in the journal."""

    def __init__(
        self, site: Site, instance_id: str | None = None, since: int = 0, kinds: Sequence[str] = ()
    ) -> None:
        for kind in kinds:
            _check_kind(site, kind)
        check_cursor(site.store.backend, since)
        if since and since > (head := site.store.journal.head()):
            raise Conflict(
                f"Seq {since} is past the end of this journal, which is at seq {head}. The store "
                "was restored, lost its last facts in a power cut, or is another one. "
                f"Go on from seq {head}, or read it again from 0."
            )
        self._site = site
        self.run_id = site.optional_run_id(instance_id)
        self.kinds = frozenset(kinds)
        self.seq = since
        self.behind = True
        self._gap_told = 0

    def wants(self, event: Event) -> bool:
        return (self.run_id is None or event.instance_id == self.run_id) and (
            not self.kinds or event.kind in self.kinds
        )

    def advance(self, limit: int = PAGE_MAX) -> list[Event]:
        """The next events, after a notice if the cursor is newly found to be in a gap."""
        journal, since = self._site.store.journal, self.seq
        head = journal.head()
        check_move(self._site.store.backend, since, head)
        entries = journal.read(
            run_id=self.run_id, since=since, until=head, kinds=self.kinds or None, limit=limit + 1
        )
        events = self._site.describer.events(entries[:limit])
        # Asked after the read, so that a prune in between is not missed. One run is never cut.
        pruned = journal.pruned_through() if since and self.run_id is None else 0
        self.behind = len(entries) > limit
        self.seq = events[-1].seq if self.behind else max(head, since)
        if pruned > max(since, self._gap_told):
            self._gap_told = pruned
            return [gap_notice(since, pruned), *events]
        if not since:  # whoever starts from the beginning has missed nothing
            self._gap_told = journal.pruned_through()
        return events


class Events(Namespace[Mode]):
    _name = "events"

    @stream("/events/tail")
    def tail(
        self, instance_id: RunRef | None = None, *, since: Seq = 0, kinds: Sequence[str] = ()
    ) -> Generator[list[Event], None, None]:
        """Every event after `since`, of one run or of all, and then each new one as it is stored.

        It never ends. Over HTTP it reconnects from its cursor, with no gap and no repeat.
        """
        cursor = Cursor(self._site, instance_id, since, kinds)
        while True:
            yield cursor.advance()
            if not cursor.behind:
                self._site.store.journal.wait(cursor.seq, POLL_S)

    @operation("GET", "/events")
    def list(
        self,
        instance_id: RunRef | None = None,
        *,
        since: Seq = 0,
        kinds: Sequence[str] = (),
        limit: Limit = PAGE_MAX,
    ) -> EventPage:
        """A page of the events after `since`, of one run or of all, oldest first."""
        cursor = Cursor(self._site, instance_id, since, kinds)
        events = cursor.advance(limit)
        gap = events.pop(0).data["message"] if events and events[0].kind == "gap" else None
        return EventPage(events, cursor.seq, cursor.behind, gap)
