"""Commands that read one run, or compare two."""

import os
from collections.abc import Iterator

import click

from kortecx import views
from kortecx.client import KxClient
from kortecx.errors import InvalidInput, NotFound
from kortecx_cli import options
from kortecx_cli.finding import find_step
from kortecx_cli.options import examples
from kortecx_cli.render import diff as render_diff
from kortecx_cli.render import graph
from kortecx_cli.render import receipt as render_receipt
from kortecx_cli.target import Target
from kortecx_cli.terminal import bold, out, short


def _each_run(target: Target, named: str, *, spaced: bool) -> Iterator[tuple[KxClient, str]]:
    """The run that is named, or each run in the file that is. A file needs no store."""
    if options.RUN.matches(named) and not os.path.isfile(named):
        yield target.client(), named
        return
    if named != "-" and not os.path.exists(named):
        raise NotFound(f"{named[:200]!r} is neither a run's id nor a file.")
    from kortecx.store import open as open_store
    from kortecx_cli.importing import import_into

    with open_store(":memory:") as store:
        report = import_into(store.backend, named)
        for number, run in enumerate(report.runs):
            if number and spaced:
                out.line()
            yield KxClient(store), run.instance_id
    if report.errors:
        raise click.exceptions.Exit(options.FAILED)


@click.command(epilog=examples("kx receipt latest"))
@options.names_run_or_file
@options.with_target()
def receipt(target: Target, run: str) -> None:
    """Show the answer with its sources, checks and cost."""
    for client, ref in _each_run(target, run, spaced=not target.json):
        (out.json if target.json else render_receipt.receipt)(client.runs.receipt(ref))


@click.command(epilog=examples("kx record latest", "kx record writer.record.jsonl --json"))
@options.names_run_or_file
@options.with_target()
def record(target: Target, run: str) -> None:
    """Print each step's runs and what they cost, as Markdown.

    A file may be anything that `kx import` reads, or - for standard input. It needs no store.
    """
    for client, ref in _each_run(target, run, spaced=not target.json):
        it = client.runs.record(ref)
        if target.json:
            out.json(it)
        else:
            lines = views.render_record(it).splitlines()
            out.lines([bold(line) if line.startswith("#") else line] for line in lines)


@click.command(
    epilog=examples(
        "kx trace latest", "kx trace latest --step search", "kx trace latest --jsonl > run.jsonl"
    )
)
@options.names_run_or_file
@options.step_option("Show one step in full: its name, or the start of its id.")
@click.option("--jsonl", is_flag=True, help="Print the trace file: a line of JSON for each step.")
@options.with_target()
def trace(target: Target, run: str, step: str | None, jsonl: bool) -> None:
    """Show the tree of spans, with times and tokens.

    A file may be anything that `kx import` reads, or - for standard input. It needs no store.
    """
    if jsonl and step is not None:
        raise click.UsageError("--jsonl prints every step. For one, use --step with --json.")
    for client, ref in _each_run(target, run, spaced=not (target.json or jsonl)):
        if jsonl:
            out.json_lines(client.runs.trace_lines(ref))
        elif step is None:
            (out.json if target.json else graph.trace)(client.runs.trace(ref))
        else:
            run_id, mote = find_step(client, ref, step)
            (out.json if target.json else graph.span)(client.runs.span(run_id, mote.mote_id))


@click.command(epilog=examples("kx diff 3f9a 81c2", "kx diff latest"))
@click.argument("a", type=options.RUN)
@click.argument("b", type=options.RUN, required=False)
@options.with_target()
def diff(target: Target, a: str, b: str | None) -> None:
    """Compare two runs: steps, outputs, tokens, cost and time.

    Given one run, compares it with the run that it is a re-run of.
    """
    client = target.client()
    if b is None:
        rerun = client.runs.get(a)
        if rerun.source_run is None:
            raise InvalidInput(
                f"Run {short(rerun.instance_id)} is not a re-run. Name a second run to compare."
            )
        a, b = rerun.source_run, rerun.instance_id
    (out.json if target.json else render_diff.diff)(client.runs.diff(a, b))
