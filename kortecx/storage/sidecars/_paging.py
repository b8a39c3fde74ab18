"""Paging that both sidecars share."""

from collections.abc import Iterator

from kortecx.errors import InvalidInput
from kortecx.storage.engine.database import Reader

_RUNS_PER_PAGE = 200


def check_limit(limit: int) -> int:
    if type(limit) is not int or limit < 1:
        raise InvalidInput(f"limit must be a whole number from 1 up, not {limit!r:.40}.")
    return limit


def missing_runs(journal: Reader, sidecar: Reader, table: str) -> Iterator[list[str]]:
    """The run ids in a sidecar's table that the journal does not have, a page at a time."""
    sql = f"SELECT DISTINCT run_id FROM {table} WHERE run_id > ? ORDER BY run_id LIMIT ?"
    after = ""
    while page := [run_id for (run_id,) in sidecar.query(sql, (after, _RUNS_PER_PAGE))]:
        rows = journal.query_in("SELECT run_id FROM runs WHERE run_id IN (*)", page)
        if missing := set(page).difference(run_id for (run_id,) in rows):
            yield sorted(missing)
        after = page[-1]
