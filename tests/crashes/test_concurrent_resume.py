"""Random concurrent workflows, crashed at every write. `KX_TEST_PROGRAMS=200` runs more."""

import itertools
import os
import random

import pytest
import trio

from kortecx.errors import ReplayDiverged
from kortecx.runtime._engine import claims, numbering, order, overtaking, turns
from kortecx.runtime._recorded import timeline
from kortecx.runtime.extending import adrive, drive
from kortecx.storage import open_backend
from kortecx.testing._trial import Subject, Trial
from tests.crashes.programs import (
    ANYIO,
    ASYNCIO,
    POOLS,
    THREADS,
    Node,
    World,
    edited,
    generate,
    nodes_of,
    program,
)

LONG = int(os.environ.get("KX_TEST_PROGRAMS", 0))
DEPTH = 3 if LONG else 2
KINDS = {"asyncio": ASYNCIO, "anyio": ANYIO, "trio": ANYIO, "threads": THREADS, "pools": POOLS}
PROGRAMS = [
    (kind, seed) for kind in KINDS for seed in range(LONG or (8 if kind == "asyncio" else 3))
]
pytestmark = [pytest.mark.timeout(3600)] if LONG else []


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    """So that a thread's own work, which takes up to 30 ms here, is often overtaken."""
    monkeypatch.setattr(overtaking, "_PATIENCE_S", 0.015)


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
            self.deps.is_edited = True
        return super()._new_process()


def crashed_at_every_write(tree, seed, kind, edit=None):
    """Yields each run with its world, until a plan lies beyond the run's last write."""
    for write in itertools.count(2):
        world = World(tree, f"{seed} {write}")
        subject = Subject(program, None, world, True, Answers(), (), {})
        with open_backend(":memory:") as backend:
            when = "before" if world.dice.random() < 0.5 else "after"
            again = (("after", world.dice.randint(2, 12)),) * (write % 3 == 0)
            trial = EditingTrial(subject, ((when, write), *again), backend)
            trial.edit = edit
            run = trio.run(adrive, trial.play()) if kind == "trio" else drive(trial.play())
            yield run, world, trial
        if not trial.crashes:
            return


def check_unchanged(seed, tree=None, kind="asyncio"):
    tree = tree or generate(random.Random(seed), DEPTH, KINDS[kind])
    for run, world, trial in crashed_at_every_write(tree, seed, kind):
        where = f"seed {seed}, {tree}, {[str(crash) for crash in trial.crashes]}"
        assert run.status == "finished", f"{where}: {_why_not(run)}"
        assert set(world.fired.values()) <= {1}, f"an effect repeated: {where}"
        differing = {part: seen for part, seen in world.seen.items() if len(seen) > 1}
        assert not differing, f"an outcome changed: {where}"
        assert trial.store.replay(run.id, deps=world).result() == run.result(), where


def check_edited(seed, tree=None, edit=None, kind="asyncio"):
    dice = random.Random(seed)
    tree = tree or generate(dice, DEPTH, KINDS[kind])
    edit = edit or edited(dice, tree)
    for run, world, trial in crashed_at_every_write(tree, seed, kind, edit):
        where = f"seed {seed}, {tree} to {edit}, {[str(crash) for crash in trial.crashes]}"
        assert set(world.fired.values()) <= {1}, f"an effect repeated: {where}"
        if run.status != "finished":
            assert run.state.paused, f"{where}: {_why_not(run)}"
            assert run.state.paused.reason == "diverged", f"{where}: {_why_not(run)}"
        elif trial.crashes and not _had_ended(trial.crashes[0]):
            # It may not end as if it had never fired what it did fire.
            known = {node.label for node in nodes_of(edit)}
            unknown = {label for label in world.fired if label not in known}
            assert unknown <= _inside_finished_parents(run, trial), where


def _had_ended(crash):
    return crash.when == "after" and "run_ended" in crash.what


def _inside_finished_parents(run, trial):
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


@pytest.mark.parametrize(("kind", "seed"), PROGRAMS)
def test_unchanged_code_finishes_sees_what_it_saw_and_repeats_no_effect(kind, seed):
    check_unchanged(seed, kind=kind)


@pytest.mark.parametrize(("kind", "seed"), PROGRAMS)
def test_edited_code_finishes_rightly_or_pauses_as_diverged(kind, seed):
    check_edited(seed, kind=kind)


LABELS = itertools.count(1)


def tree_of(kind, *children):
    return Node(
        kind, next(LABELS), tuple(tree_of(c) if isinstance(c, str) else c for c in children)
    )


def then_ask(*parts):
    return tree_of("then", *parts, "ask")


@pytest.mark.parametrize(
    "tree",
    [
        tree_of("race", "stubborn", "uuid", tree_of("timeout", "stubborn")),
        tree_of("group", "def_effect", tree_of("undoing", "fails"), tree_of("partial", "work")),
        tree_of("wait_for", tree_of("partial", tree_of("group", "work", "effect"))),
        then_ask(tree_of("wait_for", tree_of("then", "work", "work")), "effect"),
        tree_of("retry", tree_of("retry", "timed_call")),
        tree_of("retry", tree_of("race", "uuid", tree_of("undoing", "work"))),
        tree_of("retry", tree_of("then", tree_of("queue", "fails", "sleep"), "def_effect")),
    ],
    ids=repr,
)
def test_shapes_that_few_random_programs_have(tree):
    check_unchanged(0, tree)


def hand_out_in_any_order(patch):
    patch.setattr(order.Order, "wait_for_turn", lambda *_, **__: iter(()))


def number_calls_as_they_come(patch):
    hand_out_in_any_order(patch)
    patch.setattr(numbering.Numbering, "certain", numbering.Numbering.by_order)


def forget_timeouts(patch):
    hand_out_in_any_order(patch)
    patch.setattr(turns, "_note_abandoned", lambda call, before: None)
    patch.setattr(timeline.Timelines, "history", lambda *_, **__: timeline.History([], frozenset()))


def retry_every_failure(patch):
    patch.setattr(timeline.Timelines, "_binding_events", lambda *_: [])
    patch.setattr(claims, "_unclaimed", lambda *_: [])


@pytest.mark.parametrize(
    ("plant", "tree"),
    [
        (hand_out_in_any_order, then_ask(tree_of("as_completed", "work", "work", "work"))),
        (
            number_calls_as_they_come,
            then_ask(tree_of("gather", *(tree_of("then", "work", "twin") for _ in range(3)))),
        ),
        (forget_timeouts, then_ask("late_once", "effect")),
        (retry_every_failure, tree_of("retry", tree_of("then", "fails", "effect"))),
    ],
)
def test_a_planted_fault_is_caught(plant, tree, monkeypatch):
    check_unchanged(0, tree)
    plant(monkeypatch)
    with pytest.raises((AssertionError, ReplayDiverged)):  # noqa: PT012
        for seed in range(20):
            check_unchanged(seed, tree)


def test_an_unclaimed_record_is_caught_when_that_check_is_taken_out(monkeypatch):
    effect = tree_of("effect")
    tree = then_ask("work", effect)
    edit = then_ask("work", effect)
    check_edited(0, tree, edit)
    monkeypatch.setattr(claims, "_unclaimed", lambda *_: [])
    with pytest.raises(AssertionError, match="an effect repeated"):
        check_edited(0, tree, edit)
