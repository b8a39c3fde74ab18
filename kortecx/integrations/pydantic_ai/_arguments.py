"""A tool's arguments as the model wrote them.

Validation fills in defaults. A default may be new in each pass, as an id or the time is, and a
deploy may add one. A call that was known by those would not be found again, and would be repeated.
"""

from typing import Any

import pydantic_core
from pydantic import Secret, SecretBytes, SecretStr
from pydantic_ai import ToolsetTool

from kortecx.integrations._keeping import plain
from kortecx.integrations.pydantic_ai import _shapes


class NotingValidator:
    """A tool's validator for one turn, which remembers what it made of each call's arguments."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._seen: list[tuple[Any, Any]] = []

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        validated = self._inner.validate_json(input, **options)
        partial = options.get("allow_partial", False)
        self._note(validated, pydantic_core.from_json(input, allow_partial=partial))
        return validated

    def validate_python(self, input: Any, **options: Any) -> Any:
        written = _shapes.as_data(input)  # Taken first, because a validator may change it in place.
        validated = self._inner.validate_python(input, **options)
        self._note(validated, written)
        return validated

    def _note(self, validated: Any, written: Any) -> None:
        # A hook or a person may have put the secret in, and only its validated form is masked.
        if isinstance(written, dict) and not _holds_a_secret(validated):
            # A re-run's model may write the same arguments in another order.
            self._seen.append((_shapes.as_data(validated), dict(sorted(written.items()))))

    def source_of(self, data: Any) -> Any:
        """What was validated into `data`, or else `data` itself."""
        return next((written for validated, written in self._seen if validated == data), data)


def _holds_a_secret(value: Any) -> bool:
    secrets = []

    def note(part: Any) -> Any:
        if isinstance(part, Secret | SecretBytes | SecretStr):
            secrets.append(part)
        return part

    plain.plain(value, note)
    return bool(secrets)


def as_written(tool: ToolsetTool[Any], arguments: dict[str, Any]) -> Any:
    """What identifies a call. Arguments that a hook or a toolset changed stand for themselves."""
    data = _shapes.as_data(arguments)
    validator = tool.args_validator
    return validator.source_of(data) if isinstance(validator, NotingValidator) else data
