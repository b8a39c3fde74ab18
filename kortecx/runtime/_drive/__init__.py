"""Running code and waiting, the same way in a thread, under asyncio and under trio.

The rules of execution are written once, as *scripts*: generators that yield whatever must be
waited for (`script`). Nothing here knows about steps or facts.

- An event loop is never blocked by storage: a `Blocking` command runs in a thread of ours.
- A latch, not an exception, decides how a run stops (`stop`). Workflow code can catch anything.
- The time of day comes from a `Clock`, which a test may replace.
"""
