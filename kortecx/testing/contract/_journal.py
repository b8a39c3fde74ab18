"""Appending and reading."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from kortecx.errors import Conflict, Gone, InvalidInput, NotFound
from kortecx.facts import (
    CHAIN_START,
    CancelRequested,
    Committed,
    Entry,
    Fact,
    Failed,
    Noted,
    Proposed,
    RunEnded,
    RunRegistered,
    Unknown,
    blob,
    chain,
    encode,
)
from kortecx.storage.protocols import Appended, Backend, KeyRow, Totals, Unless
from kortecx.testing.contract._given import (
    FUTURE_FACT,
    NO_RUN,
    PATIENCE_S,
    STEP,
    at_once,
    facts_of,
    new_id,
    new_run,
    row,
)


class JournalContract:
    def test_new_store_is_empty(self, backend: Backend) -> None:
        journal = backend.journal
        assert (journal.head(), journal.pruned_through()) == (0, 0)
        assert (journal.read(), journal.stored()) == ([], [])
        assert journal.totals() == Totals(0, {}, {})

    def test_seq_starts_at_one(self, backend: Backend) -> None:
        run_id, first = new_id(), RunRegistered("flow", at_ms=5)
        assert backend.journal.create(run_id, [first]) == (Appended(seq=1, count=1), None)
        assert backend.journal.read() == [Entry(1, run_id, first)]

    def test_seq_rises_across_runs_while_each_counts_its_own(self, backend: Backend) -> None:
        runs = [new_run(backend), new_run(backend)]
        appended = [backend.journal.append(runs[n % 2], [Noted("a"), Noted("b")]) for n in range(4)]
        seqs = [each.seq for each in appended]
        assert [each.count for each in appended] == [3, 3, 5, 5]
        assert seqs == sorted(set(seqs))
        assert seqs == [entry.seq for entry in backend.journal.read() if entry.fact == Noted("b")]
        assert backend.journal.head() == seqs[-1]

    def test_unflushed_batch_is_visible_at_once(self, backend: Backend) -> None:
        run_id = new_run(backend)
        backend.journal.append(run_id, [Proposed(STEP, "draft")], flush=False)
        assert at_once(1, lambda _: facts_of(backend, run_id)) == [[Proposed(STEP, "draft")]]

    def test_read_combines_its_filters(self, backend: Backend) -> None:
        ours, other = new_run(backend), new_run(backend)
        for run_id in (ours, other) * 3:
            backend.journal.append(run_id, [Proposed(STEP, "draft"), Committed(STEP)])
        read, log = backend.journal.read, backend.journal.read()
        own = [entry for entry in log if entry.run_id == ours]
        assert (len(log), len(own)) == (14, 7)
        assert read(run_id=ours) == own
        assert read(since=log[3].seq, until=log[6].seq) == log[4:7]
        assert read(since=log[3].seq, limit=2) == log[4:6]
        assert read(kinds=["run_registered"]) == log[:2]
        assert read(run_id=ours, since=own[2].seq, kinds={"committed"}, limit=1) == [own[4]]
        assert read(run_id=ours, until=own[2].seq, kinds=("committed", "proposed")) == own[1:3]

    @pytest.mark.parametrize(
        "filters",
        [
            {"run_id": NO_RUN},
            {"run_id": "\0'\udc00"},
            {"kinds": []},
            {"kinds": ["no_such_kind"]},
            {"limit": 0},
            {"until": 0},
            {"since": 2**70},
        ],
        ids=ascii,
    )
    def test_read_that_matches_nothing_is_empty(
        self, backend: Backend, filters: dict[str, Any]
    ) -> None:
        new_run(backend)
        assert backend.journal.read(**filters) == []

    def test_each_run_is_a_hash_chain(self, backend: Backend) -> None:
        ours, other = new_run(backend, Noted("a")), new_run(backend)
        for run_id in (ours, other, ours):
            backend.journal.append(run_id, [Noted("b"), Noted("c")])
        stored, head = backend.journal.stored(run_id=ours), CHAIN_START
        entries = backend.journal.read(run_id=ours)
        for index, (kept, entry) in enumerate(zip(stored, entries, strict=True)):
            head = chain(head, ours, index, encode(entry.fact))
            assert (kept.seq, kept.run_id, kept.index) == (entry.seq, ours, index)
            assert (kept.data, kept.head) == (encode(entry.fact), head)
        assert (row(backend, ours).count, row(backend, ours).head) == (6, head)
        assert backend.journal.stored(since=stored[-3].seq, limit=1)[0].run_id == other

    def test_fact_of_unknown_kind_is_kept_byte_for_byte(self, backend: Backend) -> None:
        run_id = new_run(backend)
        backend.journal.append(run_id, [FUTURE_FACT])
        assert backend.journal.stored(run_id=run_id)[-1].data == FUTURE_FACT
        [entry] = backend.journal.read(kinds=["from_the_future"])
        assert entry.fact == Unknown("from_the_future", FUTURE_FACT, 7)

    def test_encoded_fact_counts_like_any_other(self, backend: Backend) -> None:
        run_id = new_run(backend)
        backend.journal.append(run_id, [encode(RunEnded("finished"))])
        assert row(backend, run_id).status == "finished"

    def test_refused_batch_leaves_nothing(self, backend: Backend) -> None:
        run_id, given, absent = new_run(backend), blob(b"given"), blob(b"absent")
        before = (backend.journal.stored(), row(backend, run_id), backend.journal.totals())
        facts: list[Fact] = [Committed(STEP, given.pointer), RunEnded("finished", absent.pointer)]
        with pytest.raises(Gone):
            backend.journal.append(run_id, facts, blobs=[given])
        assert (backend.journal.stored(), row(backend, run_id), backend.journal.totals()) == before
        assert not backend.content.held_by(given.pointer.ref, run_id)

    def test_refused_run_takes_neither_its_id_nor_its_key(self, backend: Backend) -> None:
        run_id, args = new_id(), blob(b"{}", "json")
        first = RunRegistered("flow", args.pointer, key="k")
        with pytest.raises(Gone):
            backend.journal.create(run_id, [first])
        backend.journal.create(run_id, [first], blobs=[args])
        assert backend.journal.key("flow", "k") == KeyRow(run_id, args.pointer.ref, pruned=False)

    def test_append_needs_an_existing_run(self, backend: Backend) -> None:
        with pytest.raises(NotFound):
            backend.journal.append(NO_RUN, [Noted("a")])

    def test_run_is_registered_first_and_once(self, backend: Backend) -> None:
        run_id, again = new_run(backend), RunRegistered("again")
        with pytest.raises(InvalidInput):
            backend.journal.create(new_id(), [Noted("a")])
        with pytest.raises(Conflict):
            backend.journal.create(run_id, [again])
        batches: list[list[Fact]] = [[again], [Noted("a"), again], []]
        for facts in batches:
            with pytest.raises(InvalidInput):
                backend.journal.append(run_id, facts)
        assert len(backend.journal.read()) == 1

    def test_key_is_scoped_by_workflow(self, backend: Backend) -> None:
        first, second = new_run(backend, name="a", key="k"), new_run(backend, name="b", key="k")
        assert backend.journal.key("a", "k") == KeyRow(first, None, pruned=False)
        assert backend.journal.key("b", "k") == KeyRow(second, None, pruned=False)
        assert backend.journal.key("a", "K") is None

    def test_one_of_eight_racers_takes_a_key(self, backend: Backend) -> None:
        def take(_: int) -> str | None:
            try:
                return new_run(backend, key="k")
            except Conflict:
                return None

        [winner] = filter(None, at_once(8, take))
        assert [entry.run_id for entry in backend.journal.read()] == [winner]

    def test_unless_looks_only_at_later_facts_of_its_run_and_kinds(self, backend: Backend) -> None:
        run_id, append = new_run(backend, CancelRequested()), backend.journal.append
        seen = backend.journal.head()
        new_run(backend, CancelRequested())
        append(run_id, [Noted("a")], unless=Unless(seen))
        with pytest.raises(Conflict):
            append(run_id, [Noted("refused")], unless=Unless(seen))
        append(run_id, [CancelRequested()], unless=Unless(seen, ("cancel_requested",)))
        with pytest.raises(Conflict):
            append(run_id, [Noted("refused")], unless=Unless(seen, ("failed", "cancel_requested")))
        assert facts_of(backend, run_id) == [CancelRequested(), Noted("a"), CancelRequested()]

    def test_one_of_eight_racers_passes_unless(self, backend: Backend) -> None:
        run_id = new_run(backend)
        unless = Unless(backend.journal.head())

        def decide(number: int) -> Noted | None:
            try:
                backend.journal.append(run_id, [Noted(str(number))], unless=unless)
            except Conflict:
                return None
            return Noted(str(number))

        [winner] = filter(None, at_once(8, decide))
        assert facts_of(backend, run_id) == [winner]

    def test_tail_beside_concurrent_writers_equals_the_log(self, backend: Backend) -> None:
        journal, runs = backend.journal, [new_run(backend) for _ in range(3)]
        total = len(runs) + 6 * 20 * 2
        tail: list[Entry] = []

        def work(number: int) -> None:
            for turn in range(20 if number else 0):
                batch = [Noted(f"{number}.{turn}")] * 2
                journal.append(runs[number % 3], batch, flush=turn % 2 == 0)
            while not number and len(tail) < total:
                cursor = tail[-1].seq if tail else 0
                assert journal.wait(cursor, PATIENCE_S) > cursor, "The tail skipped a fact."
                tail.extend(journal.read(since=cursor))

        at_once(7, work)
        assert tail == journal.read()
        for run_id in runs:
            facts = facts_of(backend, run_id)
            assert facts[::2] == facts[1::2], "Two batches were interleaved."
            assert [kept.index for kept in journal.stored(run_id=run_id)] == list(range(81))

    def test_wait_returns_the_head_when_the_time_is_up(self, backend: Backend) -> None:
        new_run(backend)
        head = backend.journal.head()
        assert backend.journal.wait(head, 0.05) == head
        assert backend.journal.wait(head + 10, 0) == head

    def test_wait_ends_at_an_append(self, backend: Backend) -> None:
        run_id = new_run(backend)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(backend.journal.wait, backend.journal.head(), 2 * PATIENCE_S)
            with pytest.raises(TimeoutError):
                waiting.result(0.1)
            appended = backend.journal.append(run_id, [Noted("a")])
            assert waiting.result(PATIENCE_S) == appended.seq

    def test_totals_count_every_fact(self, backend: Backend) -> None:
        run_id = new_run(backend, FUTURE_FACT)
        batch: list[Fact] = [Failed(STEP, reason_class="timeout"), Failed(STEP), Failed(STEP)]
        for turn in range(1, 8):
            appended = backend.journal.append(run_id, [*batch, *[Noted("a")] * 100])
            assert backend.journal.totals() == Totals(
                appended.seq,
                {
                    "run_registered": 1,
                    "from_the_future": 1,
                    "failed": 3 * turn,
                    "noted": 100 * turn,
                },
                {"timeout": turn, "exception": 2 * turn},
            )
