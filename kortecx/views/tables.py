"""Flat rows, as `pandas.DataFrame` takes them and as a notebook shows them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol, TypeAlias

from kortecx.views.words import printable

Row: TypeAlias = dict[str, Any]
"""Its values are text, numbers, booleans, times or None, and never a list or a dict."""

_ROWS_SHOWN_MAX = 50
_CELL_CHARS_MAX = 200
_TEXT_CHARS_MAX = 4_000
_EPOCH = datetime.fromtimestamp(0, UTC)


class _Usage(Protocol):
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def cost_usd(self) -> float | None: ...


def moment(unix_ms: int | None) -> datetime | None:
    """A stored time as one that pandas knows for a time."""
    return _EPOCH + timedelta(milliseconds=unix_ms) if unix_ms else None


def usage_columns(usage: _Usage | None) -> Row:
    """Tokens and cost, each None where it is unknown."""
    return {
        "input_tokens": usage.input_tokens if usage else None,
        "output_tokens": usage.output_tokens if usage else None,
        "cost_usd": usage.cost_usd if usage else None,
    }


def html_text(text: str, tag: str = "p") -> str:
    """One element that holds `text` as text, cut if it is long."""
    from html import escape  # Only a notebook needs it, and every command imports the views.

    cut = text if len(text) <= _TEXT_CHARS_MAX else text[:_TEXT_CHARS_MAX] + "…"
    lines = "\n".join(printable(line) for line in cut.split("\n"))
    # A notebook would read what stands between two dollar signs as a formula.
    safe = escape(lines).replace("$", "<span>$</span>")
    return f"<{tag}>{safe}</{tag}>"


def html_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """The first rows as a table. Columns that are empty throughout are left out."""
    shown = rows[:_ROWS_SHOWN_MAX]
    if not shown:
        return ""
    columns = [name for name in shown[0] if any(row[name] is not None for row in shown)]
    lines = ["".join(html_text(name, "th") for name in columns)]
    lines += ["".join(html_text(_cell(row[name]), "td") for name in columns) for row in shown]
    table = "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"
    hidden = len(rows) - len(shown)
    return table + (html_text(f"And {hidden:,} more, which rows() has.") if hidden else "")


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _CELL_CHARS_MAX else text[:_CELL_CHARS_MAX] + "…"
