"""The check before a deploy."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import click

from kortecx.views import words
from kortecx_cli import options
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import Target
from kortecx_cli.terminal import out, short

if TYPE_CHECKING:
    from kortecx.views.deploys import RunCheck

_SAID = {
    "goes_on": ("committed", "goes on"),
    "asks_again": ("waiting", "goes on, once a person has answered again"),
    "stranded": ("failed", "would be stranded"),
}


@click.command(epilog=examples("kx runs check --app new.py", "kx runs check 3f9a --app new.py"))
@click.argument("run", required=False)
@options.with_target(code=True)
def check(target: Target, run: str | None) -> None:
    """Say what each unended run would do under the code in --app.

    No step executes and nothing is written. Exits with status 1 if a run would be stranded.
    """
    found = target.client_with_code().runs.check(instance_id=run)
    stranded = sum(each.verdict == "stranded" for each in found.runs)
    if target.json:
        out.json(found)
    else:
        for each in found.runs:
            _show(each)
        out.line(f"{words.plural(len(found.runs), 'unended run')}, {stranded:,} stranded.")
    if stranded:
        raise SystemExit(1)


def _show(run: RunCheck) -> None:
    state, verdict = _SAID[run.verdict]
    out.line(common.mark(state), f" {run.name} {short(run.instance_id)} {verdict}")
    for label, names in (
        ("served", run.served),
        ("executes again", run.executes_again),
        ("executes", run.executes),
        ("asked again", run.stale_answers),
        ("diverges", run.diverging_effects),
    ):
        if names:
            counted = (f"{name} x{n}" if n > 1 else name for name, n in Counter(names).items())
            out.line(f"    {label}: {', '.join(counted)}")
    for line in (run.problem or "").splitlines():
        out.line(f"    {line}")
