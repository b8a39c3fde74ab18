"""Taking credentials out of text and out of plain data."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from kortecx.credentials._forms import REDACTED, spans
from kortecx.credentials._names import is_credential_pair, is_ordinary_header, meaning_of

# In a JSON Schema these map a parameter's name to its description, not to its value.
_SCHEMA_MAPS = frozenset({"properties", "$defs", "definitions"})


class Stripped(NamedTuple):
    """What `strip` returns."""

    data: Any
    """A copy with `[redacted]` in the place of each credential."""
    removed: tuple[str, ...]
    """The credentials, in the order in which they stood. Hash them; never store them."""


def strip(data: Any, known: Collection[str] = ()) -> Stripped:
    """Take the credentials out of a string, or out of mappings and lists of any depth.

    That is each string under a credential's name, the value of each header that could be one,
    and, inside any other string, what `redact` would replace. `data` is left as it is.
    """
    remover = _Remover(known)
    return Stripped(remover.by_name(data), tuple(remover.removed))


def redact(value: Any, known: Collection[str] = ()) -> Any:
    """`value` with each of `known`, and all that has a credential's form, replaced.

    It is for text that may quote a credential: a string, bytes, or plain containers of them.
    """
    return _Remover(known).by_form(value)


class _Remover:
    def __init__(self, known: Collection[str]) -> None:
        self.removed: list[str] = []
        self._known = {spelling for text in known if text for spelling in spellings(text)}

    def by_name(self, data: Any, secret: bool = False) -> Any:
        """`secret` says that `data` stands under a credential's name."""
        if isinstance(data, Mapping):
            return {
                self.by_form(name): self._member(name, member, secret)
                for name, member in data.items()
            }
        if type(data) in (list, tuple):
            if len(data) == 2 and is_credential_pair(*data):
                return type(data)((data[0], self.by_name(data[1], secret=True)))
            return type(data)(self.by_name(member, secret) for member in data)
        if secret and isinstance(data, str | bytes) and data:
            self.removed.append(data if isinstance(data, str) else data.decode("latin-1"))
            return REDACTED
        return self.by_form(data)

    def _member(self, name: object, member: Any, secret: bool) -> Any:
        meaning = meaning_of(name)
        if isinstance(member, Mapping) and name in _SCHEMA_MAPS:
            return {
                key: self.by_name(part)
                if isinstance(part, Mapping)
                else self._member(key, part, secret)
                for key, part in member.items()
            }
        if isinstance(member, Mapping) and meaning == "headers":
            return {
                key: self.by_name(part, isinstance(part, str) and not is_ordinary_header(key))
                for key, part in member.items()
            }
        return self.by_name(
            member, meaning == "credential" or (secret and meaning != "description")
        )

    def by_form(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, bytes):
            text = value.decode(errors="surrogateescape")
            return self._text(text).encode(errors="surrogateescape")
        if type(value) is dict:
            return {self.by_form(key): self.by_form(member) for key, member in value.items()}
        if type(value) in (list, tuple, set, frozenset):
            return type(value)(map(self.by_form, value))
        return value

    def _text(self, text: str) -> str:
        pieces = []
        position = 0
        found = sorted((*spans(text), *self._quoted_in(text)), key=lambda at: (at[0], -at[1]))
        for start, end in found:
            if start >= position and text[start:end] != REDACTED:
                pieces += [text[position:start], REDACTED]
                self.removed.append(text[start:end])
                position = end
            elif start < position:
                position = max(position, end)
        return "".join([*pieces, text[position:]]) if pieces else text

    def _quoted_in(self, text: str) -> Iterator[tuple[int, int]]:
        for known in self._known:
            start = text.find(known)
            while start >= 0:
                yield start, start + len(known)
                start = text.find(known, start + len(known))


def spellings(text: str) -> set[str]:
    """A credential as it is, and as Python, JSON and URLs quote it."""
    raw = text.encode(errors="replace")
    return {text, repr(text)[1:-1], json.dumps(text)[1:-1], quote(raw, safe=""), quote_plus(raw)}
