"""Telling apart different steps that share a name, such as `mail.send` and `sms.send`.

A name alone identifies a step, so that moving a function to another module strands no run. Beside
it, the record keeps a short mark of where the step was defined. A recorded step is left alone when
another definition of that name is loaded now and fits the mark better.
"""

import contextlib
import inspect
import itertools
import threading
from collections.abc import Callable
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary, ref

from kortecx.facts import derive_id
from kortecx.runtime._define.wrapper import Wrapper

_PART_DIGITS = 6
_PLAIN = (str, bytes, int, float, bool)

_lock = threading.Lock()
_serials = itertools.count()
_definitions: dict[str, WeakValueDictionary[str, "Definition"]] = {}
_workflow_serials: dict[str, tuple[int, int]] = {}
"""When each name was given to a workflow, the last time but one and the last time."""


class Definition:
    """Where one step was defined. It is known for as long as its step lives."""

    def __init__(self, step: Wrapper[Any, Any]) -> None:
        self.name = step.name
        self.mark = _mark_of(inspect.unwrap(step.fn))
        self.step = ref(step)
        with _lock:
            self._serial = next(_serials)
            _definitions.setdefault(step.name, WeakValueDictionary())[self.mark] = self

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a step has the same definition, and a weak reference cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "step"}

    def owns(self, mark: str | None, workflow_name: str) -> bool:
        """Whether a recorded step with this name and `mark` may be taken for this definition's."""
        if mark is None or mark == self.mark:
            return True
        with _lock:
            rivals = list(_definitions.get(self.name, {}).values())
        # A notebook defines a workflow and its steps again, and the old ones may linger. Those
        # are earlier versions of the new ones, not other steps.
        replaced_at = _workflow_serials.get(workflow_name, (-1, -1))[0]
        return not any(
            _likeness(rival.mark, mark) > _likeness(self.mark, mark)
            and not rival._serial < replaced_at < self._serial
            for rival in rivals
        )


def find_step(name: str, mark: str | None = None) -> Any:
    """The loaded `Step` that a recorded name and `Proposed.defined` stand for, or None."""
    with _lock:
        known = list(_definitions.get(name, {}).values())
    exact = [definition for definition in known if definition.mark == mark]
    fitting = exact or (known if len(known) == 1 else [])
    return fitting[0].step() if fitting else None


def note_workflow(name: str) -> None:
    """A workflow of this name has just been defined."""
    with _lock:
        _workflow_serials[name] = (_workflow_serials.get(name, (-1, -1))[1], next(_serials))


def module_of(fn: Callable[..., Any]) -> str:
    """The name of a function's module, the same whether that was imported or run as a script."""
    module = str(getattr(fn, "__module__", ""))
    if module != "__main__":
        return module
    names = getattr(fn, "__globals__", {})
    if spec := names.get("__spec__"):
        return str(spec.name)
    return PurePath(names.get("__file__", module)).stem


def _likeness(one: str, other: str) -> int:
    same_module = one[:_PART_DIGITS] == other[:_PART_DIGITS]
    return same_module + (one == other)


def _mark_of(fn: Any) -> str:
    """One part for the module, and one for what sets the function apart within it."""
    details: list[object] = [getattr(fn, "__qualname__", type(fn).__qualname__)]
    code = getattr(fn, "__code__", None)
    if code and code.co_name == "<lambda>":
        details += [code.co_code, code.co_names, *code.co_consts]
    for cell in getattr(fn, "__closure__", None) or ():  # What a factory made it with.
        with contextlib.suppress(ValueError):  # not assigned yet
            details.append(cell.cell_contents)
    shown = [_shown(detail) for detail in details]
    return derive_id(module_of(fn))[:_PART_DIGITS] + derive_id(*shown)[:_PART_DIGITS]


def _shown(detail: object) -> str:
    if type(detail) in _PLAIN:
        return hex(detail) if type(detail) is int else str(detail)
    if type(detail) is tuple:
        return ",".join(map(_shown, detail))
    return detail.__qualname__ if inspect.isfunction(detail) else type(detail).__qualname__
