"""From a run's values to the passages that are searched, and from a query to its trigrams.

Both sides are folded alike, so a match ignores case, the width of a character, the shape of a
quotation mark, JSON's escapes and how words are spaced. Beyond that a search is for a plain
substring: there are no words, and so no language is assumed, and no sign is an operator.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from blake3 import blake3

from kortecx.errors import InvalidInput, TooLarge

QUERY_CHARS_MAX = 512
GRAM_CHARS = 3

_PASSAGE_CHARS_MAX = 8192
_ALONE_CHARS_MIN = 256
"""A text this long is a passage by itself, so that every value that repeats it shares one row."""
_GRAMS_ASKED_MAX = 24
_RUN_LENGTH = 16
"""How many short texts make a passage, and how many passages a bundle, on average."""
_RUN_LENGTH_MAX = 48

# `json.dumps` writes all but ASCII so, and a tool's arguments and results are often such text.
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_DOTTED_I = "\u0130".casefold()
"""What the capital of a Turkish i folds to: an i, and a second dot."""


def folded(text: str) -> str:
    """`text` as it is compared. It has no line break, which can therefore part two texts."""
    text = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).encode(errors="replace").decode()
        text = text.casefold().replace(_DOTTED_I, "i").translate(_STRAIGHT_QUOTES)
    return " ".join(text.casefold().replace("\0", " ").split())


def needle_of(query: str) -> str:
    """What to look for. Raises `InvalidInput` for a query that says nothing, or is too long."""
    needle = folded(query)
    if not needle:
        raise InvalidInput("There is nothing to search for: the text is blank.")
    if len(needle) > QUERY_CHARS_MAX:
        raise TooLarge(
            f"The text to search for has {len(needle):,} characters; "
            f"shorten it to {QUERY_CHARS_MAX}."
        )
    return needle


def grams_in(text: str) -> set[str]:
    return {text[at : at + GRAM_CHARS] for at in range(len(text) - GRAM_CHARS + 1)}


def grams_to_ask(needle: str) -> list[str]:
    """Enough of the needle's trigrams to narrow a search. Each candidate is checked anyway."""
    grams = sorted(grams_in(needle))
    return grams[:: len(grams) // _GRAMS_ASKED_MAX + 1]


def bundles_of(value: Any) -> Iterator[list[str]]:
    """The passages of a decoded value, in bundles.

    Both are cut where their content says. So a history that grows by a message has the same
    bundles as before but the last, and the index grows with the chat and not with its square.
    """
    return _runs_of(_passages(map(folded, _texts_in(value))))


def _texts_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            waiting += reversed([part for pair in item.items() for part in pair])
        elif isinstance(item, list | tuple | set | frozenset):
            waiting += reversed(list(item))
        elif isinstance(item, bytes):
            try:
                yield item.decode()
            except UnicodeDecodeError:
                continue  # an image or a sound
        elif isinstance(item, int) and item.bit_length() > 2_000:
            continue  # str() refuses integers of thousands of digits
        elif item is not None:
            yield str(item)


def _passages(texts: Iterable[str]) -> Iterator[str]:
    short: list[str] = []
    for text in texts:
        if len(text) >= _ALONE_CHARS_MIN:
            # They overlap by the longest needle, so that no match is lost at a cut.
            stride = _PASSAGE_CHARS_MAX - QUERY_CHARS_MAX
            for at in range(0, max(1, len(text) - QUERY_CHARS_MAX), stride):
                yield text[at : at + _PASSAGE_CHARS_MAX]
        elif text and text not in short:
            short.append(text)
            if _ends_run(text, len(short)):
                yield "\n".join(short)
                short = []
    if short:
        yield "\n".join(short)


def _runs_of(passages: Iterable[str]) -> Iterator[list[str]]:
    bundle: list[str] = []
    for passage in passages:
        bundle.append(passage)
        if _ends_run(passage, len(bundle)):
            yield bundle
            bundle = []
    if bundle:
        yield bundle


def _ends_run(text: str, length: int) -> bool:
    # A key or a role that a history repeats must not end every run at once.
    at_a_cut = length > 3 and blake3(text.encode()).digest(1)[0] % _RUN_LENGTH == 0
    return at_a_cut or length == _RUN_LENGTH_MAX
