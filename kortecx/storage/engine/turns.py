"""The order of a session's turns.

A turn is a workflow's run that has a session, and is neither a re-run nor a child. It holds the
session while a process executes it, and while it is ready for one or under way. A turn that waits
for a person, a message or a time steps aside, or one unanswered approval would silence the chat.
"""

from msgspec import Struct

from kortecx.storage.engine.clock import timed
from kortecx.storage.engine.database import Database, escape, unescape
from kortecx.storage.engine.schema import HELD, OPEN_TURN, held

_IN_LINE = """({r}.parked = 0 AND {r}.barred = 0
    AND ({r}.claimable = 1 OR {r}.under_way = 1 OR {r}.wake_ms <= now_ms()))"""

HAS_ITS_TURN = f"""(NOT ({OPEN_TURN.format(r="r.")}) OR NOT EXISTS (
    SELECT 1 FROM runs o WHERE o.session = r.session AND {OPEN_TURN.format(r="o.")}
    AND o.run != r.run AND ({held("o")} OR (o.run < r.run AND {_IN_LINE.format(r="o")}))))"""
"""Whether nothing in its session keeps a worker from taking the run `r`."""


class Turn(Struct, frozen=True):
    """A turn that holds its session, or is in line for it."""

    run_id: str
    name: str
    held: bool
    queued: bool
    under_way: bool


class SqlTurns:
    """Reads of who is in line."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def in_line(self, session: str) -> list[Turn]:
        """Oldest first."""
        sql = f"""SELECT run_id, name, {HELD}, queued, under_way FROM runs r
            WHERE session = ? AND {OPEN_TURN.format(r="r.")}
            AND ({HELD} OR {_IN_LINE.format(r="r")}) ORDER BY run"""
        rows = self._db.query(timed(self._db, sql), (escape(session),))
        return [
            Turn(run_id, unescape(name), bool(is_held), bool(queued), bool(under_way))
            for run_id, name, is_held, queued, under_way in rows
        ]

    def held(self, session: str) -> list[str]:
        """The ids of the turns that live processes own, oldest first."""
        sql = f"""SELECT run_id FROM runs r
            WHERE session = ? AND {OPEN_TURN.format(r="r.")} AND {HELD} ORDER BY run"""
        return [run_id for (run_id,) in self._db.query(timed(self._db, sql), (escape(session),))]
