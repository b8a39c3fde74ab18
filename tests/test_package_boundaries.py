"""Packages reach each other through their interfaces.

import-linter checks the order of the layers. Its patterns cannot say "starts with an underscore",
so privacy is checked here.
"""

import ast
import importlib.util
from pathlib import Path

import pytest

from tests.support.processes import ROOT

SOURCES = sorted(
    path.relative_to(ROOT)
    for package in ("kortecx", "kortecx_cli", "kortecx_server")
    for path in (ROOT / package).rglob("*.py")
)
LAZY_PACKAGES = [
    ".".join(path.parent.parts)
    for path in SOURCES
    if path.name == "__init__.py" and "= lazy_exports(" in (ROOT / path).read_text()
]


def imported_names(source, package):
    """The full dotted name of all that `source` imports, at any depth."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def may_import(package, name):
    """A private name belongs to the package that holds it, and to the packages inside that one.

    Everything is inside `kortecx`, so a private module there is shared with none of its packages.
    """
    parts = name.split(".")
    if not parts[0].startswith("kortecx"):
        return True
    for depth, part in enumerate(parts):
        if part.startswith("_") and not part.endswith("__"):
            owner = ".".join(parts[:depth])
            is_inside = package.startswith(f"{owner}.") and owner != "kortecx"
            return package == owner or is_inside
    return True


def trespasses(path, source):
    package = ".".join(path.parent.parts)
    return [name for name in imported_names(source, package) if not may_import(package, name)]


def test_no_package_imports_a_private_name_of_another():
    found = [
        f"{path}: {name}"
        for path in SOURCES
        for name in trespasses(path, (ROOT / path).read_text())
    ]
    assert found == []


@pytest.mark.parametrize(
    ("source", "is_refused"),
    [
        ("from kortecx.fold._state import RunState", True),
        ("from kortecx.fold import _state", True),
        ("def late():\n    import kortecx.fold._state", True),
        ("from ..sqlite._file import FileDatabase", True),
        ("from kortecx._shared import thing", True),
        ("from kortecx.storage.upkeep._copy import copy", False),
        ("from kortecx.storage._open import open_backend", False),
        ("from kortecx import __version__", False),
    ],
)
def test_private_import_is_noticed_however_it_is_written(source, is_refused):
    assert bool(trespasses(Path("kortecx/storage/upkeep/_erase.py"), source)) == is_refused


@pytest.mark.parametrize("name", LAZY_PACKAGES)
def test_lazy_package_gives_what_type_checkers_are_told(name):
    package = importlib.import_module(name)
    told = {}
    for dotted in imported_names(Path(package.__file__).read_text(), name):
        module, _, attribute = dotted.rpartition(".")
        told[attribute] = module
    for export in package.__all__:
        home = importlib.import_module(told[export])
        assert getattr(package, export) is getattr(home, export)
    assert dir(package) == sorted(package.__all__)
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        package.missing  # noqa: B018
