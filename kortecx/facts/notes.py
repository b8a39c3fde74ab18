"""The kinds of `Noted` that the views understand. Each value is a dict, unless it says otherwise.

Any other kind is a host's own, and is shown by name.
"""

VERDICT = "verdict"
"""A decision or check: `verdict` (text), and optionally `ok` (bool) and `detail`."""

TRACE = "trace"
"""A step's trace line: any of `action`, `sql_hash`, `rows_returned`, `summary` and `detail`."""

SOURCES = "sources"
"""What the answer rests on: a list of dicts with `title`, and optionally `quote` and `url`."""

GUARDRAIL = "guardrail"
"""`rule` and `blocked` (bool), and optionally `direction` and `reason`."""

CHAIN_LINK = "chain_link"
"""A follow-up agent: `agent`, `depth` (from 1), `via` (the agent before it) and `status`.

The status is success (with `answer`), error (with `error`) or skipped (with `reason`:
condition_false, cycle, max_depth or cut_before). The note's step is the link's own, when it ran;
without a step there may be a `duration_ms`.
"""

EVENT = "event"
"""Something that happened inside a step: `name`, and optionally `attributes`."""

TRACE_PATH = "trace_path"
"""Text: the file that the run's trace is written to."""

TRACE_UNWRITTEN = "trace_unwritten"
"""Text: a file of a `trace_path` note that could not be opened."""

CONTEXT = "context"
"""What a step changed in the context of a framework's tool, to be done again when it is served."""

RAW = "raw"
"""A record of an imported file, as it came."""

DECLARED_FIELDS = "declared_fields"
"""By class, the fields of a step's result, where its stored form leaves some out."""

TURN_KEPT = "turn_kept"
"""Text: the hash of an edited input for which a resume was served this turn of an agent's loop."""

UNSHOWN = (RAW, DECLARED_FIELDS, TURN_KEPT)
"""The kinds that tell a reader nothing which the other facts do not."""

EXPERIMENT = "kortecx.experiment"
"""The name of a run that only holds an experiment's notes. No list of runs shows it."""

GAP = "gap"
"""Best-effort recording lost facts before this one: `lost` (how many)."""
