"""The part of `runs` that is about waiting: messages, retries, and following a run."""

from __future__ import annotations

import time

from msgspec import Struct

from kortecx import operations
from kortecx.facts import Entry
from kortecx.operations._rows import Outcome, outcome
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.events import Delta, Event
from kortecx.operations.params import FollowCursor, Name, RunRef, Seconds, Value, Values
from kortecx.operations.site import Site
from kortecx.storage.following import POLL_S, FollowedFact, Follower
from kortecx.storage.protocols import KeyRow


class Sent(Struct, frozen=True):
    """A message that is in a run's mailbox, or has been."""

    instance_id: str
    topic: str
    duplicate: bool
    """The run has had one with this topic and key before, so this one was dropped."""


class FollowItem(Struct, frozen=True):
    """An event or a piece of text. The other of the two is None."""

    cursor: str
    event: Event | None
    delta: Delta | None


class FollowPage(Struct, frozen=True):
    """What has come since a cursor, in order."""

    instance_id: str
    items: list[FollowItem]
    cursor: str
    """The `since` for the next page."""
    done: bool
    """There is no more: the run has ended, or waits for a person or for more than a minute."""


def next_page(site: Site, run_id: str, follower: Follower) -> FollowPage:
    """What is there now."""
    followed = follower.poll()
    entries = [Entry(f.seq, run_id, f.fact) for f in followed if isinstance(f, FollowedFact)]
    events = iter(site.describer.events(entries))
    items = []
    for item in followed:
        if isinstance(item, FollowedFact):
            items.append(FollowItem(item.cursor, next(events), None))
        else:
            text = item.text.encode("utf-8", "replace").decode()  # of the same length, for offsets
            delta = Delta(run_id, item.step, item.kind, text, item.attempt, item.offset)
            items.append(FollowItem(item.cursor, None, delta))
    return FollowPage(run_id, items, follower.cursor, follower.is_done)


class Waiting(Namespace[Mode]):
    _name = "runs"

    @operation("POST", "/runs/{instance_id}/messages")
    def send(
        self, instance_id: RunRef, topic: Name, body: Value = None, *, key: Name | None = None
    ) -> Sent:
        """Put a message in a run's mailbox, where it stays until the run receives it.

        Messages with the same `topic` and `key` are delivered once, so a sender may repeat itself.
        """
        return _send(self._site, self._site.run_id(instance_id), topic, body, key)

    @operation("POST", "/messages")
    def send_to(
        self, name: Name, run_key: Name, topic: Name, body: Value = None, *, key: Name | None = None
    ) -> Sent:
        """Like `send`, to the run that the workflow `name` was given `run_key` for."""
        from kortecx.runtime.runs import run_with_its_key

        run_id = run_with_its_key(self._site.store.backend, (name, run_key))
        return _send(self._site, run_id, topic, body, key)

    @operation("POST", "/runs/{instance_id}/retry", slow=True)
    def retry(
        self,
        instance_id: RunRef,
        *,
        wait: bool = True,
        connections: Values | None = None,
        timeout_s: Seconds | None = None,
        on_event: operations.Listener | None = None,
    ) -> Outcome:
        """Let a failed run go on, under the same id, key and session.

        What it committed is served, and the steps whose failure ended it are tried again. Without
        `wait` it is queued for a worker, which takes no code.
        """
        from kortecx.operations._driving import drive

        site = self._site
        run_id = site.run_id(instance_id)
        if not wait:
            return outcome(site, site.store.retry(run_id, wait=False, by=site.party).state, (0, 0))
        return drive(
            site,
            lambda watch: site.store.retry(
                run_id, by=site.party, connections=connections or None, listener=watch
            ),
            on_event,
            timeout_s,
            joined=lambda: KeyRow(run_id, None, pruned=False),
        )

    @operation("GET", "/runs/{instance_id}/follow", slow=True)
    def follow(
        self, instance_id: RunRef, *, since: FollowCursor | None = None, timeout_s: Seconds = 25
    ) -> FollowPage:
        """A run's events and streamed text after the cursor `since`, whichever process has the run.

        It waits up to `timeout_s` for there to be some. With `Accept: text/event-stream` the
        gateway sends them until the run is done, each with its cursor as its id.
        """
        site = self._site
        run_id = site.run_id(instance_id)
        follower = Follower(site.store.backend, run_id, since)
        deadline = time.monotonic() + timeout_s
        while True:
            page = next_page(site, run_id, follower)
            if page.items or page.done or time.monotonic() >= deadline or site.left.wait(POLL_S):
                return page


def _send(site: Site, run_id: str, topic: str, body: object, key: str | None) -> Sent:
    is_new = site.store.send(run_id, topic, body, key=key, by=site.party)
    return Sent(run_id, topic, duplicate=not is_new)
