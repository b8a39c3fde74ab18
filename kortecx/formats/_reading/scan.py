"""The JSON records of a stream, one at a time: JSON Lines, one document, or an array of them.

The standard library's parser is used because producers write NaN and lone surrogates.
"""

import codecs
import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from kortecx.errors import InvalidInput, TooLarge
from kortecx.formats._reading.source import Source
from kortecx.formats._reading.unpack import json_chunks

RECORD_CHARS_MAX = 512 * 2**20
_READ_BYTES = 2**20
_REPEATED_CHARS_MAX = 2048

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_CUT_TOKEN = re.compile(r"[\w.+\\-]{0,16}[ \t\r\n\0]*")
_ONE_LINE = re.compile(r"[^\n]*+[ \t\r\n]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

OTLP_RESOURCES = ("resourceSpans", "resource_spans", "batches")
OTLP_SCOPES = (
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "instrumentation_library_spans",
)

_Lists: TypeAlias = Mapping[str, "_Lists"]
"""The keys of lists whose elements stand alone, each with the same for its elements."""
_LISTS: _Lists = {
    "traces": {},
    "data": {},
    **{key: {scopes: {"spans": {}} for scopes in OTLP_SCOPES} for key in OTLP_RESOURCES},
}
_DOCUMENT = re.compile(rf'\{{\s*"({"|".join(_LISTS)})"')
_OBJECT = re.compile(r'\{\s*"')
_parse = json.JSONDecoder().raw_decode


class Record(NamedTuple):
    line: int
    value: Any
    text: str


class _Torn(Exception):
    """The stream ends inside an object that began on its last line."""


class Scanner:
    def __init__(self, stream: BinaryIO, source: Source, on_read: Callable[[int], None]) -> None:
        self._chunks = json_chunks(stream, _READ_BYTES, source, on_read)
        self._source = source
        # Bad bytes are let through here, so that the refusal can name their line.
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape").decode
        self._text = ""
        self._at = 0
        self._line = 1
        self._taken_line = 1
        """Where the last thing that was read ended."""
        self._object_line: int | None = None
        """Where the outermost value began, if it is an object."""
        self._ended = False

    def __iter__(self) -> Iterator[Record]:
        while opening := self._peek():
            self._taken_line = self._line
            self._object_line = self._line if opening == "{" else None
            try:
                yield from self._elements(None) if opening == "[" else self._pieces(None)
            except _Torn:
                with self._source.at(self._object_line):
                    self._source.warn("the last line is cut short, and was left out.")
                return
            except RecursionError:
                raise self._source.too_deep(self._line) from None

    def _elements(self, lists: _Lists | None) -> Iterator[Record]:
        self._take("[")
        if self._peek() == "]":
            self._take("]")
            return
        yield from self._pieces(lists)
        while self._take(",]") == ",":
            yield from self._pieces(lists)

    def _pieces(self, lists: _Lists | None) -> Iterator[Record]:
        """The next value, split if it is large and holds one of `lists`. None is for a document."""
        self._peek()
        opening = _DOCUMENT if lists is None else _OBJECT if lists else None
        while (record := self._record_in_buffer()) is None:
            is_large = len(self._text) - self._at > _READ_BYTES
            if is_large and opening and opening.match(self._text, self._at):
                yield from self._split(lists or _LISTS)
                return
            self._read_more()
        yield record

    def _split(self, lists: _Lists) -> Iterator[Record]:
        """A copy of the object for each element of its list, or for each few of them.

        The elements wait on disk, because other members may follow the list.
        """
        line, listed = self._line, ""
        members: dict[str, Any] = {}
        with closing(sqlite3.connect("")) as waiting:
            waiting.execute("CREATE TABLE pieces (line INTEGER, value TEXT)")
            more = self._take("{")
            while more != "}":
                self._expect('"')
                key = self._record().value
                self._take(":")
                if not listed and key in lists and self._peek() == "[":
                    listed, members[key] = key, []
                    rows = ((one.line, json.dumps(one.value)) for one in self._elements(lists[key]))
                    waiting.executemany("INSERT INTO pieces VALUES (?, ?)", rows)
                else:
                    members[key] = self._record().value
                more = self._take(",}")
            if not waiting.total_changes:
                yield Record(line, members, "")
            pieces = waiting.execute("SELECT * FROM pieces ORDER BY rowid")
            for line, elements in _batches(pieces, len(json.dumps(members))):
                yield Record(line, members | {listed: elements}, "")

    def _record(self) -> Record:
        self._peek()
        while (record := self._record_in_buffer()) is None:
            self._read_more()
        return record

    def _record_in_buffer(self) -> Record | None:
        """None when the record may go on past what has been read."""
        try:
            value, end = _parse(self._text, self._at)
        except json.JSONDecodeError as error:
            unterminated = error.msg.startswith("Unterminated")
            if unterminated or _CUT_TOKEN.fullmatch(self._text, error.pos):
                if not self._ended:
                    return None
                self._stop_if_torn()
            raise self._not_json(error) from None
        except ValueError:
            raise TooLarge(f"{self._here()}: a number has too many digits to read.") from None
        if type(value) in (int, float) and _CUT_TOKEN.fullmatch(self._text, end):
            if not self._ended:
                return None
            self._stop_if_torn()
        self._check_utf8(end)
        record = Record(self._line, value, self._text[self._at : end])
        self._advance(end)
        self._taken_line = self._line
        return record

    def _stop_if_torn(self) -> None:
        """Call this when the stream has ended too soon."""
        last_line = self._line if self._at < len(self._text) else self._taken_line
        if last_line == self._object_line and _ONE_LINE.fullmatch(self._text, self._at):
            raise _Torn from None

    def _take(self, allowed: str) -> str:
        found = self._expect(allowed)
        self._at, self._taken_line = self._at + 1, self._line
        return found

    def _expect(self, allowed: str) -> str:
        if not (found := self._peek()):
            self._stop_if_torn()
        if not found or found not in allowed:
            raise InvalidInput(
                f"{self._here()}: this is not valid JSON: expected "
                f"{' or '.join(map(repr, allowed))}, found {repr(found) if found else 'the end'}. "
                "Repair the file, or save it again."
            )
        return found

    def _peek(self) -> str:
        while True:
            self._advance(self._after_space(self._at))
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read_more()

    def _after_space(self, start: int) -> int:
        space = _SPACE.match(self._text, start)
        return space.end() if space else start

    def _advance(self, to: int) -> None:
        self._line = self._line_of(to)
        self._at = to

    def _read_more(self) -> None:
        """Doubles what is unread, so that a long record is parsed only a few times."""
        pieces = [self._text[self._at :]]
        if len(pieces[0]) > RECORD_CHARS_MAX:
            raise TooLarge(
                f"{self._here()}: this record is over {RECORD_CHARS_MAX // 2**20} MiB. "
                "Split it into several lines."
            )
        wanted = min(max(len(pieces[0]), 1), RECORD_CHARS_MAX + 1 - len(pieces[0]))
        while wanted > 0 and not self._ended:
            data = next(self._chunks, b"")
            self._ended = not data
            pieces.append(self._decode(data, self._ended))
            wanted -= len(data)
        self._text, self._at = "".join(pieces), 0

    def _check_utf8(self, end: int) -> None:
        if not self._text.isascii() and (bad := _NOT_UTF8.search(self._text, self._at, end)):
            raise InvalidInput(
                f"{self._source.place(self._line_of(bad.start()))}: this is not UTF-8 text. "
                "Save it as UTF-8, plain or with gzip."
            )

    def _not_json(self, error: json.JSONDecodeError) -> InvalidInput:
        self._check_utf8(error.pos + 2)
        line = self._line_of(error.pos)
        where = "" if line == self._line else f", noticed on line {line}"
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return InvalidInput(
            f"{self._here()}: this is not valid JSON ({cause}{where}). Repair or remove it."
        )

    def _line_of(self, position: int) -> int:
        return self._line + self._text.count("\n", self._at, position)

    def _here(self) -> str:
        return self._source.place(self._line)


def _batches(rows: Iterable[tuple[int, str]], around_chars: int) -> Iterator[tuple[int, list[Any]]]:
    """Elements one by one, unless what is copied around each is large: then as many as outweigh it.

    Otherwise a large resource would be copied once for every span beneath it.
    """
    elements: list[Any] = []
    chars = 0
    first_line = 0
    for line, text in rows:
        first_line = first_line if elements else line
        elements.append(json.loads(text))
        chars += len(text)
        if chars >= around_chars - _REPEATED_CHARS_MAX:
            yield first_line, elements
            elements = []
            chars = 0
    if elements:
        yield first_line, elements
