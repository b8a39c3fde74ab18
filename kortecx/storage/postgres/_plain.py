"""The commonest appends, any number of them, in one round trip and one flush."""

from collections.abc import Sequence
from itertools import zip_longest

import msgspec

from kortecx.storage.engine import index
from kortecx.storage.engine.batch import Batch, Tip
from kortecx.storage.engine.database import escape
from kortecx.storage.postgres._database import PostgresDatabase
from kortecx.storage.postgres._schema import FACT_PARAMETERS, RESERVED_AT_LEAST

_FACTS_MAX = 8

_FROM_JSON = {
    "text": "fact ->> {}",
    "bigint": "(fact ->> {})::bigint",
    "bytea": "decode(fact ->> {}, 'base64')",
}
_ARGUMENTS = [_FROM_JSON[kind].format(at) for at, kind in enumerate(FACT_PARAMETERS.values())]
# One statement rather than a pipeline, which a client could freeze in the middle of sending.
_MANY = f"""SELECT append_fact(?, ?, {", ".join(_ARGUMENTS)})
    FROM json_array_elements(?::json) AS fact"""
_ONE = f"SELECT append_fact(?, ?{', ?' * len(FACT_PARAMETERS)})"


def is_plain(batch: Batch) -> bool:
    """Whether `append_fact` does all that the engine would do with this batch."""
    return (
        batch.attempt is None
        and not (batch.park or batch.streamed)
        and len(batch.values) <= len(batch.facts) <= (_FACTS_MAX if batch.lease else 1)
        and all(len(ref) == 32 for ref in batch.needs)
        and batch.plain
        and all(value.tree is None or len(value.tree.nodes) == 1 for value in batch.values)
    )


class PlainWriter:
    def __init__(self, db: PostgresDatabase) -> None:
        self._db = db
        self._reserved = 0

    def write(self, batches: Sequence[tuple[Batch, Tip]]) -> list[int | None]:
        """Try to add each batch to a run that ends in its tip, and return each one's last seq.

        None is for a batch that was refused, or whose answer was lost. The latter keeps its
        `attempt`, which the engine looks for before it writes.
        """
        calls = [call for batch, tip in batches for call in _calls(batch, tip)]
        flush = self._db.durable and any(batch.flush for batch, _ in batches)
        if len(calls) == 1:
            rows = self._db.query_once(_ONE, (flush, self._reserved, *calls[0]))
        else:
            as_json = msgspec.json.encode(calls).decode()
            rows = self._db.query_once(_MANY, (flush, self._reserved, as_json))
        if rows is None:
            return [None] * len(batches)
        seqs, end = [], 0
        for batch, _ in batches:
            end += len(batch.facts)
            seqs.append(seq := rows[end - 1][0])
            if seq is None:
                batch.attempt = None
            elif seq > self._reserved:
                self._reserved = seq + RESERVED_AT_LEAST
        return seqs


def _calls(batch: Batch, tip: Tip) -> list[tuple[object, ...]]:
    """Each fact needs the one before it in the chain, so if the first is refused, all are.

    That holds only for an owner: someone else may have just written the same first fact.
    """
    heads = batch.heads(tip.count, tip.head)
    batch.attempt = Tip(tip.count + len(heads), heads[-1])
    epoch, previous = batch.lease and batch.lease.epoch, tip.head
    needs = b"".join(batch.needs) or None
    calls: list[tuple[object, ...]] = []
    for at, (fact, value) in enumerate(zip_longest(batch.facts, batch.values)):
        root = value and value.tree and value.tree.root
        resolved = index.resolved_step(fact)
        calls.append(
            (
                *(batch.run_id, epoch, previous, tip.count + at),
                *(batch.kinds[at], batch.data[at], heads[at], resolved and escape(resolved)),
                *(value and value.ref, value and value.data, root, needs),
            )
        )
        previous, needs = heads[at], None
    return calls
