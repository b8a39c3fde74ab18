"""Whether a step that the source run committed would do the same if it executed now."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable

from kortecx.fold import StepState
from kortecx.runtime._reuse import loaded, origins, reads
from kortecx.runtime._reuse.fingerprint import (
    APPENDED,
    FINGERPRINT_CHARS,
    Fingerprint,
    Fingerprinter,
    hex_parts,
    homes_of,
)
from kortecx.runtime._reuse.library_state import (
    COMMAND_LINE,
    LOG_LEVELS,
    PATCH,
    SETTING,
    SETUP_OF,
    add_setting,
    module_in,
)
from kortecx.runtime._reuse.manifest import Manifest
from kortecx.runtime._reuse.observer import unobserved
from kortecx.runtime._reuse.reach import Write
from kortecx.runtime._reuse.recorded import Recorded
from kortecx.runtime._reuse.walk import OWN_CODE, Walk

_NAMED_MAX = 3
_OF_THE_MACHINE = (
    *("the installed ", "the working directory", "__file__", "deps", "connections"),
    *(SETUP_OF, SETTING, PATCH, COMMAND_LINE, LOG_LEVELS),
)
_READ_ALL_ATTRIBUTES = ("vars", "__dict__", "asdict", "getattr")
_FILE_READERS = frozenset(("read", "read_text", "read_bytes", "readline", "readlines"))
_EMPTY_FILE = "af1349b9f5f9a1a6"
"""blake3 of nothing. Such a file is a mark that a step has run, and holds nothing to read."""


def is_current(fingerprint: str | None) -> bool:
    """Whether a stored fingerprint was taken by these rules. Earlier ones prove too little."""
    return fingerprint is not None and len(fingerprint) == FINGERPRINT_CHARS


class Checker:
    """Checks the steps of one recorded run against this process.

    Each check is given `take`, which gives the call's fingerprint as of that moment.
    """

    def __init__(self, fingerprinter: Fingerprinter, recorded: Recorded) -> None:
        self._fingerprinter = fingerprinter
        self.recorded = recorded

    def objection(
        self, take: Callable[[], Fingerprint], step: StepState, *, counts_writes: bool = True
    ) -> str | None:
        """Why the recorded step cannot be reused, or None if it can.

        Without `counts_writes`, the question is only whether the step may have been edited. What
        the run's steps changed as they executed then makes no difference.
        """
        if not is_current(step.proposed.fingerprint):
            return "an earlier release recorded too little of what it depends on"
        manifest = self.recorded.manifest_of(step.id)
        with unobserved():
            changed = self._changed_parts(take, step, manifest)
            changed += [
                reads.words_for(read)
                for read, state in manifest.reads.items()
                if state == reads.UNREADABLE or reads.state_of(read) != state
            ]
            now = take()
            written = manifest.changed if counts_writes else self.recorded.changed
            return (
                _sentence([label for label in changed if label not in written])
                or (
                    f"{_sentence(manifest.changed)} while it ran"
                    if counts_writes and written
                    else None
                )
                or manifest.unseen
                or now.reach.unseen
                or self._change_of_project(now, manifest)
                or (self._missed_write(now, manifest) if counts_writes else None)
            )

    def is_edited(self, take: Callable[[], Fingerprint], step: StepState) -> bool:
        """Whether its code, its data or a file of the project has changed.

        This is for a recording that is kept with the code, so it leaves out what differs from one
        machine to the next, and the state that steps would build up if they executed.
        """
        manifest = self.recorded.manifest_of(step.id)
        with unobserved():
            labels = set(self._changed_parts(take, step, manifest)) - self.recorded.changed
            return any(not label.startswith(_OF_THE_MACHINE) for label in labels) or any(
                (now := reads.state_of(read)) != state and reads.ABSENT not in (now, state)
                for read, state in manifest.reads.items()
                if read.startswith("file ")
            )

    def _changed_parts(
        self, take: Callable[[], Fingerprint], step: StepState, manifest: Manifest
    ) -> list[str]:
        now = take()
        recorded = manifest.of or step.proposed.fingerprint
        if now.digest == recorded:
            return []
        described = self.recorded.describing(recorded)
        if described.parts is None:
            return ["what it depends on"]
        set_up = filter(None, map(module_in, described.parts))
        if absent := [name for name in (*described.imports, *set_up) if name not in sys.modules]:
            for name in absent:  # The step imported them as it ran, and would do so again.
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
            now = take()
        if now.reach.unseen:
            return []  # The walk may have stopped halfway, and has a reason of its own.
        was = described.parts
        changed = [label for label, digest in was.items() if now.parts.get(label, digest) != digest]
        if OWN_CODE in changed:
            return [OWN_CODE]  # New code reads new things, which is no news.
        changed = changed or [
            label
            for label, digest in was.items()
            if label not in now.parts and not _is_still_set(label, digest, now.homes)
        ]
        added = [label for label in now.parts if label not in was]
        changed = changed or [label for label in added if label.startswith((SETTING, PATCH))]
        # A module that has been loaded since adds parts, which the step did not come to before.
        if not changed and now.reach.imports.issubset(described.imports):
            changed = [label for label in added if not label.startswith(SETUP_OF)]
        # `Settings.model` says more than `Settings`.
        return [a for a in changed if not any(b.startswith(f"{a}.") for b in changed)]

    def _change_of_project(self, now: Fingerprint, manifest: Manifest) -> str | None:
        """An open step may use any of the project's code, and any installed package."""
        if manifest.open_because is None:
            return now.reach.open_because
        states = self._fingerprinter.code_states(now.homes)
        changed = [
            path
            for path, state in manifest.code.items()
            if state != (states.get(path) or loaded.state_on_disk(path))
        ]
        if manifest.installed != origins.installed_versions():
            changed.append("the installed packages")
        return f"{manifest.open_because}, and {_sentence(changed)}" if changed else None

    def _missed_write(self, now: Fingerprint, manifest: Manifest) -> str | None:
        """A reused step changes nothing, so it must execute if other code needs its changes."""
        for path, state in manifest.written.items():
            name = os.path.basename(path)
            if state == APPENDED:
                if self._is_read(path):
                    return f"it adds to {name}, which the run reads"
            elif reads.state_of(f"file {path}") != state and (
                state != _EMPTY_FILE or self._is_read(path)
            ):
                return f"{name} is no longer as it wrote it"
        shared = next(filter(self._is_shared, now.reach.writes), None)
        return shared and f"it changes {shared.label}, which the run reads"

    def _is_read(self, path: str) -> bool:
        read = self.recorded.files_read
        return path in read or os.path.dirname(path) in read or self._workflow_reads_files

    @functools.cached_property
    def _workflow_reads_files(self) -> bool:
        """Its own reads are not observed, so it may read any file if it reads one."""
        return not _FILE_READERS.isdisjoint(self._walk_workflow(enters_steps=False).reach.names)

    def _is_shared(self, write: Write) -> bool:
        """Whether any code of the workflow, in a step or not, may read what is written."""
        walk = self._whole_workflow
        reach = walk.reach
        place = (write.holder, write.member)
        if reach.unseen or place in reach.places_read:
            return True
        if write.holder in walk.hashed and place not in reach.tallies:
            return True
        if write.member is None and write.holder in self._holders_read:
            return True
        if write.holder in self._holders_written:  # The walk has seen every way to it.
            return False
        # The run has made it, so only names can tell.
        return write.name is None or not reach.names.isdisjoint((write.name, *_READ_ALL_ATTRIBUTES))

    @functools.cached_property
    def _holders_written(self) -> set[int]:
        return {write.holder for write in self._whole_workflow.reach.writes}

    @functools.cached_property
    def _whole_workflow(self) -> Walk:
        return self._walk_workflow(enters_steps=True)

    def _walk_workflow(self, *, enters_steps: bool) -> Walk:
        workflow = self._fingerprinter.workflow
        walk = Walk(homes_of(workflow), self._fingerprinter.context, enters_steps=enters_steps)
        walk.add_call(workflow, {}, OWN_CODE)
        walk.finish()
        return walk

    @functools.cached_property
    def _holders_read(self) -> set[int]:
        return {holder for holder, _ in self._whole_workflow.reach.places_read}


def _is_still_set(label: str, digest: str, homes: frozenset[str]) -> bool:
    """The code that named a setting may not be loaded now, as a script is not under `kx`."""
    if not label.startswith(SETTING):
        return False
    walk = Walk(homes, {})
    walk.soon(add_setting, walk, label)
    reach = walk.finish()
    return not (reach.unseen or reach.open_because) and hex_parts(reach)[label] == digest


def _sentence(changed: list[str]) -> str | None:
    names = list(dict.fromkeys(changed))
    if len(names) > _NAMED_MAX:
        names[_NAMED_MAX - 1 :] = [f"{len(names) - _NAMED_MAX + 1} more"]
    if len(names) > 1:
        return f"{', '.join(names[:-1])} and {names[-1]} changed"
    return f"{names[0]} changed" if names else None
