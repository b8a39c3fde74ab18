"""Short ways to make a run and look at it."""

from kortecx import workflow
from kortecx.facts import kind_of


def run_of(store, fn, **options):
    return store.run(workflow(fn), **options)


def kinds(store, run):
    return [kind_of(entry.fact) for entry in store.journal.read(run_id=run.id)]


def said(store, run, kind):
    return [entry.fact for entry in store.journal.read(run_id=run.id, kinds=[kind])]


def named(run, name):
    return [step for step in run.state.steps.values() if step.name.endswith(name)]


def waiting(store):
    """The undecided approvals, oldest first."""
    return store.journal.pending("approval")[::-1]


def approve_all(store):
    for pending in waiting(store):
        store.approve(pending.approval_id, by="reviewer")


def answered(store, run):
    """The run after a yes to its question, and so after a second pass over its code."""
    (pending,) = waiting(store)
    store.approve(pending.approval_id, answer="yes")
    return store.resume(run.id)


def pause_detail(store, run):
    return store.load(run.state.paused.detail)
