"""Two runs compared."""

from collections.abc import Callable
from itertools import groupby
from typing import TypeVar

from kortecx import views
from kortecx.views import words
from kortecx_cli.render import common
from kortecx_cli.terminal import bold, dim, out, status

Number = TypeVar("Number", int, float)

_SIGNS = {"changed": "~", "added": "+", "removed": "-"}
_CHANGES = {"changed": "changed", "added": "only in B", "removed": "only in A"}


def diff(it: views.Diff) -> None:
    for letter, run in (("A", it.a), ("B", it.b)):
        out.line(f"{letter}  ", bold(run.name), " ", dim(run.instance_id), " ", status(run.status))
    out.line()
    if it.same:
        out.line("The runs have the same arguments, steps and result.")
    elif it.first_difference is None:
        out.line("The runs have the same steps.")
    else:
        out.line("The runs first part at ", bold(_label(it.steps[it.first_difference])), ".")
    if it.args_diff:
        common.heading("Arguments")
        common.text_diff(it.args_diff, "  ")
    if it.first_difference is not None:
        common.heading("Steps")
        _steps(it.steps)
    if it.truncated:
        out.line(dim("  [later steps changed too; their text is not compared]"))
    if it.result_diff:
        common.heading("Result")
        common.text_diff(it.result_diff, "  ")
    out.line()
    _totals(it)


def _steps(steps: list[views.StepDiff]) -> None:
    for same, group in groupby(steps, lambda step: step.change == "same"):
        if same:
            names = list(map(_label, group))
            shown = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
            out.line(dim(f"  = {', '.join(shown)}"))
            continue
        for step in group:
            change = _CHANGES[step.change]
            if step.a and step.b and step.a.state != step.b.state:
                change = f"{step.a.state} in A, {step.b.state} in B"
            for letter, side in (("A", step.a), ("B", step.b)):
                if side and side.edited:
                    change += f", edited in {letter}"
            out.line(
                "  ", status(step.change, f"{_SIGNS[step.change]} {_label(step)}"), f": {change}"
            )
            for title, text in (("input", step.input_diff), ("output", step.output_diff)):
                if text:
                    out.line("    ", dim(title))
                    common.text_diff(text, "      ")


def _label(step: views.StepDiff) -> str:
    return step.name if step.occurrence == 1 else f"{step.name}#{step.occurrence}"


def _totals(it: views.Diff) -> None:
    a = it.a.fresh_usage
    b = it.b.fresh_usage
    delta = it.delta
    count = words.count_words
    rows = [
        _row("tokens in", count, a.input_tokens, b.input_tokens, delta.input_tokens),
        _row("tokens out", count, a.output_tokens, b.output_tokens, delta.output_tokens),
        _row("cost", words.cost_words, a.cost_usd, b.cost_usd, delta.cost_usd),
        _row("time", words.duration_words, it.a.duration_ms, it.b.duration_ms, delta.duration_ms),
    ]
    has_saved = a != it.a.usage or b != it.b.usage
    if has_saved:
        spent = (words.cost_words(run.usage.cost_usd) for run in (it.a, it.b))
        rows.insert(3, ("spent", *spent, ""))
    out.table(("", ">A", ">B", ">CHANGE"), rows)
    if has_saved:
        out.line(
            dim("Tokens and cost are those of a fresh run. Nothing was spent on reused steps.")
        )


def _row(
    name: str,
    show: Callable[[Number | None], str],
    a: Number | None,
    b: Number | None,
    change: Number | None,
) -> tuple[str, ...]:
    sign = "" if not change else "+" if change > 0 else "-"
    return name, show(a), show(b), sign + show(None if change is None else abs(change))
