"""Arguments that a person changed as they approved a step."""

import inspect
from typing import Any

from kortecx import facts, values
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine.call import Call


def shapes_of(call: Call) -> dict[str, Any]:
    """For the request: what each argument may be edited to."""
    editable = [name for name in call.arguments if _is_editable(call, name)]
    return {name: values.outline(_hint(call, name)) for name in editable}


def _hint(call: Call, name: str) -> Any:
    """Without an annotation, an argument may become another of the kind that it is."""
    hint = call.step._hints.get(name, Any)
    given = call.arguments.get(name)
    if hint is not Any or given is None:
        return hint
    return int | float if type(given) in (int, float) else type(given)


def _is_editable(call: Call, name: str) -> bool:
    parameter = call.step._signature.parameters.get(name)
    gathers = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return parameter is None or (parameter.kind not in gathers and name not in ("self", "cls"))


def edited(call: Call, decision: facts.ApprovalDecided) -> Script[dict[str, Any]]:
    """The edits, in the step's annotated types. Raises `InvalidInput` if its code refuses one."""
    edits = yield from call.execution.record.load(decision.edits)
    return {
        name: values.convert(value, _hint(call, name), what=f"argument {name}")
        for name, value in (edits or {}).items()
    }


def apply(call: Call, edits: dict[str, Any]) -> None:
    """The step's code gets the edits. The call keeps its identity, so a resume still finds it."""
    step = call.step
    bound = step._signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    for name, value in edits.items():
        if name in bound.arguments or step._kwargs_name is None:
            bound.arguments[name] = value
        else:
            bound.arguments[step._kwargs_name] = bound.arguments[step._kwargs_name] | {name: value}
    call.args = bound.args
    call.kwargs = bound.kwargs
