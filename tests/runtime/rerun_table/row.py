'''The form of a row. To add rows, put a file named `rows_*.py` beside this one, with two dicts.

CHANGED = {"a constant": Row("""
    PROMPT = "@@"
    @step
    def work(x): return PROMPT + x
""")}
UNCHANGED = {...}

Each row is a small program. It runs once with every `@@` replaced by `before`. Then `@@` becomes
`after`, and two new processes follow: one re-runs the first run, and one runs afresh.

- In `CHANGED`, the edit must alter the fresh result, and the re-run must equal the fresh run.
- In `UNCHANGED`, the edit reaches no step but those whose names begin with `edited`. The re-run
  must equal the fresh run, and nine rows in ten must reuse all of their other steps.

A program has `os`, `functools`, `dataclasses`, `json`, `Path`, `kortecx`, `step`, `workflow` and
`current` imported already. If it defines no workflow named `flow`, one is added that returns
`work("x")`. A function named `deps` gives the run's deps. It must not need the network.
'''

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    app: str
    """The text of `app.py`."""
    before: str = "one"
    after: str = "two"
    files: dict[str, str] = field(default_factory=dict)
    """Other files by path, modules too. One whose text comes to nothing is left out."""
    env: dict[str, str] = field(default_factory=dict)
    """Environment variables. One whose value comes to nothing is not set."""
    args: dict[str, str] = field(default_factory=dict)
    """The arguments of `flow`."""
    why: str | None = None
    """Words that the re-run must give as a reason for executing a step."""
