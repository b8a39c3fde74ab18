"""What a verification gathers as it goes: its problems, and the head."""

import math
import re

from blake3 import blake3

from kortecx.errors import InvalidInput
from kortecx.storage.upkeep._reports import Problem

PROBLEMS_MAX = 100


class Problems:
    """Keeps only the earliest, so that a ruined store takes no more memory than a sound one."""

    def __init__(self) -> None:
        self.count = 0
        self._kept: list[Problem] = []

    def add(self, problem: Problem) -> None:
        self.count += 1
        self._kept.append(problem)
        if len(self._kept) > 2 * PROBLEMS_MAX:
            self._kept = self.earliest()

    def earliest(self) -> list[Problem]:
        return sorted(self._kept, key=lambda p: math.inf if p.seq is None else p.seq)[:PROBLEMS_MAX]


class StoreHead:
    """A hash of every fact up to a seq, written `SEQ:HASH`. Later facts do not change it."""

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.facts_after = 0
        self._hash = blake3()

    def add(self, seq: int, run_head: bytes) -> None:
        if seq <= self.seq:
            self._hash.update(seq.to_bytes(8, "big", signed=True) + run_head)
        else:
            self.facts_after += 1

    def __str__(self) -> str:
        return f"{self.seq}:{self._hash.hexdigest()}"


def parse_head(text: str, *, of_run: bool) -> str:
    head = text.strip().lower()
    if of_run and not re.fullmatch("[0-9a-f]{64}", head):
        raise InvalidInput(
            f"A run's head is 64 hex digits, not {text!r:.90}. kx verify --instance prints it."
        )
    if not of_run and not re.fullmatch("(0|[1-9][0-9]{0,17}):[0-9a-f]{64}", head):
        raise InvalidInput(
            f"A store's head is SEQ:HASH as kx verify prints it, not {text!r:.90}. "
            "To check a run's head, name the run with --instance."
        )
    return head
