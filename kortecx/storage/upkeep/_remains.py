"""What an erasure cannot remove, because something that stays holds it too."""

from collections.abc import Collection

from msgspec import Struct

from kortecx.storage.engine import chunks
from kortecx.storage.engine.database import Reader
from kortecx.storage.upkeep._pages import pages
from kortecx.storage.upkeep._reports import Remaining

LISTED_MAX = 100
_HOLDERS_MAX = 5
_UPLOADED = "EXISTS (SELECT 1 FROM uploads u WHERE u.ref = c.ref)"


class Families(Struct, frozen=True):
    """Those with a run that has this value in this column of the index, and all they spawned."""

    column: str
    value: str

    @property
    def sql(self) -> str:
        return f"""(WITH RECURSIVE chosen (family) AS (
            SELECT family FROM runs WHERE {self.column} = ?
            UNION SELECT child.family FROM chosen JOIN runs parent ON parent.family = chosen.family
                JOIN runs child ON child.parent_run = parent.run_id AND child.mode = 'durable'
            ) SELECT family FROM chosen)"""


class Remains(Struct, frozen=True):
    removed: int
    kept: int
    listed: list[Remaining]
    sharing_runs: list[str]


def remains(
    tx: Reader, families: Families, refs: Collection[bytes], quotes: Collection[bytes]
) -> Remains:
    """What a sweep will make of `refs`, once these families hold nothing and `quotes` are gone."""
    others = f"holds h JOIN runs r USING (run) WHERE r.family NOT IN {families.sql}"

    def holders(ref: bytes) -> list[str]:
        sql = f"SELECT r.run_id FROM {others} AND h.ref = ? ORDER BY h.run LIMIT {_HOLDERS_MAX}"
        return [run_id for (run_id,) in tx.query(sql, (families.value, ref))]

    rows = tx.query_in(
        f"""SELECT ref, root, {_UPLOADED}, EXISTS (SELECT 1 FROM {others} AND h.ref = c.ref)
        FROM contents c WHERE ref IN (*)""",
        refs,
        (families.value,),
    )
    kept = sorted((ref, bool(uploaded)) for ref, _, uploaded, held in rows if uploaded or held)
    roots = [root for _, root, uploaded, held in rows if root and not (uploaded or held)]
    sharing: set[str] = set()
    for ref in _with_chunks_of(tx, roots).difference(refs, quotes):
        if len(sharing) < LISTED_MAX:
            sharing.update(holders(ref))
    return Remains(
        removed=len(rows) - len(kept),
        kept=len(kept),
        listed=[Remaining(ref.hex(), holders(ref), up) for ref, up in kept[:LISTED_MAX]],
        sharing_runs=sorted(sharing)[:LISTED_MAX],
    )


def _with_chunks_of(tx: Reader, roots: Collection[bytes]) -> set[bytes]:
    """The values that have a chunk in common with one of these trees."""
    if not roots:
        return set()
    touched: set[bytes] = set()
    chunks.mark(tx, roots, touched)
    branches = pages(tx, "chunks", ("id",), ("level", "data"), where="level > 0")
    for _, id, data in sorted((level, id, data) for rows in branches for id, level, data in rows):
        if not touched.isdisjoint(chunks.children(data)):
            touched.add(id)
    values = pages(tx, "contents", ("ref",), ("root",), where="root IS NOT NULL")
    return {ref for rows in values for ref, root in rows if root in touched}
