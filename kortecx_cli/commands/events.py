"""The journal as a feed."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import click

from kortecx.facts import KINDS
from kortecx_cli import options
from kortecx_cli.finding import full_id
from kortecx_cli.options import examples
from kortecx_cli.render.events import event_line
from kortecx_cli.target import Target
from kortecx_cli.terminal import out, warn

if TYPE_CHECKING:
    from kortecx.client import Event

_TYPO_LIKENESS = 0.9


def _kinds(*given: Any) -> list[str]:
    kinds = options.comma_separated(*given)
    for kind in kinds:
        # Any other word may be the tag of an own fact, which only the store can tell.
        meant = [] if "." in kind else get_close_matches(kind, KINDS, n=1, cutoff=_TYPO_LIKENESS)
        if meant and kind not in KINDS:
            raise click.BadParameter(f"There is no kind {kind!r:.80}. Did you mean {meant[0]}?")
    return kinds


@click.command(
    epilog=examples(
        "kx events --instance latest",
        "kx events --all --since 512 --follow",
        "kx events --all --kind committed,failed --json > feed.ndjson",
    )
)
@options.instance_option("The events of this run.")
@click.option("--all", "every_run", is_flag=True, help="The events of every run.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND,...",
    callback=_kinds,
    shell_complete=lambda _, __, typed: [kind for kind in KINDS if kind.startswith(typed)],
    help=f"Only these kinds: {', '.join(kind for kind in KINDS if kind != 'own')}, "
    "or the tag of a fact of your own.",
)
@click.option("--since", type=options.SEQ, default=0, metavar="SEQ", help="Only after this seq.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they happen.")
@options.with_target()
def events(
    target: Target, run: str | None, every_run: bool, kinds: list[str], since: int, follow: bool
) -> None:
    """Print state changes, oldest first, or follow them live.

    To pick up where you stopped, pass the last seq that you saw as --since.
    """
    if every_run == (run is not None):
        raise click.UsageError("Give either --instance RUN or --all, and not both.")
    client = target.client()
    run_id = run and full_id(client, run)

    def show(some: Sequence[Event]) -> None:
        if target.json:
            out.json_lines(some)
        else:
            out.lines(event_line(event, with_run=every_run) for event in some)

    page = client.events.list(run_id, since=since, kinds=kinds)
    if page.gap:
        warn(page.gap)
    show(page.events)
    while page.has_more and not out.reader_gone:
        page = client.events.list(run_id, since=page.next_seq, kinds=kinds)
        show(page.events)
    if not follow:
        if not target.json:
            out.line(f"-- caught up at seq {page.next_seq} --")
    elif not out.reader_gone:
        out.exit_with_reader()
        for event in client.events.tail(run_id, since=page.next_seq, kinds=kinds):
            if event.kind == "gap":
                warn(event.data["message"])
            else:
                show([event])
            if out.reader_gone:
                break
