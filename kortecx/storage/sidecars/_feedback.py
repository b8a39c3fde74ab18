"""Ratings of answers. They are advice: no digest, id or fact depends on them."""

import re
from collections.abc import Callable, Collection
from functools import partial
from operator import methodcaller
from typing import TypeVar, get_args

import msgspec

from kortecx.errors import InvalidInput, TooLarge
from kortecx.facts import check_name
from kortecx.storage.engine import Database
from kortecx.storage.engine.database import Row, Transaction, bounded, escape, unescape
from kortecx.storage.engine.schema import Migrations
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars._paging import check_limit, missing_runs
from kortecx.storage.sidecars._rows import FeedbackPage, FeedbackRow, Rating
from kortecx.storage.sidecars.files import Damaged, built_in, is_absent, with_sidecar

T = TypeVar("T")

COMMENT_CHARS_MAX = 64_000

MIGRATIONS: Migrations = (
    (
        "INSERT INTO feedback_meta VALUES ('seq', 0)",
        # `run_known`: the store had the run then, so its absence now means that it was pruned.
        """CREATE TABLE feedback_rows (
            seq {int} PRIMARY KEY, message_id {text} NOT NULL UNIQUE, rating {text} NOT NULL,
            comment {text} NOT NULL, run_id {text}, submitted_by {text} NOT NULL,
            at_ms {int} NOT NULL, run_known {int} NOT NULL)""",
        "CREATE INDEX feedback_by_run ON feedback_rows (run_id, seq)",
    ),
    (
        # One rating for each submitter. SQLite cannot drop a constraint, so the table is rebuilt.
        """CREATE TABLE feedback_by_submitter (
            seq {int} PRIMARY KEY, message_id {text} NOT NULL, rating {text} NOT NULL,
            comment {text} NOT NULL, run_id {text}, submitted_by {text} NOT NULL,
            at_ms {int} NOT NULL, run_known {int} NOT NULL, UNIQUE (message_id, submitted_by))""",
        "INSERT INTO feedback_by_submitter SELECT * FROM feedback_rows",
        "DROP TABLE feedback_rows",
        "ALTER TABLE feedback_by_submitter RENAME TO feedback_rows",
        "CREATE INDEX feedback_by_run ON feedback_rows (run_id, seq)",
    ),
)
_TABLES = ("feedback_rows",)
_COLUMNS = "seq, message_id, rating, comment, run_id, submitted_by, at_ms"
_NEXT_SEQ = "UPDATE feedback_meta SET value = value + 1 WHERE name = 'seq' RETURNING value"
_PAGE = 200


class Feedback:
    """One rating for each message and submitter. Safe in any thread or process."""

    def __init__(self, backend: Backend) -> None:
        self._backend = built_in(backend, "Feedback")

    def submit(
        self,
        message_id: str,
        rating: Rating,
        *,
        submitted_by: str,
        run_id: str | None = None,
        comment: str = "",
    ) -> FeedbackRow:
        """Rate a message, in place of this submitter's earlier rating. Any id is accepted."""
        check_name(message_id, "A message id")
        check_name(submitted_by, "The submitter")
        _check(rating, run_id, comment)
        known = self._backend.journal.run(run_id or message_id) is not None
        if known:
            run_id = run_id or message_id
        row = (escape(message_id), rating, escape(comment), run_id, escape(submitted_by))

        def upsert(tx: Transaction) -> FeedbackRow:
            taken = tx.query(_NEXT_SEQ)  # This row is also the lock between submitters.
            if not taken:
                raise _damaged()
            tx.execute(
                "DELETE FROM feedback_rows WHERE message_id = ? AND submitted_by = ?",
                (escape(message_id), escape(submitted_by)),
            )
            sql = f"""INSERT INTO feedback_rows VALUES (?, ?, ?, ?, ?, ?, now_ms(), ?)
                RETURNING {_COLUMNS}"""
            return _row(tx.query(sql, (*taken[0], *row, int(known)))[0])

        return self._with(lambda db: db.write(upsert, exclusive=False))

    def list(
        self, *, run_id: str | None = None, before_seq: int | None = None, limit: int = 50
    ) -> FeedbackPage:
        """Newest first."""
        terms: dict[str, object] = {"seq < ?": bounded(before_seq)}
        if run_id is not None:
            terms["run_id = ?"] = escape(run_id)
        sql = f"""SELECT {_COLUMNS} FROM feedback_rows WHERE {" AND ".join(terms)}
            ORDER BY seq DESC LIMIT ?"""
        params = (*terms.values(), bounded(check_limit(limit) + 1))
        if is_absent(self._backend, "feedback"):
            return FeedbackPage([], has_more=False)
        rows = self._with(lambda db: [_row(row) for row in db.query(sql, params)])
        return FeedbackPage(rows[:limit], len(rows) > limit)

    def erase_comments(self, run_ids: Collection[str], *, dry_run: bool = False) -> int:
        """Blank the comments on these runs, leave no copy of them, and say how many there were."""
        action = "SELECT seq FROM feedback_rows {}"
        if not dry_run:
            action = "UPDATE feedback_rows SET comment = '' {} RETURNING seq"

        def blank(tx: Transaction) -> int:
            wheres = (f"WHERE comment <> '' AND {c} IN (*)" for c in ("run_id", "message_id"))
            return len(
                {row for where in wheres for row in tx.query_in(action.format(where), run_ids)}
            )

        def erase(db: Database) -> int:
            if dry_run:
                return db.read(blank)
            count = db.write(blank, exclusive=False)
            db.compact(_TABLES)  # Even for none: an overwritten comment may lie in a free page.
            return count

        return 0 if is_absent(self._backend, "feedback") else self._with(erase)

    def forget_pruned(self) -> None:
        """Remove the ratings of runs that the journal no longer has."""
        sql = "DELETE FROM feedback_rows WHERE run_known = 1 AND run_id IN (*) RETURNING seq"

        def forget(db: Database) -> None:
            for run_ids in missing_runs(self._backend.db, db, "feedback_rows"):
                db.write(methodcaller("query_in", sql, run_ids), exclusive=False)
            db.compact(_TABLES)

        if not is_absent(self._backend, "feedback"):
            self._with(forget)

    def copy_to(self, other: "Feedback") -> int:
        """Give another store these ratings, unless its own are newer. Says how many it then has."""
        select = "SELECT * FROM feedback_rows WHERE seq > ? ORDER BY seq LIMIT ?"
        changed = ("seq", "rating", "comment", "run_id", "at_ms", "run_known")
        upsert = f"""INSERT INTO feedback_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (message_id, submitted_by) DO UPDATE
            SET {", ".join(f"{column} = excluded.{column}" for column in changed)}
            WHERE excluded.at_ms >= feedback_rows.at_ms"""
        advance = "UPDATE feedback_meta SET value = value + ? WHERE name = 'seq' RETURNING value"

        def merge(source: Transaction, tx: Transaction) -> int:
            [(first,)], last = tx.query(advance, (0,)), 0
            while rows := source.query(select, (last, _PAGE)):
                tx.many(upsert, [(first + seq, *rest) for seq, *rest in rows])
                last = rows[-1][0]
            tx.query(advance, (last,))
            return int(tx.query("SELECT count(*) FROM feedback_rows")[0][0])

        if is_absent(self._backend, "feedback"):
            return 0
        ours, theirs = self._with(_read_through), other._with(_read_through)
        count = ours.read(lambda source: theirs.write(partial(merge, source), exclusive=False))
        theirs.compact(_TABLES)
        return count

    def _with(self, work: Callable[[Database], T]) -> T:
        return with_sidecar(self._backend, "feedback", MIGRATIONS, work, keep_damaged=True)


def _read_through(db: Database) -> Database:
    """Brings out damage while it is still clear which of two stores has it."""
    db.query("SELECT max(comment) FROM feedback_rows")
    return db


def _check(rating: object, run_id: object, comment: object) -> None:
    if rating not in get_args(Rating):
        raise InvalidInput(f'A rating is "up" or "down", not {rating!r:.40}.')
    if run_id is not None and not (
        isinstance(run_id, str) and re.fullmatch("[0-9a-f]{32}", run_id)
    ):
        raise InvalidInput(f"A run id is 32 lowercase hex digits, not {run_id!r:.80}.")
    if not isinstance(comment, str):
        raise InvalidInput(f"A comment must be text, not {type(comment).__name__}.")
    if len(comment) > COMMENT_CHARS_MAX:
        raise TooLarge(
            f"The comment has {len(comment):,} characters; shorten it to {COMMENT_CHARS_MAX:,}."
        )


def _damaged() -> Damaged:
    return Damaged("The feedback tables are damaged; restore them from a backup.")


def _row(row: Row) -> FeedbackRow:
    try:
        fields = [unescape(item) if isinstance(item, str) else item for item in row]
        return msgspec.convert(
            dict(zip(FeedbackRow.__struct_fields__, fields, strict=True)), FeedbackRow
        )
    except (msgspec.ValidationError, ValueError) as error:
        raise _damaged() from error
