"""The laws that a projection must keep for its checkpoints to be right."""

import copy
import reprlib
from typing import Any

from kortecx.errors import InvalidInput, MissingExtra
from kortecx.facts import Entry, Erased, Own, RunRegistered, declaration
from kortecx.fold import Projection, among, standing
from kortecx.storage.own import OwnReader
from kortecx.storage.projecting import as_from_a_checkpoint
from kortecx.store import Store
from kortecx.store import open as open_store
from kortecx.values.own import encode_own

try:
    from hypothesis import HealthCheck, Phase, given, settings
    from hypothesis import strategies as st
except ImportError as error:
    raise MissingExtra.named("testing", "check_projection") from error

from kortecx.testing._histories import BLOBS
from kortecx.testing.strategies import OwnFacts, journals

_CUTS_MAX = 3
_shown = reprlib.Repr()
_shown.maxstring = _shown.maxother = 200
_shown.maxdict = _shown.maxlist = 20


def check_projection(
    projection: Projection[Any], own: OwnFacts | None = None, *, max_examples: int = 50
) -> None:
    """Try a projection on generated journals. Raises `AssertionError`, with a small example.

    - It is pure: it changes neither the state nor the entry, and the same entries give the same.
    - It gives the same from a checkpoint: each state can be stored, and goes on as it would have.
    - It gives the same in pieces as whole, in a real store that grows between calls.

    own: a strategy for facts of your own, or their classes. By default, the classes that the
        projection's `kinds` name.
    max_examples: how many journals are tried. They are the same ones each time.
    """
    if not isinstance(projection, Projection):
        raise InvalidInput(
            f"{projection!r:.80} is not a projection. Decorate it with @kortecx.projection."
        )
    if own is None:
        declared = map(declaration, sorted(projection.kinds or ()))
        own = [each.cls for each in declared if each is not None]

    @settings(
        max_examples=max_examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    @given(entries=journals(own=own), cuts=st.lists(st.integers(0, 1000), max_size=_CUTS_MAX))
    def keeps_its_laws(entries: list[Entry], cuts: list[int]) -> None:
        places = sorted({cut % len(entries) + 1 for cut in cuts} | {len(entries)})
        try:
            _check_pure(projection, entries)
            _check_from_checkpoints(projection, entries, places)
            _check_in_pieces(projection, entries, places)
        except AssertionError as broken:
            first_broken.append(broken)
            raise

    first_broken: list[AssertionError] = []
    try:
        keeps_its_laws()
    except Exception as error:
        # An impure reducer may fail once and then pass, which Hypothesis reports as flaky.
        if first_broken and not isinstance(error, AssertionError):
            raise first_broken[0] from None
        raise


def _check_pure(projection: Projection[Any], entries: list[Entry]) -> None:
    law = f"{projection.name} is not pure"
    state = projection.initial()
    for entry in _given_to(projection, entries):
        state_before = copy.deepcopy(state)
        fact_before = copy.deepcopy(entry.fact) if entry.own else entry.fact
        after = projection.advance(state, [entry])
        where = f"at seq {entry.seq} ({entry.kind})"
        _expect(state, state_before, f"{law}: {where} it changed the state that it was given")
        _expect(entry.fact, fact_before, f"{law}: {where} it changed the fact that it was given")
        state = after
    _expect(projection.fold(entries), state, f"{law}: the same entries gave another state")


def _check_from_checkpoints(
    projection: Projection[Any], entries: list[Entry], places: list[int]
) -> None:
    given_entries = _given_to(projection, entries)
    own_kinds = {entry.kind for entry in entries if isinstance(entry.as_stored().fact, Own)}
    whole = projection.advance(projection.initial(), given_entries)
    for seq in places:
        state = projection.advance(projection.initial(), (e for e in given_entries if e.seq <= seq))
        try:
            stored = as_from_a_checkpoint(projection, state, own_kinds)
        except InvalidInput as error:
            raise AssertionError(
                f"{projection.name} can have no checkpoint at seq {seq}: {error}"
            ) from None
        resumed = projection.advance(stored, (e for e in given_entries if e.seq > seq))
        _expect(resumed, whole, f"{projection.name} differs from a checkpoint at seq {seq}")


def _check_in_pieces(projection: Projection[Any], entries: list[Entry], places: list[int]) -> None:
    with open_store(":memory:") as store:
        for start, end in zip([0, *places], places, strict=False):
            for entry in entries[start:end]:
                _append(store, entry)
            so_far = list(OwnReader(store.backend).read(store.journal.read()))
            law = f"{projection.name} differs in pieces, at seq {store.journal.head()}"
            _expect(store.project(projection), projection.fold(so_far), law)


def _append(store: Store, entry: Entry) -> None:
    """An erased run's own facts have lost their fields, so it is stored without them."""
    if isinstance(entry.fact, RunRegistered):
        store.journal.create(entry.run_id, [entry.fact], blobs=BLOBS)
    elif entry.own is not None:
        store.journal.append(entry.run_id, [entry.own], blobs=[encode_own(entry.fact)[1]])
    elif not isinstance(entry.fact, Own | Erased):
        store.journal.append(entry.run_id, [entry.fact])


def _given_to(projection: Projection[Any], entries: list[Entry]) -> list[Entry]:
    return standing(list(among(entries, projection.kinds)))


def _expect(found: object, expected: object, law: str) -> None:
    # A NaN is unequal to itself, and is no fault of the reducer.
    if found != expected and repr(found) != repr(expected):
        raise AssertionError(f"{law}: {_shown.repr(found)}, and not {_shown.repr(expected)}.")
