"""The example framework passes its own tests, and works as its docstring says."""

import json
import os
import subprocess
import sys

from tests.support.processes import ROOT

FOLDER = ROOT / "examples" / "framework"
ASSISTANT = FOLDER / "assistant.py"


def test_its_own_tests_pass(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", FOLDER]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_kx_opens_its_log_from_the_app(tmp_path):
    def python(*arguments, typed=""):
        environment = os.environ | {"ASSISTANT_HOME": str(tmp_path / "home")}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            input=typed,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def kx(*arguments):
        return python("-m", "kortecx_cli", *arguments, "--store", f"{ASSISTANT}:journal")

    python(ASSISTANT, "remember tide is at noon")
    python(ASSISTANT, "forget tide", typed="no\n")
    assert python(ASSISTANT, "what is tide") == "tide is at noon.\n"

    shown = json.loads(kx("projection", "--name", "memory", "--app", ASSISTANT, "--json"))
    assert shown["state"] == {"tide": "at noon"}
    assert json.loads(kx("verify", "--json"))["ok"]
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
