"""A host's own fold: a first state, and a pure function that takes it past one entry."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

from kortecx.errors import InvalidInput, ProjectionFailed
from kortecx.facts import Entry, ModelUsed, Own, check_name, declaration, kinds_named

S = TypeVar("S")

Reducer: TypeAlias = Callable[[S, Entry], S]


class Projection(Generic[S]):
    """A reducer with its first state. Calling it calls the reducer."""

    def __init__(
        self,
        reducer: Reducer[S],
        *,
        initial: Callable[[], S],
        name: str,
        kinds: frozenset[str] | None,
        version: int | str,
    ) -> None:
        self.reducer = reducer
        self.initial = initial
        self.name = name
        self.kinds = kinds
        self.version = version
        self.__doc__ = reducer.__doc__

    def __call__(self, state: S, entry: Entry) -> S:
        return self.reducer(state, entry)

    def __repr__(self) -> str:
        return f"<Projection {self.name}>"

    def fold(self, entries: Iterable[Entry], at_seq: int | None = None) -> S:
        """The state after `entries`, or after those up to and including `at_seq`. No I/O.

        The entries are those of any number of runs, in the order of their `seq`. A model call
        that a later one of them replaced or withdrew is left out, so a sum counts each call once.
        """
        wanted = list(among(_through(entries, at_seq), self.kinds))
        return self.advance(self.initial(), standing(wanted))

    def advance(self, state: S, entries: Iterable[Entry]) -> S:
        """`state` after each of these entries, with none left out."""
        reducer = self.reducer
        for entry in entries:
            try:
                state = reducer(state, entry)
            except Exception as error:
                raise ProjectionFailed(
                    f"The projection {self.name} failed at seq {entry.seq} ({entry.kind}, "
                    f"in run {entry.run_id}): {type(error).__name__}: {error}"
                ) from error
        return state


def projection(
    *,
    initial: Callable[[], Any] | Any,
    name: str | None = None,
    kinds: Iterable[type | str] | None = None,
    version: int | str = 1,
) -> Callable[[Reducer[S]], Projection[S]]:
    """Make a projection of a pure function `(state, entry) -> state`.

    initial: a function that makes the first state, such as `dict`; or that state itself.
    name: what its checkpoints and `kx projection --name` know it by. By default, the function's.
    kinds: the fact classes or kinds that it gets. By default it gets every entry.
    version: a change to it discards the checkpoints. So does any change to the reducer's code,
        so this is only for what code does not show, such as a file that the reducer reads.
    """
    make_initial = initial if callable(initial) else lambda: copy.deepcopy(initial)
    named_kinds = None if kinds is None else kinds_named(kinds)

    def declare(reducer: Reducer[S]) -> Projection[S]:
        if not callable(reducer):
            raise InvalidInput(f"A projection is made of a function, not of {reducer!r:.80}.")
        its_name = name or getattr(reducer, "__name__", type(reducer).__name__)
        return Projection(
            reducer,
            initial=make_initial,
            name=check_name(its_name, "A projection's name"),
            kinds=named_kinds,
            version=version,
        )

    return declare


def among(entries: Iterable[Entry], kinds: frozenset[str] | None) -> Iterable[Entry]:
    """The entries of these kinds, or with None all of them.

    Whoever asks for a class of their own is given only instances of it. So one that has been
    erased is left out, having no fields to be an instance with.
    """
    if kinds is None:
        return entries
    return (
        entry
        for entry in entries
        if entry.kind in kinds and not (type(entry.fact) is Own and declaration(entry.fact.kind))
    )


def standing(entries: list[Entry]) -> list[Entry]:
    """`entries` without the model calls that a later one of them replaced or withdrew."""
    left_out = fallen(entries)
    return [entry for entry in entries if entry.seq not in left_out]


def fallen(entries: Iterable[Entry]) -> set[int]:
    """The `seq` of each model call among `entries` that no longer counts by their end."""
    latest: dict[tuple[str, str], int] = {}
    seqs = set()
    for entry in entries:
        call = entry.fact
        if not isinstance(call, ModelUsed):
            continue
        if call.withdrawn:
            seqs.add(entry.seq)
        if call.key is not None:
            if (entry.run_id, call.key) in latest:
                seqs.add(latest[entry.run_id, call.key])
            latest[entry.run_id, call.key] = entry.seq
    return seqs


def _through(entries: Iterable[Entry], at_seq: int | None) -> Iterator[Entry]:
    last_seq = -1
    for entry in entries:
        if entry.seq <= last_seq:
            raise InvalidInput(
                f"Entries are out of order: seq {entry.seq} came after seq {last_seq}. "
                "Sort them by seq."
            )
        last_seq = entry.seq
        if at_seq is None or entry.seq <= at_seq:
            yield entry
