"""A mark of the files in which an edit could give a call another object.

It must be the same in every process that has the same files. So it takes in the modules that they
import at their top, which are always loaded, and not whatever else a process happens to have.
"""

import ast
import contextlib
import dis
import functools
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from kortecx.facts import derive_id
from kortecx.runtime._define.call_sites import callers
from kortecx.runtime._reuse import origins

_DIGITS = 6


def calling_code(workflow: Callable[..., Any]) -> str:
    """For the workflow's file, those that make this call, and the project's that they import."""
    places = [(frame.f_code, frame.f_globals) for frame in callers()]
    fn = inspect.unwrap(workflow)
    if hasattr(fn, "__globals__"):  # A callable object has none.
        places.append((fn.__code__, fn.__globals__))
    marks = {_mark_of(code, code.co_filename, names.get("__package__")) for code, names in places}
    return derive_id(*sorted(marks))[:_DIGITS]


@functools.lru_cache(maxsize=1024)
def _mark_of(_loaded: CodeType, filename: str, package: str | None) -> str:
    """The code is in the key because a file may be loaded again after an edit."""
    text = "".join(linecache.getlines(filename))
    files = _project_files(_imported_by(text, package), origins.package_of(package))
    imported = [linecache.getlines(file) for file in files]
    return derive_id(ascii([text, imported]))


@functools.lru_cache(maxsize=64)
def _imported_by(text: str, package: str | None) -> list[str]:
    """Read from bytecode: before Python 3.11.8, `ast.parse` can fail if two threads are in it."""
    names: list[str] = []
    lines = text.split("\n")
    # A notebook's cell is no Python, and a script has no package to import from.
    with contextlib.suppress(SyntaxError, ImportError):
        code = compile(text, "<calling code>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        for level, members, op in zip(ops, ops[1:], ops[2:], strict=False):
            if op.opname == "IMPORT_NAME" and _is_unconditional(op, lines):
                base = importlib.util.resolve_name("." * level.argval + op.argval, package)
                taken = members.argval if type(members.argval) is tuple else ()
                names += [base, *(f"{base}.{member}" for member in taken)]
    return names


def _is_unconditional(statement: dis.Instruction, lines: list[str]) -> bool:
    number = statement.positions and statement.positions.lineno
    return bool(number and lines[number - 1].startswith(("import ", "from ")))


def _project_files(modules: list[str], home: str) -> Iterator[str]:
    """`home` is the importing package, which counts even if it is installed, as in an image."""
    for name in modules:
        module = sys.modules.get(name)
        file = origins.file_of(vars(module)) if inspect.ismodule(module) else None
        is_own = origins.is_of_the_project(origins.package_of(name), file, home)
        if is_own and file and file.endswith(".py"):
            yield file
