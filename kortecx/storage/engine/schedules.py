"""Since when each schedule has been in force. The slots that it fired are runs, found by key."""

from kortecx.storage.engine.database import Database, Transaction, escape


class SqlSchedules:
    """Remembers when a worker first had each schedule."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def in_force_since_ms(self, workflow: str, rule: str, now_ms: int) -> int:
        """If the workflow had no schedule, or had another `rule`, this one begins now."""
        name = escape(workflow)
        stored_rule = escape(rule)
        find = "SELECT since_ms FROM schedules WHERE name = ? AND rule = ?"

        def begin(tx: Transaction) -> int:
            if rows := tx.query(find, (name, stored_rule)):
                return int(rows[0][0])
            tx.execute("DELETE FROM schedules WHERE name = ?", (name,))
            tx.execute("INSERT INTO schedules VALUES (?, ?, ?)", (name, stored_rule, now_ms))
            return now_ms

        rows = self._db.query(find, (name, stored_rule))
        return int(rows[0][0]) if rows else self._db.write(begin)
