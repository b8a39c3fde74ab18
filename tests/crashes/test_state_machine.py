"""Run, crash, resume, approve, settle, re-run, erase and prune, in any order, against a model.

KX_TEST_HISTORIES=2000 explores that many, from a new seed.
"""

import os
from contextlib import suppress

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import kortecx
from kortecx import facts
from kortecx.errors import Gone
from kortecx.runtime._engine.call import Call
from kortecx.runtime._recorded.family import Family, Firings
from kortecx.runtime._recorded.source import SourceRun
from kortecx.storage import open_backend, upkeep
from kortecx.storage.protocols import RunQuery
from kortecx.storage.upkeep import _erase, _prune
from kortecx.testing._process import Died, Process
from tests.crashes.model import ENDED, STEPS, Model, World, order
from tests.support.planted import fire_again_when_in_doubt

LONG = int(os.environ.get("KX_TEST_HISTORIES", 0))

items = st.sampled_from(["tea", "ink"])
amounts = st.sampled_from([5, 50])
crashes = st.sampled_from(
    [None] * 10
    + [
        (when, write, name)
        for name in (*STEPS, "charge", "reserve")
        for write in ("commit", "start")
        for when in ("before", "after")
    ]
)
picks = st.integers(0, 5)


def pick(options, number):
    return options[-1 - number % len(options)]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.backend = open_backend(":memory:")
        self.store = kortecx.open(self.backend, app=order)
        self.model, self.world = Model(), World()
        self.pruned, self.digests = [], {}

    def teardown(self):
        self.backend.close()

    def execute(self, run, crash, action):
        """`action` in a new process, and the same in the model."""

        def fate(batch):
            names = {f.step: f.name for f in process.attempted.facts if type(f) is facts.Proposed}
            last = batch[-1]
            writes = {
                facts.Proposed: "start",
                facts.EffectStaged: "start",
                facts.Committed: "commit",
            }
            if crash and crash[1] == writes.get(type(last)) and crash[2] == names[last.step]:
                return crash[0]
            return None

        process = Process(self.backend, fate, app=order, deps=self.world)
        with suppress(Died):
            action(process.store)
        run.id = run.id or self.store.journal.runs(RunQuery(), 1)[0].run_id
        self.model.advance(run, crash)

    def where(self, holds):
        return [run for run in self.model.runs if holds(run)]

    def unended(self):
        return self.where(lambda run: run.status not in ENDED and not run.erased)

    def waiting(self):
        return self.where(lambda run: run.undecided and not run.erased)

    def doubtful(self):
        return self.where(lambda run: run.in_doubt and not run.erased)

    @precondition(lambda self: len(self.where(lambda run: run.key and not run.erased)) < 2)
    @rule(item=items, amount=amounts, crash=crashes)
    def run(self, item, amount, crash):
        key = f"key-{len(self.model.runs) + len(self.pruned)}"
        run = self.model.new({"item": item, "amount": amount}, key=key)
        self.execute(run, crash, lambda store: store.run(order, run.args, key=key))

    @precondition(unended)
    @rule(number=picks, crash=crashes, by_key=st.booleans())
    def resume(self, number, crash, by_key):
        run = pick(self.unended(), number)
        self.go_on(run, crash, by_key)

    def go_on(self, run, crash, by_key=False):
        if by_key and run.key:
            self.execute(run, crash, lambda store: store.run(order, run.args, key=run.key))
        else:
            self.execute(run, crash, lambda store: store.resume(run.id))

    @precondition(waiting)
    @rule(number=picks, approved=st.sampled_from([True, True, True, False]), now=st.booleans())
    def decide(self, number, approved, now):
        run = pick(self.waiting(), number)
        [pending], [call] = self.store.journal.pending("approval", run_id=run.id), run.undecided
        (self.store.approve if approved else self.store.reject)(pending.approval_id)
        run.decisions[call] = approved
        if now:
            self.go_on(run, None)

    @precondition(doubtful)
    @rule(number=picks)
    def settle(self, number):
        run = pick(self.doubtful(), number)
        happened, result = self.model.settle(run)
        step = self.store.state(run.id).paused.step
        self.store.settle(run.id, step, happened=happened, result=result)

    @precondition(lambda self: self.where(lambda run: not run.erased))
    @rule(
        number=picks,
        changes=st.fixed_dictionaries({}, optional={"item": items, "amount": amounts}),
        effects=st.sampled_from(["fire", "ask"]),
        crash=crashes,
    )
    def rerun(self, number, changes, effects, crash):
        source = pick(self.where(lambda run: not run.erased), number)
        if source.status == "finished" and source.args | changes == source.args:
            assert self.store.rerun(source.id, changes, deps=self.world).id == source.id
            return
        run = self.model.new(source.args | changes, source=source, ask=effects == "ask")
        self.execute(run, crash, lambda store: store.rerun(source.id, changes, effects=effects))

    @precondition(lambda self: len(self.where(lambda run: not run.erased)) > 2)
    @rule(number=picks)
    def erase(self, number):
        run = pick(self.model.runs, number)
        upkeep.erase(self.backend, run_id=run.id)
        for relative in run.family:
            relative.erased = True
            with pytest.raises(Gone):
                self.store.rerun(relative.id, {"amount": 1}, deps=self.world)
            if relative.status not in ENDED:
                with pytest.raises(Gone):
                    self.store.resume(relative.id, deps=self.world)
        self.only_erased_text_is_gone()

    @precondition(lambda self: self.where(lambda run: run.status in ENDED))
    @rule()
    def prune(self):
        upkeep.prune(self.backend, older_than_s=0)
        self.pruned += (gone := self.model.prune())
        for run in gone:
            if run.key:
                with pytest.raises(Gone):
                    self.store.run(order, run.args, key=run.key, deps=self.world)
        self.only_erased_text_is_gone()

    def only_erased_text_is_gone(self):
        assert upkeep.verify(self.backend).problems == [], "verify"
        for run in (*self.model.runs, *self.pruned):
            refs = {facts.blob(text.encode()).pointer.ref for text in run.results.values()}
            kept = set() if run.erased or run in self.pruned else refs
            assert self.store.content.get_many(refs).keys() == kept, "content"

    @invariant()
    def exactly_the_promised_steps_executed(self):
        assert self.world.executed == self.model.executed, "executions"

    @invariant()
    def a_run_fires_an_effect_under_one_key(self):
        keys = {}
        for call, run, key in zip(self.model.executed, self.model.firers, self.world.keys):  # noqa: B905
            assert call[0] != "reserve" or keys.setdefault(run, key) == key, "keys"

    @invariant()
    def runs_stand_as_promised(self):
        rows = self.store.journal.runs(RunQuery())
        expected = [(run.id, run.status, run.erased) for run in reversed(self.model.runs)]
        assert [(row.run_id, row.status, row.erased) for row in rows] == expected, "runs"
        for run in self.where(lambda run: run.status == "finished"):
            stored = self.store.get(run.id)
            assert run.erased or stored.result() == run.result, "results"
            assert self.digests.setdefault(run, stored.state.digest) == stored.state.digest


@pytest.mark.timeout(300 + LONG)
def test_store_behaves_as_the_model():
    chosen = settings(max_examples=LONG or 60, stateful_step_count=30, derandomize=not LONG)
    run_state_machine_as_test(Machine, settings=chosen)


def forget_what_relatives_fired(patch):
    patch.setattr(Family, "firings", lambda *_: Firings())


def new_key_in_each_process(patch):
    patch.setattr(Call, "idempotency_key", lambda call: f"{call.execution.log.writer.lease.epoch}")


def reuse_by_name_alone(patch):
    def match(source, key):
        return next((s for s in source.record.state.steps.values() if s.name == key.name), None)

    patch.setattr(SourceRun, "match", match)


def erase_only_the_first_of_a_family(patch):
    select = _erase._Erasure._select

    def select_one(erasure, tx, lock):
        select(erasure, tx, lock)
        del erasure.runs[1:]

    patch.setattr(_erase._Erasure, "_select", select_one)


def prune_runs_that_wait(patch):
    patch.setattr(_prune, "_is_old", lambda *_: "(1 = 1)")


@pytest.mark.parametrize(
    ("plant", "broken"),
    [
        (fire_again_when_in_doubt, "executions|runs"),  # It fires, or runs on where it must pause.
        (forget_what_relatives_fired, "executions|runs"),
        (new_key_in_each_process, "keys"),
        (reuse_by_name_alone, "executions|runs"),
        (erase_only_the_first_of_a_family, "DID NOT RAISE"),
        (prune_runs_that_wait, "content|runs"),
    ],
)
def test_planted_bug_is_found(monkeypatch, plant, broken):
    plant(monkeypatch)
    until_found = settings(
        max_examples=500,
        stateful_step_count=30,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    with pytest.raises((AssertionError, pytest.fail.Exception), match=f"^({broken})"):
        run_state_machine_as_test(Machine, settings=until_found)
