"""Importing a file takes three passes: read it, plan every run, and only then write."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from kortecx.errors import Conflict, InvalidInput, NotFound, StorageError
from kortecx.formats._importing.spool import Spool, SpooledBlobs
from kortecx.formats._otlp.read import Otlp
from kortecx.formats._planning.plan import (
    RACES_MAX,
    Context,
    Format,
    Plan,
    Shares,
    is_stale,
    report_of,
    write,
)
from kortecx.formats._planning.prices import Pricer
from kortecx.formats._planning.reports import ImportedRun, ImportReport, Progress
from kortecx.formats._portable import Portable
from kortecx.formats._reading.scan import Record, Scanner
from kortecx.formats._reading.source import Source
from kortecx.formats._tools.astromesh import Astromesh
from kortecx.formats._tools.jaeger import Jaeger
from kortecx.formats._tools.konkyo import Konkyo
from kortecx.formats._tools.langfuse import Langfuse
from kortecx.formats._tools.obversa import Obversa
from kortecx.formats._tools.python_sdk import PythonSdk
from kortecx.storage.protocols import Backend

_FORMATS: tuple[type[Format], ...] = (
    Portable,
    Otlp,
    Konkyo,
    Obversa,
    Jaeger,
    PythonSdk,
    Langfuse,
    Astromesh,
)
_FORMAT_NAMES = (
    "Konkyo, Obversa, Astromesh, Langfuse, Jaeger, OTLP/JSON, OpenTelemetry's Python SDK "
    "or a kortecx export"
)
_SUFFIXES = (".json", ".jsonl", ".ndjson")


class _NoRecords(InvalidInput):
    """A file that is not a trace at all, which in a folder is only worth a warning."""


class _Destination(NamedTuple):
    backend: Callable[[], Backend]
    pricer: Pricer | None


def import_runs(
    backend: Backend | Callable[[], Backend],
    source: str | os.PathLike[str] | BinaryIO,
    *,
    name: str | None = None,
    progress: Callable[[Progress], None] | None = None,
    prices: Pricer | None = None,
) -> ImportReport:
    """Add the runs in a file, a folder or a binary stream. Messages call a stream `name`.

    What the store already has is not added again. A refused file adds nothing: alone it raises,
    and in a folder it is one of the report's `errors`. If `backend` is a function, it is called
    only once a file has been read to its end, so that a wrong file need not make a store.

    A model call with no cost gets an estimate from `prices`, a function of the call, or else from
    the price table if that is installed.
    """
    into = _Destination(cache(lambda: backend() if callable(backend) else backend), prices)
    if not isinstance(source, str | os.PathLike):
        return _import_stream(into, source, name or "the input", None, progress)
    path = Path(source)
    with _reading(path):
        if path.is_dir():
            return import_folder(path, lambda it: _import_file(into, it, str(it), progress))
        return _import_file(into, path, name or str(path), progress)


def import_folder(folder: Path, import_file: Callable[[Path], ImportReport]) -> ImportReport:
    """Give each trace file to `import_file`, and add up the reports."""
    runs: dict[str, ImportedRun] = {}
    warnings: list[str] = []
    errors: list[str] = []
    files = 0
    for path in _trace_files(folder):
        try:
            with _reading(path):
                report = import_file(path)
        except _NoRecords:
            warnings.append(f"{Source(str(path)).name}: skipped, as it holds no run records.")
        except (InvalidInput, Conflict, NotFound) as error:
            errors.append(str(error))
        else:
            files += 1
            warnings += report.warnings
            for run in report.runs:
                runs[run.instance_id] = _together(runs.get(run.instance_id), run)
    if not (files or errors):
        raise InvalidInput(
            f"The folder {str(folder)!r} has no {', '.join(_SUFFIXES)} file of {_FORMAT_NAMES}."
        )
    return ImportReport(list(runs.values()), warnings, files, errors)


def require_records(path: Path) -> None:
    """Read as far as the first run record, so that other JSON need not be sent to a gateway."""
    source = Source(str(path))
    with path.open("rb") as stream:
        for record in Scanner(stream, source, lambda _: None):
            if _format_of(record):
                return
    raise _NoRecords(f"{source.name} holds no whole record of {_FORMAT_NAMES}.")


def _format_of(record: Record) -> type[Format] | None:
    if not isinstance(record.value, dict):
        return None
    return next((format for format in _FORMATS if format.recognises(record.value)), None)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"There is no file or folder {str(path)!r}.") from None
    except OSError as error:
        raise InvalidInput(f"{str(path)!r} cannot be read: {error.strerror}.") from error


def _trace_files(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]


def _together(first: ImportedRun | None, then: ImportedRun) -> ImportedRun:
    if first is None:
        return then
    added = first.facts_added + then.facts_added
    return ImportedRun(first.instance_id, first.name, first.format, first.created, added)


def _import_file(
    into: _Destination,
    path: Path,
    name: str,
    progress: Callable[[Progress], None] | None,
) -> ImportReport:
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size or None
        return _import_stream(into, stream, name, size, progress)


def _import_stream(
    into: _Destination,
    stream: BinaryIO,
    name: str,
    size: int | None,
    progress: Callable[[Progress], None] | None,
) -> ImportReport:
    source = Source(name)
    try:
        with closing(Spool(source)) as spool:
            file = _FileImport(Context(into.backend, source, spool, into.pricer), spool, progress)
            file.read(stream, size)
            runs = file.store(file.check())
    except sqlite3.Error as error:
        raise StorageError(
            f"{source.name} could not be copied to a temporary file: {error}. "
            "Free some space, or set TMPDIR to another folder."
        ) from error
    return ImportReport(runs, source.warnings, 1)


class _FileImport:
    def __init__(
        self, context: Context, spool: Spool, progress: Callable[[Progress], None] | None
    ) -> None:
        self._context = context
        self._source = context.source
        self._spool = spool
        self._progress = progress
        self._formats = {format.name: format(context) for format in _FORMATS}
        self._last_line = 0
        """Of a record that was recognised."""

    def read(self, stream: BinaryIO, size: int | None) -> None:
        stray: Record | None = None
        for record in Scanner(stream, self._source, lambda done: self._tell("reading", done, size)):
            if not self._split(record):
                stray = stray or record
            if stray and self._last_line:
                raise InvalidInput(self._not_a_record(stray))
        if stray:
            raise _NoRecords(self._not_a_record(stray))
        if not self._last_line:
            raise _NoRecords(f"{self._source.name} holds no whole record of {_FORMAT_NAMES}.")
        for format in self._formats.values():
            self._keep(format, self._last_line, format.held_back())
        if not self._spool.run_count:
            self._source.warn("there are no runs in it.")

    def check(self) -> str | None:
        """Returns the last run that has something to add."""
        last = None
        for done, (run_id, format) in enumerate(self._spool.runs(), 1):
            plan = self._plan(run_id, format)
            self._spool.stage(plan)
            last = run_id if plan.facts else last
            self._tell("checking", done, self._spool.run_count)
        return last

    def store(self, last: str | None) -> list[ImportedRun]:
        runs = []
        for done, plan in enumerate(self._spool.plans(), 1):
            # One flush covers all that was written before it.
            runs.append(self._write(plan, flush=plan.run_id == last))
            self._tell("storing", done, self._spool.run_count)
        return runs

    def _split(self, record: Record) -> bool:
        if kind := _format_of(record):
            format = self._formats[kind.name]
            with self._source.at(record.line):
                self._keep(format, record.line, format.split(record.value, record.text))
        return kind is not None

    def _keep(self, format: Format, line: int, shares: Shares) -> None:
        self._last_line = line
        for run_id, share in shares:
            self._spool.add(run_id, format.name, line, share)

    def _not_a_record(self, record: Record) -> str:
        return (
            f"{self._source.place(record.line)}: this is JSON, but not a record of "
            f"{_FORMAT_NAMES}. Check that it is the right file, or remove the line."
        )

    def _plan(self, run_id: str, format: str) -> Plan:
        return self._formats[format].plan(run_id, self._spool.items(run_id, format))

    def _write(self, plan: Plan, *, flush: bool) -> ImportedRun:
        journal = self._context.journal
        for _ in range(RACES_MAX):
            try:
                write(journal, plan, SpooledBlobs(self._spool, plan.pointers), flush=flush)
            except Conflict:
                if not is_stale(journal, plan):
                    raise
                plan = self._plan(plan.run_id, plan.format)
            else:
                return report_of(plan)
        raise Conflict(f"Run {plan.run_id} keeps changing. Import {self._source.name} again later.")

    def _tell(
        self, phase: Literal["reading", "checking", "storing"], done: int, total: int | None
    ) -> None:
        if self._progress:
            self._progress(Progress(self._source.name, phase, done, total))
