"""Who is calling, and whether they may."""

import base64
import hashlib
import hmac
import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

import attrs
from starlette.requests import HTTPConnection

from kortecx.errors import Denied, InvalidInput
from kortecx.facts import check_name
from kortecx.operations.wire import is_loopback
from kortecx.user import local_user
from kortecx_server._proxies import sign_of_proxy

SECRET_CHARS_MIN = 16
SUBPROTOCOL = "kortecx.v1"
TOKEN_SUBPROTOCOL = "kortecx.token."


class Unidentified(Denied):
    """No token, or a wrong one: 401 rather than 403."""


@attrs.frozen
class Caller:
    """Someone who has been let in. Uploads, ratings and decisions are recorded under `party`."""

    party: str = attrs.field(validator=lambda _, __, party: check_name(party, "A party"))
    read_only: bool = False


Authenticate: TypeAlias = Callable[[HTTPConnection], Awaitable[Caller | None]]


@attrs.frozen
class Token:
    """A bearer token, and the party that it stands for."""

    party: str = attrs.field(validator=lambda _, __, party: check_name(party, "A token's party"))
    secret: str = attrs.field(repr=False)
    read_only: bool = False

    def __attrs_post_init__(self) -> None:
        secret = self.secret
        if len(secret) < SECRET_CHARS_MIN or not all("!" <= c <= "~" for c in secret):
            raise InvalidInput(
                f"A token's secret needs {SECRET_CHARS_MIN} or more printable ASCII characters "
                "and no spaces. `openssl rand -hex 24` makes one."
            )

    @classmethod
    def parse(cls, text: str) -> "Token":
        """From `party:secret` or `party:secret:read-only`."""
        match text.strip().split(":"):
            case [party, secret]:
                return cls(party, secret)
            case [party, secret, "read-only"]:
                return cls(party, secret, read_only=True)
        raise InvalidInput("A token is written party:secret or party:secret:read-only.")


def read_tokens(path: str | os.PathLike[str]) -> list[Token]:
    """The tokens in a file, one a line. Blank lines and lines that start with # are skipped."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InvalidInput(f"The token file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"The token file {path} is not UTF-8 text.") from None
    tokens = []
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                tokens.append(Token.parse(line))
            except InvalidInput as error:
                raise InvalidInput(f"{path}, line {number}: {error}") from None
    return tokens


class Access:
    def __init__(
        self,
        *,
        dev_allow_local: bool,
        tokens: Iterable[Token],
        authenticate: Authenticate | None,
        allow_origins: Iterable[str],
    ) -> None:
        self._tokens = [(_digest(t.secret.encode()), Caller(t.party, t.read_only)) for t in tokens]
        self._authenticate = authenticate
        self.local = Caller(local_user()) if dev_allow_local else None
        self.origins = [_origin(origin) for origin in allow_origins]
        if not (self.local or self._tokens or authenticate):
            raise InvalidInput(
                "The gateway has no access mode. Pass --dev-allow-local to trust this machine, "
                "or give it tokens."
            )
        if len(dict(self._tokens)) < len(self._tokens):
            raise InvalidInput("Two tokens have the same secret. Give each its own.")

    async def admit(self, connection: HTTPConnection, *, writes: bool) -> Caller:
        caller = await self._identify(connection)
        if writes and caller.read_only:
            raise Denied(f"{caller.party} may only read. Use a token that is not read-only.")
        return caller

    async def _identify(self, connection: HTTPConnection) -> Caller:
        secret = _presented(connection) if self._tokens else None
        if secret is not None:
            # Digests are of one length, and all are compared, so timing tells nothing.
            offered = _digest(secret)
            if found := [c for known, c in self._tokens if hmac.compare_digest(known, offered)]:
                return found[0]
        if self._authenticate and (caller := await self._authenticate(connection)):
            self._check_origin(connection)  # a browser adds cookies whichever page is asking
            return caller
        if secret is not None:
            raise Unidentified("The gateway does not know that token. Check --token or KX_TOKEN.")
        if self.local is None:
            raise Unidentified("The gateway needs a token. Pass --token or set KX_TOKEN.")
        self._check_local(connection)
        self._check_origin(connection)
        return self.local

    def _check_local(self, connection: HTTPConnection) -> None:
        try:
            # A page whose own name was re-pointed at 127.0.0.1 still sends that name as Host.
            host = urlsplit("//" + connection.headers.get("host", "")).hostname
        except ValueError:
            host = None
        if not (connection.client and is_loopback(connection.client.host) and is_loopback(host)):
            raise Denied(
                "Without a token, the gateway answers only this machine, "
                "addressed as 127.0.0.1, [::1] or localhost."
            )
        if sign := sign_of_proxy(connection):
            raise Denied(
                f"This request came through a proxy ({sign}), and --dev-allow-local cannot tell "
                "who is behind one. Start the gateway with tokens in its place."
            )

    def _check_origin(self, connection: HTTPConnection) -> None:
        headers = connection.headers
        origin = headers.get("origin")
        if origin is None:  # browsers leave it out of <img> and <script> requests
            allowed = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        else:
            allowed = origin in self.origins or origin.partition("://")[2] == headers.get("host")
        if not allowed:
            raise Denied("A page from another origin may not call the gateway without a token.")


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _presented(connection: HTTPConnection) -> bytes | None:
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return secret.strip().encode()
    for offer in connection.scope.get("subprotocols", ()):
        if offer.startswith(TOKEN_SUBPROTOCOL):
            try:
                return base64.urlsafe_b64decode(offer.removeprefix(TOKEN_SUBPROTOCOL) + "==")
            except ValueError:
                return b""
    return None


def _origin(text: str) -> str:
    scheme, _, host = text.rstrip("/").lower().partition("://")
    if scheme not in ("http", "https") or not host or any(c in host for c in "/*?#@ "):
        raise InvalidInput(
            f"{text!r:.80} is not an origin. One looks like https://app.example.com:8443."
        )
    return f"{scheme}://{host}"
