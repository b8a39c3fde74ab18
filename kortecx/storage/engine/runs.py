"""Reads of the run index and the pending index."""

import msgspec

from kortecx.storage.engine.clock import timed
from kortecx.storage.engine.database import Database, Params, Row, bounded, escape, unescape
from kortecx.storage.engine.index import key_id
from kortecx.storage.engine.schema import HELD
from kortecx.storage.protocols import KeyRow, Pending, PendingKind, RunQuery, RunRow

_RUNS = f"""SELECT r.run_id, r.name, r.mode, r.status, r.queued, {HELD}, r.erased, r.run,
    r.registered_ms, f.seq, r.ended_seq, r.ended_ms, f.idx + 1, f.head, r.family, r.source_run,
    r.parent_run, r.session, r.tags
    FROM ({{}}) AS r LEFT JOIN facts f ON f.seq = (SELECT max(seq) FROM facts WHERE run = r.run)"""
_PENDING = """SELECT p.seq, (SELECT run_id FROM runs WHERE run = p.run), p.step, p.approval_id
    FROM pending p"""
# If the run at that seq has been pruned, the one stored next marks its place.
_STARTED_BEFORE = """(registered_ms, run) < (
    SELECT mark.registered_ms, mark.run FROM runs mark WHERE mark.run >= ?
    ORDER BY mark.run LIMIT 1)"""
_NARROW = ("session", "family", "source_run", "parent_run")
_AFTER_ALL = "\U0010ffff"

_decode_tags = msgspec.json.Decoder(tuple[str, ...]).decode


class RunIndex:
    """The half of a `Journal` that is answered without reading facts."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def run(self, run_id: str) -> RunRow | None:
        rows = self._rows("SELECT * FROM runs WHERE run_id = ?", (escape(run_id),), "run")
        return rows[0] if rows else None

    def runs(self, query: RunQuery, limit: int | None = None) -> list[RunRow]:
        terms: dict[str, object] = {}
        for column in _NARROW:
            if (value := getattr(query, column)) is not None:
                terms[f"{column} = ?"] = escape(value)
        if query.id_prefix:
            terms["run_id >= ?"] = escape(query.id_prefix)
            terms["run_id < ?"] = escape(query.id_prefix) + _AFTER_ALL
        source = "runs"
        if query.tag is not None:
            source = "runs JOIN run_tags USING (run)" if terms else "run_tags JOIN runs USING (run)"
            terms["tag = ?"] = escape(query.tag)
        # A name or status is shared by many runs, so its index is kept from a narrower one's job.
        unindexed = " || ''" if terms else ""
        for column in ("name", "status"):
            if (value := getattr(query, column)) is not None:
                terms[f"{column}{unindexed} = ?"] = escape(value)
        if query.before_seq is not None and query.by_time:
            terms[_STARTED_BEFORE] = bounded(query.before_seq)
        elif query.before_seq is not None:
            terms["run < ?"] = bounded(query.before_seq)
        where = f"WHERE {' AND '.join(terms)}" if terms else ""
        order = "registered_ms DESC, run" if query.by_time else "run"
        chosen = f"SELECT * FROM {source} {where} ORDER BY {order} DESC LIMIT ?"
        return self._rows(chosen, (*terms.values(), bounded(limit)), order.replace(", ", ", r."))

    def failed_runs(self, *, before_seq: int | None = None, limit: int) -> list[RunRow]:
        chosen = """SELECT * FROM runs WHERE status = 'failed' AND ended_seq < ?
            ORDER BY ended_seq DESC LIMIT ?"""
        return self._rows(chosen, (bounded(before_seq), bounded(limit)), "ended_seq")

    def _rows(self, chosen: str, params: Params, order: str) -> list[RunRow]:
        sql = f"{_RUNS.format(chosen)} ORDER BY r.{order} DESC"
        rows = self._db.query(timed(self._db, sql), params)
        return [_run_row(row) for row in rows]

    def key(self, name: str, key: str) -> KeyRow | None:
        rows = self._db.query(
            """SELECT k.run_id, k.args_ref, r.run IS NULL
            FROM run_keys k LEFT JOIN runs r ON r.run_id = k.run_id WHERE k.key_id = ?""",
            (key_id(name, key),),
        )
        return KeyRow(rows[0][0], rows[0][1], bool(rows[0][2])) if rows else None

    def pending(
        self,
        kind: PendingKind,
        *,
        run_id: str | None = None,
        before_seq: int | None = None,
        limit: int | None = None,
    ) -> list[Pending]:
        where = "p.kind = ? AND p.waiting = 1"
        params: list[object] = [kind, bounded(before_seq), bounded(limit)]
        if run_id is not None:
            # `+ 0` keeps the planner from walking every other run's pending rows.
            where = "p.run = (SELECT run FROM runs WHERE run_id = ?) AND p.kind = ? "
            where += "AND p.waiting + 0 = 1"
            params.insert(0, escape(run_id))
        sql = f"{_PENDING} WHERE {where} AND p.seq < ? ORDER BY p.seq DESC LIMIT ?"
        return [_pending(*row) for row in self._db.query(sql, params)]

    def approval(self, id_prefix: str) -> list[Pending]:
        rows = self._db.query(
            f"{_PENDING} WHERE approval_id >= ? AND approval_id < ? ORDER BY approval_id LIMIT 2",
            (escape(id_prefix), escape(id_prefix) + _AFTER_ALL),
        )
        return [_pending(*row) for row in rows]


def _pending(seq: int, run_id: str, step: str, approval_id: str | None) -> Pending:
    return Pending(seq, run_id, unescape(step), approval_id and unescape(approval_id))


def _run_row(row: Row) -> RunRow:
    run_id, name, mode, status, queued, held, erased, run, registered_ms, last_seq = row[:10]
    ended_seq, ended_ms, count, head, family, source_run, parent_run, session, tags = row[10:]
    return RunRow(
        run_id=run_id,
        name=unescape(name),
        mode=mode,
        status=status,
        queued=bool(queued),
        held=bool(held),
        erased=bool(erased),
        registered_seq=run,
        registered_ms=registered_ms,
        last_seq=last_seq or run,
        ended_seq=ended_seq,
        ended_ms=ended_ms,
        count=count or 0,
        head=head or b"",
        family=unescape(family),
        source_run=source_run and unescape(source_run),
        parent_run=parent_run and unescape(parent_run),
        session=session and unescape(session),
        tags=_decode_tags(tags),
    )
