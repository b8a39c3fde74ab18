"""A host with storage of its own that takes only the facts and the fold from kortecx.

    python examples/embed_fold.py FILE

The log is a text file, one fact a line after its chain hash, and results are files beside it.
Each start does one more step, and works out which from the fold. One process writes at a time.
"""

import os
import sys
from pathlib import Path

from kortecx import facts
from kortecx.fold import fold

RUN_ID = facts.derive_id("example", "embed_fold")[:32]
STEPS = {"greet": lambda _: "hello", "shout": str.upper, "sign": lambda text: f"{text}!"}


class Log:
    def __init__(self, path: Path) -> None:
        self.path, self.head = path, facts.CHAIN_START
        self.entries: list[facts.Entry] = []
        path.touch()
        *lines, torn = path.read_bytes().split(b"\n")
        for line in lines:
            head, _, data = line.partition(b" ")
            if self._chained(data).hex().encode() != head:
                sys.exit(f"Line {len(self.entries) + 1} of {path} is not what was written.")
            self._take(data)
        os.truncate(path, path.stat().st_size - len(torn))  # what a crash left half-written

    def _chained(self, data: bytes) -> bytes:
        return facts.chain(self.head, RUN_ID, len(self.entries), data)

    def _take(self, data: bytes) -> None:
        self.head = self._chained(data)
        self.entries.append(facts.Entry(len(self.entries) + 1, RUN_ID, facts.decode(data)))

    def append(self, fact: facts.Fact) -> None:
        self._take(data := facts.encode(fact))
        with self.path.open("ab") as file:
            file.write(self.head.hex().encode() + b" " + data + b"\n")

    def keep(self, text: str) -> facts.Pointer:
        blob = facts.blob(text.encode(), "text")
        self.path.with_name(blob.pointer.ref).write_bytes(blob.data)
        return blob.pointer

    def load(self, pointer: facts.Pointer) -> str:
        return self.path.with_name(pointer.ref).read_bytes().decode()


def advance(log: Log) -> None:
    state, result = fold(log.entries), None
    if state.registered is None:
        log.append(facts.RunRegistered("greeting"))
    for name, work in STEPS.items():
        step_id = facts.step_id(facts.call_id(name, result))
        if step_id in state.steps and state.steps[step_id].state == "committed":
            result = state.steps[step_id].result
            continue
        log.append(facts.Proposed(step_id, name, result))
        log.append(facts.Committed(step_id, log.keep(work(log.load(result) if result else ""))))
        return
    if state.status == "running":
        log.append(facts.RunEnded("finished", result))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name the file that holds the log.")
    advance(log := Log(Path(sys.argv[1])))
    state = fold(log.entries)
    print(f"{state.status} at seq {state.seq}, digest {state.digest[:12]}")
    for step in state.steps.values():
        print(f"  {step.name}: {log.load(step.result) if step.result else step.state}")
    print("At seq 2:", *(f"{s.name} {s.state}" for s in fold(log.entries, at_seq=2).steps.values()))
