"""A reply as the record has it: plain data with no credential in it.

It has `status`, `headers` and `body`, and may have:

- `text`: the answer, only for people who read the record;
- `error`: the class and message of the network error that ended it;
- `marker`: the word that stands, with a label, wherever it quoted a credential of the request;
- `withheld`: it issued a credential, so only a replay can do with this copy;
- `counted`: the input, cached and output tokens that were recorded for it.

A request that a crash cut short, and that must not simply be sent again, has only `in_doubt`.
"""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeAlias

import httpx2

from kortecx import credentials, values
from kortecx.integrations import _steps
from kortecx.integrations._http.events import at, object_in
from kortecx.integrations._http.request import Request

Kept: TypeAlias = dict[str, Any]

_ERRORS = {cls.__name__: cls for cls in _steps.with_subclasses(httpx2.RequestError)}
# Asking one of these again only issues another short-lived credential.
_ISSUING_PATH = re.compile(
    r"(tokens?|log-?in|sign-?in|auth|authenticate|sessions?|client_secrets)/?$", re.IGNORECASE
)
_ISSUED_CHARS_MIN = 10


def keep(request: Request, response: httpx2.Response | None, body: bytes, text: str) -> Kept:
    """`response` has the status and headers, and is None if they never came."""
    kept: Kept = {"text": text} if text else {}
    media_type = ""
    if response is not None:
        media_type = response.headers.get("content-type", "")
        kept["status"] = response.status_code
        kept["headers"] = {
            name: value
            for name, value in response.headers.items()
            if name == "www-authenticate" or not credentials.is_credential_name(name)
        }
    is_text = "json" in media_type or "text/" in media_type
    kept["body"] = body.decode(errors="surrogateescape") if is_text else body
    if response is not None and not request.calls_a_model:
        _withhold_issued(kept, request, response, body)
    return _concealed(kept, request.secrets)


def checked(value: Any, what: str) -> Kept:
    """A reply that a person gives in a fork."""
    kept: Kept = values.convert(value, dict, what=what)
    for name, annotation in {"status": int, "headers": dict[str, str], "body": str | bytes}.items():
        values.convert(kept.get(name), annotation, what=f"{what}[{name!r}]")
    return kept


def error_entry(error: httpx2.RequestError) -> list[str]:
    name = next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in _ERRORS)
    return [name, str(error)]


def response_from(kept: Kept, request: Request) -> httpx2.Response:
    """What the client was given when the request was sent. It raises what that raised."""
    kept = _revealed(kept, request.secrets)
    error = None
    if entry := kept.get("error"):
        error = _ERRORS.get(entry[0], httpx2.TransportError)(entry[1])
        if "status" not in kept:
            raise error
    body = kept["body"]
    stream = Body(body.encode(errors="surrogateescape") if isinstance(body, str) else body, error)
    # Headers are given as bytes, because a server's need not be ASCII.
    headers = [(name.encode(), value.encode()) for name, value in kept["headers"].items()]
    return httpx2.Response(kept["status"], headers=headers, stream=stream)


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A body that has arrived already, and breaks off where the real one did."""

    def __init__(self, data: bytes, error: Exception | None) -> None:
        self._data = data
        self._error = error

    def __iter__(self) -> Iterator[bytes]:
        yield self._data
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def _withhold_issued(kept: Kept, request: Request, response: httpx2.Response, body: bytes) -> None:
    """Take out a credential that the reply hands over, where asking for another is harmless."""
    path = request.sent.url.path
    if request.sent.method == "GET" and response.has_redirect_location:
        signed = credentials.strip(response.headers["location"])
        if signed.removed:
            kept["headers"]["location"] = signed.data
            kept["withheld"] = True
    if not (response.is_success and _ISSUING_PATH.search(path)):
        return
    data = object_in(body)
    # Elsewhere a `client_secret` belongs to something that the request made, such as a payment.
    if "client_secret" in data and not request.goes_to_provider:
        return
    if path.endswith("/client_secrets") and "value" in data:
        data["value"] = credentials.REDACTED
    elif not _hands_over_credential(data):
        return
    kept["body"] = json.dumps(credentials.strip(data).data)
    kept["withheld"] = True


def _hands_over_credential(data: dict[str, Any]) -> bool:
    """Only by a name near the top. One that some text deeper down mentions was not issued."""
    holders = [data, *(inner for inner in data.values() if isinstance(inner, dict))]
    values = (
        at(value, "value") or value
        for holder in holders
        for name, value in holder.items()
        if credentials.is_credential_name(name)
    )
    return any(isinstance(value, str) and len(value) >= _ISSUED_CHARS_MIN for value in values)


def _concealed(kept: Kept, secrets: dict[str, str]) -> Kept:
    """A refusal quotes the key that it refuses, and a response repeats its tools' settings."""
    body = kept["body"]
    body = body if isinstance(body, str) else body.decode(errors="surrogateescape")
    whole = "\n".join([kept.get("text", ""), *kept.get("headers", {}).values(), body])
    quoted = {label: text for label, text in secrets.items() if text in whole}
    if not quoted:
        return kept
    marker = "redacted"
    while f"[{marker} " in whole:
        marker += "_"
    marks = {text: f"[{marker} {label}]" for label, text in quoted.items()}
    return _replaced(kept, marks) | {"marker": marker}


def _revealed(kept: Kept, secrets: dict[str, str]) -> Kept:
    """The request is being made again, so it has the credentials that the record lacks."""
    if "marker" not in kept:
        return kept
    marker = kept["marker"]
    return _replaced(kept, {f"[{marker} {label}]": text for label, text in secrets.items()})


def _replaced(kept: Kept, replacements: dict[str, str]) -> Kept:
    longest_first = sorted(replacements, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: within(member) for name, member in value.items()}
        if isinstance(value, bytes):
            return within(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(value, str):
            return pattern.sub(lambda found: replacements[found[0]], value)
        return value

    replaced: Kept = within(kept)
    return replaced
