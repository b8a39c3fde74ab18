"""Where in the code a built-in step is called.

Every `uuid()` is identical to every other, and so is every `sleep`. By their order alone, a deploy
that puts one in or takes one out would hand each later call its neighbour's value or deadline. So
each is recorded with a mark of the lines that called it: of their text, which an edit elsewhere
leaves alone.
"""

import functools
import inspect
import linecache
import sys
from types import CodeType, FrameType
from typing import NamedTuple

from kortecx.facts import derive_id

_CALLERS_MAX = 3
"""A helper that makes an id is told apart by the lines that call the helper."""
_DIGITS = 6
_GO_BETWEENS = ("kortecx", "asyncio", "concurrent", "queue")


class CallSite(NamedTuple):
    """The innermost calling lines, and all the lines of the functions that they are in."""

    lines: tuple[str, ...]
    functions: tuple[frozenset[str], ...]

    @property
    def mark(self) -> str:
        return ".".join(self.lines)

    def has_neighbour(self, mark: str) -> bool:
        """Whether another call, with that mark, is still in the code beside this one."""
        theirs = set(mark.split(".")) - set(self.lines)
        return any(theirs & function for function in self.functions)


def call_site() -> CallSite | None:
    """None where the source cannot be read, as in `python -c`."""
    lines: list[str] = []
    functions: list[frozenset[str]] = []
    for frame in callers():
        code = frame.f_code
        marks, function = _marks_of(code, code.co_filename)
        if frame.f_lineno not in marks:
            break
        lines.append(marks[frame.f_lineno])
        functions.append(function)
    return CallSite(tuple(lines), tuple(functions)) if lines else None


def callers() -> list[FrameType]:
    """The innermost frames of the code that has called kortecx."""
    found: list[FrameType] = []
    frame = inspect.currentframe()
    while frame and len(found) < _CALLERS_MAX:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("kortecx", "asyncio", "trio", "concurrent"):
            found.append(frame)
        elif found:  # What lies beyond is whoever runs this code, and differs between processes.
            break
        frame = frame.f_back
    return found


def is_called_by_the_project(workflow: object) -> bool:
    """And not by a library, whose jobs and queues come and go with the state of its caches.

    The workflow's own package is the project even if it is installed.
    """
    frame = inspect.currentframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _GO_BETWEENS:
            home = str(getattr(workflow, "__module__", None)).partition(".")[0]
            is_installed = "-packages" in frame.f_code.co_filename
            return package == home or not (is_installed or package in sys.stdlib_module_names)
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=1024)
def _marks_of(code: CodeType, filename: str) -> tuple[dict[int, str], frozenset[str]]:
    numbers = {number for _, _, number in code.co_lines() if number}
    texts = {number: linecache.getline(filename, number).strip() for number in numbers}
    marks = {number: derive_id(text)[:_DIGITS] for number, text in texts.items() if text}
    return marks, frozenset(marks.values())
