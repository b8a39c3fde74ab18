"""What a request is known by, and what in it must stay out of the store.

A request has three parts. Its identity (method, path, query and body) is stored, and finds the
step again in a resume or a replay. Its circumstances (host, headers, credentials) may differ from
one process to the next, so only a re-run looks at them, as hashes. What is fresh on every
request, such as a retry counter, counts for nothing.
"""

import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote

import httpx2

from kortecx import credentials
from kortecx.facts import blob

# A step's name is in a fact, which no erase removes. So it has only the words of the providers'
# own APIs, and `*` for the rest of the path, which can hold an id or an address.
_API_WORDS = frozenset(
    {
        *("api", "openai", "anthropic", "beta", "chat", "completions", "complete", "messages"),
        *("responses", "embeddings", "moderations", "rerank", "search", "generate", "compact"),
        *("images", "generations", "edits", "variations", "videos", "realtime", "client_secrets"),
        *("audio", "speech", "transcriptions", "translations", "count_tokens", "input_tokens"),
        *("files", "content", "uploads", "parts", "batches", "results", "cancel", "fine_tuning"),
        *("jobs", "vector_stores", "conversations", "items", "threads", "runs", "assistants"),
        *("model", "models", "deployments", "invoke", "invoke-with-response-stream", "converse"),
        *("converse-stream", "projects", "locations", "publishers", "oauth", "token", ""),
    }
)
_API_VERSION = re.compile(r"v[0-9]{1,2}(alpha|beta)?[0-9]?")
_MODEL_IN_PATH = re.compile(
    r"/model/(.+)/(?:invoke|converse)(?:-with-response-stream|-stream)?$"  # Bedrock
    r"|/models/([^/]+):(?:stream)?(?:rawPredict|generateContent)$"  # Vertex and Gemini
    r"|/deployments/([^/]+)/(?:chat/completions|completions|embeddings)$",  # Azure
    re.IGNORECASE,
)
_MODEL_APIS = ("/chat/completions", "/images/generations", "/v1/responses")
"""These have a default model, or take it from a stored prompt, so the body need not name one."""
_UNBILLED_APIS = (
    *("/count_tokens", "/count-tokens", "/input_tokens", "/tokenize", "/fine_tuning/jobs"),
    *("/assistants", "/realtime/sessions"),
)
"""These name a model without calling it."""
_CREATING_APIS = (
    *("/files", "/uploads", "/batches", "/file_batches", "/fine_tuning/jobs", "/videos"),
    *("/vector_stores", "/assistants", "/conversations", "/items", "/threads", "/runs"),
)
"""A POST to one of these leaves something with the provider, which a second would leave twice."""
_STREAMING_APIS = ("-stream", ":streamRawPredict", ":streamGenerateContent")
_FORM_FIELD = re.compile(rb'; name="(model|stream)"\r\n\r\n([^\r]{1,200})\r\n')

_KEY_PARAMETERS = frozenset({"key", "sig", "signature"})
_PROVIDER_KEY_HEADER = re.compile(r"authorization|(x-(goog-)?)?api-key|cookie|user-agent")
_FRESH_HEADER = re.compile(
    r"x-stainless-.*|idempotency-key|(x-(ms-)?(client-)?)?request-id|x-correlation-id"
    r"|traceparent|tracestate|baggage|sentry-trace|b3|x-b3-.*|x-datadog-.*|x-amzn-trace-id"
    r"|date|x-amz-(date|security-token|content-sha256)|amz-sdk-.*"
    r"|host|connection|content-length|transfer-encoding|accept-encoding"
)
_METADATA_HEADERS = ("metadata", "metadata-flavor")
_WORD_CHARS_MAX = 15

# What release 0.1 left out of an identity. The runs that it began must find their steps again.
_RULES_1_SECRET_PARAMETER = re.compile("auth|cookie|credential|key|password|secret|sig|token", re.I)
_RULES_1_SECRET_FIELDS = frozenset(
    {"api_key", "authorization", "authorization_token", "headers", "extra_headers", "extra_query"}
)


class Request:
    """A request whose body has been read, as a step sees it.

    `rules` are the run's. `known` are the run's own credentials, which the request may quote.
    """

    def __init__(self, sent: httpx2.Request, rules: int, known: Collection[str]) -> None:
        self.sent = sent
        self._rules = rules
        self._media_type: str = sent.headers.get("content-type", "")
        self._body = self._parsed_body()
        self._known = [text for text in known if not _is_a_word(text)]

    @property
    def name(self) -> str:
        path = self.sent.url.path
        if self._rules > 1:
            path = "/".join(part if _is_api_word(part) else "*" for part in path.split("/"))
        return f"{self.sent.method} {path}"

    @property
    def identity(self) -> dict[str, Any]:
        """The step's input."""
        return self._stripped.data if self._rules > 1 else self._identity_by_rules_1()

    @property
    def circumstances(self) -> dict[str, object]:
        """What else decides the reply, each under the word that a re-run shows for it."""
        url = self.sent.url
        # Rotating a model provider's key costs nothing. Any other credential may choose whose
        # data is read.
        is_provider = self.goes_to_provider
        query = [pair for pair in url.params.multi_items() if not is_provider or pair[0] != "key"]
        headers = {
            name: value.partition("boundary=")[0] if name == "content-type" else value
            for name, value in sorted(self.sent.headers.items())
            if not _FRESH_HEADER.fullmatch(name)
            and not (is_provider and _PROVIDER_KEY_HEADER.fullmatch(name))
        }
        return {
            "host": f"{url.scheme}://{url.netloc.decode()}",
            "query": query,
            "headers": headers,
            "a credential": list(self._stripped.removed),
        }

    @cached_property
    def secrets(self) -> dict[str, str]:
        """Each credential that a reply may quote, under a label that says where it was sent."""
        labelled = {str(number): text for number, text in enumerate(self._stripped.removed)}
        for name, value in (*self.sent.url.params.multi_items(), *self.sent.headers.items()):
            if _is_secret_parameter(name):
                is_header = name.endswith("authorization")
                labelled[name] = value.rpartition(" ")[2] if is_header else value
        return {label: text for label, text in labelled.items() if not _is_a_word(text)}

    @cached_property
    def model(self) -> str | None:
        if in_path := _MODEL_IN_PATH.search(self.sent.url.path):
            return unquote(in_path[in_path.lastindex or 0])
        model = self._fields.get("model")
        return model if isinstance(model, str) and model else None

    @property
    def calls_a_model(self) -> bool:
        path = self.sent.url.path
        if self.sent.method != "POST" or path.endswith(_UNBILLED_APIS):
            return False
        return self.model is not None or path.endswith(_MODEL_APIS)

    @property
    def creates_something(self) -> bool:
        return self.sent.method == "POST" and self.sent.url.path.endswith(_CREATING_APIS)

    @property
    def goes_to_provider(self) -> bool:
        return self.calls_a_model or "x-stainless-lang" in self.sent.headers

    @property
    def asks_for_events(self) -> bool:
        return (
            self._fields.get("stream") in (True, "true")
            or self._fields.get("stream_format") == "sse"
            or self.sent.url.params.get("stream") == "true"
            or self.sent.url.path.endswith(_STREAMING_APIS)
        )

    @property
    def is_read_as_it_arrives(self) -> bool:
        return (
            self.asks_for_events
            or "event-stream" in self.sent.headers.get("accept", "")
            or self.sent.headers.get("x-stainless-raw-response") == "stream"
        )

    @property
    def is_token_exchange(self) -> bool:
        """Whether it is a client's own OAuth exchange, or its call to a cloud's identity service.

        That is no step. Both its sides are credentials, and whether it happens at all depends on
        what the client has cached. Release 0.1 recorded it, so its runs still look for one.
        """
        asks_cloud = any(name in self.sent.headers for name in _METADATA_HEADERS)
        return self._rules > 1 and ("grant_type" in self._fields or asks_cloud)

    @cached_property
    def _fields(self) -> dict[str, Any]:
        """The body's top-level fields. Of an upload, only those that say what kind it is."""
        if self._media_type.startswith("multipart/"):
            found = _FORM_FIELD.findall(self.sent.content)
            return {name.decode(): value.decode(errors="replace") for name, value in found}
        if self._is_form:
            return dict(self._form)
        return self._body if isinstance(self._body, dict) else {}

    @property
    def _is_form(self) -> bool:
        return self._media_type.startswith("application/x-www-form-urlencoded")

    @property
    def _form(self) -> list[tuple[str, str]]:
        text = self.sent.content.decode(errors="surrogateescape")
        return parse_qsl(text, keep_blank_values=True, errors="surrogateescape")

    def _parsed_body(self) -> Any:
        """JSON as data. Anything else is known by its hash, without an upload's random boundary."""
        content = self.sent.content
        if not content:
            return None
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            boundary = self._media_type.partition("boundary=")[2].encode()
            return {"blake3": blob(content.replace(boundary, b"")).pointer.ref}

    @cached_property
    def _stripped(self) -> credentials.Stripped:
        url = self.sent.url
        body = [{name: value} for name, value in self._form] if self._is_form else self._body
        stripped = credentials.strip({"path": url.path, "body": body}, self._known)
        removed = list(stripped.removed)
        query = []
        for name, value in url.params.multi_items():
            if _is_secret_parameter(name):
                continue  # whole, since one client may send it where another sends a header
            # Some names, such as `code`, hold a key only if the value looks like one.
            spelled = credentials.strip(f"?{name}={value}", self._known)
            query.append([name, spelled.data.partition("=")[2]])
            removed += spelled.removed
        return credentials.Stripped(stripped.data | {"query": query}, tuple(removed))

    def _identity_by_rules_1(self) -> dict[str, Any]:
        body = self._body
        for name in ("tools", "mcp_servers"):
            if isinstance(body, dict) and isinstance(body.get(name), list):
                body = body | {name: [_without_rules_1_secrets(tool) for tool in body[name]]}
        pairs = self.sent.url.params.multi_items()
        query = [list(pair) for pair in pairs if not _RULES_1_SECRET_PARAMETER.search(pair[0])]
        return {"body": body, "query": query}


def _without_rules_1_secrets(tool: object) -> object:
    if not isinstance(tool, dict):
        return tool
    return {name: value for name, value in tool.items() if name not in _RULES_1_SECRET_FIELDS}


def _is_api_word(part: str) -> bool:
    return part in _API_WORDS or _API_VERSION.fullmatch(part) is not None


def _is_secret_parameter(name: str) -> bool:
    return name.lower() in _KEY_PARAMETERS or credentials.is_credential_name(name)


def _is_a_word(text: str) -> bool:
    """A stand-in key such as "ollama" turns up in ordinary text, so it is not looked for there."""
    return len(text) < 6 or (text.isalpha() and len(text) <= _WORD_CHARS_MAX)
