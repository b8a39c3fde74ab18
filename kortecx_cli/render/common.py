"""Pieces that several renderings share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kortecx import views
from kortecx.views import words
from kortecx_cli.terminal import (
    Cell,
    Ink,
    Part,
    StandardStream,
    bold,
    clip,
    dim,
    err,
    hint,
    out,
    short,
    status,
)

_TREE_DEPTH_MAX = 20
_MARKS = {
    "committed": "✓",
    "reused": "=",
    "edited": "✎",
    "failed": "✗",
    "in_doubt": "?",
    "skipped": "-",
    "abandoned": "-",
    "running": "•",
    "waiting": "…",
    "interrupted": "!",
}


def mark(state: str) -> Ink:
    return status(state, _MARKS[state])


def state_words(state: str) -> Ink:
    return status(state, "no end recorded" if state == "interrupted" else None)


def run_heading(name: str, run_id: str, run_status: str, *facts: str) -> None:
    said = "interrupted, no end recorded" if run_status == "interrupted" else None
    rest: list[Part] = [f" · {fact}" for fact in facts if fact]
    out.line(bold(name), " ", dim(run_id), " ", status(run_status, said), *rest)


def heading(title: str) -> None:
    out.line()
    out.line(bold(title))


def tree_prefixes(depths: Sequence[int]) -> list[str]:
    """The lines that join the rows of a depth-first list into a tree."""
    prefixes = []
    goes_on: set[int] = set()  # the depths that have another sibling further down
    for depth in reversed(depths):
        shown = min(depth, _TREE_DEPTH_MAX)
        trunk = "".join("│  " if level in goes_on else "   " for level in range(1, shown))
        twig = "├─ " if shown in goes_on else "└─ "
        prefixes.append(trunk + twig + f"[{depth}] " * (depth > shown) if depth else "")
        goes_on = {level for level in goes_on if level < shown} | {shown}
    return prefixes[::-1]


def value(preview: views.Preview | None, run_id: str, indent: str = "  ") -> None:
    if preview is None:
        out.line(indent, dim("none"))
    elif preview.erased:
        out.line(indent, dim("[erased]"))
    else:
        out.text(views.outline(preview.value), indent)
        if preview.truncated:
            command = f"kx content get --ref {preview.ref} --instance {short(run_id)}"
            out.line(indent, dim(f"[cut short; for all of it: {command}]"))


def text_diff(text: str, indent: str) -> None:
    colours = {"+": "green", "-": "red", "@": "dim"}
    out.lines((indent, Ink(line, colours.get(line[:1], ""))) for line in text.split("\n"))


def models(rows: Sequence[views.ModelUsage]) -> None:
    out.table(
        ("MODEL", "PROVIDER", "ROLE", ">CALLS", ">IN", ">CACHED", ">OUT", ">COST"),
        [
            (
                row.model or "unknown",
                row.provider,
                row.role,
                row.calls,
                words.count_words(row.input_tokens),
                words.count_words(row.cached_tokens),
                words.count_words(row.output_tokens),
                ("~" if row.cost_estimated else "") + cost(row.cost_usd, row.calls_without_cost),
            )
            for row in rows
        ],
        "  ",
    )


def at_least(count: int | None, calls_without_count: int) -> str:
    return ("≥" if count is not None and calls_without_count else "") + words.count_words(count)


def cost(usd: float | None, calls_without_cost: int) -> str:
    return ("≥" if usd is not None and calls_without_cost else "") + words.cost_words(usd)


def page(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], *, more_before: int | None, empty: str
) -> None:
    """A page of a list, then how to get the next one. With no rows, the sentence `empty`."""
    if rows:
        out.table(header, rows)
    page_end(bool(rows), more_before, empty)


def page_end(any_rows: bool, more_before: int | None, empty: str) -> None:
    if not any_rows:
        err.line(empty)
    elif more_before is not None:
        hint(f"There is more: add --before-seq {more_before}")


def suggest(commands: Iterable[tuple[str, str]], to: StandardStream = err) -> None:
    """Commands to try, each with what it is for. The lines can be pasted into a shell."""
    to.line()
    to.line(bold("Next"))
    to.table(("", ""), [(command, dim(f"# {purpose}")) for command, purpose in commands], "  ")


def took(ms: int | None) -> str:
    return "" if ms is None else words.duration_words(ms)


def checks(verdicts: Sequence[views.Check], guardrails: Sequence[views.Guardrail]) -> None:
    if verdicts or guardrails:
        heading("Checks")
    for check in verdicts:
        sign = dim("•") if check.ok is None else mark("committed" if check.ok else "failed")
        step = f"{check.step_name}: " if check.step_name else ""
        out.line("  ", sign, f" {step}{check.verdict} ", dim(clip(check.detail, 160)))
    for rail in guardrails:
        fate = "blocked" if rail.blocked else "passed"
        sign = mark("failed" if rail.blocked else "committed")
        out.line("  ", sign, f" guardrail {rail.rule}: {fate} ", dim(clip(rail.reason, 160)))
