"""A function as a tool: its description for the model, and the check of what the model sends."""

import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from kortecx import values
from kortecx.agents._steps import Invocation, unbind
from kortecx.errors import InvalidInput
from kortecx.runtime import Step, Workflow
from kortecx.runtime.extending import with_recorded_defaults
from kortecx.values.signatures import signature_of


class Tool:
    def __init__(self, given: Callable[..., Any]) -> None:
        inner = unbind(given)
        self._args, self._kwargs = inner.args, inner.kwargs
        if isinstance(inner.fn, Workflow):
            self._step = described = inner.fn._child
        elif isinstance(inner.fn, Step):
            self._step = described = _as_tool(inner.fn)
        else:
            # What is bound to a plain function (a client, `self`) stays out of the record.
            self._step, described = (
                Step(given, name=inner.name, kind="tool"),
                Step(inner.fn, name="_"),
            )
            self._step._returns, self._args, self._kwargs = described._returns, (), {}
        self.name = self._step.name.rpartition(".")[2]
        self._doc = inspect.getdoc(described.fn) or ""
        self._hints: dict[str, Any] = {}
        self._required: list[str] = []
        for name, it in signature_of(given).parameters.items():
            if name in inner.kwargs or it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
                continue
            if name not in self._step.ignore and it.kind is not it.POSITIONAL_ONLY:
                self._hints[name] = described._hint(it.annotation)
                self._required += [name] * (it.default is it.empty)
            elif it.default is it.empty:
                raise InvalidInput(
                    f"A model cannot supply `{name}` to the tool {self.name}. "
                    "Bind it with functools.partial."
                )

    def spec(self) -> dict[str, Any]:
        definitions: dict[str, Any] = {}
        properties = {name: _schema(hint, definitions) for name, hint in self._hints.items()}
        parameters = {"type": "object", "properties": properties, "required": self._required}
        parameters |= {"$defs": definitions} if definitions else {}
        function = {"name": self.name, "description": self._doc, "parameters": parameters}
        return {"type": "function", "function": function}

    def checked(self, arguments: object) -> dict[str, Any]:
        """The arguments in their annotated types. `InvalidInput` tells the model what is wrong."""
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError):
                raise InvalidInput(f"The arguments of {self.name} are not valid JSON.") from None
        takes = f"It takes {', '.join(self._hints) or 'none'}."
        if not isinstance(arguments, dict):
            raise InvalidInput(f"The arguments of {self.name} must be an object. {takes}")
        digest = values.encode(arguments, what="arguments").pointer.ref
        for name in arguments:
            if name not in self._hints:
                raise InvalidInput(f"{self.name} has no argument {name!r:.80}. {takes}")
        for name in self._required:
            if name not in arguments:
                raise InvalidInput(f"{self.name} needs the argument {name}. {takes}")
        typed = {
            name: values.convert(value, self._hints[name], what=f"argument {name}")
            for name, value in arguments.items()
        }
        place = f"{self.name}/{digest}"
        return with_recorded_defaults(typed, arguments, place=place, function=self._step)

    def invoke(self, arguments: dict[str, Any]) -> Invocation:
        return Invocation(self._step, *self._args, **self._kwargs, **arguments)


def toolbox(given: Iterable[Callable[..., Any]]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for fn in given:
        if not callable(fn):
            raise InvalidInput(f"A tool is a function, a step or an agent, not {fn!r:.60}.")
        tool = Tool(fn)
        if tool.name in tools or tool.name == "<lambda>":
            raise InvalidInput(
                f"Each tool needs a name of its own, and {tool.name} is not one. "
                "Give it one with kortecx.step(fn, name=...)."
            )
        tools[tool.name] = tool
    return tools


def _as_tool(step: Step[Any, Any]) -> Step[Any, Any]:
    """The step with all its options, labelled so that telemetry counts it as a tool."""
    if step.kind != "step":
        return step
    twin: Step[Any, Any] = object.__new__(Step)
    vars(twin).update(vars(step), kind="tool")
    return twin


def _schema(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    def pydantic_schema(cls: Any) -> dict[str, Any]:
        schema: dict[str, Any] = cls.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    try:
        schema = msgspec.json.schema(hint, schema_hook=pydantic_schema)
    except (TypeError, AttributeError, NameError):
        return {}  # Undescribed, but still checked.
    definitions.update(schema.pop("$defs", {}))
    return schema
