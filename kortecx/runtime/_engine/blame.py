"""What a pass remembers of its failures: where each began, and what it may quote."""

from collections import deque
from collections.abc import Iterable

from kortecx.runtime._write.redaction import AllSecret, Secrets

_REMEMBERED = 64


class RecentFailures:
    """The failures that steps have handed to their callers."""

    def __init__(self, holders_of_secrets: Iterable[object]) -> None:
        self._holders = tuple(holders_of_secrets)
        self.of_the_run = Secrets(self._holders)
        """Those of the deps and connections alone. They are searched once in a pass."""
        self._origins: deque[tuple[BaseException, str, str]] = deque(maxlen=_REMEMBERED)
        self._args_to_redact: deque[object] = deque(maxlen=_REMEMBERED)

    def blame(self, error: BaseException, step_id: str, reason_class: str) -> None:
        """Say in which step `error` began."""
        self._origins.append((error, step_id, reason_class))

    def origin(self, error: BaseException) -> tuple[str | None, str]:
        """The step in which `error` began, if in any, and its reason class."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        for known, step_id, reason_class in tuple(self._origins):
            if known is error or known is error.__cause__:
                return step_id, reason_class
        return None, "exception"

    def may_be_quoted(self, *holders: object) -> None:
        """A call has failed. Whatever the workflow raises next may quote these arguments of it."""
        self._args_to_redact += holders

    def secrets(self, *more: object) -> Secrets:
        """What to keep out of the text of an error."""
        arguments = (*self._args_to_redact, *more)
        # Any lone string that its author chose to keep out of the store is taken for a secret.
        lone = [
            {name: value for name, value in ignored.items() if type(value) is str}
            for ignored in arguments
            if type(ignored) is dict
        ]
        return Secrets((*self._holders, *arguments, AllSecret(lone)))
