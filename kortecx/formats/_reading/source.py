"""Where in a file or request we are, so that errors and warnings can say so."""

from collections.abc import Iterator
from contextlib import contextmanager

from kortecx.errors import InvalidInput, TooLarge
from kortecx.facts import clean_name

WARNINGS_MAX = 20


class Source:
    def __init__(self, name: str) -> None:
        self.name = clean_name(name)
        self._line: int | None = None
        self._warnings: dict[str, str] = {}
        self._left_out = 0

    def place(self, line: int | None) -> str:
        return self.name if line is None else f"{self.name}, line {line}"

    def too_deep(self, line: int | None) -> TooLarge:
        return TooLarge(f"{self.place(line)}: the JSON is nested too deeply to read.")

    @contextmanager
    def at(self, line: int | None) -> Iterator[None]:
        """Refusals and warnings made inside are about this line."""
        self._line = line
        try:
            yield
        except InvalidInput as error:
            kind = TooLarge if isinstance(error, TooLarge) else InvalidInput
            raise kind(f"{self.place(line)}: {error}") from error
        except RecursionError:
            raise self.too_deep(line) from None
        finally:
            self._line = None

    def warn(self, message: str) -> None:
        """A message that repeats is given once, with the first place where it applies."""
        if message in self._warnings:
            return
        if len(self._warnings) < WARNINGS_MAX:
            self._warnings[message] = f"{self.place(self._line)}: {message}"
        else:
            self._left_out += 1

    @property
    def warnings(self) -> list[str]:
        more = [f"{self.name}: there are more warnings like these."] if self._left_out else []
        return [*self._warnings.values(), *more]
