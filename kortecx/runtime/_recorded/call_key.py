"""A call of a step, as far as a record can know it."""

from msgspec import Struct

from kortecx import facts

BUILTIN = "builtin"
"""The kind of `now`, `uuid` and `history`. Calling one does not make a step a parent."""
QUESTION = "question"
"""The kind of `ask`."""
WAIT = "wait"
"""The kind of `sleep`, `receive` and the wait for a child."""
DIVERGENCE = "divergence"
"""The kind of the step by which a person is asked to accept a difference. No code calls it."""
WORKFLOW_KINDS = ("workflow", "agent")
"""The kinds of a workflow that is called inside a run."""


class CallKey(Struct, frozen=True, gc=False):
    """What is needed to find a call in a record and to decide what happens to it."""

    id: str
    """The step's id in this run."""
    identity: str
    """What identical calls share, under any parent and in any run."""
    occurrence: int
    """Its number among the identical calls of the whole run."""
    name: str
    kind: str
    nd_class: facts.NdClass
    idempotent: bool
    proposes: bool
    """It is an effect that is to be recorded and not fired."""
