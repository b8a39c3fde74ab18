"""A store in one schema of a PostgreSQL database, shared by many hosts.

An append is one round trip, so that no lock is ever held while the network is waited for:

1. `_journal` recalls where the run ended after this process last wrote to it, or else looks.
2. `_prepared` runs the engine's rules against that, and notes what they would change.
3. `_queue` gathers the appends that this process's threads have ready, and `_sending` makes
   one call of them all, without the chunks that it has sent before.
4. `_procedure`, on the server, checks that each run still ends there and that those chunks are
   still stored. It adds the content, takes the lock that orders seqs, adds the facts and commits.

What a process remembers is only ever a guess, which the server checks under a lock. If a guess
is wrong twice or an answer is lost, the append goes through the engine's own transaction, which
waits for every call that has begun and looks for an earlier try before it writes.
"""

from kortecx.errors import MissingExtra

try:
    import psycopg  # noqa: F401
    import psycopg_pool  # noqa: F401
except ImportError as error:
    raise MissingExtra.named("postgres", "A postgresql:// store") from error

from kortecx.storage.postgres._backend import PostgresBackend

__all__ = ["PostgresBackend"]
