"""Random concurrent workflows, crashed at every write. `KX_LONG=500` runs that many programs."""

import itertools
import os
import random

import pytest

from kortecx.runtime.extending import drive
from kortecx.storage import open_backend
from kortecx.testing._trial import Subject, Trial
from tests.crashes.programs import World, edited, generate, nodes_of, program

LONG = int(os.environ.get("KX_LONG", 0))
FIRST = int(os.environ.get("KX_FIRST_SEED", 0))
SEEDS = range(FIRST, FIRST + (LONG or 8))


class Answers(dict):
    def __contains__(self, question):
        return True

    def __bool__(self):
        return True

    def __missing__(self, question):
        return "yes"


class EditingTrial(Trial):
    """Deploys `edit` between the first process and the second."""

    edit = None

    def _new_process(self):
        if self.crashes and self.edit:
            self.deps.program = self.edit
        return super()._new_process()


def crashed_at_every_write(tree, seed, edit=None):
    """Yields each run with its world, until a plan lies beyond the run's last write."""
    for write in itertools.count(2):
        world = World(tree, f"{seed} {write}")
        subject = Subject(program, None, world, True, Answers(), {})
        with open_backend(":memory:") as backend:
            when = "before" if world.dice.random() < 0.5 else "after"
            again = (("after", world.dice.randint(2, 12)),) * (write % 3 == 0)
            trial = EditingTrial(subject, ((when, write), *again), backend)
            trial.edit = edit
            run = drive(trial.play())
            yield run, world, trial
        if not trial.crashes:
            return


def check_unchanged(seed):
    tree = generate(random.Random(seed))
    for run, world, trial in crashed_at_every_write(tree, seed):
        where = f"seed {seed}, {tree}, {[str(crash) for crash in trial.crashes]}"
        assert run.status == "finished", f"{where}: {_why_not(run)}"
        assert set(world.fired.values()) <= {1}, f"an effect repeated: {where}"
        differing = {part: seen for part, seen in world.seen.items() if len(seen) > 1}
        assert not differing, f"an outcome changed: {where}"
        assert trial.store.replay(run.id, deps=world).result() == run.result(), where


def check_edited(seed):
    dice = random.Random(seed)
    tree = generate(dice)
    edit = edited(dice, tree)
    for run, world, trial in crashed_at_every_write(tree, seed, edit):
        where = f"seed {seed}, {tree} to {edit}, {[str(crash) for crash in trial.crashes]}"
        assert set(world.fired.values()) <= {1}, f"an effect repeated: {where}"
        if run.status != "finished":
            assert run.state.paused, f"{where}: {_why_not(run)}"
            assert run.state.paused.reason == "diverged", f"{where}: {_why_not(run)}"
        elif trial.crashes:
            # It may not end as if it had never fired what it did fire.
            known = {node.label for node in nodes_of(edit)}
            unknown = {label for label in world.fired if label not in known}
            assert unknown <= _inside_finished_parents(tree, run, trial), where


def _inside_finished_parents(tree, run, trial):
    """A parent that had its outcome before the edit is served whole, with all that it did."""
    steps = run.state.steps.values()
    inside = [step for step in steps if step.nd_class == "effect" and step.parent]
    return {trial.store.load(step.proposed.input)["label"] for step in inside}


def _why_not(run):
    try:
        run.result()
    except Exception as error:
        return error
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_unchanged_code_finishes_sees_what_it_saw_and_repeats_no_effect(seed):
    check_unchanged(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_edited_code_finishes_rightly_or_pauses_as_diverged(seed):
    check_edited(seed)
