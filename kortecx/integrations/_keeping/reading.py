"""Which attributes of its context a function can read, as its bytecode shows."""

import dis
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def attributes_read(function: Callable[..., Any]) -> frozenset[str] | None:
    """Each `x` for which `function` says `ctx.x` of its first parameter.

    None if it does anything else with that parameter, such as passing it on, or is no plain
    function. Any attribute can then be read.
    """
    skipped = 0
    if inspect.ismethod(function):
        function = function.__func__
        skipped = 1
    if type(function) is not types.FunctionType or function.__code__.co_argcount <= skipped:
        return None
    return _read_in(function.__code__, function.__code__.co_varnames[skipped])


@functools.lru_cache(maxsize=1024)
def _read_in(code: types.CodeType, name: str) -> frozenset[str] | None:
    if {"locals", "vars", "eval", "exec"} & set(code.co_names):
        return None
    in_a_cell = name in (*code.co_cellvars, *code.co_freevars)
    access = "DEREF" if in_a_cell else "FAST"
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found: set[str] = set()
    for instruction, following in itertools.pairwise(instructions):
        # From Python 3.13 on, one instruction can name two variables.
        names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
        if access not in instruction.opname or name not in names:
            continue
        is_loaded_last = "LOAD" in instruction.opname and name not in names[:-1]
        if not (is_loaded_last and following.opname in _ATTRIBUTE_LOADS):
            return None
        found.add(following.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType) and name in inner.co_freevars:
            read = _read_in(inner, name)
            if read is None:
                return None
            found |= read
    return frozenset(found)
