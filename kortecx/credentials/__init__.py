"""Finding credentials, and keeping them out of what is stored, logged or shown.

A string is taken for a credential by its name (`api_key`, `Authorization`), by its form (the
password of a URL, `Bearer ...`, a provider's key) or by its type (pydantic's `SecretStr`). Every
other string is ordinary text and is left alone.

- `strip` takes credentials out of data that is about to be stored, and says what it took, so that
  the caller can still count it as a hash.
- `find` collects the credentials that live objects hold, such as `deps` or an SDK's client.
- `find_possible` collects every string of theirs that could be one, however ordinary it looks.
- `redact` replaces known ones, and anything with a credential's form, in text that may quote them.

This package does no I/O, and calls no property or other code of the objects that it searches.
"""

from kortecx.credentials._find import find, find_possible, may_be_one
from kortecx.credentials._forms import REDACTED
from kortecx.credentials._names import is_credential_name, words_in
from kortecx.credentials._strip import Stripped, redact, spellings, strip

__all__ = [
    "REDACTED",
    "Stripped",
    "find",
    "find_possible",
    "is_credential_name",
    "may_be_one",
    "redact",
    "spellings",
    "strip",
    "words_in",
]
