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


class Standing:
    """Runs `statement` on a connection of its own, and again whenever that has to be remade."""

    def __init__(
        self,
        connect: Callable[[], psycopg.Connection[Any]],
        statement: str,
        on_news: Callable[[], None] = lambda: None,
    ) -> None:
        self.ready = threading.Event()
        self._connect, self._statement, self._on_news = connect, statement, on_news
        self._connection: psycopg.Connection[Any] | None = None
        self._stopping = threading.Event()
        self._bell, self._ringer = socket.socketpair()
        self._thread = threading.Thread(target=self._keep, name="kortecx-postgres", daemon=True)
        self._thread.start()

    def _keep(self) -> None:
        with self._bell, self._ringer:
            while not self._stopping.is_set():
                with suppress(psycopg.Error), self._connect() as self._connection:
                    self._connection.execute(self._statement)
                    self.ready.set()
                    self._watch(self._connection)
                    # Closing frees a lock too, but only a moment after `stop` has returned.
                    self._connection.execute("SELECT pg_advisory_unlock_all()")
                self.ready.clear()
                self._stopping.wait(_RECONNECT_S)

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
        with suppress(OSError):
            self._ringer.send(b"!")
        if self._thread is not threading.current_thread():
            self._thread.join(2)

    def disown(self) -> None:
        """In a forked child: stop holding the parent's socket open, without a word on it."""
        if self._connection is not None and not self._connection.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._connection.fileno(), inheritable=False)
