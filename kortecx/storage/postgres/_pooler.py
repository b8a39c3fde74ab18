"""Finding out, without leaving a trace there, whether a pooler shares sessions between clients."""

from collections.abc import Callable
from typing import Any

import psycopg

_ROUNDS = 4


def shares_sessions(
    first: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]]
) -> bool:
    """Whether `first`, a new connection, goes through a pooler in transaction or statement mode.

    Such a pooler lends a server process for one transaction at a time. So either two clients
    meet the same process, or one client meets two. In session mode neither can happen.
    """
    # A pooler makes up the process id that it greets a client with.
    if _server_process(first) == first.info.backend_pid:
        return False
    with connect() as second:
        met: dict[psycopg.Connection[Any], set[int]] = {first: set(), second: set()}
        for _ in range(_ROUNDS):
            # Twice in a row, for a pooler that lends two processes in turn.
            for client in (first, first, second, second):
                met[client].add(_server_process(client))
    return len(met[first]) > 1 or len(met[second]) > 1 or met[first] == met[second]


def _server_process(connection: psycopg.Connection[Any]) -> int:
    [(pid,)] = connection.execute("SELECT pg_backend_pid()", prepare=False)
    return int(pid)
