"""Taking the key, session and tags out of a run's first fact, and out of the indexes."""

from collections.abc import Collection
from contextlib import suppress

from kortecx.errors import Corrupt
from kortecx.facts import RunRegistered, decode, without_labels
from kortecx.storage.engine.database import Transaction, escape

LABEL_TABLES = ("facts", "runs", "run_tags")


def remove_labels(numbers: Collection[int], tx: Transaction) -> None:
    """A key stays in the index as a hash, so that a redelivered job does not run again."""
    for number, data in tx.query_in("SELECT seq, data FROM facts WHERE seq IN (*)", numbers):
        bare = without_labels(data)
        if bare == data:
            continue
        with suppress(Corrupt):
            registered = decode(data)
            tags = registered.tags if isinstance(registered, RunRegistered) else ()
            tx.many(
                "DELETE FROM run_tags WHERE tag = ? AND run = ?",
                [(escape(tag), number) for tag in tags],
            )
        tx.execute("UPDATE facts SET data = ? WHERE seq = ?", (bare, number))
        tx.execute("UPDATE runs SET session = NULL, tags = '[]' WHERE run = ?", (number,))
