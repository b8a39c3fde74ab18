"""The manifests that a run has stored."""

import os
from collections.abc import Iterable

import msgspec

from kortecx.facts import Committed, Entry, Failed, Reused
from kortecx.runtime._reuse.manifest import BARE, Manifest
from kortecx.storage.protocols import ContentStore

_LOST = Manifest(unseen="the record of what it depended on cannot be read")


class Recorded:
    """Reads them all at once. Steps that depend on the same things share one."""

    def __init__(self, content: ContentStore, entries: Iterable[Entry]) -> None:
        self._refs: dict[str, str | None] = {}
        refs = set()
        for entry in entries:
            fact = entry.fact
            if isinstance(fact, Committed | Reused | Failed):
                self._refs[fact.step] = fact.depends.ref if fact.depends else None
                refs.update([fact.depends.ref] if fact.depends else [])
        self._by_ref = {ref: _decoded(data) for ref, data in content.get_many(refs).items()}
        manifests = self._by_ref.values()
        self._by_fingerprint = {manifest.of: manifest for manifest in manifests if manifest.of}
        self.files_read = {
            os.path.abspath(read.partition(" ")[2])
            for manifest in manifests
            for read in manifest.reads
            if not read.startswith("env")
        }
        """The files and folders that any step read."""
        self.changed = {label for manifest in manifests for label in manifest.changed}
        """The parts that any step changed as it ran."""

    def manifest_of(self, step_id: str) -> Manifest:
        """The manifest of a step's last attempt."""
        ref = self._refs.get(step_id)
        return BARE if ref is None else self._by_ref.get(ref, _LOST)

    def describing(self, fingerprint: str | None) -> Manifest:
        """A manifest that has the parts of this fingerprint, or `BARE` if none has."""
        return self._by_fingerprint.get(fingerprint or "", BARE)


def _decoded(data: bytes) -> Manifest:
    try:
        return msgspec.json.decode(data, type=Manifest)
    except msgspec.MsgspecError:
        return _LOST
