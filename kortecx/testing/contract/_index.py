"""What is answered without reading facts: lists of runs, and what waits for a person."""

import pytest

from kortecx.facts import (
    Abandoned,
    ApprovalDecided,
    ApprovalRequested,
    CancelRequested,
    Committed,
    EffectSettled,
    EffectStaged,
    Erased,
    Fact,
    Failed,
    Noted,
    Proposed,
    Reused,
    RunEnded,
    RunInterrupted,
    RunPaused,
    RunResumed,
    kind_of,
)
from kortecx.fold import fold
from kortecx.storage.protocols import Backend, Pending, RunQuery, RunRow
from kortecx.testing.contract._given import NO_RUN, OTHER_STEP, STEP, new_id, new_run, row


class IndexContract:
    def test_row_describes_its_run(self, backend: Backend) -> None:
        family, source, parent = new_id(), new_id(), new_id()
        run_id = new_run(
            *(backend, RunEnded("failed", at_ms=20), Noted("late")),
            family=family,
            source_run=source,
            parent_run=parent,
            session="chat",
            tags=("b", "a"),
            at_ms=10,
        )
        first, ended, last = backend.journal.stored()
        assert backend.journal.run(run_id) == RunRow(
            run_id=run_id,
            name="flow",
            mode="durable",
            status="failed",
            queued=False,
            held=False,
            erased=False,
            registered_seq=first.seq,
            registered_ms=10,
            last_seq=last.seq,
            ended_seq=ended.seq,
            ended_ms=20,
            count=3,
            head=last.head,
            family=family,
            source_run=source,
            parent_run=parent,
            session="chat",
            tags=("b", "a"),
        )
        assert backend.journal.run(NO_RUN) is None

    def test_row_agrees_with_the_fold_after_every_fact(self, backend: Backend) -> None:
        run_id = new_run(backend, queued=True)
        life: list[Fact] = [
            *(Noted("a"), RunResumed(), RunPaused("approval"), RunResumed(), RunInterrupted()),
            *(RunEnded("failed"), RunResumed(), CancelRequested(), RunEnded("cancelled"), Erased()),
        ]
        for fact in life:
            backend.journal.append(run_id, [fact])
            found, state = row(backend, run_id), fold(backend.journal.read(run_id=run_id))
            assert (found.status, found.last_seq) == (state.status, state.seq)
            assert (found.queued, found.erased) == (state.queued, state.erased)
            assert (found.ended_seq is None) == (state.ended is None)

    def test_runs_are_listed_newest_first_a_page_at_a_time(self, backend: Backend) -> None:
        runs = [new_run(backend) for _ in range(5)]
        backend.journal.append(runs[0], [Noted("late")])
        page = backend.journal.runs(RunQuery(), 2)
        rest = backend.journal.runs(RunQuery(before_seq=page[-1].registered_seq))
        assert len(page) == 2
        assert [each.run_id for each in page + rest] == runs[::-1]

    def test_conditions_on_runs_are_joined_by_and(self, backend: Backend) -> None:
        a = new_run(backend, RunEnded("finished"), name="x", session="s", tags=("t", "u", "t"))
        b = new_run(backend, name="x", tags=("t",), family=a, source_run=a)
        c = new_run(backend, RunPaused("limit"), name="y", session="s", parent_run=a)
        for query, expected in [
            (RunQuery(name="x"), [b, a]),
            (RunQuery(status="paused"), [c]),
            (RunQuery(name="x", status="running"), [b]),
            (RunQuery(session="s"), [c, a]),
            (RunQuery(session="s", name="x"), [a]),
            (RunQuery(tag="t"), [b, a]),
            (RunQuery(tag="t", session="s", status="finished"), [a]),
            (RunQuery(tag="t", before_seq=row(backend, b).registered_seq), [a]),
            (RunQuery(family=a), [b, a]),
            (RunQuery(source_run=a), [b]),
            (RunQuery(parent_run=a), [c]),
            (RunQuery(id_prefix=c[:12]), [c]),
            (RunQuery(id_prefix=c, name="x"), []),
            (RunQuery(id_prefix="%"), []),
        ]:
            assert [each.run_id for each in backend.journal.runs(query)] == expected, query

    def test_names_are_only_ever_text(self, backend: Backend) -> None:
        names = [
            "a",
            "A",
            "a\0",
            "a\\u0000",
            "a\\",
            "%",
            "_",
            "'; --",
            "?",
            "é",
            "\U0001f30a" * 512,
        ]
        runs = [new_run(backend, name=n, session=n, tags=(n,), key=n) for n in names]
        for name, run_id in zip(names, runs, strict=True):
            for query in (RunQuery(name=name), RunQuery(session=name), RunQuery(tag=name)):
                [found] = backend.journal.runs(query)
                assert (found.run_id, found.tags) == (run_id, (name,))
                assert found.name == found.session == name

    def test_failed_runs_are_ordered_by_their_end(self, backend: Backend) -> None:
        first, second, fine = (new_run(backend) for _ in range(3))
        backend.journal.append(second, [RunEnded("failed")])
        last = backend.journal.append(first, [RunEnded("failed")])
        backend.journal.append(fine, [Failed(STEP), RunEnded("finished")])
        failed = backend.journal.failed_runs
        assert [each.run_id for each in failed(limit=9)] == [first, second]
        assert [each.run_id for each in failed(limit=1)] == [first]
        assert [each.run_id for each in failed(before_seq=last.seq, limit=9)] == [second]

    def test_approval_is_pending_until_it_is_decided(self, backend: Backend) -> None:
        journal, run_id = backend.journal, new_run(backend)
        one = journal.append(run_id, [ApprovalRequested(STEP, "ab1")])
        two = journal.append(run_id, [ApprovalRequested(OTHER_STEP, "ab2")])
        first = Pending(one.seq, run_id, STEP, "ab1")
        second = Pending(two.seq, run_id, OTHER_STEP, "ab2")
        assert journal.pending("approval") == [second, first]
        assert journal.pending("effect") == []
        journal.append(run_id, [ApprovalDecided(OTHER_STEP, "ab2", approved=False)])
        assert journal.pending("approval") == [first]
        assert journal.approval("ab2") == [second]

    def test_approval_that_its_caller_gave_up_on_is_not_pending(self, backend: Backend) -> None:
        new_run(backend, ApprovalRequested(STEP, "ab1"), Abandoned(STEP))
        assert backend.journal.pending("approval") == []

    def test_approvals_of_an_ended_run_are_not_pending(self, backend: Backend) -> None:
        run_id = new_run(backend, ApprovalRequested(STEP, "early"))
        backend.journal.append(run_id, [RunEnded("cancelled")])
        backend.journal.append(run_id, [ApprovalRequested(OTHER_STEP, "late")])
        assert backend.journal.pending("approval") == []

    def test_approval_that_is_requested_again_is_listed_once(self, backend: Backend) -> None:
        run_id = new_run(backend, ApprovalRequested(STEP, "ab"), ApprovalRequested(STEP, "ab"))
        assert [each.run_id for each in backend.journal.pending("approval")] == [run_id]
        assert len(backend.journal.approval("ab")) == 1

    def test_prefix_finds_at_most_two_approvals(self, backend: Backend) -> None:
        for approval_id in ("ab1", "ab2", "ac3"):
            new_run(backend, ApprovalRequested(STEP, approval_id))
        found = {start: len(backend.journal.approval(start)) for start in ("a", "ac", "b", "a_")}
        assert found == {"a": 2, "ac": 1, "b": 0, "a_": 0}

    def test_pending_is_filtered_and_paged(self, backend: Backend) -> None:
        runs = [new_run(backend, EffectStaged(STEP, "key")) for _ in range(3)]
        pending = backend.journal.pending
        every = pending("effect")
        assert [each.run_id for each in every] == runs[::-1]
        assert pending("effect", run_id=runs[1]) == [every[1]]
        assert pending("effect", before_seq=every[0].seq, limit=1) == [every[1]]
        assert pending("effect", run_id=NO_RUN) == pending("approval", run_id=runs[1]) == []

    @pytest.mark.parametrize(
        "outcome",
        [
            Committed(STEP),
            Reused(STEP, None, NO_RUN),
            Failed(STEP, reason_class="not_applied"),
            EffectSettled(STEP, happened=True),
            EffectSettled(STEP, happened=False),
        ],
        ids=kind_of,
    )
    def test_effect_is_pending_until_its_outcome_is_known(
        self, backend: Backend, outcome: Fact
    ) -> None:
        staged = EffectStaged(STEP, "key")
        other, run_id = new_run(backend, staged), new_run(backend, EffectStaged(OTHER_STEP, "key"))
        backend.journal.append(run_id, [staged])
        backend.journal.append(run_id, [outcome])
        new_run(backend, staged, outcome)
        left = [(each.run_id, each.step) for each in backend.journal.pending("effect")]
        assert left == [(run_id, OTHER_STEP), (other, STEP)]

    def test_effect_in_doubt_stays_pending_even_after_its_run_ends(self, backend: Backend) -> None:
        run_id = new_run(backend, EffectStaged(STEP, "key"))
        again = backend.journal.append(run_id, [Proposed(STEP, "pay"), EffectStaged(STEP, "key")])
        for fact in (Failed(STEP, in_doubt=True), Committed(OTHER_STEP), RunEnded("cancelled")):
            backend.journal.append(run_id, [fact])
            assert backend.journal.pending("effect") == [Pending(again.seq, run_id, STEP, None)]
