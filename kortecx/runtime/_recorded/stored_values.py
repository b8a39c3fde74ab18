"""The values that a record points to, read in few trips to the store."""

import threading
from functools import cached_property
from typing import Any

from kortecx import values
from kortecx.facts import Pointer
from kortecx.fold import RunState
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.storage.protocols import ContentStore
from kortecx.storage.reading import read_bytes

_WINDOW_MIN = 8
_WINDOW_MAX = 1024
_WINDOW_BYTES = 4 << 20
_CACHE_BYTES = 32 << 20


class StoredValues:
    """Results are asked for roughly in order, so reading one reads those that follow it too."""

    def __init__(self, content: ContentStore, state: RunState) -> None:
        self._content = content
        self._refs: list[str] = []
        instant: list[str] = []
        for step in state.steps.values():
            if step.result:
                (instant if step.name in ("now", "uuid") else self._refs).append(step.result.ref)
        # These two are called without `await`, so serving them must never touch storage.
        self._instant = content.get_many(instant) if instant else {}
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0
        self._lock = threading.Lock()
        self._window = _WINDOW_MIN

    def load(self, pointer: Pointer | None, as_type: Any = Any) -> Script[Any]:
        """The value behind a pointer, in the classes that `as_type` names."""
        if pointer is None:
            return None
        return values.decode((yield from self.read(pointer)), pointer.encoding, as_type)

    def read(self, pointer: Pointer) -> Script[bytes]:
        """The bytes behind a pointer."""
        ref = pointer.ref
        data = self._cache.get(ref, self._instant.get(ref))
        if data is None:
            data = yield Blocking(lambda: self._fetch(ref))
        return data

    def _fetch(self, ref: str) -> bytes:
        # Branches that ask at the same moment would each read the whole window.
        with self._lock:
            return self._cache[ref] if ref in self._cache else self._fetch_window(ref)

    def _fetch_window(self, ref: str) -> bytes:
        at = self._places.get(ref)
        if at is None:
            return read_bytes(self._content, ref)
        found = self._content.get_many(
            [r for r in self._refs[at : at + self._window] if r not in self._cache]
        )
        size = sum(map(len, found.values()))
        is_small = size * 4 < _WINDOW_BYTES
        self._window = min(self._window * 4, _WINDOW_MAX) if is_small else _WINDOW_MIN
        if self._cached_bytes > _CACHE_BYTES:
            self._cache = {}
            self._cached_bytes = 0
        self._cache.update(found)
        self._cached_bytes += size
        return found[ref] if ref in found else read_bytes(self._content, ref)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {ref: at for at, ref in enumerate(self._refs)}
