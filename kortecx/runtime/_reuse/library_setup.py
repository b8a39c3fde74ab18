"""How the project sets a library up as it is imported.

A line such as `mimetypes.add_type(...)` or `dspy.configure(lm=...)` leaves its mark deep inside
the library, where no walk goes. So the line itself counts, for the steps that reach that library.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from kortecx.runtime._reuse import libraries, origins
from kortecx.runtime._reuse.bytecode import constant_text
from kortecx.runtime._reuse.instructions import listing, statement_start
from kortecx.runtime._reuse.objects import SCALARS, dict_of
from kortecx.runtime._reuse.parts import Parts


class Statement(NamedTuple):
    """A call whose result is dropped, or an assignment to a member, at a module's top level."""

    subject: str
    """The global that is called, or whose member is."""
    text: str
    names: tuple[str, ...]
    """The globals that it reads."""


_DATA = SCALARS | {tuple, list, dict}
_by_file: dict[str, tuple[object, list[Statement]]] = {}


def add_statements(parts: Parts, namespace: Mapping[str, Any]) -> None:
    """Of the module with these globals, each if the walk comes to meet its library."""
    for statement in _statements_of(namespace):
        package = _package_of(namespace.get(statement.subject))
        if package and package not in libraries.SET_UP_IN_SIGHT:
            values = [namespace.get(name) for name in statement.names]
            data = [v for v in values if type(v) in _DATA or type(v) is FunctionType]
            is_met = partial(parts.packages.__contains__, package)
            label = f"how {package} is set up"
            parts.if_needed(is_met, parts.add_whole, label, (statement.text, data))


def _package_of(subject: object) -> str:
    if issubclass(type(subject), ModuleType):
        return origins.package_of(dict_of(subject).get("__name__"))
    is_code = issubclass(type(subject), type | FunctionType | BuiltinFunctionType)
    return origins.package_of(subject.__module__) if is_code else ""


def _statements_of(namespace: Mapping[str, Any]) -> list[Statement]:
    """The module's file is read once for each time that it is loaded."""
    file = namespace.get("__file__")
    if not isinstance(file, str):
        return []
    spec = namespace.get("__spec__")
    if file not in _by_file or _by_file[file][0] is not spec:
        _by_file[file] = (spec, list(_statements(file)))
    return _by_file[file][1]


def _statements(file: str) -> Iterator[Statement]:
    try:
        with open(file, "rb") as source:
            code: CodeType = compile(source.read(), file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):  # It has no source, or is being edited.
        return
    ops = listing(code)
    for at, op in enumerate(ops):
        is_call = op.name == "POP_TOP" and ops[at - 1].name == "CALL"
        if not (is_call or op.name in ("STORE_ATTR", "STORE_SUBSCR")):
            continue
        if (start := statement_start(ops, at)) is None:
            continue
        statement = ops[start : at + 1]
        names = tuple(each.value for each in statement if each.name == "LOAD_GLOBAL")
        text = repr([(each.name, constant_text(each.value)) for each in statement])
        # A call begins with its subject. In an assignment, any name but the key's may be it.
        for subject in names[:1] if is_call else names:
            yield Statement(subject, text, names)
