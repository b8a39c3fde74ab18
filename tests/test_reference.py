"""Whatever is exported is explained twice: where an editor shows it, and on a page."""

import ast
import inspect
import re
from functools import cache
from itertools import pairwise

import pytest

from tests.support.processes import ROOT
from tests.test_public_api import public_modules

GENERATED_PAGES = (ROOT / "docs" / "cli.md", ROOT / "docs" / "http.md")
each_public_module = pytest.mark.parametrize(
    "module", public_modules(), ids=lambda module: module.__name__
)


@cache
def names_on_written_pages():
    """Only code counts: the plain word "record" says nothing about `Record`."""
    pages = [page for page in (ROOT / "docs").rglob("*.md") if page not in GENERATED_PAGES]
    code = [
        span for page in pages for span in re.findall(r"(?s)```.*?```|`[^`]+`", page.read_text())
    ]
    return set(re.findall(r"\w+", " ".join(code)))


@cache
def assignments_with_a_docstring():
    """A constant or an alias has no `__doc__` of its own. Editors show the text that follows it."""
    names = set()
    for path in ROOT.glob("kortecx*/**/*.py"):
        for statement, following in pairwise(ast.parse(path.read_text()).body):
            match statement, following:
                case (
                    ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                    ast.Expr(ast.Constant(str())),
                ):
                    names.add(name)
    return names


def has_docstring(name, thing):
    if not (inspect.isclass(thing) or inspect.isroutine(thing)):
        return name in assignments_with_a_docstring()
    # A dataclass or a named tuple without a docstring is given its signature as one.
    return bool(thing.__doc__) and not thing.__doc__.startswith(f"{name}(")


@each_public_module
def test_every_exported_name_has_a_docstring(module):
    assert [n for n in module.__all__ if not has_docstring(n, getattr(module, n))] == []


@each_public_module
def test_every_exported_name_is_on_a_written_page(module):
    assert [name for name in module.__all__ if name not in names_on_written_pages()] == []
