"""A TCP relay on loopback to PostgreSQL. It counts messages, delays them or breaks at one."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """`url` reaches the same store as `location`, through the relay."""

    def __init__(self, location, delay_s=0):
        self._delay_s = delay_s
        parts = urlsplit(location)
        self._server = (parts.hostname, parts.port or 5432)
        self._listener = socket.create_server(("127.0.0.1", 0))
        login = "".join(parts.netloc.rpartition("@")[:2])
        self.url = parts._replace(
            netloc=f"{login}127.0.0.1:{self._listener.getsockname()[1]}"
        ).geturl()
        self.round_trips = 0
        """How often a client has sent something after an answer, on any connection."""
        self.bytes_sent = 0
        self.connections = 0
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
                self.connections += 1
                threading.Thread(target=self._requests, args=(client,), daemon=True).start()

    def _requests(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed = threading.Event()
            answered = threading.Event()
            answered.set()
            answers = threading.Thread(
                target=self._answers, args=(server, client, doomed, answered), daemon=True
            )
            answers.start()
            while message := client.recv(1 << 20):
                if answered.is_set():
                    answered.clear()
                    self.round_trips += 1
                self.bytes_sent += len(message)
                self.countdown -= 1
                if self.countdown == 0:
                    doomed.set()
                    if not self.delivered:
                        break
                self._delay()
                server.sendall(message)
            _hang_up(server)
            answers.join()

    def _answers(self, server, client, doomed, answered):
        with suppress(OSError):
            while (answer := server.recv(1 << 20)) and not doomed.is_set():
                answered.set()
                self._delay()
                client.sendall(answer)
        _hang_up(client)

    def _delay(self):
        if self._delay_s:
            time.sleep(self._delay_s)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
