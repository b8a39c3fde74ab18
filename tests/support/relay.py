"""A TCP relay on loopback that can break a connection to PostgreSQL at a chosen message."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """`url` reaches the same store as `location`, through the relay."""

    def __init__(self, location):
        parts = urlsplit(location)
        self._server = (parts.hostname, parts.port or 5432)
        self._listener = socket.create_server(("127.0.0.1", 0))
        login = "".join(parts.netloc.rpartition("@")[:2])
        self.url = parts._replace(
            netloc=f"{login}127.0.0.1:{self._listener.getsockname()[1]}"
        ).geturl()
        self.countdown = 0
        """Break the connection that sends the message this many from now."""
        self.delivered = True
        """Whether that message reaches the server, so that only its answer is lost."""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._requests, args=(client,), daemon=True).start()

    def _requests(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed = threading.Event()
            answers = threading.Thread(target=_answers, args=(server, client, doomed), daemon=True)
            answers.start()
            while message := client.recv(1 << 20):
                self.countdown -= 1
                if self.countdown == 0:
                    doomed.set()
                    if not self.delivered:
                        break
                server.sendall(message)
            _hang_up(server)
            answers.join()


def _answers(server, client, doomed):
    with suppress(OSError):
        while (answer := server.recv(1 << 20)) and not doomed.is_set():
            client.sendall(answer)
    _hang_up(client)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
