"""What a question is about, where its words do not say.

`ask("Send it?")` in a loop over drafts is the same call for each of them. By their order alone, an
edit that reorders or filters the drafts would give one the answer that was meant for another. So a
request records a mark of the items that the `for` loops around the question are at.
"""

import dis
import functools
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import CodeType
from typing import Any

from kortecx.runtime._define.call_sites import callers
from kortecx.runtime._engine.calling_code import calling_code
from kortecx.runtime._reuse import origins
from kortecx.runtime._reuse.likeness import hash_of, likeness_of

_DIGITS = 8
_BINDING = ("STORE_", "UNPACK_", "EXTENDED_ARG")


def mark_of_items(workflow: Callable[..., Any]) -> str | None:
    """For `ApprovalRequested.about`, from the code that is calling now. None outside any loop."""
    home = origins.package_of(getattr(workflow, "__module__", None))
    items = sorted(filter(None, (likeness_of(*each, home).names for each in _items(home))))
    return f"{calling_code(workflow)}.{hash_of(items)[:_DIGITS]}" if items else None


def are_others(recorded: str | None, now: str | None) -> bool:
    """Only after an edit: items may differ in each process, and the run could then never end."""
    if not (recorded and now):
        return False
    code_then, _, items_then = recorded.partition(".")
    code_now, _, items_now = now.partition(".")
    return code_then != code_now and items_then != items_now


def _items(home: str) -> Iterator[tuple[str, object]]:
    for frame in callers():
        package = origins.package_of(frame.f_globals.get("__name__"))
        if origins.is_of_the_project(package, origins.file_of(frame.f_globals), home):
            for name in _loop_variables(frame.f_code, frame.f_lasti):
                yield name, frame.f_locals.get(name)


@functools.lru_cache(1024)
def _loop_variables(code: CodeType, offset: int) -> list[str]:
    """Of the loops that the instruction at `offset` is inside."""
    names: list[str] = []
    ops = list(dis.get_instructions(code))
    for at, op in enumerate(ops):
        if op.opname == "FOR_ITER" and op.offset < offset < op.argval:
            names += _bound_by(ops[at + 1 :])
    return names


def _bound_by(body: list[dis.Instruction]) -> Iterator[str]:
    """From Python 3.13 on, one instruction may store two variables, or store one and load one."""
    for op in takewhile(lambda each: each.opname.startswith(_BINDING), body):
        if op.opname.endswith("_LOAD_FAST"):
            yield op.argval[0]
            return
        if op.opname.startswith("STORE_"):
            yield from op.argval if isinstance(op.argval, tuple) else [op.argval]
