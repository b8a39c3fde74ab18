"""What a projection's state depends on besides the entries.

That is its code, the facts' classes, and the library settings, files and environment variables
that those read.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

from kortecx import __version__
from kortecx.facts import declaration, derive_id
from kortecx.fold import Projection

CodeParts: TypeAlias = Callable[..., Mapping[str, str]]
"""Given functions and classes, a hash of each named thing that they read: code, globals, cells."""

_ALL_CODE = "the project's code"
"""The part that `CodeParts` adds where it cannot see all that is read."""


class Watch(Protocol):
    """Sees which files and environment variables a reducer reads."""

    def watching(self) -> AbstractContextManager[None]:
        """To be entered around its calls."""

    def reads(self) -> dict[str, str]:
        """A hash of each. Raises `InvalidInput` if it did something that cannot be followed."""

    def are_unchanged(self, found: Mapping[str, str]) -> bool:
        """Whether each of these reads would find the same now."""


class Maker(Struct, frozen=True):
    """What made a stored state, as hashes."""

    settings: str
    parts: dict[str, str]
    scratch: frozenset[str]
    """The parts that the reducer changes by running, such as a counter or a memo.

    A pure reducer's answer does not depend on those, or no checkpoint of it could ever be right.
    """
    classes: dict[str, str]
    """By tag, what each own fact that it met was read as."""
    reads: dict[str, str]
    """What it found in each file and environment variable."""


class Code:
    """A projection's code, as it is in this process when a fold begins."""

    def __init__(self, projection: Projection[Any], code_parts: CodeParts, watch: Watch) -> None:
        self.watch = watch
        self._projection = projection
        self._code_parts = code_parts
        kinds = sorted(projection.kinds or ())
        self._settings = derive_id(__version__, repr(projection.version), *kinds)
        self._parts = self._read_parts()
        self._classes: dict[str, str] = {}

    def made(self, maker: Maker) -> bool:
        """Whether this code would give the state that `maker` gave."""
        names = (maker.parts.keys() | self._parts.keys()) - maker.scratch
        return (
            maker.settings == self._settings
            and all(maker.parts.get(name) == self._parts.get(name) for name in names)
            and all(self._class_of(kind) == found for kind, found in maker.classes.items())
            and self.watch.are_unchanged(maker.reads)
        )

    def as_maker(self, kinds_met: Iterable[str], earlier: Maker | None) -> Maker | None:
        """Call this after a fold, which went on from a state that `earlier` made.

        None if something that was read has changed meanwhile, so that the state may mix the two.
        """
        reads = self.watch.reads()
        earlier_reads = earlier.reads if earlier else {}
        if not (self.watch.are_unchanged(reads) and self.watch.are_unchanged(earlier_reads)):
            return None
        after = self._read_parts()
        # Code that the reducer imports as it runs is new, or is in the part for all code. That
        # must go on counting.
        names = (after.keys() & self._parts.keys()) - {_ALL_CODE}
        scratch = frozenset(name for name in names if after[name] != self._parts[name])
        kinds = set(kinds_met)
        if earlier is not None:
            scratch |= earlier.scratch
            kinds |= earlier.classes.keys()
        return Maker(
            settings=self._settings,
            parts=after,
            scratch=scratch,
            classes={kind: self._class_of(kind) for kind in kinds},
            reads=earlier_reads | reads,
        )

    def _read_parts(self) -> dict[str, str]:
        projection = self._projection
        return dict(self._code_parts(projection.reducer, projection.initial()))

    def _class_of(self, kind: str) -> str:
        if kind not in self._classes:
            declared = declaration(kind)
            if declared is None:
                self._classes[kind] = "undeclared"
            else:
                parts = self._code_parts(declared.cls, declared.upgrade)
                self._classes[kind] = derive_id(declared.version, repr(sorted(parts.items())))
        return self._classes[kind]
