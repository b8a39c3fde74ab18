"""What is stored of a step's dependencies: names and hashes, and never a value."""

import msgspec

from kortecx import values
from kortecx.facts import Blob


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a step that committed depended on, beyond what its fingerprint says.

    Most commits have none, since their fingerprint says all.
    """

    parts: dict[str, str] | None = None
    """The hashes that make up the fingerprint, by name, so that a change can be named.

    Only the first step of a run with that fingerprint has them, and one whose code imported a
    module as it ran, for which they are those of afterwards.
    """
    of: str | None = None
    """The fingerprint that `parts` make up."""
    imports: list[str] = []
    """The modules that must be loaded before `parts` can be compared."""
    reads: dict[str, str] = {}
    """The files, folders and environment variables that it read: see `reads.state_of`."""
    written: dict[str, str] = {}
    """The files that it wrote, as it left them."""
    code: dict[str, str] = {}
    """For an open step, each of the project's modules."""
    installed: str | None = None
    """For an open step, the versions of all installed packages."""
    changed: list[str] = []
    """The parts that it changed as it ran. If it were reused, later steps would miss that."""
    open_because: str | None = None
    unseen: str | None = None
    """Why it can never be reused."""

    def blob(self) -> Blob:
        """As it is stored."""
        return values.encode(msgspec.to_builtins(self))

    def without_parts(self) -> "Manifest":
        """Only what was observed."""
        rest = msgspec.structs.replace(self, parts=None, of=None, imports=[])
        return BARE if rest == BARE else rest


BARE = Manifest()
