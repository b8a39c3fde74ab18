"""Contenders take turns, so that a busy moment on the machine costs them all alike."""

import atexit
import gc
import itertools
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

# Beside the checkout, because /tmp may be memory, where a flush is free.
_ROOT = Path(tempfile.mkdtemp(prefix=".bench-", dir="."))
atexit.register(shutil.rmtree, _ROOT)
_numbers = itertools.count()


def new_folder():
    folder = _ROOT.resolve() / str(next(_numbers))
    folder.mkdir()
    return folder


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def seconds(work):
    gc.collect()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def interleaved(contenders, rounds=7):
    """The median of each function's results, after one round to warm up.

    `$KX_BENCH_ROUNDS` caps the rounds, for a quicker and rougher figure.
    """
    rounds = min(rounds, int(os.environ.get("KX_BENCH_ROUNDS", rounds)))
    results = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            results[name].append(contender())
    return {name: statistics.median(found[1:]) for name, found in results.items()}


def report(title, figures, unit, *, against, scale=1):
    print(f"\n{title}")
    for name, figure in figures.items():
        ratio = figure / figures[against]
        print(f"  {name:<44}{figure * scale:>12,.1f} {unit:<8}{ratio:>8.2f}x", flush=True)
