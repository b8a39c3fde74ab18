"""Numbers and times in words, the same in Markdown and in the terminal."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kortecx.views._record import ModelCall
    from kortecx.views._usage import UsageTotals

_EPOCH = datetime.fromtimestamp(0, UTC)


def iso_time(unix_ms: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=unix_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def time_words(unix_ms: int | None) -> str:
    return f"{iso_time(unix_ms)[:19].replace('T', ' ')} UTC" if unix_ms else "unknown"


def duration_words(ms: int | None) -> str:
    if ms is None:
        return "unknown"
    if ms < 1_000:
        return f"{ms} ms"
    if ms < 59_950:
        return f"{ms / 1_000:.1f} s"
    minutes, seconds = divmod(round(ms / 1_000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def count_words(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def cost_words(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if 0 < usd < 1 else f"${usd:,.2f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def token_words(usage: UsageTotals | ModelCall) -> str:
    if usage.input_tokens is None and usage.output_tokens is None:
        return "tokens unknown"
    words = f"{count_words(usage.input_tokens)} tokens in, {count_words(usage.output_tokens)} out"
    return f"{words}, {usage.cached_tokens:,} cached" if usage.cached_tokens else words


def usage_words(usage: UsageTotals) -> str:
    """Tokens and cost, saying so where they are only lower bounds."""
    if not usage.calls:
        return "no model calls" + (" recorded, tokens unknown" * (usage.input_tokens is None))
    words = token_words(usage)
    if 0 < usage.calls_without_tokens < usage.calls:
        words += f" (and {plural(usage.calls_without_tokens, 'call')} of unknown size)"
    floor = "at least " if usage.cost_usd is not None and usage.calls_without_cost else ""
    estimate = " (estimated)" if usage.cost_estimated else ""
    return f"{words}; cost {floor}{cost_words(usage.cost_usd)}{estimate}"


def printable(text: str) -> str:
    """`text` with every control, line break and direction mark spelled out as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _HARMLESS else ascii(c)[1:-1] for c in text)


# Spaces and joiners that ordinary prose and emoji need.
_HARMLESS = frozenset("\u00a0\u2009\u200c\u200d\u202f\u3000")
