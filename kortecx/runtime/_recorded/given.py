"""The results that a fork was given in place of those of its source's steps."""

from typing import Any

from msgspec import Struct

from kortecx.fold import RunState
from kortecx.runtime._recorded.call_key import CallKey
from kortecx.storage.protocols import ContentStore
from kortecx.storage.reading import load


class GivenResult(Struct, frozen=True):
    """One edit. `RunRegistered.results` points to a list of these, each as a dict."""

    label: str
    """The step as people name it, such as lookup#2."""
    name: str
    nth: int
    """Its number among the source's steps of that name, from 1."""
    is_only: bool
    """The source has no other step of that name."""
    call: str | None
    occurrence: int
    value: Any


class GivenResults:
    """They belong to the fork's own record, so they hold even where its source is gone."""

    def __init__(self, content: ContentStore, state: RunState) -> None:
        pointer = state.registered.results if state.registered else None
        is_readable = not (state.erased or state.erased_quotes)
        stored = load(content, pointer) if pointer and is_readable else ()
        self._by_name: dict[str, list[GivenResult]] = {}
        for fields in stored:
            given = GivenResult(**fields)
            self._by_name.setdefault(given.name, []).append(given)

    def has_any_for(self, name: str) -> bool:
        """Whether a step of this name was edited."""
        return name in self._by_name

    def for_call(self, key: CallKey, so_far: RunState, *, is_in_order: bool) -> GivenResult | None:
        """The edit that stands for this call. Each stands for one call at most.

        That is the same call as in the source. If another change has altered its arguments, it is
        the call at the same place among those of its name, unless timing decides their order.
        """
        namesakes = [step for step in so_far.steps.values() if step.name == key.name]
        used = {step.edit for step in namesakes}
        unused = [given for given in self._by_name[key.name] if given.label not in used]
        for given in unused:
            if (given.call, given.occurrence) == (key.identity, key.occurrence):
                return given
        for given in unused:
            if given.nth == len(namesakes) + 1 and (is_in_order or given.is_only):
                return given
        return None
