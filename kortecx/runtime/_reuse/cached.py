"""Hashing a cache, by those of its entries that no step was seen to fill. See `caches`."""

from types import CodeType
from typing import Any

from kortecx.runtime._reuse.bytecode import scan
from kortecx.runtime._reuse.caches import ledger_of, lru_entries
from kortecx.runtime._reuse.objects import SCALARS, TooLarge, dict_of, join, scalar
from kortecx.runtime._reuse.observer import is_being_filled
from kortecx.runtime._reuse.parts import Parts
from kortecx.runtime._reuse.paths import CONTAINERS
from kortecx.runtime._reuse.snapshot import MISSING

_RECHECKED_ENTRIES_MAX = 16
"""In a cache with more entries, one that a step has filled is not hashed again for each call."""


def hash_lru_cache(parts: Parts, cached: Any) -> bytes:
    """Of a function under `functools.lru_cache` or `functools.cache`."""
    function = cached.__wrapped__
    parts.snapshot.measure(lambda: cached.cache_info()[1:])  # all but the hits
    parts.reach.lru_caches.append(cached)
    reference = parts.hash(function)
    entries = lru_entries(cached)
    filler = getattr(function, "__code__", None)
    if not isinstance(filler, CodeType):
        return join(reference, parts.each(entries))
    # A function that calls nothing has nothing to save. It hands out a place to keep things.
    if not scan(filler).calls_anything and any(type(held) in CONTAINERS for _, held in entries):
        return join(reference, parts.each(entries))
    return join(reference, _hash_entries(parts, filler, entries))


def hash_hand_written(parts: Parts, filler: CodeType, held: Any, is_keyed: bool) -> bytes:
    """Of a table of results, or of a slot that is None until `filler` has run."""
    parts.reach.has_other_caches = True
    if not is_keyed:
        is_empty = held is None or held is MISSING
        return _hash_entries(parts, filler, [] if is_empty else [(None, held)])
    if not isinstance(held, dict):
        return parts.hash(held)
    keys = parts.snapshot.members(dict.keys(held))
    values = parts.snapshot.members(dict.values(held))
    return _hash_entries(parts, filler, list(zip(keys, values, strict=True)))


def _hash_entries(parts: Parts, filler: CodeType, entries: list[tuple[object, object]]) -> bytes:
    ledger = parts.reach.ledgers[filler] = ledger_of(filler)
    rechecks = len(entries) <= _RECHECKED_ENTRIES_MAX
    foreign = []
    for key, held in entries:
        entry = (id(key), id(held))
        parts.reach.cache_entries.add(entry)
        is_new = parts.earlier_entries is not None and entry not in parts.earlier_entries
        if is_new or (entry not in ledger.filled and is_being_filled(filler, entry)):
            ledger.adopt(entry, _hash_aside(parts, held))
            continue
        as_filled = ledger.filled.get(entry)
        if as_filled is None or (rechecks and as_filled != _hash_aside(parts, held)):
            foreign.append(join(parts.hash(key), parts.hash(held)))
    return join(*sorted(foreign))


def _hash_aside(parts: Parts, value: object) -> bytes:
    """A hash of a value's own data, which adds no part but is watched for changes."""
    if type(value) in SCALARS:
        return scalar(value)
    aside = parts.aside()
    try:
        digest = aside.hash(value)
    except (TooLarge, RecursionError):  # A loaded model, say.
        return b"large"
    parts.snapshot.measure(aside.snapshot.holds)
    # What the code keeps things in is state, however it came to be made.
    kept_in = [str(write.member) for write in aside.reach.writes if write.member]
    attributes = list(dict_of(value))

    def is_state() -> bool:
        if aside.reach.has_stateful_objects:
            return True
        changes = parts.reach.changes_on_results
        return any(map(parts.may_read, kept_in)) or not changes.isdisjoint(attributes)

    parts.if_needed(is_state, parts.add_whole, f"what {parts.label} holds", value)
    parts.reach.cache_entries |= aside.reach.cache_entries
    return digest
