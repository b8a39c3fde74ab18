"""One thread, folded from its run."""

import threading
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from langgraph.checkpoint.base import writes_sort_key

from kortecx import facts
from kortecx.errors import Gone
from kortecx.fold import fold
from kortecx.integrations.langgraph import _records
from kortecx.integrations.langgraph._records import Record, Saved, Typed, Value, Written
from kortecx.storage.protocols import ContentStore

Key: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""
_Chain: TypeAlias = "tuple[Value, _Chain | None]"
"""A value, and the one that it extends."""


class Thread:
    def __init__(self, run_id: str, content: ContentStore) -> None:
        self.run_id, self._content = run_id, content
        self.lock = threading.Lock()
        self.state = fold(())
        self.checkpoints: dict[Key, Saved] = {}
        self.latest: dict[str, str] = {}
        """The newest checkpoint's id, by namespace."""
        self.written: dict[Key, list[Written]] = {}
        self._channels: dict[Key, dict[str, _Chain]] = {}

    def catch_up(self, entries: list[facts.Entry]) -> None:
        refs = [ref for entry in entries if (ref := _records.record_ref(entry.fact))]
        found = self._read(refs)
        records = [_records.unpacked(found[ref]) for ref in refs]
        self.state = fold(entries, onto=self.state)
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        if isinstance(record, Written):
            self.written.setdefault((record.ns, record.id), []).append(record)
            return
        self.checkpoints[record.ns, record.id] = record
        self.latest[record.ns] = max(record.id, self.latest.get(record.ns, ""))
        before = self._channels.get((record.ns, record.parent or ""), {})
        self._channels[record.ns, record.id] = {
            name: (value, before[name] if value.header else None) if value else before[name]
            for name, value in record.values.items()
        }

    def writes(self, key: Key) -> list[tuple[str, str, Value]]:
        """Task, channel and value, in the order in which LangGraph applies them."""
        kept = {
            writes_sort_key(record.path, record.task, index): (record.task, channel, value)
            for record in self.written.get(key, ())
            for index, channel, value in record.writes
        }
        return [kept[place] for place in sorted(kept)]

    def channels(self, key: Key) -> dict[str, Typed]:
        return {name: self._joined(chain) for name, chain in self._channels.get(key, {}).items()}

    def typed(self, value: Value, unstored: Mapping[str, bytes] | None = None) -> Typed:
        if unstored and value.ref and value.ref in unstored:
            return value.type, unstored[value.ref]
        return self._joined((value, None))

    def _joined(self, chain: "_Chain | None") -> Typed:
        parts = []
        while chain:
            part, chain = chain
            parts.append(part)
        large = self._read(part.ref for part in parts if part.ref)
        data = bytearray()
        for part in reversed(parts):
            data[: _records.HEADER_BYTES] = part.header or b""
            data += large[part.ref] if part.ref else part.data
        return parts[0].type, bytes(data)

    def _read(self, refs: Iterable[str]) -> dict[str, bytes]:
        wanted = set(refs)
        found = self._content.get_many(wanted) if wanted else {}
        if len(found) < len(wanted):
            raise Gone(f"The LangGraph thread in run {self.run_id[:8]} has been erased or pruned.")
        return found
