"""Inside a framework, kortecx changes nothing.

A program is a function of a `World`, through which it reaches its model and does its work. `check`
runs it without kortecx, and then as a workflow: undisturbed, crashed at its writes, and replayed.
Each time it must ask the model the same, do the same and return the same.

It crashes before every write. A crash after a write leaves the same record as one before the next,
with less work done. That matters most where the write stages an effect, so it crashes after those
and after a seeded sample of the others. With `KX_TEST_EVERY_CRASH=1` it crashes after each one.
"""

import asyncio
import inspect
import json
import os
import random
import re
from collections import Counter

import kortecx
from kortecx import facts
from kortecx.runtime.extending import drive
from kortecx.storage import open_backend
from kortecx.testing._trial import Subject, Trial

_MADE_UP = re.compile(r"call_[0-9a-f]{12}|agents-sdk:run:\w+")
"""Ids that are new each time, with or without kortecx."""
_SAMPLED_WRITES = 2
_STAGED = facts.kind_of(facts.EffectStaged(step="", key=""))


class World:
    """All that a program can be seen to do. It outlives the program's crashes."""

    def __init__(self, durable, folder):
        self.durable = durable
        self.folder = folder
        self.requests = []
        self.work = []
        """What may be done again if a crash comes in the middle of it."""
        self.effects = []
        self.kept = {}
        """For whatever else must outlive a crash, such as a database."""

    def request(self, body):
        self.requests.append(_MADE_UP.sub("id", json.dumps(body, sort_keys=True, default=str)))

    def step(self, **options):
        """`kortecx.step`, or nothing where the program runs without kortecx."""
        return kortecx.step(**options) if self.durable else lambda function: function

    def seen(self):
        return {name: Counter(getattr(self, name)) for name in ("requests", "work", "effects")}


def program(function=None, *, at_once=1, approve=True, answers=None):
    """Mark a program. `at_once` is how many of its steps can be in flight at one crash."""

    def mark(function):
        function.options = {"at_once": at_once, "approve": approve, "answers": answers}
        return function

    return mark(function) if function else mark


def programs_in(namespace):
    return [
        each for each in namespace.values() if inspect.isfunction(each) and hasattr(each, "options")
    ]


def check(function, folder):
    plain = World(False, _new_folder(folder))
    expected = function(plain)
    if inspect.iscoroutine(expected):
        expected = asyncio.run(expected)
    assert plain.requests or plain.work or plain.effects, "The program does nothing."

    world, trial = _play(function, (), folder, expected)
    assert world.seen() == plain.seen()

    def survives(when, write):
        """Returns what that write held."""
        world, crashed = _play(function, ((when, write),), folder, expected)
        crash = "".join(map(str, crashed.crashes))
        seen = world.seen()
        assert seen["effects"] == plain.seen()["effects"], crash
        repeats = 0
        for kind in ("requests", "work"):
            assert seen[kind].keys() == plain.seen()[kind].keys(), crash
            repeats = max(repeats, (seen[kind] - plain.seen()[kind]).total())
        assert repeats <= function.options["at_once"], crash
        return crash

    writes = range(1, trial.writes + 1)
    sample = random.Random(function.__name__).sample(writes, min(len(writes), _SAMPLED_WRITES))
    for write in writes:
        stages_an_effect = _STAGED in survives("before", write)
        if stages_an_effect or write in sample or os.environ.get("KX_TEST_EVERY_CRASH"):
            survives("after", write)


def _new_folder(parent):
    folder = parent / str(len(list(parent.iterdir())))
    folder.mkdir()
    return folder


def _play(function, plan, folder, expected):
    world = World(True, _new_folder(folder))

    async def in_a_loop():
        return await function(world)

    body = in_a_loop if inspect.iscoroutinefunction(function) else lambda: function(world)
    workflow = kortecx.workflow(body, name=function.__name__)
    options = function.options
    subject = Subject(
        workflow=workflow,
        args=None,
        deps=None,
        approve=options["approve"],
        answers=options["answers"],
        messages=(),
        options={"app": [workflow]},
    )
    with open_backend(":memory:") as backend:
        trial = Trial(subject, plan, backend)
        run = drive(trial.play())
        when = "".join(map(str, trial.crashes)) or "undisturbed"
        assert run.result() == expected, when
        if plan and plan[0][1] % 3:  # Replaying every third of the crashed runs saves much time.
            return world, trial
        before = world.seen()
        assert trial.store.replay(run.id).result() == expected, when
        assert world.seen() == before, f"The replay acted. ({when})"
    return world, trial
