"""The wheel, and what newer Pythons ask of the source."""

import ast
import json
import subprocess
import sysconfig
import venv
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.processes import ROOT

PACKAGES = ("kortecx", "kortecx_cli", "kortecx_server")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    [path] = WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]
    )
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_the_packages_with_their_data_and_nothing_else(wheel):
    names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in names} == set(PACKAGES)
    assert names >= {
        *(f"{package}/py.typed" for package in PACKAGES),
        "kortecx/evals/builtin/baseline.json",
        "kortecx_server/console/static/index.html",
        "kortecx_server/sdk/src/index.js",
    }
    assert not [name for name in names if "__pycache__" in name or "node_modules" in name]


def test_the_demo_and_the_built_in_suite_run_from_the_wheel(wheel, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    [installed] = (tmp_path / "env").glob("lib/*/site-packages")
    wheel.extractall(installed)
    # This lends the dependencies but not the checkout: a folder named here has no .pth file read.
    (installed / "lent.pth").write_text(sysconfig.get_path("purelib"))

    def python(*arguments):
        command = [tmp_path / "env/bin/python", "-I", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    assert python("-c", "import kortecx; print(kortecx.__file__)").startswith(str(installed))
    assert json.loads(python("-m", "kortecx_cli", "demo", "--json"))["status"] == "finished"
    assert json.loads(python("-m", "kortecx_cli", "eval", "run", "--json"))["ok"]


def test_no_annotation_uses_a_name_that_a_method_of_its_class_hides():
    """From Python 3.14 on, `list[str]` in a class with a method `list` subscripts that method."""
    hidden = []
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        text = path.read_text()
        if "from __future__ import annotations" in text:
            continue
        for owner in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef)):
            methods = {it.name for it in owner.body if isinstance(it, ast.FunctionDef)}
            hidden += [
                f"{path}:{name.lineno} {name.id}"
                for annotation in _annotations(owner)
                for name in ast.walk(annotation)
                if isinstance(name, ast.Name) and name.id in methods
            ]
    assert hidden == []


def _annotations(owner):
    for member in owner.body:
        if isinstance(member, ast.AnnAssign):
            yield member.annotation
        elif isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
            arguments = (it for it in ast.walk(member.args) if isinstance(it, ast.arg))
            yield from filter(None, [member.returns, *(it.annotation for it in arguments)])
