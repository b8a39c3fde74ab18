"""The names that a module's code has in it, read quickly enough to do so for a whole project.

A program cannot change what is inside a library without naming it, or a function that leads to it.
So these names say where in a library to look, whichever function or module makes the change.
"""

import ast
import dis
import inspect
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from attrs import Factory, define

from kortecx.runtime._reuse import loaded, origins
from kortecx.runtime._reuse.instructions import listing
from kortecx.runtime._reuse.objects import dict_of

_STORES = frozenset(dis.opmap[name] for name in ("STORE_ATTR", "DELETE_ATTR"))
_IMPORTS = frozenset([dis.opmap["IMPORT_NAME"]])
_SET_BY_TEXT = frozenset(
    ("setattr", "delattr", "patch", "__dict__", "__globals__", "vars", "setitem")
)
_SET_BY_COMPUTED_NAME = frozenset(("setattr", "__dict__", "vars"))
_FIND_UNNAMED = frozenset(
    ("type", "__class__", "__globals__", "import_module", "__import__", "modules")
)
_ENVIRONMENT = frozenset(("environ", "getenv"))
_DOTTED_NAME = re.compile(r"[\w.]{1,200}")


@define
class Mentions:
    """What some code names."""

    names: set[str] = Factory(set)
    """Its globals and attributes, and the words by which it may set one."""
    assigned: set[str] = Factory(set)
    """The attributes that it may assign to, other than those of `self`."""
    assigned_anywhere: set[str] = Factory(set)
    """Those of them that may be of a class or a module that it does not name."""
    handed: set[str] = Factory(set)
    """What it may hand to `setattr` or `patch`, with a name that is computed."""
    overwritten: set[str] = Factory(set)
    """Those of them that it surely does, as `module` in `setattr(module, name, value)`."""
    imported: set[str] = Factory(set)
    """The packages in its import statements."""
    quoted: set[str] = Factory(set)
    """The first word of each dotted name that it has in quotes."""

    def add(self, code: CodeType) -> None:
        """Add what is in `code`, and in the functions and classes that are written inside it."""
        texts = list(filter(_DOTTED_NAME.fullmatch, _texts(code.co_consts)))
        names = set(".".join(code.co_names).split("."))
        assigned = {name for at, name in _operands(code, _STORES) if not _is_of_self(code, at)}
        if not _SET_BY_TEXT.isdisjoint(names):
            words = set(".".join(texts).split("."))
            self.names |= words
            assigned |= words
            self.handed |= names
        elif "getattr" in names:
            self.names.update(texts)
        if not _SET_BY_COMPUTED_NAME.isdisjoint(names):
            self.overwritten.update(_set_by_computed_name(code))
        self.names |= names
        self.assigned |= assigned
        if not _FIND_UNNAMED.isdisjoint(names):
            self.assigned_anywhere |= assigned
        self.imported.update([name.partition(".")[0] for _, name in _operands(code, _IMPORTS)])
        self.quoted.update([text.partition(".")[0] for text in texts])
        for inner in code.co_consts:
            if type(inner) is CodeType:
                self.add(inner)


@define
class Project:
    """What all of the project's loaded code names."""

    modules: set[str] = Factory(lambda: {"__main__"})
    packages: set[str] = Factory(set)
    """Those of its modules. One that has no `__init__.py` is no module of its own."""
    names: dict[str, set[str]] = Factory(dict)
    """By package, the names in the modules that have to do with it."""
    all: Mentions = Factory(Mentions)
    """Only what is assigned and handed on is gathered here."""


@define
class Loaded:
    """The modules of this process, as of one moment."""

    packages: dict[str, dict[str, Mapping[str, Any]]]
    """By package, the globals of each of its modules."""
    project: Project
    own: list[Mapping[str, Any]]
    """The globals of the project's modules."""
    version: list[object] = Factory(list)


_by_file: dict[str, tuple[object, Mentions]] = {}
_variables_by_file: dict[str, set[str]] = {}
_by_homes: dict[frozenset[str], Loaded] = {}


def loaded_now(homes: frozenset[str]) -> Loaded:
    """It is worked out again only when a module has been loaded, replaced or reloaded."""
    known = _by_homes.get(homes)
    if known is None or known.version != _version(known):
        known = _by_homes[homes] = _survey(homes)
        known.version = _version(known)
    return known


def of_module(namespace: Mapping[str, Any]) -> Mentions:
    """Its file is read once for each time that it is loaded."""
    file = namespace.get("__file__")
    if not isinstance(file, str):
        return Mentions()
    spec = namespace.get("__spec__")
    if file not in _by_file or _by_file[file][0] is not spec:
        found = Mentions()
        if code := _code_of(namespace):
            found.add(code)
        _by_file[file] = (spec, found)
    return _by_file[file][1]


def may_read_environment(namespace: Mapping[str, Any]) -> bool:
    """Whether a module has the means at its top level."""
    return "os" in namespace or "environ" in namespace or "getenv" in namespace


def variables_of(namespace: Mapping[str, Any]) -> set[str]:
    """The environment variables that a library's module may have read as it was imported."""
    file = namespace.get("__file__")
    if not (isinstance(file, str) and may_read_environment(namespace)):
        return set()
    if file not in _variables_by_file:
        code = _code_of(namespace)
        _variables_by_file[file] = set(_variables_in(code) if code else ())
    return _variables_by_file[file]


def home_of(value: object) -> str:
    """The name of the module in which this, or its class, is written."""
    cls = type(value)
    if cls is FunctionType:  # A wrapper takes the `__module__` of what it wraps.
        return str(value.__globals__.get("__name__"))  # type: ignore[attr-defined]
    if issubclass(cls, ModuleType):
        return str(dict_of(value).get("__name__"))
    return str(value.__module__ if issubclass(cls, type) else cls.__module__)


def _version(known: Loaded) -> list[object]:
    specs = [id(namespace.get("__spec__")) for namespace in known.own]
    return [*sys.modules.values(), *specs, len(_cells())]


def _survey(homes: frozenset[str]) -> Loaded:
    packages: dict[str, dict[str, Mapping[str, Any]]] = {}
    for name, module in sorted(sys.modules.copy().items()):
        # A module that goes by two names, as `os.path` does, counts under its own.
        if dict_of(module).get("__name__") == name:
            packages.setdefault(origins.package_of(name), {})[name] = dict_of(module)
    own = [dict_of(module) for _, module in loaded.project_modules(homes)]
    sources = [(namespace, of_module(namespace)) for namespace in own]
    if cells := _cells():
        sources.append((dict_of(sys.modules.get("__main__")), _compiled(cells)))
    project = Project()
    for namespace, found in sources:
        project.modules.add(str(namespace.get("__name__")))
        project.all.assigned |= found.assigned
        project.all.assigned_anywhere |= found.assigned_anywhere
        project.all.handed |= found.handed
        project.all.overwritten |= found.overwritten
        held = {origins.package_of(home_of(value)) for value in list(namespace.values())}
        for package in packages.keys() & (found.names | held):
            project.names.setdefault(package, set()).update(found.names)
    project.packages.update(map(origins.package_of, project.modules))
    return Loaded(packages, project, own)


def _cells() -> list[list[str]]:
    """The lines of each cell of a notebook or a prompt, which have no file."""
    if "__file__" in dict_of(sys.modules.get("__main__")):
        return []
    return [entry[2] for entry in list(linecache.cache.values()) if entry[1:2] == (None,)]  # type: ignore[misc]


def _compiled(sources: list[list[str]]) -> Mentions:
    found = Mentions()
    for lines in sources:
        try:
            found.add(
                compile("".join(lines), "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
            )
        except (SyntaxError, ValueError):  # It never ran.
            continue
    return found


def _code_of(namespace: Mapping[str, Any]) -> CodeType | None:
    loader = namespace.get("__loader__")
    try:
        if type(loader) is SourceFileLoader and namespace.get("__cached__"):
            return loader.get_code(loader.name)  # This takes the compiled copy.
        with open(namespace["__file__"], "rb") as source:
            return compile(source.read(), source.name, "exec", dont_inherit=True)
    except (OSError, ImportError, SyntaxError, ValueError):  # It has no source, or is being edited.
        return None


def _variables_in(code: CodeType) -> Iterator[str]:
    """Of a module's top level, and the bodies of its classes."""
    if not _ENVIRONMENT.isdisjoint(code.co_names):
        yield from filter(str.isupper, filter(_DOTTED_NAME.fullmatch, _texts(code.co_consts)))
    for inner in code.co_consts:
        if type(inner) is CodeType and not inner.co_flags & inspect.CO_OPTIMIZED:
            yield from _variables_in(inner)


def _set_by_computed_name(code: CodeType) -> Iterator[str]:
    """The `b` in `setattr(a.b, name, value)`, `vars(a.b).update(...)` and `a.b.__dict__[name]`."""
    ops = [op for op in listing(code) if op.name != "PUSH_NULL"]
    for at, op in enumerate(ops):
        if op.name == "LOAD_ATTR" and op.value == "__dict__":
            yield str(ops[at - 1].value)
        elif op.name in ("LOAD_GLOBAL", "LOAD_ATTR") and op.value in ("setattr", "vars"):
            after = at + 2
            while ops[after].name == "LOAD_ATTR":
                after += 1
            # A name that is written out is among the assigned ones, and the rest need not count.
            if not (ops[after].name == "LOAD_CONST" and str(ops[after].value).isidentifier()):
                yield str(ops[after - 1].value)


def _texts(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if type(constant) is str:
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _texts(constant)


def _operands(code: CodeType, opcodes: frozenset[int]) -> Iterator[tuple[int, str]]:
    """The place of each such instruction, and the name that it takes. `dis` is too slow."""
    raw = code.co_code
    operations = raw[::2]
    for opcode in opcodes:
        at = -1
        while (at := operations.find(opcode, at + 1)) >= 0:
            high = raw[2 * at - 1] if operations[at - 1] == dis.EXTENDED_ARG else 0
            yield at, code.co_names[high << 8 | raw[2 * at + 1]]


def _is_of_self(code: CodeType, at: int) -> bool:
    """Whether the instruction before this one loads a method's `self`."""
    opcode, operand = code.co_code[2 * at - 2 : 2 * at]
    name = dis.opname[opcode]
    last = operand & 15 if name.count("_FAST") == 2 else operand  # From 3.13, one may take two.
    return "LOAD_FAST" in name and last == 0 and code.co_varnames[0] == "self"
