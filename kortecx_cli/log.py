"""Warnings that libraries log, printed like the command's own."""

import logging

from kortecx_cli.terminal import Ink, err


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        first, _, rest = self.format(record).partition("\n")
        label, colour = (
            ("Error", "red") if record.levelno > logging.WARNING else ("Warning", "yellow")
        )
        err.line(Ink(f"{label}: ", colour), first)
        err.text(rest, "  ")


def show_warnings() -> None:
    """Only as the last resort, so that an app that sets up logging has it its own way."""
    logging.lastResort = _Handler(logging.WARNING)
