"""Finding a recorded call in a replay after its step has gained an optional parameter.

An effect is recorded with its defaults, and a framework passes a tool all of them. So a new
parameter, or a new field in an argument's class, changes a call that nobody has edited. It is an
edit of the step's own code, which a replay does not test.

A resume is stricter, because it goes on to fire effects: there a person is shown the difference.
"""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from kortecx import facts, values
from kortecx.errors import InvalidInput
from kortecx.runtime._define.step import Step
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._recorded.call_key import BUILTIN, WAIT
from kortecx.storage.reading import read_bytes

_Inputs = dict[facts.Pointer | None, facts.Blob | None]


class ReplayFrame(Frame):
    """Its calls take the identity of a recorded call that today's signature makes the same."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._inputs: set[tuple[str, facts.Pointer | None]] | None = None
        self._widened: WeakKeyDictionary[Step[Any, Any], _Inputs] = WeakKeyDictionary()

    def call(
        self, step: Step[Any, Any], scope: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call:
        return _ReplayCall(step, self, scope, args, kwargs)

    def has_recorded(self, name: str, input: facts.Blob | None) -> bool:
        if self._inputs is None:
            steps = self.execution.record.calls_of(self.context.step_id)
            self._inputs = {(step.name, step.proposed.input) for step in steps}
        return (name, input.pointer if input else None) in self._inputs

    def recorded_inputs(self, step: Step[Any, Any]) -> _Inputs:
        """The inputs that `step` has in the record, by what each comes to with today's defaults."""
        if step not in self._widened:
            record = self.execution.record
            content = record.content
            namesakes = (s for s in record.calls_of(self.context.step_id) if s.name == step.name)
            found: _Inputs = {}
            for pointer in dict.fromkeys(each.proposed.input for each in namesakes):
                blob = facts.Blob(pointer, read_bytes(content, pointer.ref)) if pointer else None
                if widened := _widened(step, blob):
                    found.setdefault(widened, blob)
            self._widened[step] = found
        return self._widened[step]


class _ReplayCall(Call):
    frame: ReplayFrame
    _is_widened = False

    def _encode(self) -> facts.Blob | None:
        own = super()._encode()
        step = self.step
        # An integration's step has only ignored parameters, and takes its input as `**kwargs`.
        may_be_wider = step._signature.parameters.keys() - step.ignore - {step._kwargs_name}
        if not may_be_wider or step.kind in (BUILTIN, WAIT):
            return own
        if self.frame.has_recorded(step.name, own):
            return own
        recorded = self.frame.recorded_inputs(step).get(_with_defaults(step, self.arguments), own)
        self._is_widened = recorded is not own
        return recorded

    def changed_its_arguments(self) -> bool:
        return not self._is_widened and super().changed_its_arguments()


def _widened(step: Step[Any, Any], input: facts.Blob | None) -> facts.Pointer | None:
    """None if today's annotations refuse the input, or drop or alter a part of it."""
    try:
        recorded = values.decode(input.data, input.pointer.encoding) if input else {}
        typed = {
            name: values.convert(value, step._hints.get(name, Any))
            for name, value in recorded.items()
        }
        again = values.encode(typed, identity=True)
    except InvalidInput:
        return None
    is_kept = _is_within(recorded, values.decode(again.data, again.pointer.encoding))
    return _with_defaults(step, typed) if is_kept else None


def _is_within(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(name in new and _is_within(part, new[name]) for name, part in old.items())
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_is_within, old, new))
    return values.encode(old).pointer == values.encode(new).pointer


def _with_defaults(step: Step[Any, Any], arguments: Mapping[str, Any]) -> facts.Pointer | None:
    filled = dict(arguments)
    for name, parameter in step._signature.parameters.items():
        default = parameter.default
        if default is not parameter.empty and name not in step.ignore:
            is_a_pydantic_field = hasattr(default, "validation_alias")
            filled.setdefault(name, default.default if is_a_pydantic_field else default)
    try:
        return values.encode(dict(sorted(filled.items())), identity=True).pointer
    except InvalidInput:
        return None
