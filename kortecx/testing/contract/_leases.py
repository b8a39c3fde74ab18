"""One owner per run."""

import pytest

from kortecx.errors import LeaseLost, NotFound, RunHeld
from kortecx.facts import (
    ApprovalDecided,
    CancelRequested,
    EffectSettled,
    Erased,
    Fact,
    Noted,
    RunEnded,
    RunInterrupted,
    RunPaused,
    RunRegistered,
    RunResumed,
    kind_of,
)
from kortecx.storage.protocols import Backend, Lease
from kortecx.testing.contract._given import (
    FUTURE_FACT,
    LONG_S,
    NO_RUN,
    STEP,
    at_once,
    eventually,
    facts_of,
    new_id,
    new_run,
    owned_run,
    row,
)

_ANSWERS: list[Fact] = [
    ApprovalDecided(STEP, "id", approved=True),
    EffectSettled(STEP, happened=False),
    CancelRequested(),
]


def _claimed(backend: Backend, *names: str, limit: int = 100) -> list[str]:
    return [lease.run_id for lease in backend.leases.claim(names or ["flow"], LONG_S, limit)]


def _lapsed(backend: Backend) -> Lease:
    lease = owned_run(backend, lease_s=0.01)
    eventually(lambda: not row(backend, lease.run_id).held)
    return lease


class LeasesContract:
    def test_held_run_is_refused_even_to_its_own_process(self, backend: Backend) -> None:
        lease = owned_run(backend)
        assert row(backend, lease.run_id).held
        with pytest.raises(RunHeld):
            backend.leases.acquire(lease.run_id, LONG_S)

    def test_lease_needs_an_existing_run(self, backend: Backend) -> None:
        with pytest.raises(NotFound):
            backend.leases.acquire(NO_RUN, LONG_S)

    def test_released_lease_is_dead(self, backend: Backend) -> None:
        lease = owned_run(backend)
        backend.leases.release(lease)
        assert backend.leases.renew([lease], LONG_S) == {}
        assert not row(backend, lease.run_id).held
        with pytest.raises(LeaseLost):
            backend.journal.append(lease.run_id, [Noted("late")], lease=lease)

    def test_owner_past_its_lease_is_fenced_off_by_the_next(self, backend: Backend) -> None:
        old = _lapsed(backend)
        new = backend.leases.acquire(old.run_id, LONG_S)
        assert new.epoch > old.epoch
        for fact in (Noted("late"), RunEnded("finished")):
            with pytest.raises(LeaseLost):
                backend.journal.append(old.run_id, [fact], lease=old)
        assert backend.leases.renew([old], LONG_S) == {}
        backend.leases.release(old)
        backend.journal.append(new.run_id, [RunResumed()], lease=new)
        assert facts_of(backend, new.run_id) == [RunResumed()]

    def test_renewal_extends_leases_and_reports_what_others_wrote(self, backend: Backend) -> None:
        late, other = _lapsed(backend), owned_run(backend)
        backend.journal.append(other.run_id, [CancelRequested()])
        assert backend.leases.renew([late, other], LONG_S) == {late.run_id: 1, other.run_id: 2}
        assert row(backend, late.run_id).held
        assert backend.leases.renew([], LONG_S) == {}

    def test_others_append_without_disturbing_the_owner(self, backend: Backend) -> None:
        lease = owned_run(backend)
        backend.journal.append(lease.run_id, [CancelRequested(), RunPaused("limit")])
        assert backend.journal.append(lease.run_id, [Noted("a")], lease=lease).count == 4

    @pytest.mark.parametrize(
        "last", [RunPaused("limit"), RunInterrupted(), RunEnded("finished")], ids=kind_of
    )
    def test_owner_lets_go_with_its_last_fact(self, backend: Backend, last: Fact) -> None:
        lease = owned_run(backend)
        backend.journal.append(lease.run_id, [last], lease=lease)
        assert not row(backend, lease.run_id).held
        with pytest.raises(LeaseLost):
            backend.journal.append(lease.run_id, [Noted("late")], lease=lease)

    def test_lease_given_up_at_creation_is_not_the_next_owners(self, backend: Backend) -> None:
        run_id = new_id()
        facts: list[Fact] = [RunRegistered("flow"), RunPaused("limit")]
        _, old = backend.journal.create(run_id, facts, lease_s=LONG_S)
        assert old is not None
        assert backend.leases.acquire(run_id, LONG_S).epoch > old.epoch

    def test_one_of_eight_racers_acquires(self, backend: Backend) -> None:
        run_id = new_run(backend)

        def acquire(_: int) -> Lease | None:
            try:
                return backend.leases.acquire(run_id, LONG_S)
            except RunHeld:
                return None

        [winner] = filter(None, at_once(8, acquire))
        assert backend.journal.append(run_id, [RunResumed()], lease=winner).count == 2

    def test_claim_takes_the_oldest_of_the_named_workflows(self, backend: Backend) -> None:
        runs = [new_run(backend, name=name, queued=True) for name in "bacab"]
        assert _claimed(backend, "a", "b", limit=0) == []
        assert _claimed(backend, "a", "b", limit=3) == [runs[0], runs[1], runs[3]]
        assert _claimed(backend, "a", "b") == [runs[4]]
        assert backend.leases.claim([], LONG_S, 9) == []

    def test_claim_takes_interrupted_runs_and_fences_their_owners(self, backend: Backend) -> None:
        lapsed, stopped = _lapsed(backend), new_run(backend, RunInterrupted())
        first, second = backend.leases.claim(["flow"], LONG_S, 9)
        assert (first.run_id, second.run_id) == (lapsed.run_id, stopped)
        with pytest.raises(LeaseLost):
            backend.journal.append(lapsed.run_id, [Noted("late")], lease=lapsed)
        assert backend.journal.append(first.run_id, [RunResumed()], lease=first).count == 2

    def test_claim_leaves_what_cannot_go_on(self, backend: Backend) -> None:
        owned_run(backend)
        new_run(backend, mode="recorded")
        new_run(backend, mode="imported")
        new_run(backend, needs_connections=True)
        for fact in (RunPaused("approval"), RunEnded("failed"), Erased(), FUTURE_FACT):
            new_run(backend, fact)
            backend.journal.append(new_run(backend), [fact])
        new_run(backend, RunEnded("finished"), CancelRequested())
        assert _claimed(backend) == []

    @pytest.mark.parametrize("answer", _ANSWERS, ids=kind_of)
    def test_paused_run_is_claimed_once_for_each_answer(
        self, backend: Backend, answer: Fact
    ) -> None:
        run_id = new_run(backend, RunPaused("approval"))
        backend.journal.append(run_id, [answer])
        [lease] = backend.leases.claim(["flow"], LONG_S, 9)
        backend.journal.append(run_id, [RunResumed(), RunPaused("approval")], lease=lease)
        assert _claimed(backend) == []

    def test_answer_that_comes_just_before_the_pause_is_not_lost(self, backend: Backend) -> None:
        lease = owned_run(backend)
        backend.journal.append(lease.run_id, [_ANSWERS[0]])
        backend.journal.append(lease.run_id, [RunPaused("approval")], lease=lease)
        assert _claimed(backend) == [lease.run_id]

    def test_parked_run_is_claimed_only_after_it_has_been_acquired(self, backend: Backend) -> None:
        early, late = new_id(), new_run(backend)
        backend.journal.create(early, [RunRegistered("flow", mode="durable")], park=True)
        backend.journal.append(late, [Noted("a")], park=True)
        backend.journal.append(late, [CancelRequested()])
        assert _claimed(backend) == []
        backend.leases.release(backend.leases.acquire(late, LONG_S))
        assert _claimed(backend) == [late]

    def test_racing_workers_claim_each_run_once(self, backend: Backend) -> None:
        runs = [new_run(backend, queued=True) for _ in range(24)]

        def drain(_: int) -> list[str]:
            taken: list[str] = []
            while len(taken) <= len(runs) and (more := _claimed(backend, limit=2)):
                taken += more
            return taken

        assert sorted(run for taken in at_once(6, drain) for run in taken) == sorted(runs)
