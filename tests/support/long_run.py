"""A very long run, written in batches: recording it a step at a time would take minutes."""

import time

from kortecx import facts
from kortecx.values import encode


def write_long_run(store, steps=50_000, output_bytes=20_000_000):
    """The id of a finished run whose last step, `report`, and result are one large text."""
    with store.record("crawl") as run:
        small, large = (
            encode("ok"),
            encode("".join(f"line {n:>14}\n" for n in range(output_bytes // 20))),
        )
        began, previous, written = int(time.time() * 1000), None, []
        for number in range(1, steps + 1):
            step, at_ms = facts.derive_id("step", number), began + number
            name, result = ("report", large) if number == steps else (f"fetch {number}", small)
            written += [
                facts.Proposed(step, name, after=previous, at_ms=at_ms),
                facts.Committed(step, result.pointer, at_ms=at_ms + 1),
            ]
            previous = step
        store.journal.append(run.id, written, blobs=[small, large])
        run.finish(store.load(large.pointer))
    return run.id
