"""A whole store on a host's own `Log`, which has five methods.

The log is the truth. Opening it replays its records into the built-in engine, on a database in
memory, so the index follows from the same rules as in any other store and upkeep works unchanged.
Each transaction that changes what must last is written to the log before it commits in memory:

1. If it has new content, a record announces the names, and the content is `put`.
2. One record holds its facts and its other rows. That append is the commit.
3. If content has gone, or an earlier writer died between 1 and 2, those names are deleted, and a
   record says so.

A log cannot list its content, so step 1 is what lets an erasure find text that a crash left behind.

`append` refuses a writer that has not seen every record, so two cannot corrupt the log, wherever
they run. On one machine they can also see each other, and the second is refused before it starts.
"""

from kortecx.storage.log._backend import LogBackend, refuse_on_a_log

__all__ = ["LogBackend", "refuse_on_a_log"]
