"""Users' values as a view shows them: bounded, strict JSON, and a tombstone once erased."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from kortecx.errors import NotFound
from kortecx.facts import Encoding, Pointer

Load: TypeAlias = Callable[[Pointer], object]
"""Reads the value behind a pointer, as `store.load` does."""

ERASED = "[erased]"
LINE_CHARS_MAX = 280
TEXT_CHARS_MAX = 4_000
PREVIEW_CHARS_MAX = 100_000
_DEPTH_MAX = 32
_EXACT_INT_MAX = 2**53


class Preview(Struct, frozen=True):
    """A stored value, for display. What JSON lacks (bytes, NaN, dates) is written as text."""

    ref: str
    encoding: Encoding
    value: Any
    truncated: bool = False
    """`value` is not all of it. The ref leads to the rest."""
    erased: bool = False


class Content:
    """Reads what facts point to. Without `load`, every value is simply absent."""

    def __init__(self, load: Load | None, *, erased: bool = False) -> None:
        self._load = load
        # Another run may still hold the same bytes, but an erased run must not show them.
        self._erased = erased

    def preview(self, at: Pointer | None, chars_max: int = PREVIEW_CHARS_MAX) -> Preview | None:
        if at is None:
            return None
        if self._erased:
            return Preview(at.ref, at.encoding, None, erased=True)
        if self._load is None:
            return Preview(at.ref, at.encoding, None, truncated=True)
        try:
            loaded = self._load(at)
        except NotFound:
            return Preview(at.ref, at.encoding, None, erased=True)
        budget = _Budget(chars_max)
        return Preview(at.ref, at.encoding, budget.plain(loaded, 0), budget.cut)

    def value(self, at: Pointer | None) -> Any:
        preview = self.preview(at)
        return preview.value if preview else None

    def fields(self, at: Pointer | None) -> dict[str, Any]:
        """A note that should be a dict. One of any other shape has no fields."""
        value = self.value(at)
        return value if isinstance(value, dict) else {}

    def text(self, at: Pointer | None, chars_max: int = TEXT_CHARS_MAX) -> str | None:
        preview = self.preview(at, chars_max)
        if preview is None:
            return None
        return ERASED if preview.erased else as_text(preview.value)

    def line(self, at: Pointer | None) -> str | None:
        return first_line(self.text(at))


class _Budget:
    """Copies a value as strict JSON until its allowance of characters is spent."""

    def __init__(self, chars_max: int) -> None:
        self._left = chars_max
        self.cut = False

    def plain(self, value: object, depth: int) -> Any:
        self._left -= 2
        # numpy's values are known by their shape, because it may not be installed.
        if hasattr(value, "ndim") and hasattr(value, "item"):
            return (
                self._container(value, depth + 1) if value.ndim else self.plain(value.item(), depth)
            )
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            if abs(value) <= _EXACT_INT_MAX:
                return value
            # str() refuses integers of thousands of digits.
            return self._text(str(value) if value.bit_length() < 2_000 else hex(value))
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if isinstance(value, bytes):
            return self._text(repr(value[: max(self._left, 0) + 1]))
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            return self._container(value, depth + 1)
        return self._text(str(value))

    def _container(self, value: Any, depth: int) -> Any:
        if depth > _DEPTH_MAX:
            self.cut = True
            return "…"
        if isinstance(value, Mapping):
            return {
                as_text(self.plain(key, depth)) or str(key): self.plain(item, depth)
                for key, item in self._affordable(value.items())
            }
        items = [self.plain(item, depth) for item in self._affordable(value)]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items

    def _affordable(self, items: Any) -> Iterator[Any]:
        for item in items:
            if self._left <= 0:
                self.cut = True
                return
            yield item

    def _text(self, text: str) -> str:
        if len(text) > (room := max(self._left, 64)):
            text, self.cut = text[:room] + "…", True
        self._left -= len(text)
        return text.encode("utf-8", "backslashreplace").decode()


def as_text(value: Any) -> str | None:
    """Text as it is, and any other JSON value as JSON."""
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def as_count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value <= _EXACT_INT_MAX else None


def first_line(text: str | None) -> str | None:
    if not text or not (text := text.strip()):
        return None
    line = text.splitlines()[0].rstrip()
    return line if len(line) <= LINE_CHARS_MAX else line[: LINE_CHARS_MAX - 1] + "…"


def outline(value: Any) -> str:
    """A JSON value with one leaf per line, so that it reads and diffs well."""
    return value if isinstance(value, str) else "\n".join(_outline("", value))


def _outline(label: str, value: Any) -> Iterator[str]:
    indent = "  " if label else ""
    if isinstance(value, dict | list) and value:
        if label:
            yield label
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            child = f"{key}:" if isinstance(value, dict) else "-"
            yield from (indent + line for line in _outline(child, item))
    elif isinstance(value, str) and "\n" in value:
        yield f"{label} |"
        yield from (indent + line for line in value.split("\n"))
    else:
        yield f"{label} {msgspec.json.encode(value).decode()}".lstrip()
