"""Runs `kx` as a person would type it: in this process for speed, or as a real one."""

import contextlib
import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from kortecx_cli.root import kx
from tests.support.samples import samples_folder

SHOP = str(Path(__file__).with_name("shop.py"))
COMMAND = [sys.executable, "-m", "kortecx_cli"]


def sample(name):
    return shlex.quote(str(samples_folder() / name))


def _not_json(constant):
    raise AssertionError(f"{constant} is not strict JSON")


class Result(NamedTuple):
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data, parse_constant=_not_json)

    @property
    def json_lines(self):
        return [json.loads(line, parse_constant=_not_json) for line in self.data.splitlines()]

    def row(self, word):
        """The one line that holds `word`, with its spacing collapsed."""
        [line] = [line for line in self.out.splitlines() if word in line]
        return " ".join(line.split())


class Kx(contextlib.ExitStack):
    def __call__(self, line, *more, code=0, input=None):
        """Run `kx <line>`, and check its exit status unless `code` is None."""
        args = [*shlex.split(line), *more]
        ran = CliRunner().invoke(kx, args, input, catch_exceptions=False, prog_name="kx")
        assert code in (None, ran.exit_code), ran.output
        return Result(ran.exit_code, ran.stdout_bytes, ran.stderr)

    def json(self, line, *more, code=0):
        return self(line, *more, "--json", code=code).json

    def new_run(self, line, code=0):
        return self.json(line, code=code)["instance_id"]

    def refuses(self, line, *more, code=1, input=None):
        """The message, which must be all that is said, apart from a pointer to the help."""
        result = self(line, *more, code=code, input=input)
        said = [text for text in result.err.splitlines() if not text.endswith("--help")]
        assert (result.out, len(said)) == ("", 1), result
        assert said[0].startswith("Error: ")
        return said[0]

    def spawn(self, line, under=(), **options):
        """A real process, killed when the test ends. `under` is a command to start it with."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        process = self.enter_context(
            subprocess.Popen([*under, *COMMAND, *shlex.split(line)], **options)
        )
        self.callback(process.kill)
        return process

    def on_terminal(self, line, **variables):
        """Everything that a real process writes to a pseudo-terminal."""
        ours, theirs = pty.openpty()
        env = {**os.environ, "TERM": "xterm", **variables}
        process = self.spawn(line, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        seen = b""
        with open(ours, "rb", 0) as screen, contextlib.suppress(OSError):
            while more := screen.read(65536):
                seen += more
        process.wait()
        return seen.decode()


def read_until(stream, text):
    """The next line that holds `text`."""
    for line in stream:
        if text in line:
            return line
    raise AssertionError(f"The output ended without {text!r}.")
