"""From a run's records to the facts that the store still lacks.

A run is either a log that only grows (`logs`) or a set of spans in any order (`spans`). Both give
a `Plan`, which names the last fact that it took into account, so a plan that lost a race with
another writer is refused and made again.
"""
