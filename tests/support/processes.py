"""Python programs in processes of their own, which never outlive the test."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


@contextmanager
def python(source, *arguments):
    """A running process that is spoken to in lines of text."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, cwd=ROOT
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(source, *arguments):
    with python(source, *arguments) as process:
        output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()
