"""What the tests of waiting share."""

from kortecx.facts import kind_of

HOUR = 3600
DAY = 24 * HOUR


def work(store, run=None):
    """Let a worker do all that is due, and give `run` as it then stands."""
    store.worker().run_until_idle()
    return run and store.get(run.id)


def kinds(store, run):
    return [kind_of(entry.fact) for entry in store.journal.read(run_id=run.id)]


def approval_of(store, run):
    [pending] = store.journal.pending("approval", run_id=run.id)
    return pending.approval_id
