"""Seeing what a function that is no step reads from the machine, such as a projection's reducer."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property

from kortecx.errors import InvalidInput
from kortecx.runtime._reuse import reads
from kortecx.runtime._reuse.fingerprint import Attempt, Fingerprint, Fingerprinter, Subject


class Watch:
    """The files and environment variables that are read over any number of calls."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._fingerprinter = Fingerprinter(function, {})

    @cached_property
    def _before(self) -> Fingerprint:
        return self._fingerprinter.take(Subject("", self._function, {}))

    @cached_property
    def _seen(self) -> Attempt:
        return self._before.observation()

    def watching(self) -> AbstractContextManager[None]:
        """To be entered around the calls."""
        return self._seen

    def reads(self) -> dict[str, str]:
        """A hash of each thing read, also through a cache. Raises if there may have been more."""
        if self._seen.unseen:
            raise InvalidInput(self._seen.unseen)
        return self._fingerprinter.manifest(self._before, self._seen).reads

    @staticmethod
    def are_unchanged(found: Mapping[str, str]) -> bool:
        """Whether each of these reads would find the same now."""
        return all(
            state != reads.UNREADABLE and reads.state_of(read) == state
            for read, state in found.items()
        )
