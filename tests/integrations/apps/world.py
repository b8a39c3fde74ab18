"""What really happened, kept in files so that it outlives a killed process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import kortecx
from tests.support.processes import ROOT

KEY = "sk-test-0123456789abcdef"


def _file(name):
    return Path(os.environ["TEST_WORLD"], name)


def happen(what):
    with _file("log").open("a") as log:
        print(what, file=log)
    if os.environ.get("TEST_DIE_AT") == what:
        os.kill(os.getpid(), signal.SIGKILL)


def happened():
    return _file("log").read_text().splitlines() if _file("log").exists() else []


def killed_at(what, source):
    """Run `source` in a process that dies just after `what` happens."""
    environment = os.environ | {"TEST_DIE_AT": what}
    ended = subprocess.run([sys.executable, "-c", source], env=environment, cwd=ROOT)
    assert ended.returncode == -signal.SIGKILL


def look_up(order: str) -> str:
    """Find an order."""
    happen(f"look up {order}")
    return f"{order} is lost"


@kortecx.step(effect=True, approval=lambda amount: amount > 100)
def refund(amount: int) -> str:
    """Pay the customer back."""
    happen(f"refund {amount}")
    return f"refunded {amount}"
