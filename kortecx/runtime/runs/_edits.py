"""Checking the arguments that a person edits as they approve, while they can still be told."""

from collections.abc import Mapping
from typing import Any

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.fold import StepState
from kortecx.runtime._define.namesakes import find_step
from kortecx.runtime._recorded.call_key import DIVERGENCE, QUESTION
from kortecx.storage.protocols import ContentStore
from kortecx.storage.reading import load


def checked_edits(
    content: ContentStore, step: StepState, arguments: Mapping[str, Any] | None
) -> dict[str, Any] | None:
    """The edits to store, or None for none.

    They are checked against the shapes in the request, and against the step itself if its code is
    loaded here. The process that executes it checks again, and asks anew if they do not fit.
    """
    if arguments is not None and not isinstance(arguments, Mapping):
        raise InvalidInput("Edited arguments go in a dict, by name.")
    if not arguments:
        return None
    if step.request is None or step.proposed.kind in (QUESTION, DIVERGENCE):
        raise InvalidInput(f"The request about {step.name} has no arguments to edit.")
    shapes = load(content, step.request.shapes)
    if shapes is None:  # Release 0.1 recorded none.
        shapes = dict.fromkeys(load(content, step.proposed.input) or ())
    hints = _hints_in_code(step)
    for name, value in arguments.items():
        if name not in shapes:
            raise InvalidInput(
                f"{step.name} has no argument {name!r:.80} to edit. "
                f"It has {', '.join(shapes) or 'none'}."
            )
        what = f"argument {name}"
        blob = values.encode(value, what=what)
        as_stored = values.decode(blob.data, blob.pointer.encoding)
        values.convert(as_stored, hints.get(name, Any), what=what)
        values.convert(as_stored, values.hint_of(shapes[name]), what=what)
    return dict(arguments)


def _hints_in_code(step: StepState) -> dict[str, Any]:
    definition = find_step(step.name, step.proposed.defined)
    if definition is None or definition._definition.mark != step.proposed.defined:
        return {}
    return dict(definition._hints)
