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
    """A seq in 8 bytes, and 24 of a hash of every fact up to it. Later facts do not change it."""

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.facts_after = 0
        self._hash = blake3()

    def add(self, seq: int, run_head: bytes) -> None:
        if seq <= self.seq:
            self._hash.update(seq.to_bytes(8, "big", signed=True) + run_head)
        else:
            self.facts_after += 1

    def __bytes__(self) -> bytes:
        return self.seq.to_bytes(8, "big", signed=True) + self._hash.digest(24)

    @classmethod
    def as_far_as(cls, head: bytes) -> "StoreHead":
        return cls(int.from_bytes(head[:8], "big", signed=True))


def parse_head(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise InvalidInput(f"A head is 64 hex digits, as kx verify prints it, not {text!r:.90}.")
    return bytes.fromhex(text.strip())
