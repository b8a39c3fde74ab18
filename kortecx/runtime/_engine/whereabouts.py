"""What is known of a call, beyond its name and arguments, to tell it from identical ones."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from kortecx.fold import StepState
from kortecx.runtime._define.call_sites import CallSite, call_site
from kortecx.runtime._define.namesakes import Definition
from kortecx.runtime._define.step import Step
from kortecx.runtime._engine.rest import mark
from kortecx.runtime._engine.subjects import Subject
from kortecx.runtime._recorded.call_key import BUILTIN, QUESTION, WAIT


class Whereabouts(NamedTuple):
    """A call, and the branch that made it."""

    identity: str
    path: str
    origin: str
    nth_in_branch: int
    nth_since_origin: int
    id_for: Callable[[int], str]
    """The id that it would have under a number."""
    owns: Callable[[StepState], bool]
    """Whether a recorded step is of the same definition, and not of a namesake."""
    subject: Subject | None
    is_raced: bool
    """It is made in a thread beside others, any of which might have been given this work."""

    def marks(self) -> str:
        """For `Proposed.branch`."""
        by_origin = mark(self.origin, self.nth_since_origin)
        return f"{mark(self.path)}.{self.nth_in_branch}.{by_origin}"


class Defined(NamedTuple):
    mark: str | None
    """For `Proposed.defined`."""
    owns: Callable[[StepState], bool]


def where_defined(step: Step[Any, Any], workflow_name: str, after: str | None) -> Defined:
    """A step that kortecx brings is as good as defined by the lines that call it."""
    if step.kind not in (BUILTIN, WAIT, QUESTION):
        definition = step._definition
        return Defined(definition.mark, functools.partial(_is_same_step, definition, workflow_name))
    site = call_site()
    if site is None:
        return Defined(None, lambda _: True)
    if step.kind == QUESTION:
        return Defined(site.mark, functools.partial(_is_same_question, site))
    return Defined(site.mark, functools.partial(_is_same_call, site, after))


def _is_same_step(definition: Definition, workflow_name: str, recorded: StepState) -> bool:
    return definition.owns(recorded.proposed.defined, workflow_name)


def _is_same_call(site: CallSite, after: str | None, recorded: StepState) -> bool:
    """Its lines are unchanged, or were edited and it follows the same step."""
    mark = recorded.proposed.defined
    if mark is None or mark == site.mark:
        return True
    return recorded.proposed.after == after and not site.has_neighbour(mark)


def _is_same_question(site: CallSite, recorded: StepState) -> bool:
    """The same words are the same question, unless the lines that asked it are still elsewhere."""
    mark = recorded.proposed.defined
    return mark is None or not site.has_neighbour(mark)
