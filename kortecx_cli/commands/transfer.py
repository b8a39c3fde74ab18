"""Runs in and out of a store."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal

import click

from kortecx.client import KxClient
from kortecx.errors import Conflict, InvalidInput, NotFound, StorageError
from kortecx.views import words
from kortecx_cli import options, terminal
from kortecx_cli.files import write_file
from kortecx_cli.finding import full_id
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import Target, project_prices
from kortecx_cli.terminal import clip, hint, out, short, status

if TYPE_CHECKING:
    from kortecx.facts import ModelUsed
    from kortecx.formats import ImportedRun, ImportReport
    from kortecx.store import Store


@click.command(
    "import", epilog=examples("kx import writer.record.jsonl", "kx import logs/ traces.json")
)
@click.argument(
    "sources", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)
@options.with_target()
def import_(target: Target, sources: tuple[str, ...]) -> None:
    """Add the runs in trace files and exports.

    Reads Langfuse, Jaeger, OpenTelemetry, Konkyo, Obversa, Astromesh and `kx export` files, plain
    or gzipped, a folder of them, or - for standard input.
    Importing twice adds nothing. A refused file adds nothing either, and the
    other files are still imported.
    """
    for source in sources:
        if source != "-" and not os.path.exists(source):
            raise NotFound(f"There is no file or folder {source!r}.")
    add = _importer(target)
    runs: list[ImportedRun] = []
    refused = False
    for source in sources:
        try:
            report = add(source)
        except (InvalidInput, Conflict, NotFound) as error:
            terminal.error(str(error))
            refused = True
        else:
            runs += report.runs
            refused |= bool(report.errors)
    if target.json:
        out.json({"runs": runs})
    elif runs:
        out.table(("RUN", "NAME", "FORMAT", ""), [_row(run) for run in runs])
        first = short(runs[0].instance_id)
        common.suggest(
            [
                (target.command(f"trace {first}"), "its spans, with times and tokens"),
                (target.command(f"record {first}"), "the same run as Markdown"),
            ]
        )
    if refused:
        raise click.exceptions.Exit(options.FAILED)


def _importer(target: Target) -> Callable[[str], ImportReport]:
    from kortecx_cli.importing import import_into, upload

    if target.names_gateway:
        return functools.partial(upload, target.client())

    @functools.cache
    def store() -> Store:
        try:
            return target.open_store(create=True, prices=project_prices())
        except InvalidInput as error:  # the store's fault, not one file's
            raise StorageError(str(error)) from error

    def price(call: ModelUsed) -> float | None:
        pricer = store().pricer
        return pricer(call) if pricer else None

    return functools.partial(import_into, lambda: store().backend, prices=price)


def _row(run: ImportedRun) -> list[terminal.Cell]:
    facts = words.plural(run.facts_added, "fact")
    if run.created:
        change = status("added", f"new, {facts}")
    else:
        change = (
            status("changed", f"grew by {facts}")
            if run.facts_added
            else status("same", "already here")
        )
    return [run.instance_id, clip(run.name, 48), run.format, change]


@click.command(
    epilog=examples(
        "kx export latest --out run.kx.jsonl",
        "kx export latest --format otlp --out trace.json",
        "kx export latest --collector http://localhost:4318",
    )
)
@options.names_run
@click.option(
    "--format",
    type=click.Choice(["kortecx", "otlp"]),
    help="kortecx, the default, holds the run and its content, and replays in another store.",
)
@options.out_option
@click.option("--collector", metavar="URL", help="Send it to this OTLP/HTTP collector.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="NAME=VALUE",
    callback=options.assignments,
    help="A header for the collector.",
)
@options.with_target()
def export(
    target: Target,
    run: str,
    format: Literal["kortecx", "otlp"] | None,
    out_path: str | None,
    collector: str | None,
    headers: dict[str, str],
) -> None:
    """Write a run as one portable file, or as OpenTelemetry spans.

    Without --out or --collector it goes to standard output.
    """
    from kortecx.formats import send_otlp

    if collector and (out_path or format == "kortecx"):
        raise click.UsageError(
            "--collector takes OTLP, and goes with neither --out nor --format kortecx."
        )
    if headers and not collector:
        raise click.UsageError("--header goes with --collector.")
    run_id, pieces = _exported(target, run, "otlp" if collector else format or "kortecx")
    if collector:
        spans = send_otlp(b"".join(pieces), collector, headers=headers)
        report, said = (
            {"spans": spans},
            f"Sent {words.plural(spans, 'span')} of run {short(run_id)}.",
        )
    elif out_path:
        size = write_file(out_path, pieces)
        report, said = {"len": size}, f"Wrote run {short(run_id)} to {out_path} ({size:,} bytes)."
    else:
        for piece in pieces:
            out.encoded_json(piece)
            if out.reader_gone:
                break
        return
    if target.json:
        out.json({"instance_id": run_id, **report})
    else:
        hint(said)


def _exported(
    target: Target, run: str, format: Literal["kortecx", "otlp"]
) -> tuple[str, Iterable[bytes]]:
    """From a store at hand the pieces are made one by one, so no run is too large."""
    from kortecx import formats

    store = target.store_at_hand()
    client = KxClient(store) if store else target.client()
    run_id = full_id(client, run)
    if store is None:
        return run_id, [client.runs.export(run_id, format=format)]
    write = formats.export_run if format == "kortecx" else formats.export_otlp
    return run_id, write(store.backend, run_id)
