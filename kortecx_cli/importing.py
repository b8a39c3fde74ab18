"""Reading a file, a folder or standard input into a store, with progress and warnings."""

import sys

import click
import msgspec

from kortecx import formats
from kortecx.client import KxClient
from kortecx.facts import clean_name
from kortecx.store import Store
from kortecx_cli.progress import Progress
from kortecx_cli.terminal import warn

_STDIN = "standard input"


def import_into(store: Store, source: str) -> list[formats.ImportedRun]:
    with Progress() as progress:
        report = formats.import_runs(
            store.backend,
            sys.stdin.buffer if source == "-" else source,
            name=_STDIN if source == "-" else None,
            progress=lambda at: progress.show(f"{at.phase.title()} {at.file}", at.done, at.total),
        )
    for warning in report.warnings:
        warn(warning)
    return report.runs


def upload(client: KxClient, source: str) -> list[formats.ImportedRun]:
    with click.open_file(source, "rb") as file:
        report = client.runs.import_file(file, name=_STDIN if source == "-" else clean_name(source))
    for warning in report.warnings:
        warn(warning)
    return msgspec.convert(report.runs, list[formats.ImportedRun], from_attributes=True)
