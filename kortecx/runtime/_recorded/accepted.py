"""The differences between a run's code and its record that a person has accepted."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kortecx.fold import StepState
from kortecx.storage.protocols import ContentStore
from kortecx.storage.reading import load


class Divergence(Struct, frozen=True, omit_defaults=True):
    """What a person is asked to accept. It is the input of the step that asks."""

    topic: Literal["effect", "end", "order", "result", "subject", "position", "object"]
    """A new effect or the end comes with `steps` unclaimed; the order cannot be kept; the recorded
    result of `steps` cannot be served; those identical calls have been mixed up, and are to be
    told apart by their subject alone or by their position alone; or they seem to be called for
    another object now."""
    steps: tuple[str, ...]
    effect: str | None = None
    """The name of the new effect."""
    call: str | None = None
    """Its step."""
    replaces: tuple[str, ...] = ()
    """Those of `steps` that the new effect is an edit of. Nothing asks about them again."""
    seq: int = 0
    looseness: int = 0
    """The loosest of a subject's marks that was seen to tell those identical calls apart."""

    def stored(self) -> Any:
        return msgspec.json.decode(msgspec.json.encode(self))


class Accepted:
    """Each acceptance covers exactly what its prompt showed."""

    def __init__(self, content: ContentStore, divergences: Iterable[StepState]) -> None:
        self.shown: set[str] = set()
        """The unclaimed steps that a person knows of. The run may end without them."""
        self.results: set[str] = set()
        """The steps whose recorded result may be set aside."""
        self.order_from_seq = 0
        """The order of what was recorded up to here need not be kept."""
        self.known_by: dict[str, str] = {}
        """For steps that were mixed up with identical ones, the topic that says how to tell."""
        self.looseness_max: dict[str, int] = {}
        """For those that are known by their subject, as in `Divergence.looseness`."""
        self.same_object: set[str] = set()
        """The steps whose record stands, though the object that they are called for has changed."""
        self._replaced: set[str] = set()
        self._by_effect: dict[str | None, set[str]] = {}
        self._by_call: dict[str | None, set[str]] = {}
        for step in divergences:
            if step.decision and step.decision.approved:
                described = msgspec.convert(load(content, step.proposed.input), Divergence)
                self._add(described, step.proposed_seq)

    def _add(self, divergence: Divergence, seq: int) -> None:
        if divergence.topic == "order":
            self.order_from_seq = max(self.order_from_seq, seq)
        elif divergence.topic == "result":
            self.results.update(divergence.steps)
        elif divergence.topic in ("subject", "position"):
            self.known_by |= dict.fromkeys(divergence.steps, divergence.topic)
            if divergence.topic == "position":
                self.same_object.update(divergence.steps)
            else:
                self.looseness_max |= dict.fromkeys(divergence.steps, divergence.looseness)
        elif divergence.topic == "object":
            self.same_object.update(divergence.steps)
        else:
            self.shown.update(divergence.steps)
            self._replaced.update(divergence.replaces)
            self._by_effect.setdefault(divergence.effect, set()).update(divergence.steps)
            self._by_call.setdefault(divergence.call, set()).update(divergence.steps)
            if divergence.topic == "end":
                self._replaced.update(divergence.steps)

    def lets_fire(self, effect: str, call: str, unclaimed: str, *, may_be_its_edit: bool) -> bool:
        """Accepting one new effect says nothing of another, which could be the same one renamed.

        Nor does one call of an effect speak for the next, if that may be an old one edited.
        """
        shown = self._by_call.get(call) if may_be_its_edit else self._by_effect.get(effect)
        return unclaimed in self._replaced or unclaimed in (shown or ())
