"""Any number of prepared appends, as one call of the procedure `append`."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import TypeAlias

from kortecx.storage.engine import chunks
from kortecx.storage.engine.content import Value
from kortecx.storage.engine.writer import RunEnd
from kortecx.storage.postgres._binary import bigints, boolean, byteas, jsonb, texts
from kortecx.storage.postgres._database import PostgresDatabase
from kortecx.storage.postgres._prepared import PreparedAppend
from kortecx.storage.postgres._procedure import ACCEPTED, CALL, CONTENT_IS_MISSING

_STORED_NODES_MAX = 50_000


class Setback(Enum):
    """Why an append has no answer yet."""

    REFUSED = auto()
    """The store is not as this process expected, and nothing of the batch was written."""
    UNANSWERED = auto()
    """The call failed, and the batch may or may not have been written."""


Outcome: TypeAlias = RunEnd | Setback


class Sender:
    """Writes groups of appends, and leaves out the chunks that it has sent before."""

    def __init__(self, db: PostgresDatabase) -> None:
        self._db = db
        # Only a guess, since a sweep may have removed any of them. The server checks.
        self._stored_nodes: set[bytes] = set()

    def send(self, group: Sequence[PreparedAppend], *, apart: bool = False) -> list[Outcome]:
        """The outcome of each. They are to different runs, in the order of their ids.

        With `apart`, the call does not use the connection that this process's appends share.
        """
        if not group:
            return []
        content = _Content(group, self._stored_nodes)
        flush = self._db.durable and any(each.batch.flush for each in group)
        unseen = flush and any(each.must_flush_unseen for each in group)
        params = (
            boolean(flush),
            boolean(unseen),
            *_runs(group),
            *content.parameters(),
            *_facts(group),
        )
        answer = self._db.call_once(CALL, params, apart=apart)
        if answer is None:
            return [Setback.UNANSWERED] * len(group)
        refused, seq, has_listeners = answer
        if refused == CONTENT_IS_MISSING:
            self._stored_nodes = set()
            return [Setback.REFUSED] * len(group)
        if refused != ACCEPTED:
            # The server stores all of a group or none of it, so the others are sent again.
            outcomes = self.send([*group[: refused - 1], *group[refused:]], apart=apart)
            outcomes.insert(refused - 1, Setback.REFUSED)
            return outcomes
        if len(self._stored_nodes) > _STORED_NODES_MAX:
            self._stored_nodes = set()
        self._stored_nodes.update(content.nodes)
        if has_listeners:
            self._db.announce()
        ends: list[Outcome] = []
        for each in group:
            ends.append(each.end_after(seq))
            seq += len(each.heads)
        return ends


def _runs(group: Sequence[PreparedAppend]) -> tuple[bytes | None, ...]:
    """What the procedure expects of each run, and the changes to the index."""
    changes = []
    facts_before = 0
    for number, each in enumerate(group, 1):
        changes += [(number, facts_before, *statement) for statement in each.statements]
        facts_before += len(each.heads)
    return (
        bigints([each.end.run if each.end else 0 for each in group]),
        bigints([each.batch.lease.epoch if each.batch.lease else -1 for each in group]),
        byteas([each.end.head if each.end else b"" for each in group]),
        jsonb(changes) if changes else None,
    )


def _facts(group: Sequence[PreparedAppend]) -> tuple[bytes | None, ...]:
    """The columns of the new rows of `holds` and `facts`."""
    held_refs: list[bytes] = []
    holders: list[int] = []
    runs: list[int] = []
    places: list[int] = []
    kinds: list[str] = []
    data: list[bytes] = []
    heads: list[bytes] = []
    for each in group:
        batch = each.batch
        # A new run's number is its first seq. That is sent as minus its place in the group.
        run = each.end.run if each.end else -(len(runs) + 1)
        refs = [*batch.needs, *(value.ref for value in batch.values)]
        held_refs += refs
        holders += [run] * len(refs)
        runs += [run] * len(each.heads)
        places += range(each.count_before, each.count_before + len(each.heads))
        kinds += batch.kinds
        data += batch.data
        heads += each.heads
    return (
        *(byteas(held_refs), bigints(holders)),
        *(bigints(runs), bigints(places), texts(kinds), byteas(data), byteas(heads)),
    )


class _Content:
    """The values of a group: what must be sent, and what must be there already."""

    def __init__(self, group: Sequence[PreparedAppend], stored_nodes: set[bytes]) -> None:
        self.nodes: dict[bytes, chunks.Node] = {}
        self._stored_nodes = stored_nodes
        self._needed_nodes: set[bytes] = set()
        self._needed_refs: set[bytes] = set()
        self._values: dict[bytes, Value] = {}
        for each in group:
            self._needed_refs.update(each.batch.needs)
            for value in each.batch.values:
                self._values[value.ref] = value
                if value.tree is not None:
                    self.nodes |= value.tree.missing(self._stored_among)

    def _stored_among(self, node_ids: list[bytes]) -> set[bytes]:
        stored = self._stored_nodes.intersection(node_ids)
        self._needed_nodes |= stored
        return stored

    def parameters(self) -> tuple[bytes | None, ...]:
        """Rows go in the order of their keys, so two writers of the same ones cannot deadlock."""
        node_ids = sorted(self.nodes)
        values = [self._values[ref] for ref in sorted(self._values)]
        return (
            byteas(self._needed_nodes),
            byteas(self._needed_refs),
            byteas(node_ids),
            bigints([self.nodes[node_id][0] for node_id in node_ids]),
            byteas([self.nodes[node_id][1] for node_id in node_ids]),
            byteas([value.ref for value in values]),
            bigints([len(value.data) for value in values]),
            byteas([value.tree.root if value.tree else b"" for value in values]),
            byteas([b"" if value.tree else value.data for value in values]),
        )
