"""Counts of facts. Appends do not keep them; now and then one adds in all that came since."""

from collections import Counter

from kortecx.facts import Failed, decode
from kortecx.storage.engine.database import INT_MAX, Reader, Transaction, escape, unescape
from kortecx.storage.engine.schema import HEAD
from kortecx.storage.protocols import Totals

ROLL_UP_EVERY = 256


def is_due(before: int, after: int) -> bool:
    """Whether the append that moved the head from `before` to `after` should roll up."""
    return before // ROLL_UP_EVERY != after // ROLL_UP_EVERY


def roll_up(tx: Transaction) -> None:
    """Bring the `totals` table up to the head. Do this before deleting facts."""
    tx.many(
        "INSERT INTO totals VALUES (?, ?, ?) "
        "ON CONFLICT (kind, reason) DO UPDATE SET count = totals.count + excluded.count",
        [(*key, number) for key, number in _uncounted(tx).items()],
    )
    tx.execute(f"UPDATE journal_meta SET value = {HEAD} WHERE name = 'totals_seq'")


def read(tx: Transaction) -> Totals:
    counts = _uncounted(tx)
    for kind, reason, number in tx.query("SELECT kind, reason, count FROM totals"):
        counts[kind, reason] += number
    by_kind: Counter[str] = Counter()
    for (kind, _), number in counts.items():
        by_kind[unescape(kind)] += number
    reasons = {unescape(reason): n for (kind, reason), n in counts.items() if kind == "failed"}
    return Totals(tx.query(f"SELECT {HEAD}")[0][0], dict(by_kind), reasons)


def counted_through(db: Reader) -> int:
    """The seq up to which the `totals` table has counted."""
    return int(db.query("SELECT value FROM journal_meta WHERE name = 'totals_seq'")[0][0])


def count(db: Reader, since: int, until: int) -> Counter[tuple[str, str]]:
    """The facts after `since` and up to `until`, by kind and, for a failure, its reason class."""
    facts = "FROM facts WHERE seq > ? AND seq <= ?"
    rows = db.query(f"SELECT kind, count(*) {facts} GROUP BY kind", (since, until))
    counts = Counter({(kind, ""): number for kind, number in rows})
    if counts.pop(("failed", ""), 0):
        for (data,) in db.query(f"SELECT data {facts} AND kind = 'failed'", (since, until)):
            fact = decode(data)
            counts["failed", escape(fact.reason_class) if isinstance(fact, Failed) else ""] += 1
    return counts


def _uncounted(tx: Transaction) -> Counter[tuple[str, str]]:
    return count(tx, counted_through(tx), INT_MAX)
