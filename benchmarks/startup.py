"""Start-up, as whole processes, beside processes that import only the dependencies."""

import subprocess
import sys
from pathlib import Path

from benchmarks.measure import interleaved, new_folder, report, seconds

KX = Path(sys.executable).with_name("kx")


def process(*command):
    return lambda: seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def compare(title, ours, floor):
    figures = interleaved({title: ours, floor: process(sys.executable, "-c", floor)}, 41)
    report(title, figures, "ms", against=floor, scale=1e3)


if __name__ == "__main__":
    fold = "import kortecx.fold"
    compare(fold, process(sys.executable, "-c", fold), "import msgspec, blake3")
    process(KX, "demo", "--store", store := new_folder())()
    runs_list = process(KX, "runs", "list", "--store", store)
    compare("kx runs list", runs_list, "import click, msgspec, sqlite3")
