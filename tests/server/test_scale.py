"""Counts of the facts that a request decodes, which unlike times hold on a busy machine."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kortecx import KxClient, facts
from kortecx.storage.engine import journal
from kortecx_server._metrics import JournalCollector
from tests.support.gateway import serving


@pytest.fixture
def decoded(monkeypatch):
    seen = []
    monkeypatch.setattr(journal, "decode", lambda data: seen.append(data) or facts.decode(data))
    return seen


def failed_run(store):
    with store.record("small") as run:
        with run.step("ask") as step:
            step.usage(model="small", output_tokens=1)
        run.fail("gave up")
    return run.id


def test_reads_cost_the_same_however_many_other_runs_there_are(store, decoded):
    def cost(other_runs):
        run_id, *_ = (failed_run(store) for _ in range(other_runs))
        list(JournalCollector(store).collect())  # telemetry catches up once with what is new
        decoded.clear()
        kx.runs.list(limit=5, usage=True)
        kx.runs.projection(run_id)
        kx.alerts.list(limit=5)
        list(JournalCollector(store).collect())
        return len(decoded)

    with serving(store, concurrency=0) as url, KxClient(url) as kx:
        assert cost(10) == cost(60) > 0


def test_long_run_is_decoded_once_and_its_large_output_stays_out_of_the_views(served, decoded):
    steps = [facts.derive_id("step", str(n)) for n in range(2000)]
    work = [fact for step in steps for fact in (facts.Proposed(step, "s"), facts.Committed(step))]
    with served.record("long") as run:
        served.journal.append(run.id, work)
        with run.step("last") as last:
            last.commit("x" * 5_000_000)

    with serving(served, concurrency=0) as url, KxClient(url) as kx, ThreadPoolExecutor() as pool:
        decoded.clear()
        views = [
            pool.submit(kx.runs.get, run.id),
            pool.submit(kx.runs.projection, run.id, last=10),
            pool.submit(kx.runs.trace, run.id),
            pool.submit(kx.runs.span, run.id, last.id),
        ]
        detail, projection, trace, span = (view.result() for view in views)
        assert len(decoded) == detail.fact_count
        assert (projection.mote_count, len(projection.motes), len(trace.spans)) == (2001, 10, 2001)
        assert span.output.truncated
        assert len(kx.content.get(span.output.ref, instance_id=run.id)) == 5_000_000

        kx.store.erase(instance_id=run.id)
        assert kx.runs.span(run.id, last.id, at_seq=detail.last_seq).output.erased
