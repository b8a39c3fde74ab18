"""A trajectory against what was expected, in integer per-mille. Pure functions."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from kortecx.evals._trial import Trajectory
from kortecx.evals.suites import Expect, ToolUse, canonical

METRICS = (
    "task_success",
    "tool_call_f1",
    "tool_order",
    "loop_efficiency",
    "groundedness",
    "fresh_recordings",
)
_QUOTED = re.compile(r'“([^“”]+)”|"([^"]+)"')
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def scores(expect: Expect, seen: Trajectory) -> dict[str, int]:
    """A metric that a case says nothing about is left out."""
    succeeded = failure(expect, seen) is None
    found = {"task_success": 1000 * succeeded}
    if expect.tools is not None:
        found["tool_call_f1"] = tool_call_f1(expect.tools, seen.tools)
        wanted, made = ([use.name for use in uses] for uses in (expect.tools, seen.tools))
        found["tool_order"] = (
            tool_order(wanted, made) if seen.in_order else tool_order(sorted(wanted), sorted(made))
        )
    if expect.model_calls:  # Giving up early is not efficient.
        thrift = _share(expect.model_calls, max(seen.model_calls, expect.model_calls))
        found["loop_efficiency"] = thrift * succeeded
    if expect.error is None:
        found["groundedness"] = groundedness(seen.answer, seen.evidence) * seen.answered
    return found


def freshness(seen: Trajectory) -> int:
    return _share(len(seen.served - seen.stale), len(seen.served))


def failure(expect: Expect, seen: Trajectory) -> str | None:
    """Why the task was not done, or None if it was."""
    if expect.error:
        if seen.error_type == expect.error:
            return None
        return seen.trouble or f"It succeeds, and should fail with {expect.error}."
    if not seen.answered:
        return seen.trouble
    if expect.answer is not UNSET and canonical(expect.answer) != canonical(seen.answer):
        from kortecx.runtime.extending import value_diff

        return f"It gives another answer.\n{value_diff(expect.answer, seen.answer)}"
    text = "\n".join(_texts(seen.answer))
    missing = next((phrase for phrase in expect.answer_contains if phrase not in text), None)
    return None if missing is None else f"The answer lacks {missing!r}."


def tool_call_f1(wanted: list[ToolUse], made: list[ToolUse]) -> int:
    """Each call matches at most one expected call. Those that name arguments choose first."""
    exact = Counter((u.name, canonical(u.arguments)) for u in wanted if u.arguments is not None)
    calls = Counter((use.name, canonical(use.arguments)) for use in made)
    rest = Counter(name for name, _ in (calls - exact).elements())
    loose = Counter(use.name for use in wanted if use.arguments is None)
    matched = (calls & exact).total() + (rest & loose).total()
    return _share(2 * matched, len(wanted) + len(made))


def tool_order(wanted: list[str], made: list[str]) -> int:
    """The longest common subsequence, as a share of the longer list."""
    if wanted == made:
        return 1000
    row = [0] * (len(made) + 1)
    for name in wanted:
        above, row = row, [0]
        for at, other in enumerate(made):
            row.append(above[at] + 1 if name == other else max(above[at + 1], row[at]))
    return _share(row[-1], max(len(wanted), len(made)))


def groundedness(answer: Any, evidence: list[Any]) -> int:
    """The share of the answer's quotations and numbers that stand in the evidence."""
    said, known = (" ".join(" ".join(_texts(value)).split()) for value in (answer, evidence))
    numbers = set(_NUMBER.findall(known))
    supported = [(curly or straight) in known for curly, straight in _QUOTED.findall(said)]
    supported += [number in numbers for number in _NUMBER.findall(_QUOTED.sub(" ", said))]
    return _share(sum(supported), len(supported))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts(member)
    elif value is not None:
        yield str(value)


def _share(part: int, whole: int) -> int:
    return 1000 * part // whole if whole else 1000
