import random
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path

import pytest

from kortecx import facts
from kortecx.errors import InvalidInput, NotFound, StorageError
from kortecx.storage import open_backend
from kortecx.storage.upkeep import _columns, verify
from tests.support.written import Written, meanwhile, prose, ref, sql

STEP = "e" * 64


@pytest.fixture
def run(backend):
    """A run that is in every index, with another's facts among its own."""
    run = Written(backend, args="question", key="k", tags=("t",), mode="durable", park=True)
    run.step("small")
    Written(backend).step("other").end()
    run.step(prose(1, 6000)).add(
        facts.ApprovalRequested(STEP, "approval"),
        facts.EffectStaged(STEP, "key"),
        facts.Unknown("from_the_future", b'{"type":"from_the_future"}'),
    )
    return run


@contextmanager
def restored(backend, table):
    rows = backend.db.query(f"SELECT * FROM {table}")
    yield
    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
    backend.db.write(lambda tx: (tx.execute(f"DELETE FROM {table}"), tx.many(insert, rows)))


def first_problem(backend, **options):
    report = verify(backend, **options)
    assert not report.ok
    return report.problems[0]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_sound_store_verifies(backend, run):
    whole, one = verify(backend), verify(backend, run_id=run.id)

    assert (whole.problems, whole.runs, whole.facts, whole.values) == ([], 2, 12, 4)
    assert (one.problems, one.runs, one.facts, one.values) == ([], 1, 8, 3)
    assert one.head == backend.journal.run(run.id).head.hex()


def test_an_empty_store_verifies(backend):
    assert verify(backend, expect_head=verify(backend).head).ok


def test_changing_any_fact_names_it(backend, run):
    for fact in backend.journal.stored():
        changes = {"data": fact.data + b" ", "head": flipped(fact.head, 0), "kind": "x", "idx": 99}
        for column, value in changes.items():
            with restored(backend, "facts"):
                sql(backend, f"UPDATE facts SET {column} = ? WHERE seq = ?", value, fact.seq)
                problem = first_problem(backend)
                assert (problem.instance_id, problem.seq) == (fact.run_id, fact.seq)
    assert verify(backend).ok


def test_removing_any_fact_but_the_last_names_the_one_after_it(backend, run):
    seqs = [fact.seq for fact in backend.journal.stored(run_id=run.id)]
    for gone, following in pairwise(seqs):
        with restored(backend, "facts"):
            sql(backend, "DELETE FROM facts WHERE seq = ?", gone)
            assert first_problem(backend).seq == following
            assert first_problem(backend, run_id=run.id).seq == following


@pytest.mark.parametrize("columns", ["data", "idx, kind, data, head"])
def test_swapping_any_two_facts_names_the_earlier(backend, run, columns):
    rows = {seq: rest for seq, *rest in backend.db.query(f"SELECT seq, {columns} FROM facts")}
    marks = ", ".join("?" * len(columns.split()))
    move = f"UPDATE facts SET ({columns}, run) = ({marks}, run) WHERE seq = ?"
    seqs = sorted(rows)
    for early, late in pairwise(seqs):
        with restored(backend, "facts"):
            sql(backend, move, *rows[late], early)
            sql(backend, move, *rows[early], late)
            assert first_problem(backend).seq == early


def test_a_removed_tail_is_caught_only_against_a_head_kept_elsewhere(backend, run):
    last = run.add(facts.Noted("audit"))
    of_run, of_store = verify(backend, run_id=run.id).head, verify(backend).head

    sql(backend, "DELETE FROM facts WHERE seq = ?", last)

    assert verify(backend).ok
    assert first_problem(backend, run_id=run.id, expect_head=of_run).kind == "head"
    assert first_problem(backend, expect_head=of_store).kind == "head"
    assert first_problem(backend, expect_head=of_run).kind == "head"


def test_a_run_removed_whole_is_caught_against_the_stores_head(backend, run):
    gone = backend.journal.run(Written(backend).end().id).registered_seq
    run.step("later")
    head = verify(backend).head

    sql(backend, "DELETE FROM runs WHERE run = ?", gone)
    assert first_problem(backend).seq == gone
    sql(backend, "DELETE FROM facts WHERE run = ?", gone)
    assert first_problem(backend, expect_head=head).kind == "head"


def test_facts_appended_since_a_head_are_counted_and_do_not_fail_it(backend, run):
    of_run, of_store = verify(backend, run_id=run.id).head, verify(backend).head
    run.step("later")
    Written(backend)

    one = verify(backend, run_id=run.id, expect_head=f" {of_run.upper()}\n")
    whole = verify(backend, expect_head=of_store)

    assert (one.ok, one.facts_after_head, whole.ok, whole.facts_after_head) == (True, 2, True, 3)
    assert verify(backend, expect_head=of_run).facts_after_head == 7


def test_changing_any_piece_of_content_names_the_fact_that_points_to_it(backend, run):
    seq_of = {p.ref: e.seq for e in backend.journal.read() for p in facts.pointers(e.fact)}
    inline = backend.db.query("SELECT ref, data FROM contents WHERE root IS NULL")
    pieces = [("contents", "ref", key, data, key.hex()) for key, data in inline]
    for key, data in backend.db.query("SELECT id, data FROM chunks"):
        pieces.append(("chunks", "id", key, data, ref(prose(1, 6000))))
    assert len(pieces) > 6

    for table, column, key, data, value in pieces:
        for at in (0, len(data) - 1):
            with restored(backend, table):
                change = f"UPDATE {table} SET data = ? WHERE {column} = ?"
                sql(backend, change, flipped(data, at), key)
                problem = first_problem(backend)
                assert (problem.kind, problem.seq) == ("content", seq_of[value])
                assert first_problem(backend, run_id=problem.instance_id) == problem


def test_a_changed_upload_is_caught_though_no_fact_points_to_it(backend):
    uploaded = backend.content.upload(b"mine", "ann")
    sql(backend, "UPDATE contents SET data = ?", b"yours")

    assert uploaded in first_problem(backend).message


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("DELETE FROM contents", "content"),
        ("DELETE FROM chunks WHERE level = 0", "content"),
        ("DELETE FROM holds", "content"),
        ("UPDATE contents SET size = size + 1", "content"),
        ("DELETE FROM facts", "chain"),
        ("UPDATE runs SET status = 'failed'", "index"),
        ("UPDATE runs SET erased = 1", "index"),
        ("UPDATE pending SET waiting = 0", "index"),
        ("DELETE FROM run_keys", "index"),
        ("DELETE FROM run_tags", "index"),
        ("INSERT INTO run_tags VALUES ('forged', 1)", "index"),
        ("INSERT INTO totals VALUES ('committed', '', 5)", "index"),
    ],
)
def test_other_tampering_is_caught(backend, run, statement, kind):
    assert sql(backend, statement)

    assert first_problem(backend).kind == kind


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE runs RENAME owner_name TO other",
        "DROP TABLE holds",
        "UPDATE facts SET kind = CAST(x'ff' AS TEXT)",
    ],
)
def test_tables_that_cannot_be_read_are_a_finding_and_not_an_error(on_disk, statement):
    Written(on_disk).step("text")
    sql(on_disk, statement)

    assert first_problem(on_disk).kind == "database"


def test_every_column_of_the_run_index_is_verified_copied_or_known_to_be_neither(on_disk):
    columns = {row[1] for row in on_disk.db.query("PRAGMA table_info(runs)")}

    assert columns == {"run", *_columns.FROM_FACTS, *_columns.KEPT, *_columns.OF_OWNER}


def test_a_ruined_store_lists_only_its_earliest_problems(on_disk):
    for _ in range(250):
        Written(on_disk)
    sql(on_disk, "UPDATE facts SET data = 'text'")

    report = verify(on_disk)

    assert [problem.seq for problem in report.problems] == list(range(1, 101))
    assert report.more_problems


def test_a_fault_is_found_many_pages_into_a_run(backend):
    run = Written(backend)
    last = run.add(*[facts.Noted("tick")] * 2500)
    assert verify(backend).facts == 2501

    sql(backend, "DELETE FROM facts WHERE seq = ?", last - 1)

    assert first_problem(backend).seq == last


def test_a_changed_byte_in_the_file_is_reported_or_changes_nothing_that_is_read(tmp_path):
    with open_backend(tmp_path) as backend:
        run = Written(backend, key="k", tags=("t",)).step("small").step(prose(1, 3000)).end()
        before = backend.journal.stored()
        head = verify(backend).head
    file = Path(tmp_path, "journal.db")
    sound = file.read_bytes()
    caught = 0
    for at in random.Random(0).sample([at for at, byte in enumerate(sound) if byte], 150):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 0x81]) + sound[at + 1 :])
        try:
            with open_backend(tmp_path, create=False) as backend:
                if verify(backend, expect_head=head).ok:
                    assert backend.journal.stored() == before
                    assert run.is_whole(backend)
                    continue
        except (StorageError, NotFound):
            pass
        caught += 1
    assert caught > 100


def test_a_damaged_index_that_leads_in_a_circle_is_reported(tmp_path):
    with open_backend(tmp_path) as backend:
        Written(backend).step("a").step("b")
        [(page,)] = backend.db.query(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", ("facts_by_run",)
        )
        [(size,)] = backend.db.query("PRAGMA page_size")
    file = Path(tmp_path, "journal.db")
    sound = file.read_bytes()
    entries = [at for at in range(page * size - 30, page * size) if sound[at]]
    assert entries
    for at, bit in product(entries, (0x01, 0x04, 0x80)):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ bit]) + sound[at + 1 :])
        with open_backend(tmp_path, create=False) as backend:
            assert not verify(backend).ok


def test_verifying_beside_a_writer_finds_nothing_wrong(backend):
    with meanwhile(lambda: Written(backend, tags=("t",)).step(prose(2)).end()) as one_more_run:
        head = verify(backend).head
        for _ in range(5):
            one_more_run()
            assert verify(backend, expect_head=head).problems == []


def test_bad_arguments_are_refused_by_name(on_disk):
    run = Written(on_disk)
    with pytest.raises(NotFound, match="has no run"):
        verify(on_disk, run_id="f" * 32)
    with pytest.raises(InvalidInput, match="64 hex digits"):
        verify(on_disk, run_id=run.id, expect_head="abc")
