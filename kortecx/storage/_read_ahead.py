"""Reading many small values that were stored one after another, as a run of own facts is.

Values are found by their hash, so each costs a search in an index at a random place. SQLite keeps
the rows themselves in the order in which they came, and reads a stretch of them ten times as fast.
"""

from collections.abc import Sequence

from blake3 import blake3

from kortecx.storage.engine import SqlBackend
from kortecx.storage.engine.content import ref_bytes
from kortecx.storage.protocols import Backend

_WORTH_IT_FROM = 100
_SAMPLED = 4
"""A value that was stored before lies elsewhere, so each end of the stretch is asked of several."""
_ROWS_PER_WANTED_MAX = 4


def get_in_order(backend: Backend, refs: Sequence[str]) -> dict[str, bytes]:
    """At least what `content.get_many` gives, for refs in the order that they were appended."""
    wanted = set(refs)
    found: dict[str, bytes] = {}
    are_many = len(wanted) >= _WORTH_IT_FROM
    if are_many and isinstance(backend, SqlBackend) and backend.db.dialect == "sqlite":
        # Each is filed under its own hash, so a damaged one is missed here and reported below.
        found = {blake3(data).hexdigest(): data for data in _stretch(backend, refs)}
    if missing := wanted.difference(found):
        found |= backend.content.get_many(missing)
    return found


def _stretch(store: SqlBackend, refs: Sequence[str]) -> list[bytes]:
    """The small values between the first and the last of `refs`, if those lie close together."""
    ends = {ref_bytes(ref) for ref in (*refs[:_SAMPLED], *refs[-_SAMPLED:])}
    sql = "SELECT rowid FROM contents WHERE root IS NULL AND ref IN (*)"
    places = [place for (place,) in store.db.query_in(sql, ends)]
    if not places:
        return []
    last = max(places)
    first = min(place for place in places if last - place <= _ROWS_PER_WANTED_MAX * len(refs))
    sql = "SELECT data FROM contents WHERE rowid BETWEEN ? AND ? AND typeof(data) = 'blob'"
    return [data for (data,) in store.db.query(sql, (first, last))]
