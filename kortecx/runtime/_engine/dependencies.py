"""Where the engine meets `_reuse`: what a call depends on, and whether that has changed."""

import contextlib
from typing import Any
from weakref import WeakKeyDictionary

from kortecx.fold import StepState
from kortecx.runtime._define.step import Step
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS
from kortecx.runtime._recorded.source import Offer, SourceRun, is_settled_effect
from kortecx.runtime._reuse.fingerprint import fingerprint, mentions

_KNOWN_MAX = 1024

_known: WeakKeyDictionary[Execution, dict[tuple[Step[Any, Any], type | None], str]]
_known = WeakKeyDictionary()


def fingerprint_of(call: Call) -> str | None:
    """What the call depends on, as far as that is known before it executes."""
    step = call.step
    if step.kind == BUILTIN or step.kind in WORKFLOW_KINDS:
        return None
    known = _known.setdefault(call.execution, {})
    first = call.args[0] if call.args else None
    owner = type(first) if step.owner and isinstance(first, step.owner) else step.owner
    if (step, owner) not in known:
        if len(known) > _KNOWN_MAX:  # Steps can be made on the fly.
            known.clear()
        known[step, owner] = fingerprint(step, owner)
    return known[step, owner]


def observing(frame: Frame) -> contextlib.AbstractContextManager[None]:
    """Is entered around an attempt's body, in the thread or task that runs it."""
    return contextlib.nullcontext()


def offer(call: Call, source: SourceRun, twin: StepState | None) -> Script[Offer]:
    """Whether `call` can take what `twin` left in the source."""
    objection = source.objection(call.key, twin)
    may_differ = twin is not None and objection is None and not is_settled_effect(twin)
    if twin and may_differ and twin.proposed.fingerprint != fingerprint_of(call):
        objection = "its code changed"
    return Offer(twin, objection)
    yield


def may_use_deps(call: Call) -> bool:
    """Whether the step's code can reach `current().deps`."""
    return mentions(call.step, "deps")
