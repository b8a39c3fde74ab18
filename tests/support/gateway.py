"""Real gateways on loopback: in a thread, or in a process that can be killed."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
APP = "tests.support.deployed"


def eventually(check, timeout_s=60):
    """The first true result of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON.")

    value = json.loads(text, parse_constant=refuse)
    json.dumps(value, ensure_ascii=False).encode()  # fails on a lone surrogate
    return value


def ask(url, method, path, **options):
    """One plain HTTP request."""
    import httpx2

    return httpx2.request(method, url + path, trust_env=False, timeout=60, **options)


def agent_socket(url, name, **options):
    from websockets.sync.client import connect

    address = f"ws{url.removeprefix('http')}/v1/ws/agent/{name}"
    return connect(address, proxy=None, open_timeout=60, **options)


@contextlib.contextmanager
def raw_request(url, head, receive_buffer=None):
    """A socket that has sent the start of a request, and does nothing more unless told to."""
    with socket.socket() as peer:
        peer.settimeout(60)
        if receive_buffer:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        peer.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        first, *headers = head.split("\n")
        lines = [f"{first} HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]
        peer.sendall("\r\n".join(lines).encode())
        yield peer


@contextlib.contextmanager
def serving(store, *, wrap=None, **options):
    """The URL of a gateway on `store`. `options` are `create_app`'s, with dev mode by default.

    `wrap(gateway)` returns a host application to serve in its place.
    """
    from kortecx_server import GatewayLimits, create_app
    from kortecx_server._serve import Server, bind

    options.setdefault("dev_allow_local", not {"tokens", "authenticate"} & options.keys())
    gateway, ready = create_app(store, **options), threading.Event()
    server = Server(gateway, options.get("limits") or GatewayLimits(), ready.set)
    if wrap:
        server.config.app = wrap(gateway)
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            assert ready.wait(60), "The gateway did not start."
            if not wrap:
                gateway.start()
            yield url
        finally:
            server.should_exit = True
            thread.join(60)
            gateway.close()


class GatewayProcess:
    """`serve` in a child process, ready at `.url`. `tokens` are written as party:secret.

    `app` is as for `kortecx.open`, and other `options` are `serve`'s.
    """

    def __init__(self, location, *, app=None, port=0, tokens=(), stderr=None, **options):
        options.setdefault("dev_allow_local", not tokens)
        options.setdefault("listen", f"127.0.0.1:{port}")
        settings = json.dumps([str(location), app, list(tokens), options], default=str)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.gateway", settings],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        assert self.url, f"The gateway exited with status {self.process.wait()}."
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()
        self.process.stdout.close()


def _main():
    import kortecx
    from kortecx_server import Token, serve

    location, app, tokens, options = json.loads(sys.argv[1])
    with kortecx.open(location, app=app) as store:
        serve(
            store,
            tokens=[Token.parse(token) for token in tokens],
            on_ready=lambda url: print(url, flush=True),
            **options,
        )


if __name__ == "__main__":
    _main()
