"""How far an experiment has come, and a bar that shows it."""

import sys
import time

from msgspec import Struct

from kortecx.views.words import cost_words

_WIDTH = 24
_EVERY_S = 0.1


class ExperimentProgress(Struct, frozen=True):
    """Is reported once as a pass begins, and then after each row."""

    experiment_id: str
    done: int
    total: int
    spent_usd: float


class Bar:
    """One line on stderr that is redrawn. It draws only in a terminal or a notebook."""

    def __init__(self) -> None:
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        self._is_seen = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        self._due_s = 0.0
        self._is_drawn = False

    def __call__(self, progress: ExperimentProgress) -> None:
        is_due = time.monotonic() >= self._due_s or progress.done == progress.total
        if self._is_seen and is_due:
            self._due_s = time.monotonic() + _EVERY_S
            self._is_drawn = True
            filled = "#" * (_WIDTH * progress.done // progress.total)
            spent = cost_words(progress.spent_usd)
            line = f"\r[{filled:.<{_WIDTH}}] {progress.done}/{progress.total}, spent {spent:<9}"
            print(line, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        """End the line."""
        if self._is_drawn:
            print(file=sys.stderr)
