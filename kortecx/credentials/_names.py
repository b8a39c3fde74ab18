"""What the name of a field, header or parameter says about its value."""

import re
from functools import lru_cache
from typing import Any, Literal, TypeAlias

Meaning: TypeAlias = Literal["credential", "perhaps", "headers", "description", "listed", "unknown"]
"""What a value is likely to be. No name gives "listed": it is for the members of a plain list."""

# A name is judged by its last word: `secret_name` and `token_url` hold no credential.
_CREDENTIAL_WORDS = frozenset(
    {
        *("auth", "authentication", "authorization", "bearer", "cookie", "cookies"),
        *("credential", "credentials", "creds", "jwt", "pass", "pat", "pw", "pwd"),
        *("secrets", "passwords"),
    }
)
_CREDENTIAL_ENDINGS = (
    *("apikey", "apikeys", "accesskey", "accountkey", "adminkey", "appkey", "authkey"),
    *("encryptionkey", "functionskey", "licensekey", "masterkey", "privatekey", "secretkey"),
    *("servicekey", "signingkey", "subscriptionkey", "token", "secret", "password", "passwd"),
    *("passphrase", "passcode", "clientassertion", "codeverifier", "devicecode", "apitokens"),
    *("amzsignature", "googsignature", "sharedaccesssignature", "accesstokens"),
)
# These say where to go on from, or belong to a tokenizer. They open nothing.
_ORDINARY_ENDINGS = (
    *("pagetoken", "nexttoken", "continuationtoken", "paginationtoken", "synctoken"),
    *("progresstoken", "idempotencytoken", "eostoken", "bostoken", "padtoken", "stoptoken"),
    *("idempotencykey", "cachekey", "sortkey", "primarykey", "partitionkey", "foreignkey"),
    "publickey",
)
_PERHAPS_WORDS = frozenset({"key", "keys", "tokens", "sig", "hmac"})
_DESCRIPTION_WORDS = frozenset(
    {
        *("id", "ids", "uuid", "hash", "sha", "digest", "commit", "ref", "etag", "checksum"),
        *("name", "names", "type", "kind", "label", "title", "description", "version", "model"),
        *("provider", "region", "host", "hostname", "path", "scheme", "scope", "scopes", "method"),
        *("user", "username", "email", "database", "dbname", "schema", "environment"),
    }
)
_ORDINARY_HEADER = re.compile(
    r"accept(-\w+)?|content-\w+|user-agent|host|connection|cache-control|idempotency-key"
    r"|x-stainless-.*|.*-(version|beta)"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAME_CHARS_MAX = 100


def words_in(name: str) -> list[str]:
    """In lower case, whether the name is in snake case, camel case or has dashes."""
    return [word.lower() for word in _WORD.findall(name)]


def meaning_of(name: Any) -> Meaning:
    """What a value under `name` is likely to be. Case and word separators make no difference."""
    if type(name) is bytes:
        name = name.decode("latin-1")
    if not issubclass(type(name), str) or len(name) > _NAME_CHARS_MAX:
        return "unknown"
    return _meaning_of_text(name)


@lru_cache(maxsize=4096)
def _meaning_of_text(name: str) -> Meaning:
    words = words_in(name)
    if words[-1:] == ["value"]:  # as in `_secret_value`, where pydantic keeps a `SecretStr`
        words.pop()
    if not words:
        return "unknown"
    joined = "".join(words)
    if joined.endswith(_ORDINARY_ENDINGS) or words[-1] in _DESCRIPTION_WORDS:
        return "description"
    if joined.endswith(_CREDENTIAL_ENDINGS) or words[-1] in _CREDENTIAL_WORDS:
        return "credential"
    if words[-1] in _PERHAPS_WORDS:
        return "perhaps"
    return "headers" if words[-1] == "headers" else "unknown"


def is_credential_name(name: str) -> bool:
    """Whether a field, header or parameter of this name holds a credential.

    `api_key`, `X-Auth-Token` and `clientSecret` do. `max_tokens`, `token_url` and `key` do not.
    """
    return meaning_of(name) == "credential"


def is_ordinary_header(name: object) -> bool:
    """Whether this header is known to hold no credential. A service can invent any other."""
    return isinstance(name, str) and _ORDINARY_HEADER.fullmatch(name.lower()) is not None


def is_credential_pair(name: object, value: object) -> bool:
    """Whether these are a credential's name and its value, and not two names in a list."""
    is_a_name = isinstance(value, str) and value.islower() and value.replace("_", "").isalpha()
    return meaning_of(name) == "credential" and isinstance(value, str | bytes) and not is_a_name
