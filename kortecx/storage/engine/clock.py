"""The time by which leases end and runs wake: the database's, unless the store was given a clock.

Hosts disagree about the time, and all of them can ask the database.
"""

from kortecx.storage.engine.database import Database


def timed(db: Database, sql: str) -> str:
    """`sql`, with `now_ms()` standing for the time on the store's own clock if it has one."""
    if db.clock is None:
        return sql
    return sql.replace("now_ms()", f"CAST({int(db.clock())} AS BIGINT)")


def now_ms(db: Database) -> int:
    """Milliseconds since 1970 began, in UTC."""
    return int(db.clock() if db.clock else db.query("SELECT now_ms()")[0][0])
