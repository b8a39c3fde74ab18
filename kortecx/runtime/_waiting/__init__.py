"""The steps that wait: for a time, a message or a child run.

Each is an ordinary step call. It records a `WaitStarted` with its deadline, and ends with one
`Committed` or `Failed`, so a resume, a replay and a re-run serve it like any other step.

Until then the call stays in the process, and the run's other branches go on. When all that is left
are long waits, the pass ends with a pause that says what would end any of them (`_engine.resting`).
A worker takes the run when `kortecx.fold.goes_on_at_ms` says so, and the calls wait again.

- Waits end in the order in which they became ready, however late a process comes to look.
- Deadlines and messages are stamped by one clock, the store's.
"""

from kortecx.runtime._waiting.children import Child, aspawn, spawn
from kortecx.runtime._waiting.messages import areceive, receive
from kortecx.runtime._waiting.timers import asleep, sleep

__all__ = ["Child", "areceive", "asleep", "aspawn", "receive", "sleep", "spawn"]
