"""A call's fingerprint, taken before it executes, and its manifest, made afterwards."""

import dataclasses
import gc
import os
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from attrs import frozen
from blake3 import blake3
from msgspec.structs import replace

from kortecx.errors import NotFound
from kortecx.facts import Blob
from kortecx.runtime._reuse import library_state, loaded, native, origins, reads
from kortecx.runtime._reuse.caches import EntryId
from kortecx.runtime._reuse.declared import DependsOn
from kortecx.runtime._reuse.manifest import BARE, Manifest
from kortecx.runtime._reuse.objects import SCALARS, dict_of, join
from kortecx.runtime._reuse.observer import Observation, unobserved
from kortecx.runtime._reuse.reach import Reach
from kortecx.runtime._reuse.snapshot import Snapshot
from kortecx.runtime._reuse.walk import OWN_CODE, Walk

FINGERPRINT_CHARS = 24
"""kortecx 0.1.0 wrote 32, so its fingerprints can be told from these."""
APPENDED = "appended"

_REMEMBERED_MAX = 256
_PLAIN = SCALARS | {dict, list, tuple, set, frozenset}
_FILE_TIMES = frozenset(
    ("st_mtime", "st_mtime_ns", "st_ctime", "st_size", "st_mode", "getsize", "getmtime", "getctime")
)


class Subject(NamedTuple):
    """What a fingerprint is taken of: one call of a step."""

    name: str
    function: Any
    ignored: Mapping[str, object]
    """The arguments that are not part of the call's identity, by name."""
    arguments: Iterable[object] = ()
    """The others. The identity has their data, but not the code of their classes."""
    returns: object = None
    version: object = None
    depends: tuple[str | os.PathLike[str], ...] = ()
    vouched: bool = False


@frozen(eq=False)
class Fingerprint:
    """A hash of all that a call could read of the process, as that stood before it executed."""

    digest: str
    parts: dict[str, str]
    reach: Reach
    snapshot: Snapshot
    homes: frozenset[str]
    subject: Subject
    """Of the first call that had it. This keeps alive the objects that it is remembered by."""
    wants_times: bool

    def observation(self) -> "Attempt":
        """To be entered around the step's body."""
        reach = self.reach
        attempt = Attempt(
            self.homes, reach.ledgers, reach.cache_entries, reach.uses_threads, self.wants_times
        )
        attempt.cache_hits = _hits(reach) if reach.lru_caches else 0
        if reach.databases:
            with unobserved():
                for path in reach.databases:
                    attempt.reads[f"database {path}"] = reads.state_of(f"database {path}")
        return attempt


class Attempt(Observation):
    """An observation, with how often the step's caches had been hit when it began."""

    __slots__ = ("cache_hits",)
    cache_hits: int


class Fingerprinter:
    """Takes the fingerprints of one pass over a run. Calls that see the same objects share one."""

    def __init__(self, workflow: Any, context: Mapping[str, object]) -> None:
        self.workflow = workflow
        self.context = context
        self._remembered: dict[tuple[object, ...], Fingerprint] = {}
        self._described: set[str] = set()
        self._code_states: tuple[int, dict[str, str]] = (0, {})

    def take(self, subject: Subject) -> Fingerprint:
        """The fingerprint of a call that is about to be made."""
        key: list[object] = [
            id(subject.function),
            id(subject.version),
            subject.name,
            subject.vouched,
        ]
        key += subject.depends
        key += map(id, subject.ignored.values())
        classes: list[type] = []
        hidden: list[object] = []
        if not SCALARS.issuperset(map(type, subject.arguments)) and not subject.vouched:
            classes, hidden = _beyond_data(subject.arguments)
        memo = (*key, *classes, *map(id, hidden))
        known = self._remembered.get(memo)
        if known is None or not known.snapshot.holds():
            if len(self._remembered) >= _REMEMBERED_MAX:
                self._remembered.clear()
            subject = subject._replace(arguments=(*classes, *hidden))
            known = self._remembered[memo] = self._walk(subject)
        return known

    def manifest(self, before: Fingerprint, seen: Attempt | None) -> Manifest:
        """What a call that has just ended depended on. `BARE` if that is all known."""
        if seen is None or before.subject.vouched:
            return replace(BARE, unseen=before.reach.unseen) if before.reach.unseen else BARE
        reach = before.reach
        is_unchanged = before.snapshot.holds()
        has_seen = seen.reads or seen.written or seen.variables_set or seen.unseen
        has_caches = reach.ledgers or reach.cached_files
        if is_unchanged and not (has_seen or has_caches or reach.unseen or reach.open_because):
            return BARE
        with unobserved():
            after = before if is_unchanged else self._walk(before.subject, reach.cache_entries)
            return self._manifest(before, after, seen)

    def stored(self, fingerprint: Fingerprint, manifest: Manifest) -> Blob | None:
        """What to store with a call's outcome. A fingerprint's parts are stored once a pass."""
        if manifest.parts is None and fingerprint.digest not in self._described:
            self._described.add(fingerprint.digest)
            imports = sorted(fingerprint.reach.imports)
            manifest = replace(
                manifest, parts=fingerprint.parts, of=fingerprint.digest, imports=imports
            )
        return None if manifest is BARE else manifest.blob()

    def _manifest(self, before: Fingerprint, after: Fingerprint, seen: Attempt) -> Manifest:
        reach = after.reach
        inherited: dict[str, str] = {}
        if reach.has_other_caches or _hits(reach) != seen.cache_hits:
            for ledger in reach.ledgers.values():
                inherited |= ledger.reads
        for files in reach.cached_files:
            inherited |= {f"file {path}": reads.state_of(f"file {path}") for path in files()}
        written = {
            path: reads.state_of(f"file {path}") if replaced else APPENDED
            for path, replaced in seen.written.items()
        }
        # What it made and removed again was only scratch.
        written = {path: state for path, state in written.items() if state != reads.ABSENT}
        is_open = reach.open_because is not None
        has_grown = after.digest != before.digest
        return Manifest(
            parts=after.parts if has_grown else None,
            of=after.digest if has_grown else None,
            imports=sorted(reach.imports) if has_grown else [],
            reads=inherited | seen.reads,
            written=written,
            code=self.code_states(after.homes) if is_open else {},
            installed=origins.installed_versions() if is_open else None,
            changed=[name for name, was in before.parts.items() if after.parts.get(name) != was],
            open_because=reach.open_because,
            unseen=before.reach.unseen or reach.unseen or seen.unseen or _variable_set(seen),
        )

    def uses_deps(self, subject: Subject) -> bool:
        """Whether the step's code can reach `current().deps`, even if it is vouched for."""
        unvouched = subject._replace(vouched=False, arguments=())
        return "deps" in self._walk(unvouched).reach.context_used

    def code_states(self, homes: frozenset[str]) -> dict[str, str]:
        """A hash of each of the project's loaded modules."""
        if self._code_states[0] != len(sys.modules):
            self._code_states = (len(sys.modules), loaded.code_states(homes))
        return self._code_states[1]

    def _walk(self, subject: Subject, earlier: set[EntryId] | None = None) -> Fingerprint:
        homes = homes_of(subject.function, self.workflow)
        walk = Walk(homes, self.context, earlier_entries=earlier)
        declared = [held for held in subject.ignored.values() if type(held) is DependsOn]
        for each in declared:
            for name, held in each.named.items():
                walk.add_value(name, held)
        if not (declared or subject.vouched):
            walk.add_call(subject.function, subject.ignored, OWN_CODE)
            if subject.returns is not Any:
                walk.add_value("its return type", subject.returns)
            if subject.arguments:
                walk.add_value("the classes of its arguments", subject.arguments)
        walk.add_value("its version", subject.version)
        with unobserved():
            reach = walk.finish()
            if not subject.vouched:
                _look_into_libraries(walk, subject)
            parts = hex_parts(reach)
            for path in subject.depends:
                label = os.path.basename(path)
                state = walk.snapshot.measure(_declared_file, subject.name, path)
                parts[label] = parts.get(label, "") + state
            if not (subject.vouched or declared):
                parts["the version of Python"] = origins.PYTHON
            if not reach.names.isdisjoint(("getcwd", "cwd", "abspath")):
                folder = os.fsencode(walk.snapshot.measure(os.getcwd))
                parts["the working directory"] = blake3(folder).hexdigest(8)
        digest = blake3(ascii(sorted(parts.items())).encode()).hexdigest(FINGERPRINT_CHARS // 2)
        wants_times = not _FILE_TIMES.isdisjoint(reach.names)
        return Fingerprint(digest, parts, reach, walk.snapshot, homes, subject, wants_times)


def _look_into_libraries(walk: Walk, subject: Subject) -> None:
    library_state.add_library_state(walk)
    reach = walk.reach
    reach.unseen = reach.unseen or reach.hidden_data
    if not (reach.unseen or subject.depends):  # Who names a step's files has named them all.
        reach.unseen = native.hidden_reader(walk)


def homes_of(*functions: object) -> frozenset[str]:
    """The packages in which these functions are written."""
    modules = (getattr(function, "__module__", None) for function in functions)
    return frozenset(map(origins.package_of, modules))


def hex_parts(reach: Reach) -> dict[str, str]:
    """One short hash for each name."""
    return {label: join(*digests)[:8].hex() for label, digests in reach.parts.items()}


def code_parts(*things: object, with_library_state: bool = False) -> dict[str, str]:
    """A hash of each function, class and value that these reach, by name.

    The hashes are the same in every process that has the same code and data. Where something cannot
    be seen through, one more part stands for all of the project's loaded code.

    with_library_state: add the settings and patches of the libraries that they reach. Those also
        differ between processes that have loaded different modules.
    """
    homes = homes_of(*things)
    walk = Walk(homes, {})
    for place, thing in enumerate(things, 1):
        walk.add_value(f"#{place}", thing)
    with unobserved():
        reach = walk.finish()
        if with_library_state:
            library_state.add_library_state(walk)
        parts = hex_parts(reach)
        if reach.open_because or reach.unseen:
            states = ascii(sorted(loaded.code_states(homes).items()))
            parts["the project's code"] = blake3(states.encode()).hexdigest(8)
    return parts


def _declared_file(step_name: str, path: str | os.PathLike[str]) -> str:
    with unobserved():
        state = reads.state_of(f"file {os.fspath(path)}")
    if not all(digit in "0123456789abcdef" for digit in state):
        raise NotFound(f"Step {step_name} depends on {path}, which cannot be read ({state}).")
    return state


def _hits(reach: Reach) -> int:
    return sum(cached.cache_info().hits for cached in reach.lru_caches)


def _variable_set(seen: Observation) -> str | None:
    """A step that sets one must execute, or the steps after it would miss that."""
    for name, state in seen.variables_set.items():
        if reads.state_of(f"env {name}") != state:
            return f"it sets the environment variable {name}"
    return None


def _beyond_data(arguments: Iterable[object]) -> tuple[list[type], list[object]]:
    """The classes of the objects in a call's arguments, and what those hold beside their fields.

    A chat's whole history may be in here, so each level is unpacked in one go by the collector.
    """
    classes: dict[type, None] = {}
    hidden: list[object] = []
    level = list(arguments)
    visited: set[int] = set()
    # The arguments have been encoded, so they are neither cyclic nor endlessly deep.
    while not SCALARS.issuperset(kinds := set(map(type, level))):
        if _PLAIN.issuperset(kinds):
            level = gc.get_referents(*level)
            continue
        inner = gc.get_referents(*(each for each in level if type(each) in _PLAIN))
        for each in level:
            if type(each) not in _PLAIN and id(each) not in visited:
                visited.add(id(each))
                classes[type(each)] = None
                inner += _fields(each, hidden)
        level = inner
    return sorted(classes, key=lambda cls: cls.__qualname__), hidden


def _fields(value: Any, hidden: list[object]) -> list[object]:
    """The values of a record's fields. What else it holds is added to `hidden`."""
    cls = type(value)
    if isinstance(value, type | ModuleType):
        return []
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if hasattr(cls, "__pydantic_fields__") and not dataclasses.is_dataclass(cls):
        hidden += filter(None, [value.__pydantic_private__])
        names = list(cls.__pydantic_fields__)
        hidden += [getattr(value, name) for name in names if cls.__pydantic_fields__[name].exclude]
    elif dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        hidden += [held for name, held in dict_of(value).items() if name not in names]
    else:
        attributes = getattr(cls, "__attrs_attrs__", ())
        names = [*getattr(cls, "__struct_fields__", ()), *(each.name for each in attributes)]
    return [getattr(value, name, None) for name in names]
