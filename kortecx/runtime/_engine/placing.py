"""What an integration can say about one call, beyond its arguments.

A framework's steps differ from a user's own in three ways. Their input holds more than what makes
them the same call. The framework schedules them, so their order says little about which is which.
And they are handed a context that they may change, which a served step would leave as it was.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from attrs import frozen


class Watch(Protocol):
    """Follows what one call does to objects outside it. Its methods do no I/O."""

    def child(self) -> "Watch":
        """The watch for a call that this step makes."""

    def begin(self, step_id: str) -> None:
        """An attempt is about to execute."""

    def changes(self) -> Any:
        """The step has an outcome. What to store with that, as plain data, or None."""

    def restore(self, step_id: str, report: Any, has_outcome: Callable[[str], bool]) -> str | None:
        """The step is served with what `changes` gave. Returns why that may not be enough."""

    def close(self) -> None:
        """The call is over, in whatever way."""


@frozen(kw_only=True)
class Placed:
    """Pass one as an ignored argument of a step."""

    known_by: object = None
    """Plain data that gives the call its identity, in place of its arguments.

    Only its hash is stored. The arguments are stored as ever, for the views and for a replay.
    """
    place: str = ""
    """Tells identical calls apart within a run. A re-run still matches them by identity."""
    watch: Watch | None = None
    only_asks: bool = False
    """If it calls models and people and no other steps, it is no workflow code, but does work of
    its own. A replay then serves it whole."""


NOWHERE = Placed()


def placed_among(ignored: Iterable[object]) -> Placed:
    """The `Placed` among a call's ignored arguments, or one that says nothing."""
    for argument in ignored:
        if type(argument) is Placed:
            return argument
    return NOWHERE
