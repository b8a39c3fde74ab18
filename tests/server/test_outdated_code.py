"""A gateway goes on running the code that it loaded, whatever happens to the files."""

import sys

import pytest

import kortecx
from kortecx.errors import Conflict
from tests.support.gateway import serving

APP = """
import kortecx

@kortecx.step
def greet(): return "Hello"

@kortecx.workflow
def flow(): return greet()
"""


def test_a_rerun_after_an_edit_names_the_file_and_does_not_say_that_nothing_differs(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    app = tmp_path / "edited_while_served.py"
    app.write_text(APP)
    with (
        kortecx.open(tmp_path / "store", app=app) as store,
        serving(store) as url,
        kortecx.KxClient(url) as kx,
    ):
        source = kx.runs.run("flow").instance_id
        app.write_text(APP)
        assert kx.runs.rerun(source).instance_id == source
        app.write_text(APP.replace("Hello", "Goodbye"))
        with pytest.raises(Conflict, match=r"older than edited_while_served\.py.*Restart"):
            kx.runs.rerun(source)
    del sys.modules[app.stem]
