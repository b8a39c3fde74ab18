"""A fact at its place in a journal."""

from msgspec import Struct

from kortecx.facts._codec import kind_of
from kortecx.facts._types import Fact, Own


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    """A fact at its place in a journal."""

    seq: int
    run_id: str
    fact: Fact
    """In `store.entries`, a projection or a subscription, an own fact is an instance of its class.

    It stays an `Own` if its run has been erased, or if this program has not declared its class.
    """
    own: Own | None = None
    """What the journal holds, when `fact` is an instance of a host's class."""

    @property
    def kind(self) -> str:
        """The fact's kind, which for an own fact is its tag."""
        return kind_of(self.own or self.fact)

    @property
    def at_ms(self) -> int:
        """When it happened, in Unix milliseconds; 0 when nobody knows."""
        return getattr(self.own or self.fact, "at_ms", 0)

    def as_stored(self) -> "Entry":
        """This entry as the journal holds it."""
        return self if self.own is None else Entry(self.seq, self.run_id, self.own)
