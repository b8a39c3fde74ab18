"""One call of `store.project`: find where to start, fold the rest, and keep the state."""

import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import msgspec
from msgspec import Struct

from kortecx.errors import Corrupt, InvalidInput
from kortecx.facts import Entry, ModelUsed
from kortecx.fold import Projection, among, fallen
from kortecx.storage.own import OwnReader, check_seq, run_row
from kortecx.storage.projecting._maker import Code, CodeParts, Maker, Watch
from kortecx.storage.projecting._states import Form, StateCodec
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars import Checkpoint, Checkpoints

S = TypeVar("S")

log = logging.getLogger("kortecx")

_ENTRIES_PER_PAGE = 1000
_warned_about: "WeakSet[Projection[Any]]" = WeakSet()


class _About(Struct, frozen=True):
    maker: Maker
    form: Form


class _Start(Struct, Generic[S], frozen=True):
    """A state to go on from."""

    seq: int
    state: S
    maker: Maker | None
    left_out: set[int]
    """The `seq` of each later model call that does not count by the end of the fold."""


def project(
    backend: Backend,
    projection: Projection[S],
    *,
    run_id: str | None,
    at_seq: int | None,
    code_parts: CodeParts,
    new_watch: Callable[[Callable[..., object]], Watch],
) -> S:
    """The state after one run's entries, or the whole store's, now or at `at_seq`."""
    if not isinstance(projection, Projection):
        raise InvalidInput(
            f"{projection!r:.80} is not a projection. Decorate it with @kortecx.projection."
        )
    check_seq(at_seq, "at_seq")
    checkpoints = Checkpoints(backend)
    while True:
        removals = checkpoints.removals()
        code = Code(projection, code_parts, new_watch(projection.reducer))
        state = _Fold(backend, projection, run_id, at_seq, code, removals).run()
        # After a removal in between, the state would have part of what is gone, and not the rest.
        if checkpoints.removals() == removals:
            return state


class _Fold(Generic[S]):
    def __init__(
        self,
        backend: Backend,
        projection: Projection[S],
        run_id: str | None,
        at_seq: int | None,
        code: Code,
        removals: int,
    ) -> None:
        self._journal = backend.journal
        self._projection = projection
        self._run_id = run_id
        self._code = code
        self._removals = removals
        self._reader = OwnReader(backend)
        self._checkpoints = Checkpoints(backend)
        self._codec = StateCodec(projection)
        self._head = backend.journal.head() if run_id is None else run_row(backend, run_id).last_seq
        self._until = self._head if at_seq is None else min(at_seq, self._head)

    def run(self) -> S:
        projection = self._projection
        usable = self._usable_checkpoints()
        start = self._start_from(usable)
        state = start.state
        for page in self._pages(self._run_id, start.seq, self._until, projection.kinds):
            if start.left_out:
                page = [entry for entry in page if entry.seq not in start.left_out]
            entries = among(self._reader.read(page), projection.kinds)
            with self._code.watch.watching():
                state = projection.advance(state, entries)
        # A look at the past stores nothing, so that it cannot displace a newer checkpoint.
        if start.seq < self._until and self._is_latest():
            self._save(state, start, [checkpoint.seq for checkpoint, _ in usable])
        return state

    def _is_latest(self) -> bool:
        """Whether the fold reaches further than any that has been stored."""
        if self._until == self._head:
            return True
        name = self._projection.name
        stored = self._checkpoints.list(name, self._run_id, self._head, self._removals)
        return all(checkpoint.seq < self._until for checkpoint in stored)

    def _usable_checkpoints(self) -> list[tuple[Checkpoint, _About]]:
        name = self._projection.name
        usable = []
        for checkpoint in self._checkpoints.list(name, self._run_id, self._until, self._removals):
            try:
                about = msgspec.json.decode(checkpoint.about, type=_About)
            except (msgspec.DecodeError, TypeError, ValueError):
                continue  # It is damaged, or from another release.
            if self._code.made(about.maker):
                usable.append((checkpoint, about))
        return usable

    def _start_from(self, usable: list[tuple[Checkpoint, _About]]) -> _Start[S]:
        for checkpoint, about in usable:
            calls = self._replaceable_calls(self._run_id, checkpoint.seq, self._until)
            if self._replace_any_before(calls, checkpoint.seq):
                continue
            data = self._checkpoints.state(self._projection.name, self._run_id, checkpoint)
            if data is None:
                continue
            try:
                state = self._codec.decode(about.form, data, about.maker.classes)
            except Corrupt:
                continue
            return _Start(checkpoint.seq, state, about.maker, fallen(calls))
        calls = self._replaceable_calls(self._run_id, 0, self._until)
        return _Start(0, self._projection.initial(), None, fallen(calls))

    def _replaceable_calls(self, run_id: str | None, since: int, until: int) -> list[Entry]:
        """The model calls that have a key or are withdrawn, if the reducer gets model calls."""
        kinds = self._projection.kinds
        if kinds is not None and "model_used" not in kinds:
            return []
        return [
            entry
            for page in self._pages(run_id, since, until, ["model_used"])
            for entry in page
            if isinstance(entry.fact, ModelUsed)
            and (entry.fact.key is not None or entry.fact.withdrawn)
        ]

    def _replace_any_before(self, calls: list[Entry], seq: int) -> bool:
        """Whether one of `calls` takes the place of a call that the state at `seq` counts."""
        later_keys = _keys(calls)
        return any(
            not later_keys.isdisjoint(_keys(self._replaceable_calls(run_id, 0, seq)))
            for run_id in {run_id for run_id, _ in later_keys}
        )

    def _pages(
        self, run_id: str | None, since: int, until: int, kinds: Collection[str] | None
    ) -> Iterator[list[Entry]]:
        while since < until:
            page = self._journal.read(
                run_id=run_id, since=since, until=until, kinds=kinds, limit=_ENTRIES_PER_PAGE
            )
            yield page
            since = page[-1].seq if len(page) == _ENTRIES_PER_PAGE else until

    def _save(self, state: S, start: _Start[S], earlier: list[int]) -> None:
        projection = self._projection
        try:
            maker = self._code.as_maker(self._reader.kinds_met, start.maker)
            if maker is None:
                return
            form, data = self._codec.encode(state, maker.classes)
        except InvalidInput as error:
            if projection not in _warned_about:
                _warned_about.add(projection)
                log.warning(
                    "The projection %s gets no checkpoint, so each call folds from the start: %s",
                    projection.name,
                    error,
                )
            return
        checkpoint = Checkpoint(self._until, msgspec.json.encode(_About(maker, form)))
        self._checkpoints.save(
            projection.name,
            self._run_id,
            checkpoint,
            data,
            removals=self._removals,
            earlier=earlier,
        )


def _keys(calls: list[Entry]) -> set[tuple[str, str]]:
    return {
        (entry.run_id, entry.fact.key)
        for entry in calls
        if isinstance(entry.fact, ModelUsed) and entry.fact.key is not None
    }
