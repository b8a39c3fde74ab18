import sys

import pytest

import kortecx
from kortecx.errors import KortecxError


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


APP = """\ufeffimport kortecx\r
def deps(): return "from the module"\r
@kortecx.workflow\r
def flow(): return kortecx.current().deps\r
"""


@pytest.mark.parametrize(
    ("file", "app"), [("mine.py", "mine.py"), ("mine.py", "mine"), ("json.py", "json.py")]
)
def test_an_app_is_a_file_or_a_module_and_brings_its_deps(tmp_path, file, app):
    (tmp_path / file).write_text(APP, encoding="utf-8")
    with kortecx.open(":memory:", app=app) as store:
        assert store.run("flow").result() == "from the module"
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no app file"),
        ("def broken(:", "SyntaxError.*line 1"),
        ("\n1 / 0", r"ZeroDivisionError.*mine\.py, line 2"),
        ("raise SystemExit(3)", "SystemExit"),
        ("x = 1", "has no workflows"),
    ],
)
def test_an_app_that_cannot_be_used_says_why(tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    with (
        kortecx.open(":memory:", app="mine.py") as store,
        pytest.raises(KortecxError, match=message),
    ):
        store.run("flow")
