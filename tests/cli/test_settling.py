"""A result that a person gives for an effect must fit the effect's annotation."""

import subprocess
import sys
from pathlib import Path

import pytest

APP = """
import dataclasses, datetime, kortecx

@dataclasses.dataclass
class Receipt:
    cents: int
    day: datetime.date

@kortecx.step(effect=True)
def take_payment() -> Receipt:
    raise OSError("no reply")

@kortecx.workflow
def till() -> int:
    receipt = take_payment()
    return receipt.cents + receipt.day.day
"""
FITS = '{"cents": 5, "day": "2030-01-02"}'


def kx(*words):
    """A process of its own, which has only the code that it is given."""
    command = [sys.executable, "-B", "-m", "kortecx_cli", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def settle(result, *more):
    return kx("effects", "settle", "latest", "--happened", "--result", result, *more)


def resume():
    return kx("runs", "resume", "latest", "--app", "till.py")


@pytest.fixture(autouse=True)
def _in_doubt(folder):
    Path("till.py").write_text(APP)
    assert kx("run", "till", "--app", "till.py")[0] == 3


def test_with_the_code_a_misfit_is_refused_at_once(monkeypatch):
    code, said = settle('"junk"', "--app", "till.py")
    assert (code, "must be a dict of the fields of Receipt" in said) == (1, True)
    monkeypatch.setenv("KX_APP", "till.py")
    assert settle('"junk"')[0] == 1
    assert settle(FITS)[0] == 0
    code, said = resume()
    assert (code, "7" in said.split()) == (0, True)


@pytest.mark.parametrize("misfit", ['"junk"', '{"cents": "five", "day": "2030-01-02"}'])
def test_without_the_code_the_run_asks_for_another_result_and_nothing_else(misfit):
    assert "not checked until" in settle(misfit)[1]
    for _, said in (resume(), resume(), kx("effects", "list")):
        assert "has happened, but needs a result that fits" in said
        assert "--happened --result" in said
        assert "may or may not" not in said
        assert "--fire-again" not in said
    code, said = kx("effects", "settle", "latest", "--fire-again")
    assert (code, "cannot fire again" in said) == (1, True)
    assert settle(FITS)[0] == 0
    code, said = resume()
    assert (code, "7" in said.split()) == (0, True)
