"""Workflow code in a file, run by real processes that can die, with a log outside the store."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

PRELUDE = """
import asyncio, os, pathlib, signal, time
import kortecx
from kortecx import current, step, workflow

def log(text):
    with open("world.log", "a") as file:
        file.write(f"{text}\\n")

def die(name="died", times=1):
    "SIGKILL, the first `times` times that any process gets here."
    with open(name, "a") as file:
        file.write("x")
    if os.path.getsize(name) <= times:
        os.kill(os.getpid(), signal.SIGKILL)

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


class Deployment:
    def __init__(self, folder, location):
        self.folder, self.location = folder, location

    def deploy(self, source):
        (self.folder / "app.py").write_text(PRELUDE + textwrap.dedent(source))

    @property
    def log(self):
        path = self.folder / "world.log"
        return path.read_text().splitlines() if path.exists() else []

    @contextmanager
    def process(self, code, *, lease_s=30, **environment):
        """Runs `code` with the app's names and an open `store`."""
        opening = f"store = kortecx.open({self.location!r}, app='app.py', lease_s={lease_s})"
        with subprocess.Popen(
            [sys.executable, "-B", "-c", f"from app import *\n{opening}\n{textwrap.dedent(code)}"],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def do(self, code, *, killed=False, **environment):
        with self.process(code, **environment) as process:
            output, _ = process.communicate()
        assert process.returncode == (-signal.SIGKILL if killed else 0)
        return output.strip()
