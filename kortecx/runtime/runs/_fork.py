"""Checking the results that a fork is given, before any run starts."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from attrs import evolve
from msgspec.structs import asdict, replace

from kortecx import facts, values
from kortecx.errors import InvalidInput
from kortecx.fold import StepState
from kortecx.runtime._define.namesakes import find_step
from kortecx.runtime._define.step import Step
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine import attempts
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.play import on_its_driver, play
from kortecx.runtime._engine.serve import serve
from kortecx.runtime._recorded.call_key import DIVERGENCE
from kortecx.runtime._recorded.given import GivenResult
from kortecx.runtime._recorded.record import RunRecord, has_outcome
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write import results
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._offline import offline
from kortecx.runtime.runs._start import Plan
from kortecx.storage.reading import load

_NUMBERED = re.compile(r"(.+)#([0-9]{1,9})")
_STEP_ID = re.compile(r"[0-9a-f]{8,64}")


def with_results(
    services: StoreServices, plan: Plan, edits: Mapping[str, Any], supplies: Supplies
) -> Script[Plan]:
    """The plan of a re-run, made a fork. Raises `InvalidInput` for a bad step or value."""
    source = plan.source
    assert source is not None
    if not isinstance(edits, Mapping):
        raise InvalidInput('results maps steps to values, as in {"lookup#2": value}.')
    steps = _Steps(source)
    chosen = steps.chosen(edits)
    loaded = {step.id: find_step(step.name, step.proposed.defined) for step, _ in chosen}
    definitions = {}
    if unknown := [step for step, _ in chosen if not _defines(loaded[step.id], step)]:
        search: _Search = yield Blocking(lambda: _Search(services, source, unknown, supplies))
        definitions = yield from on_its_driver(search.execution, search.definitions())
    given = []
    for step, value in chosen:
        label = steps.label(step)
        definition = definitions.get(step.id) or loaded[step.id]
        if definition is None:
            raise InvalidInput(
                f"Today's code does not come to {label}, so a result for it cannot be checked. "
                "Re-run without the edit, and edit the step of that run."
            )
        what = f"The result given for {label}"
        if definition._check_edit:
            value = definition._check_edit(value, what, (yield from source.load(step.result)))
        typed = values.convert(value, definition._returns, what=what)
        results.keep(typed, definition._returns, label, proposals=False)
        edit = GivenResult(
            label=label,
            name=step.name,
            nth=steps.nth(step),
            is_only=label == step.name,
            call=step.proposed.call,
            occurrence=step.proposed.occurrence,
            value=typed,
        )
        given.append(edit)
    blob = values.encode([asdict(edit) for edit in given], what="results")
    labels = tuple(edit.label for edit in given)
    registered = replace(plan.registered, results=blob.pointer, edits=labels)
    return evolve(plan, registered=registered, results=blob)


def _defines(definition: Step[Any, Any] | None, step: StepState) -> bool:
    """An integration makes a step for each call, so a loaded one may be another run's."""
    if definition is None or definition._check_edit:
        return False
    return step.proposed.defined in (None, definition._definition.mark)


class _Steps:
    """A run's steps as people name them. Namesakes are numbered in the order they started."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._by_name: dict[str, list[StepState]] = defaultdict(list)
        for step in record.state.steps.values():
            if step.proposed.kind != DIVERGENCE:
                self._by_name[step.name].append(step)

    def nth(self, step: StepState) -> int:
        return self._by_name[step.name].index(step) + 1

    def label(self, step: StepState) -> str:
        is_only = len(self._by_name[step.name]) == 1
        return step.name if is_only else facts.clean_name(f"{step.name[:500]}#{self.nth(step)}")

    def chosen(self, edits: Mapping[str, Any]) -> list[tuple[StepState, Any]]:
        """Each edited step with its value, in the run's order."""
        found: dict[str, tuple[StepState, Any]] = {}
        for key, value in edits.items():
            step = self._named(key)
            if step.id in found:
                raise InvalidInput(f"results names {self.label(step)} twice.")
            found[step.id] = (step, value)
        for outer, _ in found.values():
            for inner in self._record.below(outer.id):
                if inner.id in found:
                    raise InvalidInput(
                        f"{self.label(inner)} is inside {self.label(outer)}, whose code does not "
                        "run once its result is edited. Edit one of the two."
                    )
        return sorted(found.values(), key=lambda edit: edit[0].proposed_seq)

    def _named(self, key: object) -> StepState:
        if not isinstance(key, str):
            raise InvalidInput(f'results names each step by text, as "lookup#2", not {key!r:.80}.')
        is_a_name = key in self._by_name
        if not is_a_name and _STEP_ID.fullmatch(key):
            every = (step for steps in self._by_name.values() for step in steps)
            with_id = [step for step in every if step.id.startswith(key)]
            if len(with_id) == 1:
                return with_id[0]
        numbered = None if is_a_name else _NUMBERED.fullmatch(key)
        name, *others = self._record.named(numbered[1] if numbered else key, "results")
        if others:
            raise InvalidInput(f"{key} may be {name} or {others[0]}. Give its whole name.")
        calls = self._by_name[name]
        nth = int(numbered[2]) if numbered else 1
        if not 1 <= nth <= len(calls) or (not numbered and len(calls) > 1):
            choices = name if len(calls) == 1 else f"one of {name}#1 to {name}#{len(calls)}"
            raise InvalidInput(f"{key} does not name one step of this run. Write {choices}.")
        return calls[nth - 1]


class _Search:
    """Finds steps that exist only while the workflow runs, such as those made for an agent's tools.

    The workflow's code runs against the record until it has called them. No leaf step executes.
    """

    def __init__(
        self, services: StoreServices, record: RunRecord, sought: list[StepState], given: Supplies
    ) -> None:
        assert record.state.registered is not None
        self._record = record
        self._sought = sought
        self._found: dict[str, Step[Any, Any]] = {}
        args = load(services.backend.content, record.state.registered.args) or {}
        self.execution = offline(services, record, args, given.deps, connections=given.connections)

    def definitions(self) -> Script[dict[str, Step[Any, Any]]]:
        """By the id of each sought step that the code came to, or else to a namesake of."""
        ending = yield from play(self.execution, self._perform)
        if ending.escaping:
            raise ending.escaping
        return self._found

    def _perform(self, call: Call) -> Script[Any]:
        record = self._record
        for step in self._sought:
            if step.name == call.step.name:
                self._found[step.id] = call.step
        self._sought = [step for step in self._sought if step.id != call.id]
        recorded = record.find(call.id)
        if recorded and self._sought:
            if not record.is_leaf(recorded) and not call.step.is_effect:
                return (yield from attempts.execute(call, recorded.proposed, None, once=True))
            if has_outcome(recorded):
                return (yield from serve(call, recorded, record))
        self.execution.latch.close(Stop("interrupt"))
        return self.execution.latch.check()
