"""Counts of facts. Appends do not keep them; now and then one adds in all that came since."""

from collections import Counter

from kortecx.facts import Failed, decode
from kortecx.storage.engine.database import Transaction, escape, unescape
from kortecx.storage.engine.schema import HEAD
from kortecx.storage.protocols import Totals

ROLL_UP_EVERY = 256

_UNCOUNTED = "seq > (SELECT value FROM journal_meta WHERE name = 'totals_seq')"


def is_due(before: int, after: int) -> bool:
    """Whether the append that moved the head from `before` to `after` should roll up."""
    return before // ROLL_UP_EVERY != after // ROLL_UP_EVERY


def roll_up(tx: Transaction) -> None:
    """Bring the `totals` table up to the head. Do this before deleting facts."""
    tx.many(
        "INSERT INTO totals VALUES (?, ?, ?) "
        "ON CONFLICT (kind, reason) DO UPDATE SET count = totals.count + excluded.count",
        [(*key, count) for key, count in _uncounted(tx).items()],
    )
    tx.execute(f"UPDATE journal_meta SET value = {HEAD} WHERE name = 'totals_seq'")


def read(tx: Transaction) -> Totals:
    counts = _uncounted(tx)
    for kind, reason, count in tx.query("SELECT kind, reason, count FROM totals"):
        counts[kind, reason] += count
    by_kind: Counter[str] = Counter()
    for (kind, _), count in counts.items():
        by_kind[unescape(kind)] += count
    reasons = {unescape(reason): n for (kind, reason), n in counts.items() if kind == "failed"}
    return Totals(tx.query(f"SELECT {HEAD}")[0][0], dict(by_kind), reasons)


def _uncounted(tx: Transaction) -> Counter[tuple[str, str]]:
    """By kind and, for a failure, its reason class."""
    rows = tx.query(f"SELECT kind, count(*) FROM facts WHERE {_UNCOUNTED} GROUP BY kind")
    counts = Counter({(kind, ""): count for kind, count in rows})
    if counts.pop(("failed", ""), 0):
        for (data,) in tx.query(f"SELECT data FROM facts WHERE {_UNCOUNTED} AND kind = 'failed'"):
            fact = decode(data)
            counts["failed", escape(fact.reason_class) if isinstance(fact, Failed) else ""] += 1
    return counts
