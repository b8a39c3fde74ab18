import itertools

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import kortecx
from kortecx.facts import Committed, RunEnded
from kortecx.integrations.pydantic_ai import KortecxDurability


class Engine:
    """Recovers by resuming a copy of the run that stops where a crash would have left it."""

    name = "kortecx"

    def __init__(self, store):
        self.store, self.copies = store, itertools.count()

    def durability(self):
        return KortecxDurability()

    async def run(self, agent, prompt):
        @kortecx.workflow
        async def conformance():
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error

        return self.ended(await self.store.arun(conformance))

    async def recover(self, run, *, after=None):
        kept = []
        for entry in self.store.journal.read(run_id=run.id):
            if isinstance(entry.fact, RunEnded) or after == 0:
                break
            kept.append(entry.fact)
            if after and isinstance(entry.fact, Committed):
                after -= 1
        self.store.journal.create(copy := f"{next(self.copies):032x}", kept)
        self.output = None
        return self.ended(await self.store.aresume(copy))

    def ended(self, run):
        assert run.status == "finished"
        steps = run.state.steps.values()
        units, failed = ([s.name for s in steps if s.state == is_] for is_ in ("committed", "failed"))
        return EngineRun(run.id, self.output, units=units, failed=failed)


class TestEngineSuite(DurableEngineSuite):
    @pytest.fixture
    def engine(self):
        with kortecx.open(":memory:") as store:
            yield Engine(store)
