"""python -m benchmarks [NAME ...]: each benchmark in a process of its own."""

import os
import subprocess
import sys

NAMES = [
    "steps",
    "observing",
    "resume",
    "log",
    "projections",
    "search",
    "disk",
    "startup",
    "scale",
    "postgres",
    "fleet",
    "growth",
    "tails",
    "waiting",
    "console",
]

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)}. They are {', '.join(NAMES)}.")
for name in sys.argv[1:] or NAMES:
    offline = os.environ | {"LANGSMITH_TRACING": "false"}
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True, env=offline)
