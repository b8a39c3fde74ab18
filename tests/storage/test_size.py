"""What large and repetitive values cost, and that reads ignore other runs."""

import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kortecx.facts import (
    ApprovalRequested,
    Committed,
    EffectStaged,
    Noted,
    Proposed,
    RunEnded,
    blob,
    derive_id,
)
from kortecx.storage import open_backend
from kortecx.storage.protocols import RunQuery
from kortecx.testing.contract._given import LONG_S, STEP, new_run


def chat(backend, turns, message_bytes, *, run_per_turn=False):
    """Each message is stored, and each turn's history too. Yields the number of turns so far."""
    random, history, run_id = Random(0), [], None

    def say(role):
        message = {"role": role, "content": random.randbytes(message_bytes // 2).hex()}
        history.append(json.dumps(message, separators=(",", ":")))
        return blob(history[-1].encode(), "json")

    for turn in range(1, turns + 1):
        question = say("user")
        asked = blob(f'{{"messages":[{",".join(history)}]}}'.encode(), "json")
        answer, step = say("assistant"), derive_id(turn)
        run_id = new_run(backend) if run_per_turn or run_id is None else run_id
        facts = [Proposed(step, "reply", asked.pointer), Committed(step, answer.pointer)]
        backend.journal.append(run_id, facts, blobs=[question, asked, answer], flush=False)
        yield turn
    assert backend.content.get(asked.pointer.ref) == asked.data


def stored_bytes(backend):
    if backend.db.dialect == "sqlite":
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    else:
        sql = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
            WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"""
    return int(backend.db.query(sql)[0][0])


@pytest.mark.parametrize("run_per_turn", [False, True])
def test_history_given_to_every_turn_takes_linear_space(backend, run_per_turn):
    turns = chat(backend, 1000, 200, run_per_turn=run_per_turn)
    half, whole = [stored_bytes(backend) for turn in turns if turn % 500 == 0]
    assert whole <= 2.2 * half


def test_chat_takes_at_most_four_times_its_messages_on_disk(folder):
    with open_backend(folder) as backend:
        list(chat(backend, 200, 1000))
    assert sum(path.stat().st_size for path in folder.rglob("*")) <= 4 * 400 * 1000


@given(st.lists(st.sampled_from([b"[", b"]", b'{"', b"}", b",", b'},{"', b"a" * 300, b"b" * 3000])))
def test_anything_that_looks_like_a_list_of_objects_comes_back_whole(parts):
    with open_backend(":memory:") as backend:
        data = b"".join(parts)
        assert backend.content.get(backend.content.upload(data, "someone")) == data


def test_50_mb_value_commits_with_a_small_fact(backend):
    run_id, value = new_run(backend), blob(Random(0).randbytes(50_000_000))
    backend.journal.append(run_id, [Committed(STEP, value.pointer)], blobs=[value])
    assert len(backend.journal.stored()[-1].data) < 200
    assert blob(backend.content.get(value.pointer.ref)).pointer == value.pointer


def reads_and_writes(backend, run_id, ref):
    journal, leases = backend.journal, backend.leases

    def own():
        lease = leases.acquire(run_id, LONG_S)
        journal.append(run_id, [Noted("a")], lease=lease)
        leases.renew([lease], LONG_S)
        leases.release(lease)

    narrow = {"session": "ours", "tag": "ours", "family": run_id, "id_prefix": run_id[:8]}
    return {
        "read": lambda: journal.read(run_id=run_id, kinds=["committed"]),
        "stored": lambda: journal.stored(run_id=run_id, since=1),
        "tail": lambda: journal.read(since=journal.head() - 5),
        "run": lambda: journal.run(run_id),
        "runs": lambda: journal.runs(RunQuery(), 5),
        "common name": lambda: journal.runs(RunQuery(name="flow", status="failed"), 5),
        "rare name": lambda: journal.runs(RunQuery(name="rare"), 5),
        "rare status": lambda: journal.runs(RunQuery(status="paused"), 5),
        "common tag": lambda: journal.runs(RunQuery(tag="theirs"), 5),
        **{
            name: lambda name=name: journal.runs(RunQuery(name="flow", **{name: narrow[name]}), 5)
            for name in narrow
        },
        "failed": lambda: journal.failed_runs(limit=5),
        "key": lambda: journal.key("flow", "ours"),
        "pending": lambda: journal.pending("effect", limit=5),
        "own pending": lambda: journal.pending("effect", run_id=run_id),
        "no approvals": lambda: journal.pending("approval"),
        "approval": lambda: journal.approval("0"),
        "content": lambda: (backend.content.get(ref), backend.content.held_by(ref, run_id)),
        "own": own,
        "claim": lambda: leases.release(*leases.claim(["flow", "rare"], LONG_S, 1)),
    }


def sqlite_work(backend, call):
    """Instructions of SQLite's virtual machine."""
    steps = []
    raws = [each.raw for each in (*backend.db._readers, backend.db._writer) if each.raw]
    for raw in raws:
        raw.set_progress_handler(lambda: steps.append(1), 1)
    call()
    for raw in raws:
        raw.set_progress_handler(None, 1)
    return len(steps)


def postgres_work(backend, call):
    """Rows and index entries that the server visited."""

    def visited():
        connections = [
            backend.db._pool.getconn() for _ in range(backend.db._pool.get_stats()["pool_size"])
        ]
        for connection in connections:
            connection.execute("SELECT pg_stat_force_next_flush()")
            backend.db._pool.putconn(connection)
        sql = """SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
            WHERE relnamespace = current_schema()::regnamespace"""
        return int(backend.db.query(sql)[0][0])

    before = visited()
    call()
    return visited() - before


def test_no_call_costs_more_as_other_runs_pile_up(backend):
    value = blob(b"ours")
    run_id = new_run(backend, EffectStaged(STEP, "k"), session="ours", tags=("ours",), key="ours")
    backend.journal.append(run_id, [Committed(derive_id(1), value.pointer)], blobs=[value])
    calls = reads_and_writes(backend, run_id, value.pointer.ref)
    work = sqlite_work if backend.db.dialect == "sqlite" else postgres_work

    def costs_after(more):
        for _ in range(more):
            facts = [ApprovalRequested(STEP, "0"), EffectStaged(STEP, "k"), RunEnded("failed")]
            other = new_run(backend, *facts, session="theirs", tags=("theirs",))
            backend.journal.append(other, [Noted("a")], blobs=[value], flush=False)
            new_run(backend, queued=True)
        # Twice, because one of the two may be the append that brings the totals up to date.
        return {name: min(work(backend, call) for _ in "12") for name, call in calls.items()}

    few, many = costs_after(10), costs_after(300)
    assert few["run"] > 0
    assert {name: cost for name, cost in many.items() if cost > 2 * few[name] + 20} == {}
