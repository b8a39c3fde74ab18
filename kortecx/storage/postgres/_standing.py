"""A connection that is kept open for what its session holds: an advisory lock, or a LISTEN."""

import os
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg

_RECONNECT_S = 0.1
_STANDBY_S = 3.0  # less than the 5 s that owners get to return after a failover


class Standing:
    """Runs `statement` on a connection of its own, and again whenever that has to be remade.

    A standby can neither show others a lock nor listen. There it only waits, without haste, for
    the server to be promoted or for the address to lead to the primary.
    """

    def __init__(
        self,
        connect: Callable[[], psycopg.Connection[Any]],
        statement: str,
        on_news: Callable[[], None] = lambda: None,
    ) -> None:
        self.ready = threading.Event()
        """Set once the statement has run, or the server has turned out to be a standby."""
        self.on_standby = False
        self._connect = connect
        self._statement = statement
        self._on_news = on_news
        self._connection: psycopg.Connection[Any] | None = None
        self._stopping = threading.Event()
        self._impatient = threading.Event()
        self._looked = threading.Event()
        self._bell, self._ringer = socket.socketpair()
        self._thread = threading.Thread(target=self._keep, name="kortecx-postgres", daemon=True)
        self._thread.start()

    def _keep(self) -> None:
        with self._bell, self._ringer:
            while not self._stopping.is_set():
                with suppress(psycopg.Error), self._connect() as self._connection:
                    if self._begin(self._connection):
                        self._watch(self._connection)
                        # Closing frees a lock too, but only a moment after `stop` has returned.
                        self._connection.execute("SELECT pg_advisory_unlock_all()")
                if self.on_standby:
                    self._impatient.wait(_STANDBY_S)
                    self._impatient.clear()
                else:
                    self.ready.clear()
                    self._stopping.wait(_RECONNECT_S)

    def look_again(self, timeout_s: float) -> bool:
        """Whether the statement has run after one more try, on what was last a standby."""
        self._looked.clear()
        self._impatient.set()
        if self.on_standby:
            self._looked.wait(timeout_s)
        return not self.on_standby

    def _begin(self, connection: psycopg.Connection[Any]) -> bool:
        """Run the statement, and say whether this server could."""
        [(on_standby,)] = connection.execute("SELECT pg_is_in_recovery()")
        if not on_standby:
            connection.execute(self._statement)
        self.on_standby = on_standby
        self.ready.set()
        self._looked.set()
        return not on_standby

    def _watch(self, connection: psycopg.Connection[Any]) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            selector.register(self._bell, selectors.EVENT_READ)
            while not self._stopping.is_set():
                self._on_news()
                selector.select()
                connection.pgconn.consume_input()
                while connection.pgconn.notifies():
                    pass

    def stop(self) -> None:
        self._stopping.set()
        self._impatient.set()
        with suppress(OSError):
            self._ringer.send(b"!")
        if self._thread is not threading.current_thread():
            self._thread.join(2)

    def disown(self) -> None:
        """In a forked child: stop holding the parent's socket open, without a word on it."""
        if self._connection is not None and not self._connection.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._connection.fileno(), inheritable=False)
