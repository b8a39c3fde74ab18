"""What an import tells its caller."""

from typing import Literal

from msgspec import Struct


class ImportedRun(Struct, frozen=True, gc=False):
    """One run of an import. `created` is false if the store already had it."""

    instance_id: str
    name: str
    format: str
    """konkyo, obversa, astromesh, langfuse, jaeger, otlp, otel-python or kortecx."""
    created: bool
    facts_added: int


class ImportReport(Struct, frozen=True):
    """What an import added, and what it skipped or refused."""

    runs: list[ImportedRun]
    """Every run in the source, also those that the store already had."""
    warnings: list[str]
    files: int
    errors: list[str] = []
    """Why each refused file of a folder was refused. It added nothing."""


class Progress(Struct, frozen=True):
    """Bytes of a file while reading; its runs while checking and storing."""

    file: str
    phase: Literal["reading", "checking", "storing"]
    done: int
    total: int | None
