"""Signs that a request from this machine was only passed on by a reverse proxy.

A proxy connects from loopback and may rewrite `Host`, so its callers would all count as local.
A plain TCP tunnel leaves no sign, and nothing here can see it.
"""

import os
import socket
import struct
import sys
from contextlib import suppress

from starlette.requests import HTTPConnection

_FORWARDING_HEADERS = frozenset(
    {
        *("forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "x-original-uri"),
        *("cf-connecting-ip", "cdn-loop", "x-envoy-internal", "x-envoy-expected-rq-timeout-ms"),
    }
)
PROXY_ACCOUNTS = frozenset({"www-data", "nginx", "http", "apache", "caddy", "haproxy", "nobody"})
"""The users that packaged proxies run as."""

# Linux's sock_diag interface, which says whose a connection's other end is.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST = 1
_ANY = 0xFFFF_FFFF
_UID_AT = 80


def sign_of_proxy(connection: HTTPConnection) -> str | None:
    """What shows that a proxy sent this request, in words, if anything does."""
    for name in connection.headers:
        if name in _FORWARDING_HEADERS or name.startswith("x-forwarded-"):
            return f"it has the header {name:.40}"
    if connection.scope.get("http_version") == "1.0":
        return "it is HTTP/1.0, as nginx sends"
    account = _other_account(connection)
    return f"it was sent by the user {account}" if account in PROXY_ACCOUNTS else None


def _other_account(connection: HTTPConnection) -> str | None:
    """The user that connected, where the system tells and it is not the gateway's own."""
    if sys.platform != "linux":
        return None
    import pwd  # which Windows lacks

    client = connection.client
    server = connection.scope.get("server")
    with suppress(OSError, KeyError, struct.error):
        uid = peer_uid(client, server) if client and server else None
        if uid is not None and uid != os.geteuid():
            return pwd.getpwuid(uid).pw_name
    return None


def peer_uid(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """The owner of the socket on this machine that is connected from `client` to `server`."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    addresses = [socket.inet_pton(family, host) for host, _ in (client, server)]
    query = (
        struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)  # in any state
        + struct.pack("!HH16s16s", client[1], server[1], *addresses)
        + struct.pack("=III", 0, _ANY, _ANY)  # on any interface, with any cookie
    )
    header = struct.pack("=IHHII", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + query)
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    if struct.unpack_from("=H", answer, 4)[0] != _SOCK_DIAG_BY_FAMILY:
        return None
    return int(struct.unpack_from("=I", answer, _UID_AT)[0])
