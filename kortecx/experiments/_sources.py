"""The ways in which a caller names an experiment's runs."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

from kortecx.errors import InvalidInput
from kortecx.facts import check_name


class _Run(Protocol):
    @property
    def id(self) -> str: ...


class _Listed(Protocol):
    @property
    def instance_id(self) -> str: ...


class _Page(Protocol):
    @property
    def runs(self) -> Sequence[_Listed]: ...


Sources: TypeAlias = Iterable[str | _Run | _Listed] | _Page
"""Whole ids, `Run`s or rows of a list of runs; or what a client's `runs.list` answered."""


def ids_of(sources: Any) -> list[str]:
    """Each id once, in the order given."""
    if getattr(sources, "has_more", False):
        raise InvalidInput(
            "This page is not the whole list of runs. Raise its limit, or pass its .runs."
        )
    runs = getattr(sources, "runs", sources)
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        raise InvalidInput(f"An experiment takes a list of runs or ids, not {runs!r:.80}.")
    ids = [getattr(run, "instance_id", None) or getattr(run, "id", run) for run in runs]
    if not ids:
        raise InvalidInput("An experiment needs at least one run, and was given none.")
    return list(dict.fromkeys(check_name(run_id, "A run's id") for run_id in ids))
