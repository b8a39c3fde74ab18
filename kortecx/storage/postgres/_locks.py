"""The keys of a store's advisory locks, as SQL. Each store has its own, by its schema's name."""

GATE = "1802658936, hashtext(current_schema())"
"""An exclusive transaction holds this alone, and calls of `append` share it.

So nothing is swept, erased or pruned under an append that has begun.
"""

ORDER = "1802658937, hashtext(current_schema())"
"""A call of `append` holds this from taking its seqs until it commits.

That is what puts seq in commit order.
"""

LISTENING = "1802658938, hashtext(current_schema())"
"""Shared by the connections that listen, so that a writer can tell when there are none."""

NAME = "1802658939, hashtext(current_schema() || ' ' || ?)"
"""For work that only has to keep out other work on the same name, which is its parameter."""


def gate_of(schema: str) -> str:
    """`GATE`, for a session in which the schema may not exist yet."""
    return GATE.replace("current_schema()", f"'{schema}'")
