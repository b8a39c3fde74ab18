"""The JSON records of a stream, one at a time: JSON Lines, one document, or an array of them.

The standard library's parser is used because producers write NaN and lone surrogates.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from kortecx.errors import InvalidInput, TooLarge
from kortecx.formats._source import Source

RECORD_CHARS_MAX = 512 * 2**20
_READ_BYTES = 2**20

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_CUT_TOKEN = re.compile(r"[\w.+\\-]{0,16}[ \t\r\n\0]*")
_LAST_LINE = re.compile(r"\{[^\n]*+[ \t\r\n]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_LIST_OF_RECORDS = re.compile(r'\{\s*"(traces|resourceSpans|resource_spans|batches)"\s*:\s*(?=\[)')
_parse = json.JSONDecoder().raw_decode


class Record(NamedTuple):
    line: int
    value: Any
    text: str


class _Torn(Exception):
    """The stream ends inside an object that began on its last line."""


class Scanner:
    def __init__(self, stream: BinaryIO, source: Source, on_read: Callable[[int], None]) -> None:
        self._stream = stream
        self._source = source
        self._on_read = on_read
        # Bad bytes are let through here, so that the refusal can name their line.
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape").decode
        self._text = ""
        self._at = 0
        self._line = 1
        self._bytes = 0
        self._ended = False

    def __iter__(self) -> Iterator[Record]:
        while opening := self._peek():
            if opening == "[":
                yield from self._elements()
                continue
            try:
                yield from self._document()
            except _Torn:
                with self._source.at(self._line):
                    self._source.warn("the last line is cut short, and was left out.")
                return

    def _document(self) -> Iterator[Record]:
        """A large document that is only a list of records is read as many small ones."""
        while (record := self._record_in_buffer(may_be_torn=True)) is None:
            is_large = len(self._text) - self._at > _READ_BYTES
            if is_large and (opening := _LIST_OF_RECORDS.match(self._text, self._at)):
                self._advance(opening.end())
                for element in self._elements():
                    yield Record(element.line, {opening[1]: [element.value]}, "")
                while self._take(",}") == ",":
                    self._record()
                    self._take(":")
                    self._record()
                return
            self._read_more()
        yield record

    def _elements(self) -> Iterator[Record]:
        self._take("[")
        if self._peek() == "]":
            self._take("]")
            return
        yield self._record()
        while self._take(",]") == ",":
            yield self._record()

    def _record(self) -> Record:
        self._peek()
        while (record := self._record_in_buffer()) is None:
            self._read_more()
        return record

    def _record_in_buffer(self, *, may_be_torn: bool = False) -> Record | None:
        """None when the record may go on past what has been read."""
        try:
            value, end = _parse(self._text, self._at)
        except json.JSONDecodeError as error:
            unterminated = error.msg.startswith("Unterminated")
            if unterminated or _CUT_TOKEN.fullmatch(self._text, error.pos):
                if not self._ended:
                    return None
                if may_be_torn and _LAST_LINE.fullmatch(self._text, self._at):
                    raise _Torn from None
            raise self._not_json(error) from None
        except RecursionError:
            raise TooLarge(f"{self._here()}: the JSON is nested too deeply to read.") from None
        except ValueError:
            raise TooLarge(f"{self._here()}: a number has too many digits to read.") from None
        if end == len(self._text) and not self._ended:
            return None
        self._check_utf8(end)
        record = Record(self._line, value, self._text[self._at : end])
        self._advance(end)
        return record

    def _take(self, allowed: str) -> str:
        found = self._peek()
        if not found or found not in allowed:
            raise InvalidInput(
                f"{self._here()}: this is not valid JSON: expected "
                f"{' or '.join(map(repr, allowed))}, found {repr(found) if found else 'the end'}. "
                "Repair the file, or save it again."
            )
        self._at += 1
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
            data = self._stream.read(_READ_BYTES)
            self._ended = not data
            pieces.append(self._decode(data, self._ended))
            wanted -= len(data)
            self._bytes += len(data)
            self._on_read(self._bytes)
        self._text, self._at = "".join(pieces), 0

    def _check_utf8(self, end: int) -> None:
        if not self._text.isascii() and (bad := _NOT_UTF8.search(self._text, self._at, end)):
            raise InvalidInput(
                f"{self._source.place(self._line_of(bad.start()))}: this is not UTF-8 text. "
                "Unpack the file if it is compressed, and save it as UTF-8."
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
