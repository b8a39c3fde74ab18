"""A reader of docs/tutorial.md, who saves its files, types its commands and checks the output."""

import os
import re
import subprocess
from contextlib import ExitStack

from tests.support.processes import ROOT

PAGE = ROOT / "docs/tutorial.md"
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

ID = r"\b[0-9a-f]{8,}\b|(?<=kill -9 )\d+"
TIME = r"\d\d:\d\d:\d\d\.\d+|\b[\d.,]+ m?s\b"


class Reader:
    def __init__(self, folder, programs):
        """`programs` is the folder that has `python`, `kx` and `pytest`."""
        self.folder = folder
        self.environment = {
            "PATH": f"{programs}{os.pathsep}{os.defpath}",
            "PYTHONUTF8": "1",
            "COLUMNS": "200",
            # A reader has none of our other plugins, which take seconds to import.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "-p kortecx",
        }
        self.real_ids = {}  # by the id or pid that the page shows
        self.hanging = None
        self.typed = []

    def follow(self, text):
        with ExitStack() as self.processes:
            for language, block in BLOCK.findall(text):
                if language == "python":
                    name = block.partition("\n")[0].removeprefix("# ")
                    (self.folder / name).write_text(block)
                else:
                    for command, shown in COMMAND.findall(block):
                        self.check(command, shown, self.type(command, shown))

    def type(self, command, shown):
        self.typed.append(command)
        process = self.start(re.sub(ID, lambda match: self.real_id(match[0]), command))
        if "kill -9" in shown:  # It hangs after its last line, until the next command kills it.
            self.hanging = process
            return "".join(process.stdout.readline() for _ in shown.splitlines())
        printed, _ = process.communicate()
        if command.startswith("kill"):
            assert self.hanging.wait() == -9
        return printed

    def start(self, command):
        process = subprocess.Popen(
            ["bash", "-c", f"exec {command}" if command.startswith("python") else command],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.processes.enter_context(process)
        self.processes.callback(process.kill)
        return process

    def real_id(self, shown):
        [real] = {real for whole, real in self.real_ids.items() if whole.startswith(shown)}
        return real[:8] if len(shown) == 8 else real

    def check(self, command, shown, printed):
        match = re.fullmatch(pattern_of(shown), tidy(printed))
        assert match, f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{printed}"
        self.real_ids.update(zip(re.findall(ID, shown), match.groups(), strict=True))


def tidy(output):
    """Without its times, or the widths of its columns."""
    lines = re.sub(TIME, "TIME", output).splitlines()
    return "".join(" ".join(line.split()) + "\n" for line in lines)


def pattern_of(shown):
    """`...` alone stands for any lines, and at the end of a line for the rest of it."""
    pattern = ""
    for line in tidy(shown).splitlines():
        if line == "...":
            pattern += r"(?:.*\n)*?"
            continue
        texts = re.split(ID, line.removesuffix("..."))
        pattern += "([0-9a-f]+)".join(map(re.escape, texts))
        pattern += r".*\n" if line.endswith("...") else r"\n"
    return pattern
