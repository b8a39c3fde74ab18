"""An append, worked out in full before the server hears of it.

The engine's rules run here, against the run as this process last saw it. What they would do to
the database is noted instead of done, and the server checks that the run is still as it was seen.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import astuple

from kortecx.facts import CHAIN_START, Own
from kortecx.storage.engine.batch import Batch
from kortecx.storage.engine.database import Params, Row
from kortecx.storage.engine.index import State
from kortecx.storage.engine.writer import Appender, RunEnd

_ABOVE_EVERY_SEQ = 2**62


class _FutureSeq(int):
    """Stands for a seq that the server has yet to give out, and sorts after every real one."""

    @property
    def place(self) -> int:
        """Which of the batch's facts will have it, from 1."""
        return self - _ABOVE_EVERY_SEQ


# How a statement reads a parameter of each type. `$1` is the seq before the batch's first, and
# `$2` is the list of parameters, as JSON. No parameter is ever part of the SQL, which the server
# may log.
_PARAMETERS = {
    type(None): "NULL",
    _FutureSeq: "($1 + ($2 ->> {})::bigint)",
    int: "($2 ->> {})::bigint",
    float: "($2 ->> {})::float8",
    str: "($2 ->> {})",
    bytes: "decode($2 ->> {}, 'base64')",
}


class Statement(NamedTuple):
    """One change to the index, or one query that must find nothing."""

    sql: str
    params: list[object]
    is_query: bool


class _NotedChanges:
    """The engine's `Changes`, kept for the server to make."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []

    def execute(self, sql: str, params: Params = ()) -> None:
        self._note(sql, params, is_query=False)

    def many(self, sql: str, rows: Iterable[Params]) -> None:
        for params in rows:
            self.execute(sql, params)

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        self._note(sql, params, is_query=True)
        return []

    def _note(self, sql: str, params: Params, *, is_query: bool) -> None:
        sent = [param.place if type(param) is _FutureSeq else param for param in params]
        self.statements.append(Statement(_for_server(sql, *map(type, params)), sent, is_query))


@lru_cache(512)
def _for_server(sql: str, *types: type) -> str:
    readers = iter([_PARAMETERS[_base(kind)].format(at) for at, kind in enumerate(types)])
    return re.sub(r"\?", lambda _: next(readers), sql)


def _base(kind: type) -> type:
    """A host may name a run or a tag with a subclass of `str`, such as a `StrEnum`."""
    return next(base for base in kind.__mro__ if base in _PARAMETERS)


class PreparedAppend:
    """A batch for a run that ends at `end`, or for a new run if that is None."""

    def __init__(self, appender: Appender, batch: Batch, end: RunEnd | None) -> None:
        self.batch = batch
        self.end = end
        self.count_before = end.count if end else 0
        self.heads = batch.heads(self.count_before, end.head if end else CHAIN_START)
        seqs = [_FutureSeq(_ABOVE_EVERY_SEQ + place) for place in range(1, len(self.heads) + 1)]
        noted = _NotedChanges()
        self._state = appender.change_index(noted, batch, end, seqs)
        self.statements = noted.statements

    @property
    def must_flush_unseen(self) -> bool:
        """Whether nobody may see these facts until they are on disk.

        Others take a run's start, its end, a decision or a host's own fact as settled, and act on
        it. Only the owner builds on a step, and it waits for the flush whoever else has seen it.
        """
        batch = self.batch
        if not batch.flush:
            return False
        return batch.lease is None or batch.lets_go or Own in map(type, batch.facts)

    def end_after(self, seq_before: int) -> RunEnd:
        """Where the run ends once the server has numbered the batch from `seq_before + 1`."""
        state = self._state
        if self.statements:
            columns: list[Any] = [
                seq_before + column.place if type(column) is _FutureSeq else column
                for column in astuple(state)
            ]
            state = State(*columns)
        return RunEnd(
            run=self.end.run if self.end else seq_before + 1,
            seq=seq_before + len(self.heads),
            count=self.count_before + len(self.heads),
            head=self.heads[-1],
            state=state,
        )
