"""The copies of an erased turn that `history()` put into the later turns of its session.

Those turns were not asked to be erased, so they lose only the values that quote the erased
message or answer, such as the history itself and each prompt that was built from it.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec import Struct

from kortecx.errors import Corrupt, NotFound
from kortecx.facts import Committed, Fact, Pointer, Proposed, Reused, RunEnded, RunRegistered
from kortecx.facts import pointers as pointers_of
from kortecx.storage.engine import SqlBackend
from kortecx.storage.reading import load
from kortecx.storage.upkeep._pages import facts_of_run
from kortecx.storage.upkeep._remains import Families

_HISTORY_STEP = ("history", "builtin")
# A shorter text turns up inside others by chance, so it counts only as a whole string.
_PASSAGE_CHARS_MIN = 8


class Quoting(Struct, frozen=True):
    """A later turn that read an erased one."""

    number: int
    run_id: str
    refs: list[str]
    """Its values that quote the erased text, and can go."""
    in_own_words: bool
    """Its own message or answer quotes it too. Those stay, since they are the conversation."""


def later_turns(store: SqlBackend, families: Families) -> list[Quoting]:
    """The runs outside `families` whose `history()` returned a turn of theirs."""
    turns = store.db.query(
        f"""SELECT session, run FROM runs WHERE family IN {families.sql}
        AND session IS NOT NULL AND source_run IS NULL AND status = 'finished'""",
        (families.value,),
    )
    found: list[Quoting] = []
    for session in {session for session, _ in turns}:
        numbers = [number for its_session, number in turns if its_session == session]
        first = min(numbers)
        unended_by_then = store.db.query(
            f"""SELECT run, run_id FROM runs WHERE session = ? AND erased = 0
            AND (ended_seq IS NULL OR ended_seq > ?)
            AND family NOT IN {families.sql} ORDER BY run""",
            (session, first, families.value),
        )
        # A turn with a delayed start also reads those that were started after it.
        later = [
            (number, run_id)
            for number, run_id in unended_by_then
            if number > first or _was_delayed(store, number)
        ]
        if later:
            passages = {passage for number in numbers for passage in _passages(store, number)}
            for number, run_id in later:
                if quoting := _quoting(store, number, run_id, passages):
                    found.append(quoting)
    return found


def _was_delayed(store: SqlBackend, number: int) -> bool:
    registered = next(iter(facts_of_run(store.db, number)), None)
    return isinstance(registered, RunRegistered) and registered.start_ms is not None


def _passages(store: SqlBackend, number: int) -> Iterator[bytes]:
    """A turn's message and answer, as they would be spelled inside another stored value."""
    from kortecx import values  # Listing and verifying never need it.

    args, result = _ends(list(facts_of_run(store.db, number)))
    said = []
    with suppress(Corrupt, NotFound):
        given = load(store.content, args)
        said.append(given.get("message") if isinstance(given, dict) else None)
    with suppress(Corrupt, NotFound):
        said.append(load(store.content, result))
    for text in _strings_in(said):
        quoted = values.encode([text]).data[1:-1]
        if len(text) >= _PASSAGE_CHARS_MIN:
            yield quoted[1:-1]
            yield text.encode(errors="surrogatepass")
        elif text:
            yield quoted


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(member)


def _ends(facts: list[Fact]) -> tuple[Pointer | None, Pointer | None]:
    """A run's arguments and its result."""
    args = next((fact.args for fact in facts if isinstance(fact, RunRegistered)), None)
    results = [fact.result for fact in facts if isinstance(fact, RunEnded)]
    return args, results[-1] if results else None


def _quoting(
    store: SqlBackend, number: int, run_id: str, passages: Collection[bytes]
) -> Quoting | None:
    def quotes(ref: str) -> bool | None:
        """None for a value that cannot be read, as after the erasure of another turn."""
        with suppress(Corrupt, NotFound):
            data = store.content.get(ref)
            return any(passage in data for passage in passages)
        return None

    facts = list(facts_of_run(store.db, number))
    history_steps = {
        fact.step
        for fact in facts
        if isinstance(fact, Proposed) and (fact.name, fact.kind) == _HISTORY_STEP
    }
    if not any(
        fact.step in history_steps and fact.result and quotes(fact.result.ref) is not False
        for fact in facts
        if isinstance(fact, Committed | Reused)
    ):
        return None
    refs = set(filter(quotes, {pointer.ref for fact in facts for pointer in pointers_of(fact)}))
    if not refs:
        return None
    own_words = {pointer.ref for pointer in _ends(facts) if pointer}
    return Quoting(number, run_id, sorted(refs - own_words), in_own_words=bool(refs & own_words))
