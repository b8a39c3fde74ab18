"""All output. Text is made printable here, so nothing in a run can drive the terminal."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO, TypeAlias

import click
import msgspec

from kortecx.views.words import printable as printable


class Ink(NamedTuple):
    """Text in a colour, or `bold` or `dim`."""

    text: str
    style: str


Part: TypeAlias = str | Ink
Cell: TypeAlias = Part | int | None

_STATUS_COLOURS = {
    "green": ("finished", "committed", "answer", "reranked", "approved", "success", "up", "added"),
    "red": ("failed", "dead_lettered", "failed_closed", "error", "down", "removed"),
    "yellow": ("paused", "waiting", "interrupted", "in_doubt", "rejected", "changed", "edited"),
    "cyan": ("running", "queued", "pending", "reused", "firing"),
    "dim": ("cancelled", "skipped", "abandoned", "lapsed", "same"),
}
_COLOUR_OF = {word: colour for colour, each in _STATUS_COLOURS.items() for word in each}


def bold(text: str) -> Ink:
    return Ink(text, "bold")


def dim(text: str) -> Ink:
    return Ink(text, "dim")


def status(word: str, text: str | None = None) -> Ink:
    """`text`, or else the word itself, in the colour that goes with a status."""
    return Ink(word.replace("_", " ") if text is None else text, _COLOUR_OF.get(word, ""))


def short(an_id: str | None) -> str:
    return an_id[:8] if an_id else "-"


def clip(text: str | None, chars_max: int = 80) -> str:
    """`text` on one line of bounded length."""
    text = " ".join((text or "")[: chars_max * 4].split())
    return text if len(text) <= chars_max else text[: chars_max - 1] + "…"


class StandardStream:
    """One of the standard streams. Once its reader has gone, writing does nothing."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reserved: TextIO | None = None
        self.reader_gone = False

    @property
    def _stream(self) -> TextIO:
        stream: TextIO = self._reserved or getattr(sys, self._name)
        return stream

    @contextlib.contextmanager
    def reserved(self) -> Iterator[None]:
        """Keeps the stream for this writer. What anything else prints goes to stderr."""
        self._reserved = self._stream
        setattr(sys, self._name, sys.stderr)
        try:
            yield
        finally:
            setattr(sys, self._name, self._reserved)
            self._reserved = None

    def exit_with_reader(self) -> None:
        """For a command that only reads and may be silent for hours: end when the pipe closes."""
        import select
        import threading

        def watch(descriptor: int) -> None:
            closed = select.poll()
            closed.register(descriptor, 0)  # errors and hang-ups are always reported
            closed.poll()
            os._exit(0)

        if sys.platform == "linux":
            threading.Thread(target=watch, args=(self._stream.fileno(),), daemon=True).start()

    @property
    def is_terminal(self) -> bool:
        return self._stream.isatty()

    def line(self, *parts: Part) -> None:
        self.lines([parts])

    def lines(self, lines: Iterable[Sequence[Part]]) -> None:
        colour = self.is_terminal and not os.environ.get("NO_COLOR")
        colour = colour and os.environ.get("TERM") != "dumb"
        text = "".join(
            "".join(_inked(p, colour) for p in line).rstrip(" ") + "\n" for line in lines
        )
        self.raw(text.encode(self._stream.encoding, "replace"))

    def text(self, text: str, indent: str = "", style: str = "") -> None:
        """Text that may run over many lines."""
        self.lines((indent, Ink(line, style)) for line in text.expandtabs(4).splitlines())

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[Cell]], indent: str = ""
    ) -> None:
        """Aligned columns. A heading that starts with `>` is aligned right."""
        right = [heading.startswith(">") for heading in header]
        grid = [[_cell(cell) for cell in row] for row in rows]
        if any(heading.lstrip(">") for heading in header):
            grid.insert(0, [dim(heading.lstrip(">")) for heading in header])
        widths = [max(_width(cell.text) for cell in column) for column in zip(*grid, strict=True)]
        self.lines([indent, *_padded(row, widths, right)] for row in grid)

    def fields(self, rows: Iterable[tuple[str, Cell]], indent: str = "") -> None:
        """Labelled values, leaving out those that are None."""
        self.table(("", ""), [(dim(name), cell) for name, cell in rows if cell is not None], indent)

    def json(self, value: Any) -> None:
        self.json_lines([value])

    def json_lines(self, values: Sequence[Any]) -> None:
        self.encoded_json(msgspec.json.Encoder().encode_lines(values))

    def encoded_json(self, data: bytes) -> None:
        if self.is_terminal:  # JSON lets these controls through as they are
            data = re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda m: b"\\u%04x" % m[0][-1], data)
        self.raw(data)

    def raw(self, data: bytes) -> None:
        """Bytes as they are. The caller vouches that they are safe."""
        stream = self._stream
        try:
            stream.flush()
            stream.buffer.write(data)
            stream.buffer.flush()
        except OSError as error:
            self.reader_gone = True
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
            # After a closed pipe the command carries on, so a run is finished all the same.
            if not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, self._name) from None


out = StandardStream("stdout")
"""Data."""
err = StandardStream("stderr")
"""Everything else."""


def error(message: str) -> None:
    first, _, rest = message.partition("\n")
    err.line(Ink("Error: ", "red"), first)
    err.text(rest)


def warn(message: str) -> None:
    err.line(Ink("Warning: ", "yellow"), message)


def hint(message: str) -> None:
    err.line(dim(message))


def _inked(part: Part, colour: bool) -> str:
    text, style = (part, "") if isinstance(part, str) else part
    text = printable(text)
    if not (colour and style and text):
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def _cell(cell: Cell) -> Ink:
    if cell is None:
        return dim("-")
    if isinstance(cell, Ink):
        return Ink(printable(cell.text), cell.style)
    return Ink(printable(str(cell)), "")


def _padded(row: list[Ink], widths: list[int], right: list[bool]) -> Iterable[Part]:
    for cell, width, to_right in zip(row, widths, right, strict=True):
        if width:
            gap = " " * (width - _width(cell.text))
            yield from (gap, cell, "  ") if to_right else (cell, gap, "  ")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    import unicodedata

    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
