"""Keeping the strings of `deps` out of a stored error, without keeping them from the workflow.

Nothing tells a password of plain words from an order number. So the stored text of an error has
neither, while the step's caller, which may pass the text on to a model, gets both. A resume or a
replay must give the caller the same again. For that the record has a second copy of the error, with
a gap for each withheld string that gives its length and a short, salted hash.

A gap is filled from today's `deps`. Where those lack the string, it is filled from what the
workflow went on to store: if it passed the text to a step, the string is there.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from blake3 import blake3

from kortecx import credentials
from kortecx.credentials import REDACTED
from kortecx.values import RESERVED_KEY

_HASH_BYTES = 6
_GAP = re.compile(rf"\[withheld (\d{{1,6}}) ([0-9a-f]{{{2 * _HASH_BYTES}}})\]")
_CLASS_LABEL = re.compile(r"(?P<module>[\w.]+):(?P<name>\w+)(?:\.[\w.<>]+)?")


def quoted_in(value: Any, strings: Collection[str]) -> set[str]:
    """Those of `strings` that `value` quotes, each as it is spelled there."""
    said = "\0".join(_texts_in(value))
    return {spelling for spelling in _spellings(strings, len(said)) if spelling in said}


def redacted(value: Any, quoted: Collection[str]) -> Any:
    """`value` as a person is shown it."""
    return _replaced(value, quoted, lambda _: REDACTED)


def with_gaps(value: Any, quoted: Collection[str], salt: str) -> Any:
    """`value` in the form that `Gaps` can make whole again."""
    return _replaced(value, quoted, lambda text: f"[withheld {len(text)} {_hash(text, salt)}]")


class Gaps:
    """A value with gaps, and what has been found for them so far."""

    def __init__(self, value: Any, salt: str) -> None:
        self._value = value
        self._salt = salt
        self._found: dict[str, str] = {}
        self._open: dict[str, int] = {}
        """By hash, the length of each string that is still missing."""
        self._leads: set[str] = set()
        """The characters that stand before a gap."""
        for text in _texts_in(value):
            for gap in _GAP.finditer(text):
                self._open[gap[2]] = int(gap[1])
                self._leads.add(text[gap.start() - 1] if gap.start() else " ")

    @property
    def are_filled(self) -> bool:
        """Whether every withheld string has been found."""
        return not self._open

    def fill_from_strings(self, strings: Collection[str]) -> None:
        """Try each of `strings` whole."""
        lengths = set(self._open.values())
        for spelling in _spellings(strings, max(lengths, default=0)):
            if len(spelling) in lengths:
                self._try(spelling)

    def fill_from_quotes(self, value: Any) -> None:
        """Try each place in `value` where a quote of the error could have a withheld string."""
        starts = re.compile(rf"^|\b|(?<=[\W{re.escape(''.join(self._leads))}])")
        for text in set(_texts_in(value)):
            for start in starts.finditer(text):
                if self.are_filled:
                    return
                for length in set(self._open.values()):
                    self._try(text[start.start() : start.start() + length])

    def filled(self) -> Any:
        """The value, with `[redacted]` for what has not been found."""
        return _each_text(
            self._value, lambda text: _GAP.sub(lambda gap: self._found.get(gap[2], REDACTED), text)
        )

    def _try(self, text: str) -> None:
        digest = _hash(text, self._salt)
        if self._open.pop(digest, None) is not None:
            self._found[digest] = text


def _hash(text: str, salt: str) -> str:
    return blake3((salt + text).encode(errors="surrogatepass")).hexdigest(_HASH_BYTES)


def _spellings(strings: Iterable[str], chars_max: int) -> Iterator[str]:
    for text in strings:
        if len(text) <= chars_max:
            yield from credentials.spellings(text)


def _replaced(value: Any, quoted: Collection[str], replacement: Callable[[str], str]) -> Any:
    if not quoted:
        return value
    longest_first = sorted(quoted, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)))
    return _each_text(value, lambda text: pattern.sub(lambda quote: replacement(quote[0]), text))


def _texts_in(value: Any) -> list[str]:
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    _each_text(value, collect)
    return texts


def _names_a_class(text: str) -> bool:
    label = _CLASS_LABEL.fullmatch(text)
    if label is None:
        return False
    # The script that is running is labelled with the name of its file.
    module = sys.modules.get(label["module"], sys.modules.get("__main__"))
    return hasattr(module, label["name"])


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Keys, tags and the names of classes are left alone: the error is made again by them."""
    if isinstance(value, str):
        return value if _names_a_class(value) else change(value)
    if isinstance(value, bytes):
        return change(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if isinstance(value, dict):
        names = (RESERVED_KEY, "of") if RESERVED_KEY in value else ()
        return {k: part if k in names else _each_text(part, change) for k, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(_each_text(part, change) for part in value)
    return value
