"""Cancelling a run that a worker wants at the same moment."""

import pytest

import kortecx

flow = kortecx.workflow(lambda: kortecx.ask("Go on?"), name="flow")


@pytest.mark.parametrize("begin", ["run", "start"], ids=["paused", "queued"])
def test_worker_cannot_claim_a_run_between_the_request_and_its_end(store, monkeypatch, begin):
    run = getattr(store, begin)(flow)
    append = store.journal.append
    claimed = []

    def append_beside_an_eager_worker(*arguments, **options):
        appended = append(*arguments, **options)
        claimed.extend(store.backend.leases.claim(["flow"], 3600, 1))
        return appended

    monkeypatch.setattr(store.journal, "append", append_beside_an_eager_worker)
    assert (store.cancel(run.id).status, claimed) == ("cancelled", [])


def test_cancel_outwaits_a_holder_that_has_not_begun_to_execute(store, monkeypatch):
    run = store.run(flow)
    lease = store.backend.leases.acquire(run.id, 3600)
    monkeypatch.setattr(store.journal, "wait", lambda *_: store.backend.leases.release(lease))
    assert store.cancel(run.id).status == "cancelled"
