"""Reading a file, a folder or standard input into a store, with progress and warnings."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from kortecx import formats
from kortecx.client import KxClient
from kortecx.facts import ModelUsed, clean_name
from kortecx.formats import import_folder, require_records
from kortecx.storage.protocols import Backend
from kortecx_cli import terminal
from kortecx_cli.progress import Progress

_STDIN = "standard input"


def import_into(
    backend: Backend | Callable[[], Backend],
    source: str,
    prices: Callable[[ModelUsed], float | None] | None = None,
) -> formats.ImportReport:
    with Progress() as progress:
        report = formats.import_runs(
            backend,
            sys.stdin.buffer if source == "-" else source,
            name=_STDIN if source == "-" else None,
            progress=lambda at: progress.show(f"{at.phase.title()} {at.file}", at.done, at.total),
            prices=prices,
        )
    return _told(report)


def upload(client: KxClient, source: str) -> formats.ImportReport:
    def if_a_trace(path: Path) -> formats.ImportReport:
        require_records(path)
        return _upload_file(client, str(path))

    if source != "-" and os.path.isdir(source):
        return _told(import_folder(Path(source), if_a_trace))
    return _told(_upload_file(client, source))


def _upload_file(client: KxClient, source: str) -> formats.ImportReport:
    with click.open_file(source, "rb") as file:
        report = client.runs.import_file(file, name=_STDIN if source == "-" else clean_name(source))
    runs = msgspec.convert(report.runs, list[formats.ImportedRun], from_attributes=True)
    return formats.ImportReport(runs, report.warnings, files=1)


def _told(report: formats.ImportReport) -> formats.ImportReport:
    for warning in report.warnings:
        terminal.warn(warning)
    for error in report.errors:
        terminal.error(error)
    return report
