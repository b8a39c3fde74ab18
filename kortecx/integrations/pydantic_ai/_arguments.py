"""A tool's arguments, and an agent's output, as the model wrote them and as they are validated.

Validation fills in defaults. A default may be new in each pass, as an id or the time is, so those
are recorded. A deploy may add one, so a call is known by what the model wrote, without them.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import pydantic_core
from pydantic import Secret, SecretBytes, SecretStr
from pydantic_ai import ToolsetTool, _output
from pydantic_ai._utils import strip_markdown_fences

from kortecx.credentials import REDACTED
from kortecx.integrations._keeping import plain
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.pydantic_ai import _agent_run, _shapes
from kortecx.runtime.extending import with_recorded_defaults

_ZEROS_AFTER_THE_POINT = re.compile(r"\.0+$|(\.\d*[1-9])0+$")


class NotingValidator:
    """A tool's validator for one turn, which remembers what it made of each call's arguments."""

    def __init__(self, inner: Any, name: str, function: Callable[..., Any] | None) -> None:
        self._inner = inner
        self._name = name
        self._function = function
        self._seen: list[tuple[Any, Any]] = []

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        validated = self._inner.validate_json(input, **options)
        if _is_partial(options):
            return validated
        return self._noted(validated, pydantic_core.from_json(input))

    def validate_python(self, input: Any, **options: Any) -> Any:
        written = _shapes.as_data(input)  # Taken first, because a validator may change it in place.
        validated = self._inner.validate_python(input, **options)
        return validated if _is_partial(options) else self._noted(validated, written)

    def _noted(self, validated: Any, written: Any) -> Any:
        if not isinstance(written, dict):
            return validated
        # A re-run's model may write the same arguments in another order.
        source = dict(sorted(written.items()))
        # A hook or a person may have put the secret in, and only its validated form is masked.
        if _holds_a_secret(validated):
            source = _only_showing(source, set(_leaves_of(_shapes.as_data(validated))))
        place = f"{_agent_run.place()}/{self._name}/{plain.digest(source)}"
        validated = with_recorded_defaults(validated, written, place=place, function=self._function)
        self._seen.append((_shapes.as_data(validated), source))
        return validated

    def source_of(self, data: Any) -> Any:
        """What was validated into `data`, or else `data` itself."""
        return next((written for validated, written in self._seen if validated == data), data)


def _is_partial(options: dict[str, Any]) -> bool:
    """Arguments that are still being streamed are shown to somebody, and make no call."""
    return options.get("allow_partial", False) not in (False, "off")


def _holds_a_secret(value: Any) -> bool:
    secrets = []

    def note(part: Any) -> Any:
        if isinstance(part, Secret | SecretBytes | SecretStr):
            secrets.append(part)
        return part

    plain.plain(value, note)
    return bool(secrets)


def _leaves_of(data: Any) -> Iterator[str]:
    if not isinstance(data, dict | list):
        yield _normal_form(data)
        return
    for member in data.values() if isinstance(data, dict) else data:
        yield from _leaves_of(member)


def _only_showing(data: Any, shown: set[str]) -> Any:
    """An alias or a validator may move and alter a secret, so all that is not `shown` is masked."""
    if isinstance(data, dict):
        return {name: _only_showing(member, shown) for name, member in data.items()}
    if isinstance(data, list):
        return [_only_showing(member, shown) for member in data]
    return data if _normal_form(data) in shown else REDACTED


def _normal_form(leaf: object) -> str:
    """The same for a value before and after it is coerced, as `10` is to `10.0`."""
    text = str(leaf).strip().casefold()
    return _ZEROS_AFTER_THE_POINT.sub(r"\1", text)


def as_written(tool: ToolsetTool[Any], arguments: dict[str, Any]) -> Any:
    """What identifies a call. Arguments that a hook or a toolset changed stand for themselves."""
    data = _shapes.as_data(arguments)
    validator = tool.args_validator
    return validator.source_of(data) if isinstance(validator, NotingValidator) else data


@functools.cache
def record_defaults_of_outputs() -> None:
    """From now on, an agent's output has the same defaults in each pass over a run."""
    wrap(_output.ObjectOutputProcessor, "validate", _validate_output)


def _validate_output(
    original: Callable[..., Any], processor: Any, data: Any, **options: Any
) -> Any:
    if _agent_run.context() is None or _is_partial(options):
        return original(processor, data, **options)
    written = _shapes.as_data(data or {})
    validated = original(processor, data, **options)
    if isinstance(written, str):
        written = pydantic_core.from_json(strip_markdown_fences(written) or "{}")
    schema = processor._function_schema
    return with_recorded_defaults(
        validated,
        written,
        place=f"{_agent_run.place()}/{plain.digest(written)}",
        function=schema and schema.function,
    )
