"""Progress of a long job, on stderr."""

import time
from typing import Self

from kortecx_cli.terminal import clip, err, printable

_QUIET_S = 1.0
_EVERY_S_ON_TERMINAL = 0.1
_EVERY_S_IN_LOG = 5.0


class Progress:
    """Silent for a short job. Then one line that is redrawn, or in a log a line now and then."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_S
        self._drawn = False

    def show(self, doing: str, done: int, total: int | None) -> None:
        if (now := time.monotonic()) < self._due:
            return
        amount = f"{100 * done // total}%" if total else f"{done:,}" if done else ""
        text = f"{clip(printable(doing), 64)} {amount}"
        if err.is_terminal:
            err.raw(b"\r%b\x1b[K" % text.encode())
            self._drawn, self._due = True, now + _EVERY_S_ON_TERMINAL
        else:
            err.line(text)
            self._due = now + _EVERY_S_IN_LOG

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            err.raw(b"\r\x1b[K")
